// Folds a sparse matrix's lines into up to 16 bytes each, as for its product with a vector.
//
// First the threads take the tile's entries in turn, whatever their lines, and leave their terms in
// shared memory. So loads are coalesced and all in flight together for any pattern. Then each line
// is folded by as many threads as the tile can spare, or by a warp if it is long.
#pragma once

#include "cuda/sparse/lines.h"

// A row of the dense operand has `Width` elements, and is loaded `VectorWidth` at a time.
template <class Fold, int Width, int VectorWidth, int Threads, int Items>
struct NarrowLines {
  using Args = typename Fold::Args;
  using Tile = LineTile<Fold, Width, 1>;
  using Position = typename Fold::Position;
  using Total = typename Fold::Total;
  using Totals = typename Tile::Totals;
  static constexpr int kThreads = Threads;
  // Left to itself the compiler saves registers, by waiting for some loads before it issues others.
  static constexpr int kRegisters =
      24 + Items *
               (sizeof(Total) + sizeof(If<(sizeof(Position) > sizeof(Totals)), Position, Totals>)) /
               4;
  static constexpr int kResident = kProcessorRegisters / (Threads * kRegisters);
  static constexpr int kMaxSteps =
      3 * Items;  // for a line's own threads; a warp takes a longer line

  struct alignas(Width == 3 ? sizeof(Total) : sizeof(Totals)) Term {
    Totals totals;
  };

  static constexpr int kRunShift = sizeof(Term) == 16 ? 3 : sizeof(Term) == 8 ? 4 : 5;
  static constexpr int kSpreadThreads = Threads + (Threads >> kRunShift);

  // If the lines all have one length, a multiple of 8, their threads would want the same banks. A
  // gap is then left after each run of terms that covers all the banks.
  struct Terms {
    Term* slots;
    int gap_shift;

    VJ_INLINE Terms(Term* memory, const Tile& tile)
        : slots(memory),
          gap_shift((tile.entries & -tile.entries) >= 8 * (tile.lines & -tile.lines) ? kRunShift
                                                                                     : 31) {}

    VJ_INLINE Term operator[](int place) const { return slots[place + (place >> gap_shift)]; }

    // There is a branch for each layout, so that the offsets are constants.
    VJ_INLINE void put(const Term (&own)[Items]) const {
      Term* first = slots + threadIdx.x + (threadIdx.x >> gap_shift);
      if (gap_shift == kRunShift) {
        VJ_UNROLL
        for (int i = 0; i < Items; ++i) first[i * kSpreadThreads] = own[i];
      } else {
        VJ_UNROLL
        for (int i = 0; i < Items; ++i) first[i * Threads] = own[i];
      }
    }
  };

  struct Offsets {
    Position begin, end;
  };

  struct Span {
    int begin, end;
  };

  static VJ_INLINE void run(const Args& a) {
    __shared__ Term slots[kSpreadThreads * Items];
    const Tile tile(a, blockIdx.x, 0, Width);
    if (tile.lines == 0) return;
    const Terms terms(slots, tile);
    // Loads start at a multiple of 32 entries.
    const int lead = static_cast<int>(tile.from.entry % kWarp);
    const int shift = lesser(31 - __clz(greater(Threads / tile.lines, 1)), 5);
    const int own_line = static_cast<int>(threadIdx.x >> shift);
    Offsets offsets = offsets_of(tile, own_line);
    if (tile.entries > 0) make_terms(tile, lead, terms);
    __syncthreads();

    for (int first = 0; first < tile.lines; first += Threads >> shift) {
      const int line = first + own_line;
      if (first + static_cast<int>(threadIdx.x / kWarp * kWarp >> shift) >= tile.lines) break;
      const Span span{lead + tile.place_of(offsets.begin), lead + tile.place_of(offsets.end)};
      offsets = offsets_of(tile, line + (Threads >> shift));
      const Totals totals = fold(terms, span, shift);
      if (line < tile.lines && threadIdx.x % (1U << shift) == 0) tile.close(line, totals);
    }
    tile.join_cut_lines();
  }

 private:
  // A line past the tile's is empty.
  static VJ_INLINE Offsets offsets_of(const Tile& tile, int line) {
    return {tile.offset_of(lesser(line, tile.lines)), tile.offset_of(lesser(line + 1, tile.lines))};
  }

  // Threads beyond either end of the tile repeat the entry there, so that no load is conditional.
  static VJ_INLINE void make_terms(const Tile& tile, int lead, Terms terms) {
    const Args& a = tile.a;
    const auto entry = [&](int item) {
      const int place = static_cast<int>(threadIdx.x) + item * Threads - lead;
      return tile.from.entry + lesser(item == 0 ? greater(place, 0) : place, tile.entries - 1);
    };
    Position minors[Items];
    Total values[Items];
    Term own[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      if constexpr (Fold::kMultiplies) minors[i] = load_once(a.minors + entry(i));
      values[i] = Fold::value(a, entry(i));
    }
    if constexpr (Fold::kMultiplies) {
      using Vector = Packed<typename Fold::Dense, VectorWidth>;
      Vector factors[Items][Width / VectorWidth];
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) {
        VJ_UNROLL
        for (int k = 0; k < Width / VectorWidth; ++k)
          factors[i][k] = Vector::load(a.dense + i64{minors[i]} * Width + k * VectorWidth);
      }
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) {
        VJ_UNROLL
        for (int k = 0; k < Width; ++k)
          own[i].totals[k] =
              math::multiply(values[i], to<Total>(factors[i][k / VectorWidth][k % VectorWidth]));
      }
    } else {
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) own[i] = {{values[i]}};
    }
    terms.put(own);
  }

  static VJ_INLINE Totals fold_steps(Terms terms, int begin, int end, int step) {
    Totals totals = Tile::nothing();
#pragma unroll 4
    for (int at = begin; at < end; at += step) {
      Tile::add(totals, terms[at].totals);
    }
    return totals;
  }

  // For a whole warp, in which 2^shift threads have each span. The first of them gets its totals.
  static VJ_INLINE Totals fold(Terms terms, Span span, int shift) {
    const int lane = static_cast<int>(threadIdx.x % kWarp), threads_per_line = 1 << shift;
    const int rank = lane & (threads_per_line - 1);
    const bool is_long = span.end - span.begin > kMaxSteps << shift;
    Totals totals = fold_steps(terms, span.begin + rank, is_long ? 0 : span.end, threads_per_line);
    for (int distance = 1; distance < threads_per_line; distance *= 2)
      Tile::add_from_lane(totals, distance);

    for (u32 left = __ballot_sync(kWholeWarp, is_long && rank == 0); left != 0; left &= left - 1) {
      const int owner = __ffs(static_cast<int>(left)) - 1;
      Totals all = fold_steps(terms, shuffle_from<kWarp>(span.begin, owner) + lane,
                              shuffle_from<kWarp>(span.end, owner), kWarp);
      VJ_UNROLL
      for (int distance = 1; distance < kWarp; distance *= 2) Tile::add_from_lane(all, distance);
      if (lane == owner) totals = all;
    }
    return totals;
  }
};
