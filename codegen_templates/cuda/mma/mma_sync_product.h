// A matrix product on sm_80 and later, by mma.sync and cp.async. A block takes a strip of one tile,
// and each of its four warps a quarter. The finished tile then takes the place of the stages.
#pragma once

#include "cuda/mma/product.h"

struct NoHandover {
  static VJ_INLINE void take() {}
  static VJ_INLINE void give_back() {}
};

// Where in a box 16 bytes of a line lie. The same piece of eight lines is in eight different banks.
VJ_INLINE u32 swizzled(u32 line, u32 piece) {
  return line * kLineOfBoxBytes + (piece ^ line % 8) * 16;
}

// A thread's part in copying the two boxes of an operand for each step.
template <class T, bool HasTermsAlong>
class BoxCopier {
 public:
  // The tile has `side` rows or columns left from number `first` on.
  VJ_INLINE BoxCopier(const MatrixStack<T>& stack, u32 matrix, u32 first, int side, int terms)
      : leading_(stack.leading),
        lines_((HasTermsAlong ? side : terms) - line()),
        length_((HasTermsAlong ? terms : side) - 8 * piece()),
        from_(stack.first + matrix * stack.batch_stride + line() * leading_ + 8 * piece() +
              first * (HasTermsAlong ? leading_ : 1)) {}

  // What lies outside the matrix is not read, and becomes zeros.
  VJ_INLINE void copy_step(u32 boxes) {
    VJ_UNROLL
    for (int box = 0; box < 2; ++box) {
      const int along = HasTermsAlong ? 0 : box * kBoxSide;
      const int bytes = 2 * lesser(greater(length_ - along, 0), 8);
      VJ_UNROLL
      for (int in_box = 0; in_box < kBoxSide; in_box += kLinesAtOnce) {
        const int down = in_box + (HasTermsAlong ? box * kBoxSide : 0);
        asm volatile(
            "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                boxes + swizzled(line(), piece()) + box * kBoxBytes + in_box * kLineOfBoxBytes),
            "l"(from_ + down * leading_ + along), "r"(down < lines_ ? bytes : 0)
            : "memory");
      }
    }
    from_ += kBoxSide * (HasTermsAlong ? 1 : leading_);
    (HasTermsAlong ? length_ : lines_) -= kBoxSide;
  }

 private:
  static constexpr int kLinesAtOnce = kMmaSyncThreads / 8;

  static VJ_INLINE int line() { return static_cast<int>(threadIdx.x / 8); }
  static VJ_INLINE int piece() { return static_cast<int>(threadIdx.x % 8); }

  i64 leading_;
  int lines_, length_;  // that are left from this thread's place on
  const T* from_;
};

// 16 terms of 16 rows or columns of a box, as four matrices of 8 x 8. mma.sync wants the rows to
// change first among those, and for columns the terms.
template <bool HasTermsAlong, bool TermsFirst>
VJ_INLINE Vec<u32, 4> load_fragment(u32 box, int first, int term) {
  const u32 lane = threadIdx.x % kWarp, odd = lane / 8 % 2 * 8, late = lane / 16 * 8;
  const u32 side = first + (TermsFirst ? late : odd), deep = term + (TermsFirst ? odd : late);
  Vec<u32, 4> words;
  if constexpr (HasTermsAlong) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(box + swizzled(side + lane % 8, deep / 8))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(box + swizzled(deep + lane % 8, side / 8))
                 : "memory");
  }
  return words;
}

#define VJ_MMA_SYNC(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type               \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// Adds 16 terms to the sums of 16 rows and 8 columns.
template <class T>
VJ_INLINE void mma_sync(f32* sums, const Vec<u32, 4>& a, const u32* b) {
  if constexpr (is_same<T, f16>) VJ_MMA_SYNC(f16);
  if constexpr (is_same<T, bf16>) VJ_MMA_SYNC(bf16);
}

template <class T, ProductConfig Config, class Functor>
struct MmaSyncProduct {
  struct Args {
    MatrixStack<T> a, b;
    ProductSizes sizes;
    typename Functor::Args epilogue;
  };
  static constexpr int kThreads = kMmaSyncThreads, kResident = 2;

  static VJ_INLINE void run(const Args& args) {
    const StripOrder<Config.columns> order(args.sizes);
    const StripPlace place = order[blockIdx.x];
    u8* const memory = aligned_shared_memory<kLineOfBoxBytes>();
    Sums sums = {};
    multiply(args, place, order.steps, shared_address(memory), sums);
    __syncthreads();
    u8* const own = memory + warp() / 2 * kBoxSide * Tile::kPitch +
                    warp() % 2 * kBoxSide * sizeof(typename Tile::Result);
    VJ_UNROLL
    for (int i = 0; i < kFragments; ++i)
      store_fragments<typename Tile::Result, Tile::kPitch, false>(sums[i],
                                                                  own + 16 * i * Tile::kPitch);
    __syncthreads();
    Tile tile(args.epilogue.geometry0, args.sizes, place, memory);
    Functor::run(args.epilogue, tile);
  }

 private:
  using Tile = typename Functor::Tile;
  static constexpr bool kA = Config.a_has_terms_along, kB = Config.b_has_terms_along;
  static constexpr int kFragments = kBoxSide / 16;  // along each side of a box
  static constexpr int kStageBytes = stage_bytes(Config.columns);
  using Sums = f32[kFragments][kBoxSide / 2];
  static_assert(kTileRows == 2 * kBoxSide && Config.columns == 2 * kBoxSide);

  static VJ_INLINE u32 warp() { return threadIdx.x / kWarp; }

  // A warp's share of 16 terms.
  struct Fragments {
    Vec<u32, 4> rows[kFragments], columns[kFragments];

    VJ_INLINE void load(u32 boxes, int term) {
      VJ_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        rows[i] = load_fragment<kA, false>(boxes + warp() / 2 * kBoxBytes, 16 * i, term);
        columns[i] = load_fragment<kB, true>(boxes + (2 + warp() % 2) * kBoxBytes, 16 * i, term);
      }
    }

    VJ_INLINE void add_to(Sums& sums) const {
      VJ_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        VJ_UNROLL
        for (int j = 0; j < 2 * kFragments; ++j)
          mma_sync<T>(sums[i] + 4 * j, rows[i], columns[j / 2].data + j % 2 * 2);
      }
    }
  };

  // Each 16 terms are loaded while those before are multiplied, also from one step to the next.
  static VJ_INLINE void multiply(const Args& args, StripPlace place, u32 steps, u32 stages,
                                 Sums& sums) {
    const u32 top = place.down * kTileRows, left = place.across * Config.columns;
    const auto terms = static_cast<int>(args.sizes.k);
    BoxCopier<T, kA> a(args.a, place.matrix, top, static_cast<int>(args.sizes.m - top), terms);
    BoxCopier<T, kB> b(args.b, place.matrix, left, static_cast<int>(args.sizes.n - left), terms);
    const auto copy = [&](u32 step, u32 boxes) {
      if (step < steps) a.copy_step(boxes), b.copy_step(boxes + 2 * kBoxBytes);
      asm volatile("cp.async.commit_group;" ::: "memory");
    };
    const auto await_next = [] {
      asm volatile("cp.async.wait_group %0;" ::"n"(Config.stages - 2) : "memory");
      __syncthreads();
    };
#pragma unroll 1
    for (int step = 0; step < Config.stages - 1; ++step) copy(step, stages + step * kStageBytes);
    const u32 last = stages + (Config.stages - 1) * kStageBytes;
    u32 current = stages, spare = last;
    Fragments fragments[2];
    await_next();
    fragments[0].load(current, 0);
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step) {
      VJ_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        if (i == 0) copy(step + Config.stages - 1, spare);
        if (i == kFragments - 1) {
          await_next();
          spare = current;
          current = current == last ? stages : current + kStageBytes;
        }
        fragments[(i + 1) % 2].load(current, (i + 1) % kFragments * 16);
        fragments[i % 2].add_to(sums);
      }
    }
  }
};
