// What the kernels of matrix products share. Read common/mma/sizes.h first.
//
// The tensor cores' sums are rounded to the product's dtype and put in shared memory. The epilogue
// takes them from there, as one block of a column kernel (cuda/fused/column.h) whose rows are the
// product's columns. So it is an ordinary functor: a loop with wide accesses, which loads a bias
// once and can total each column.
#pragma once

#include "common/mma/sizes.h"
#include "cuda/fused/column.h"
#include "cuda/mbarrier.h"

// The fields of the host's ProductSchedule (src/schedule/schedule.h) that are compiled in.
struct ProductConfig {
  bool a_has_terms_along, b_has_terms_along;  // otherwise its contiguous axis is not the summed one
  int columns, stages, cluster;
};

struct ProductSizes {
  i64 batch, m, n, k;
  i64 strip;  // tiles, one below another, that a block takes at once. It divides their number
};

// In elements.
template <class T>
struct MatrixStack {
  const T* first;
  i64 leading, batch_stride;
};

// The dynamic shared memory, from its first multiple of `Alignment`.
template <int Alignment>
VJ_INLINE u8* aligned_shared_memory() {
  extern __shared__ Words<16> dynamic_words[];
  return reinterpret_cast<u8*>(dynamic_words) + -shared_address(dynamic_words) % Alignment;
}

struct StripPlace {
  u32 matrix, down, across;  // the last two count strips
};

// Strips are taken down bands of a few, so those that run together share operands in L2. A
// cluster's lie one below another.
template <int Columns>
struct StripOrder {
  static constexpr u32 kBand = 8;
  u32 tiles, down, across, count, steps;

  VJ_INLINE explicit StripOrder(const ProductSizes& sizes)
      : tiles(static_cast<u32>(sizes.strip)),
        down((static_cast<u32>(sizes.m) + kTileRows - 1) / kTileRows / tiles),
        across((static_cast<u32>(sizes.n) + Columns - 1) / Columns),
        count(static_cast<u32>(sizes.batch) * down * across),
        steps((static_cast<u32>(sizes.k) + kBoxSide - 1) / kBoxSide) {}

  VJ_INLINE StripPlace operator[](u32 strip) const {
    const u32 in_matrix = strip % (down * across), top = in_matrix / (kBand * across) * kBand;
    const u32 height = math::minimum(down - top, kBand), in_band = in_matrix - top * across;
    return {strip / (down * across), top + in_band % height, in_band / height};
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

// The epilogue's Tile. Each strip is a split of its columns. `Handover` has take(), which waits for
// a tile's sums, and give_back(), after which they may be replaced.
template <class Index, TileConfig Config, class Element, class Handover>
struct EpilogueTile : ColumnTile<Index, Config> {
  using Result = Element;
  static constexpr int kVectors = Config.vectors, kGroup = Config.threads_per_row;
  static constexpr int kColumns = EpilogueTile::kAcross * Config.vector_width;
  static constexpr int kPitch = result_pitch(kColumns, sizeof(Result));

  Packed<Result, Config.vector_width> product[kVectors];  // of the current chunk

  VJ_INLINE EpilogueTile(const Geometry& g, const ProductSizes& sizes, StripPlace place,
                         const u8* results)
      : ColumnTile<Index, Config>(
            g, (place.matrix * StripOrder<kColumns>(sizes).down + place.down) * g.row_tiles +
                   place.across),
        results_(results) {
    const int height = static_cast<int>(sizes.strip) * kTileRows, above = place.down * height;
    top_ = static_cast<Index>(place.matrix * sizes.m + above);
    left_ = lesser(static_cast<int>(sizes.m) - above, height);
  }

  // A tile's other operands are on their way to L2 while its sums are awaited.
  template <class Prefetch, class F>
  VJ_INLINE void each_chunk(Prefetch prefetch, F body) {
    using Vector = Words<sizeof(Result) * Config.vector_width>;
    const u8* const own = results_ + threadIdx.x % this->kAcross * sizeof(Vector);
#pragma unroll 1
    for (; left_ > 0; left_ -= kTileRows, top_ += kTileRows) {
#pragma unroll 1
      for (row_ = this->rank; row_ < kTileRows; row_ += kChunk) prefetch();
      Handover::take();
      const int height = lesser(left_, kTileRows);
#pragma unroll 1
      for (int start = 0; start < height; start += kChunk) {
        row_ = start + this->rank;
        VJ_UNROLL
        for (int k = 0; k < kVectors; ++k)
          product[k] = {*reinterpret_cast<const Vector*>(own + (row_ + k * kGroup) * kPitch)};
        if (start + kChunk >= height) Handover::give_back();
        body();
      }
    }
  }

  template <class F>
  VJ_INLINE void each_chunk(F body) {
    each_chunk([] {}, body);
  }

  template <class F>
  VJ_INLINE void each_vector(F body) {
    VJ_UNROLL
    for (int k = 0; k < kVectors; ++k)
      this->visit(k, row_ + k * kGroup < left_, top_ + row_ + k * kGroup, body);
  }

 private:
  static constexpr int kChunk = kGroup * kVectors;  // rows
  static_assert(kTileRows % kChunk == 0 && Config.strategy == Strategy::Split);

  const u8* results_;
  Index top_;    // of the current tile
  int left_;     // the strip's rows from there on
  int row_ = 0;  // within the tile: of this thread's first vector in the chunk
};
