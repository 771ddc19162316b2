// What the kernels of matrix products share. Read common/mma/sizes.h first.
//
// The tensor cores' sums are rounded to the product's dtype and put in shared memory. The epilogue
// takes them from there, as one block of a column kernel (cuda/fused/column.h) whose rows are the
// product's columns. So it is an ordinary functor: a loop with wide accesses, which loads a bias
// once and can total each column.
#pragma once

#include "cuda/fused/column.h"
#include "cuda/mbarrier.h"
#include "cuda/mma/phases.h"
#include "cuda/mma/strips.h"

// The fields of the host's ProductSchedule (src/schedule/schedule.h) that are compiled in.
struct ProductConfig {
  bool a_has_terms_along, b_has_terms_along;  // otherwise its contiguous axis is not the summed one
  int columns, stages, cluster;
  Grouping grouping = Grouping::None;
  int patch_axes = 0;  // unless 0, a is the patches of images with so many axes, or their transpose
  int halves = 1;      // 2 if their boxes have half the length
  bool has_scales = false, tf32 = false;
  int products = 1;  // with 2, the second half of the columns is that of a with a second b
  bool has_whole_pieces = false;  // for mma.sync: no line of an operand ends within 16 bytes
  // These are for a skinny product.
  int rows = kTileRows, piece = kLeastPiece, pieces = 1;
  bool has_whole_steps = false;

  constexpr int columns_of_one() const { return columns / products; }
};

// In elements.
template <class T>
struct MatrixStack {
  const T* first;
  i64 leading, batch_stride;
};

// One thread's scale for each step in turn. To advance once it has been used leaves the load a
// whole step, with no second register that would wait for it.
struct ScaleReader {
  const f32* from;
  i64 stride;
  f32 scale = Packed<f32, 1>::load(from)[0];

  VJ_INLINE void advance(bool is_last) {
    scale = Packed<f32, 1>::load(from += is_last ? 0 : stride)[0];
  }
};

// One for each step of each row of a, or of each kFp8Columns of b.
struct Scales {
  const f32* first;
  i64 batch_stride, side_stride, step_stride;
};

// Those that it has no use for are one word each.
template <class A, class B, ProductConfig Config>
struct ProductArgs {
  static constexpr bool kHasPhases = Config.grouping == Grouping::Phases;
  static constexpr int kInBox = terms_of_step(sizeof(A)) / Config.halves;  // channels of patches
  using Order = StripOrder<Config.columns_of_one(), Config.grouping>;

  MatrixStack<A> a;
  MatrixStack<B> b;
  const B* second_b;  // which lies as b does
  ProductSizes sizes;
  If<Config.has_scales, Scales, i64> a_scales, b_scales;
  If<(Config.patch_axes > 0), Patches, i64> patches;
  If<kHasPhases, Phases, i64> phases;

  VJ_INLINE u32 steps_of(const Strip& strip) const {
    if constexpr (kHasPhases) {
      return steps_for<A>(phases.template phase<Config.patch_axes>(strip.phase).taps *
                          static_cast<u32>(patches.boxes.size) * kInBox);
    } else {
      return steps_for<A>(strip.terms);
    }
  }

  // The tap for a half of a step, and where its columns of b start.
  VJ_INLINE auto step_of(const Strip& strip, u32 step, int half) const {
    const auto box = static_cast<int>(step * Config.halves + half);
    if constexpr (kHasPhases) {
      return phases.step(patches, phases.template phase<Config.patch_axes>(strip.phase), box,
                         kInBox);
    } else {
      return Phases::Step<Config.patch_axes>{patches.template tap<Config.patch_axes>(box, kInBox)};
    }
  }

  // Those of a row, or with -1 of the strip's columns.
  VJ_INLINE auto scales_of(const Strip& strip, int row) const {
    if constexpr (Config.has_scales) {
      const Scales& own = row < 0 ? b_scales : a_scales;
      const int side = row < 0 ? strip.across : lesser(row, static_cast<int>(sizes.m) - 1);
      return ScaleReader{own.first + strip.matrix * own.batch_stride + side * own.side_stride,
                         own.step_stride};
    } else {
      return Ones{};
    }
  }

 private:
  struct Ones {
    static constexpr f32 scale = 1;
    static VJ_INLINE void advance(bool /*is_last*/) {}
  };
};

// The dynamic shared memory, from its first multiple of `Alignment`.
template <int Alignment>
VJ_INLINE u8* aligned_shared_memory() {
  extern __shared__ Words<16> dynamic_words[];
  return reinterpret_cast<u8*>(dynamic_words) + -shared_address(dynamic_words) % Alignment;
}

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

struct NoHandover {
  static VJ_INLINE void take() {}
  static VJ_INLINE void give_back() {}
};

// The epilogue's Tile. Each strip is a split of its columns. `Handover` has take(), which waits for
// a tile's sums, and give_back(), after which they may be replaced.
// Its threads lie across a power of two of columns, and those past `Columns` are idle.
// If it `JoinsRows`, each total is of the whole product.
// With `PhaseAxes`, the rows of a tile are those of a phase, which lie apart in the result.
template <class Index, TileConfig Config, class Element, class Handover, int Columns, int Products,
          bool JoinsRows, int PhaseAxes = 0>
struct EpilogueTile : ColumnTile<Index, Config> {
  using Result = Element;
  static constexpr int kVectors = Config.vectors, kGroup = Config.threads_per_row;
  static constexpr int kBusy = Columns / Config.vector_width;  // threads across
  static constexpr int kPitch = result_pitch(Products * Columns, sizeof(Result));

  Packed<Result, Config.vector_width> product[Products][kVectors];  // of the current chunk

  template <class Args>
  VJ_INLINE EpilogueTile(const Geometry& g, const Args& args, const Strip& strip, const u8* results)
      : ColumnTile<Index, Config>(g, strip.split * g.row_tiles + strip.across),
        results_(results),
        top_(static_cast<Index>(strip.result * args.sizes.m + strip.top)),
        left_(strip.height),
        phase_(strip.phase) {
    if constexpr (kBusy < EpilogueTile::kAcross) {
      const auto column =
          static_cast<Index>(strip.across * Columns + place() * Config.vector_width);
      this->active = threadIdx.x % this->kAcross < kBusy && column < static_cast<Index>(g.rows);
      this->first_row = this->active ? column : 0;
    }
    if constexpr (PhaseAxes > 0) patches_ = &args.patches, phases_ = &args.phases;
  }

  // A tile's other operands are on their way to L2 while its sums are awaited.
  template <class Prefetch, class F>
  VJ_INLINE void each_chunk(Prefetch prefetch, F body) {
    using Vector = Words<sizeof(Result) * Config.vector_width>;
    const u8* const own = results_ + place() * sizeof(Vector);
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
        for (int i = 0; i < Products * kVectors; ++i) {
          const int which = i / kVectors, k = i % kVectors;
          const auto* row = reinterpret_cast<const Vector*>(own + (row_ + k * kGroup) * kPitch);
          product[which][k] = {row[which * kBusy]};
        }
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
    for (int k = 0; k < kVectors; ++k) {
      const int row = row_ + k * kGroup;
      if constexpr (PhaseAxes > 0) {
        const int pixel =
            phases_->pixel<PhaseAxes>(*patches_, phase_, static_cast<int>(top_) + row);
        this->visit(k, row < left_ && pixel >= 0, Index{pixel}, body);
      } else {
        this->visit(k, row < left_, top_ + row, body);
      }
    }
  }

  template <class... Totals>
  VJ_INLINE bool finish(Totals&... totals) {
    if constexpr (JoinsRows) {
      const Geometry& g = this->geometry;
      const auto strips = static_cast<u32>(g.row_tiles * g.splits);
      int slot = 0;
      (publish_part(g.scratch + slot++ * strips * kWarpsInAll, totals), ...);
      if (!arrives_last<Config.synced_threads()>(g.counters, strips)) return false;
      slot = 0;
      (collect_parts(g.scratch + slot++ * strips * kWarpsInAll, strips, totals), ...);
      return true;
    } else {
      return ColumnTile<Index, Config>::finish(totals...);
    }
  }

 private:
  static constexpr int kWarpsInAll = Config.threads / kWarp;

  static VJ_INLINE u32 place() { return threadIdx.x % EpilogueTile::kAcross % kBusy; }

  // There is one for each warp of each strip.
  template <class Monoid, class T, int Width>
  VJ_INLINE void publish_part(u64* parts, const Accumulator<Monoid, T, Width>& total) const {
    T own = total.identity();
    this->each_element([&](int e) { own = this->active ? total.join(own, total[e]) : own; });
    own = warp_reduce<Monoid, kWarp>(own);
    const auto strip = static_cast<u32>(this->split * this->geometry.row_tiles + this->row_tile);
    if (threadIdx.x % kWarp == 0)
      reinterpret_cast<T*>(parts)[strip * kWarpsInAll + threadIdx.x / kWarp] = own;
  }

  template <class Monoid, class T, int Width>
  static VJ_INLINE void collect_parts(const u64* parts, u32 strips,
                                      Accumulator<Monoid, T, Width>& total) {
    __shared__ T of_warps[kWarpsInAll];
    T own = total.identity();
#pragma unroll 4
    for (u32 i = threadIdx.x; i < strips * kWarpsInAll; i += Config.threads)
      own = total.join(own, Packed<T, 1>::load(reinterpret_cast<const T*>(parts) + i)[0]);
    own = warp_reduce<Monoid, kWarp>(own);
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = own;
    sync_threads<Config.synced_threads()>();
    own = warp_reduce<Monoid, kWarpsInAll>(of_warps[threadIdx.x % kWarpsInAll]);
    sync_threads<Config.synced_threads()>();
    EpilogueTile::each_element([&](int e) { total.part[e] = own; });
  }

  static constexpr int kChunk = kGroup * kVectors;  // rows
  static_assert(kTileRows % kChunk == 0 && Config.strategy == Strategy::Split);

  const u8* results_;
  Index top_;    // of the current tile
  int left_;     // the strip's rows from there on
  int row_ = 0;  // within the tile: of this thread's first vector in the chunk
  int phase_;
  const Patches* patches_ = nullptr;
  const Phases* phases_ = nullptr;
};
