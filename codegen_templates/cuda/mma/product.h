// What the kernels of matrix products share. Read common/mma/sizes.h first.
//
// The tensor cores' sums are rounded to the product's dtype and put in shared memory. The epilogue
// takes them from there, as one block of a column kernel (cuda/fused/column.h) whose rows are the
// product's columns. So it is an ordinary functor: a loop with wide accesses, which loads a bias
// once and can total each column.
#pragma once

#include "common/mma/sizes.h"
#include "cuda/fused/column.h"

// The fields of the host's ProductSchedule (src/schedule/schedule.h) that are compiled in.
struct ProductConfig {
  bool a_has_terms_along, b_has_terms_along;  // otherwise its contiguous axis is not the summed one
  int columns, stages, cluster;
};

struct ProductSizes {
  i64 batch, m, n, k;
};

// In elements.
template <class T>
struct MatrixStack {
  const T* first;
  i64 leading, batch_stride;
};

VJ_INLINE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// The dynamic shared memory, from its first multiple of `Alignment`.
template <int Alignment>
VJ_INLINE u8* aligned_shared_memory() {
  extern __shared__ Words<16> dynamic_words[];
  return reinterpret_cast<u8*>(dynamic_words) + -shared_address(dynamic_words) % Alignment;
}

struct TilePlace {
  u32 matrix, down, across;  // the last two count tiles
};

// Tiles are taken down bands of a few rows, so those that run together share operands in L2. A
// cluster's lie one below another.
template <int Columns>
struct TileOrder {
  static constexpr u32 kBand = 8;
  u32 down, across, count, steps;

  VJ_INLINE explicit TileOrder(const ProductSizes& sizes)
      : down((static_cast<u32>(sizes.m) + kTileRows - 1) / kTileRows),
        across((static_cast<u32>(sizes.n) + Columns - 1) / Columns),
        count(static_cast<u32>(sizes.batch) * down * across),
        steps((static_cast<u32>(sizes.k) + kBoxSide - 1) / kBoxSide) {}

  VJ_INLINE TilePlace operator[](u32 tile) const {
    const u32 in_matrix = tile % (down * across), top = in_matrix / (kBand * across) * kBand;
    const u32 height = math::minimum(down - top, kBand), in_band = in_matrix - top * across;
    return {tile / (down * across), top + in_band % height, in_band / height};
  }
};

template <class T>
VJ_INLINE u32 rounded_pair(f32 low, f32 high) {
  u32 pair = 0;
  if constexpr (is_same<T, f16>)
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  if constexpr (is_same<T, bf16>)
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// Puts a warp's sums for 16 rows in shared memory, at `to`. Number 4j + 2h + e of a thread's is in
// row lane / 4 + 8h and column 8j + 2 (lane % 4) + e. `ByMatrices` needs sm_90.
template <class Result, int Pitch, bool ByMatrices, int Count>
VJ_INLINE void store_fragments(const f32 (&sums)[Count], u8* to) {
  const u32 lane = threadIdx.x % kWarp;
  if constexpr (ByMatrices && sizeof(Result) == 2) {
    const u32 own = shared_address(to) + lane % 16 * Pitch + lane / 16 * 16;
    VJ_UNROLL
    for (int i = 0; i < Count; i += 8) {
      const auto pair = [&](int at) {
        return rounded_pair<Result>(sums[i + at], sums[i + at + 1]);
      };
      asm volatile(
          "stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(own + 4 * i),
          "r"(pair(0)), "r"(pair(2)), "r"(pair(4)), "r"(pair(6))
          : "memory");
    }
  } else {
    using Pair = Words<2 * sizeof(Result)>;
    u8* const own = to + lane / 4 * Pitch + lane % 4 * sizeof(Pair);
    VJ_UNROLL
    for (int i = 0; i < Count; i += 2) {
      Pair& pair = reinterpret_cast<Pair*>(own + i / 2 % 2 * 8 * Pitch)[i / 4 * 4];
      if constexpr (sizeof(Result) == 2) {
        pair = {{rounded_pair<Result>(sums[i], sums[i + 1])}};
      } else {
        pair = {{bit_cast<u32>(sums[i]), bit_cast<u32>(sums[i + 1])}};
      }
    }
  }
}

// The epilogue's Tile. Each of the product's tiles is a split of its columns. `Handover` has
// take(), which waits for the sums, and give_back(), after which they may be replaced.
template <class Index, TileConfig Config, class Element, class Handover>
struct EpilogueTile : ColumnTile<Index, Config> {
  using Result = Element;
  static constexpr int kVectors = Config.vectors, kGroup = Config.threads_per_row;
  static constexpr int kColumns = EpilogueTile::kAcross * Config.vector_width;
  static constexpr int kPitch = result_pitch(kColumns, sizeof(Result));

  Packed<Result, Config.vector_width> product[kVectors];  // of the current chunk

  VJ_INLINE EpilogueTile(const Geometry& g, const ProductSizes& sizes, TilePlace place,
                         const u8* results)
      : ColumnTile<Index, Config>(g, split_of(sizes, place) * g.row_tiles + place.across),
        results_(results),
        top_(static_cast<Index>(place.matrix * sizes.m + place.down * kTileRows)),
        height_(lesser(static_cast<int>(sizes.m - place.down * kTileRows), kTileRows)) {}

  // The other operands are on their way to L2 while the sums are awaited.
  template <class Functor>
  VJ_INLINE void run(const typename Functor::Args& args) {
    if constexpr (requires { &Functor::prefetch; }) {
#pragma unroll 1
      for (row_ = this->rank; row_ < height_; row_ += kGroup * kVectors)
        Functor::prefetch(args, *this);
    }
    Functor::run(args, *this);
  }

  template <class F>
  VJ_INLINE void each_chunk(F body) {
    using Vector = Words<sizeof(Result) * Config.vector_width>;
    const u8* const own = results_ + threadIdx.x % this->kAcross * sizeof(Vector);
    Handover::take();
#pragma unroll 1
    for (int start = 0; start < height_; start += kGroup * kVectors) {
      row_ = start + this->rank;
      VJ_UNROLL
      for (int k = 0; k < kVectors; ++k)
        product[k] = {*reinterpret_cast<const Vector*>(own + (row_ + k * kGroup) * kPitch)};
      if (start + kGroup * kVectors >= height_) Handover::give_back();
      body();
    }
  }

  template <class F>
  VJ_INLINE void each_vector(F body) {
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k)
      this->visit(k, row_ + k * kGroup < height_, top_ + row_ + k * kGroup, body);
  }

 private:
  static_assert(kTileRows % (kGroup * kVectors) == 0 && Config.strategy == Strategy::Split);

  static VJ_INLINE u32 split_of(const ProductSizes& sizes, TilePlace place) {
    return place.matrix * TileOrder<kColumns>(sizes).down + place.down;
  }

  const u8* results_;
  Index top_;
  int height_, row_ = 0;  // within the tile: of this thread's first vector in the chunk
};
