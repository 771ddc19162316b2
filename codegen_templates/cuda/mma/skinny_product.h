// A matrix product of few rows, as in decoding, on sm_80 and later. Its time is that of reading b.
//
// So b goes from memory, through its prologue, straight into the fragments of mma.sync, with no
// shared memory and no barrier on the way. Its columns take the place of that instruction's 16
// rows. A sum's terms may come in any order if both operands agree, so each thread takes whole
// pieces of neighbouring terms, and its loads are wide.
//
// The warps of a block take turns at the terms of one tile, and so may several blocks (split-K).
// The last of those to finish adds up their sums in a fixed order, and runs the epilogue.
#pragma once

#include "cuda/mma/hoisted.h"
#include "cuda/mma/mma_sync.h"
#include "cuda/mma/product.h"

template <class A, class B, ProductConfig Config, class Functor, class Left, class Right,
          class Second>
struct SkinnyProduct {
  struct Args {
    ProductArgs<A, B, Config> product;  // its groups are the blocks that share a tile
    Prologues<Left, Right, Second> prologues;
    typename Functor::Args epilogue;
  };
  static constexpr int kThreads = kSkinnyThreads, kResident = Functor::Tile::kResident;

  static VJ_INLINE void run(const Args& args) {
    const Share share(args.product.sizes);
    u8* const results = aligned_shared_memory<kVectorBytes>();
    const auto a = left_operand(args, share, results + kSharedBytes);
    Sums sums = {};
    with_own_b(args, share, [&](const auto& b) { multiply(share, a, b, sums); });

    auto* const of_warps = reinterpret_cast<f32*>(results + kRows * Tile::kPitch);
    store_sums(sums, of_warps + warp() * kRows * kPitch);
    __syncthreads();
    Totals totals = totals_of_warps(of_warps);
    if (share.splits > 1 && !add_other_blocks(totals, args.epilogue.geometry0, share)) return;
    each_total(kRows, [&](int i, int row, int column) {
      reinterpret_cast<Result*>(results + row * Tile::kPitch)[column] = to<Result>(totals[i]);
    });
    __syncthreads();
    Tile tile(args.epilogue.geometry0, args.product, share.strip, results);
    Functor::run(args.epilogue, tile);
  }

 private:
  using Tile = typename Functor::Tile;
  using Result = typename Tile::Result;
  static constexpr bool kB = Config.b_has_terms_along;
  static constexpr int kRows = Config.rows, kColumns = Config.columns_of_one();
  static constexpr int kPiece = Config.piece, kPieces = Config.pieces;  // of terms, for each step
  static constexpr int kStepTerms = 4 * kPiece * kPieces;
  static constexpr int kOwnColumns = kColumns / 8, kOwnRows = kRows / 8;  // that a thread loads
  static constexpr int kWarpsOfOne = kSkinnyWarps / Config.products;
  static constexpr int kPitch = skinny_pitch(kColumns), kEntries = kRows * Config.columns;
  static constexpr int kSharedBytes =
      skinny_shared_bytes(kRows, Config.columns, Config.products, sizeof(Result));
  static_assert(kB || (kPiece == kLeastPiece && kOwnColumns == kLeastPiece));
  using Sums = f32[kOwnColumns / 2][kOwnRows][4];
  using Totals = Vec<f32, (kEntries + kThreads - 1) / kThreads>;

  // The tile of this block, and the steps of this warp.
  struct Share {
    Strip strip{};
    u32 tile, split, splits;

    // The blocks that read the same columns of b are neighbours.
    VJ_INLINE explicit Share(const ProductSizes& sizes) : splits(static_cast<u32>(sizes.groups)) {
      const u32 down = (static_cast<u32>(sizes.m) + kRows - 1) / kRows;
      const u32 across = (static_cast<u32>(sizes.n) + kColumns - 1) / kColumns;
      const u32 tiles = static_cast<u32>(sizes.batch) * down * across;
      tile = blockIdx.x % tiles, split = blockIdx.x / tiles;
      strip.matrix = strip.result = tile / (down * across);
      strip.across = tile / down % across, strip.top = static_cast<int>(tile % down * kRows);
      strip.height = lesser(static_cast<int>(sizes.m) - strip.top, kRows);
      strip.terms = static_cast<int>(sizes.k);
    }

    VJ_INLINE u32 steps() const {
      return static_cast<u32>(strip.terms + kStepTerms - 1) / kStepTerms;
    }
    VJ_INLINE u32 first_step() const { return split * kWarpsOfOne + warp() % kWarpsOfOne; }
    VJ_INLINE u32 sharers() const { return splits * kWarpsOfOne; }
  };

  static VJ_INLINE u32 warp() { return threadIdx.x / kWarp; }
  // Four neighbouring threads have the same rows and columns, and different terms.
  static VJ_INLINE int quad() { return static_cast<int>(threadIdx.x % kWarp / 4); }
  static VJ_INLINE int in_quad() { return static_cast<int>(threadIdx.x % 4); }

  static VJ_INLINE int own_column(int i) { return kB ? quad() + 8 * i : kOwnColumns * quad() + i; }

  static VJ_INLINE int first_term(u32 step, int piece) {
    return static_cast<int>(step) * kStepTerms + (4 * piece + in_quad()) * kPiece;
  }

  // For each piece of terms, there is one for each column, or else one of columns for each term.
  static VJ_INLINE auto places_in_b(const Strip& strip, u32 step) {
    return [left = static_cast<int>(strip.across) * kColumns, step](int number) {
      const int term = first_term(step, number / kOwnColumns), i = number % kOwnColumns;
      return kB ? Place{left + own_column(i), term} : Place{term + i, left + own_column(0)};
    };
  }

  static VJ_INLINE auto left_operand(const Args& args, const Share& share, void* shared) {
    const auto m = static_cast<int>(args.product.sizes.m);
    if constexpr (is_hoisted<Left>) {
      return HoistedOperand<Left, kPiece, kPieces * kOwnRows>(args.prologues.left, shared, m,
                                                              share.strip.terms);
    } else {
      return ComputedOperand<Left, kPiece>(args.prologues.left, share.strip, m, true);
    }
  }

  template <class F>
  static VJ_INLINE void with_own_b(const Args& args, const Share& share, F body) {
    const auto n = static_cast<int>(args.product.sizes.n);
    if constexpr (Config.products > 1) {
      // The shuffle shows the compiler that a warp takes one branch.
      if (shuffle_from<kWarp>(warp(), 0) >= kWarpsOfOne)
        return body(ComputedOperand<Second, kPiece>(args.prologues.second, share.strip, n, kB));
    }
    body(ComputedOperand<Right, kPiece>(args.prologues.right, share.strip, n, kB));
  }

  // Terms 2 * pair and the next, of one of this thread's columns.
  static VJ_INLINE u32 pair_of_terms(const Vec<u32, kPiece / 2>* pieces, int column, int pair) {
    if constexpr (kB) {
      return pieces[column][pair];
    } else {
      u32 both = 0;
      asm("prmt.b32 %0, %1, %2, %3;"
          : "=r"(both)
          : "r"(pieces[2 * pair][column / 2]), "r"(pieces[2 * pair + 1][column / 2]),
            "r"(column % 2 == 0 ? 0x5410 : 0x7632));
      return both;
    }
  }

  // A row or column past the product's edge reaches only its own sums, so it need not be zeros.
  static VJ_INLINE void multiply(const Share& share, const auto& a, const auto& b, Sums& sums) {
#pragma unroll 1
    for (u32 step = share.first_step(); step < share.steps(); step += share.sharers()) {
      const auto rows = a.template pieces<!Config.has_whole_steps>([&](int number) {
        return Place{share.strip.top + quad() + 8 * (number % kOwnRows),
                     first_term(step, number / kOwnRows)};
      });
      const auto columns =
          b.template pieces<!Config.has_whole_steps, /*Once=*/true>(places_in_b(share.strip, step));
      VJ_UNROLL
      for (int piece = 0; piece < kPieces; ++piece)
        add_piece(sums, rows.data + piece * kOwnRows, columns.data + piece * kOwnColumns);
    }
  }

  static VJ_INLINE void add_piece(Sums& sums, const Vec<u32, kPiece / 2>* rows,
                                  const Vec<u32, kPiece / 2>* columns) {
    VJ_UNROLL
    for (int pair = 0; pair < kPiece / 2; pair += 2) {
      VJ_UNROLL
      for (int j = 0; j < kOwnColumns / 2; ++j) {
        Vec<u32, 4> fragment;
        VJ_UNROLL
        for (int w = 0; w < 4; ++w)
          fragment[w] = pair_of_terms(columns, 2 * j + w % 2, pair + w / 2);
        VJ_UNROLL
        for (int i = 0; i < kOwnRows; ++i)
          mma_sync<B, A>(sums[j][i], fragment, rows[i].data + pair);
      }
    }
  }

  static VJ_INLINE void store_sums(const Sums& sums, f32* to) {
    VJ_UNROLL
    for (int n = 0; n < kOwnColumns * kOwnRows * 2; ++n) {
      const int column = n / 2 % kOwnColumns, i = n / 2 / kOwnColumns, e = n % 2;
      to[(8 * i + 2 * in_quad() + e) * kPitch + own_column(column)] =
          sums[column / 2][i][column % 2 * 2 + e];
    }
  }

  // body(i, row, column) for each of this thread's totals in the tile's first `height` rows.
  template <class F>
  static VJ_INLINE void each_total(int height, F body) {
    VJ_UNROLL
    for (int i = 0; i * kThreads < kEntries; ++i) {
      const u32 entry = i * kThreads + threadIdx.x;
      const auto row = static_cast<int>(entry / Config.columns);
      if (row < height) body(i, row, static_cast<int>(entry % Config.columns));
    }
  }

  static VJ_INLINE Totals totals_of_warps(const f32* of_warps) {
    Totals totals{};
    each_total(kRows, [&](int i, int row, int column) {
      const f32* own =
          of_warps + (column / kColumns * kWarpsOfOne * kRows + row) * kPitch + column % kColumns;
      VJ_UNROLL
      for (int w = 0; w < kWarpsOfOne; ++w) totals[i] += own[w * kRows * kPitch];
    });
    return totals;
  }

  // False in all of a tile's blocks but the last.
  static VJ_INLINE bool add_other_blocks(Totals& totals, const Geometry& geometry,
                                         const Share& share) {
    f32* const published = reinterpret_cast<f32*>(geometry.scratch) +
                           share.tile * share.splits * kEntries + threadIdx.x;
    each_total(share.strip.height, [&](int i, int, int) {
      published[share.split * kEntries + i * kThreads] = totals[i];
    });
    if (!arrives_last(geometry.counters + share.tile, share.splits)) return false;
    totals = {};
#pragma unroll 4
    for (u32 split = 0; split < share.splits; ++split) {
      VJ_UNROLL
      for (int i = 0; i * kThreads < kEntries; ++i) {
        const bool exists = i * kThreads + threadIdx.x < share.strip.height * Config.columns;
        totals[i] +=
            Packed<f32, 1>::load_if(exists, published + split * kEntries + i * kThreads)[0];
      }
    }
    return true;
  }
};
