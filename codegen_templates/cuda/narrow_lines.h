// Folds a sparse matrix's lines into up to 16 bytes each, as for its product with a vector.
//
// First the threads take the tile's entries in turn, whatever their lines, and leave their terms in
// shared memory. So loads are coalesced and all in flight together for any pattern. Then each line
// is folded by as many threads as the tile can spare, or by a warp if it is long.
#pragma once

#include "cuda/lines.h"

#ifndef X_RESIDENT
#define X_RESIDENT 0
#endif
#ifndef X_AHEAD
#define X_AHEAD 0
#endif

// A row of the dense operand has `Width` elements, and is loaded `Vector` at a time.
template <class Fold, int Width, int Vector, int Threads, int Items>
struct NarrowLines {
  using Args = typename Fold::Args;
  using Tile = LineTile<Fold, Width, 1>;
  using Position = typename Fold::Position;
  using Total = typename Fold::Total;
  using Totals = typename Tile::Totals;
  static constexpr int kThreads = Threads;
  static constexpr int kResident = X_RESIDENT;
  static constexpr int kMaxSteps = 24;  // that a line's own threads take over it

  struct alignas(Width == 3 ? sizeof(Total) : sizeof(Totals)) Term {
    Totals totals;
  };

  struct Span {
    int begin, end;
  };

  static VJ_INLINE void run(const Args& a) {
    __shared__ Term all_terms[Threads * Items];
    const Tile tile(a, blockIdx.x, 0, Width);
    if (tile.lines == 0) return;
    // Loads start at a multiple of 32 entries.
    const int lead = static_cast<int>(tile.from.entry % kWarp);
    const int shift = lesser(31 - __clz(greater(Threads / tile.lines, 1)), 5);
    const int own_line = static_cast<int>(threadIdx.x >> shift);
    Span span = span_of(tile, own_line);
    if (tile.entries > 0) make_terms(tile, lead, all_terms);
    __syncthreads();

    for (int first = 0; first < tile.lines; first += Threads >> shift) {
      const int line = first + own_line;
      if (first + static_cast<int>(threadIdx.x / kWarp * kWarp >> shift) >= tile.lines) break;
      const Span next = span_of(tile, line + (Threads >> shift));
      const Totals totals = fold(all_terms + lead, span, shift);
      if (line < tile.lines && threadIdx.x % (1U << shift) == 0) tile.close(line, totals);
      span = next;
    }
    tile.join_cut_lines();
  }

 private:
  static VJ_INLINE Span span_of(const Tile& tile, int line) {
    return line < tile.lines ? Span{tile.start_of(line), tile.start_of(line + 1)} : Span{0, 0};
  }

  // Threads beyond either end of the tile repeat the entry there, so that no load is conditional.
  static VJ_INLINE void make_terms(const Tile& tile, int lead, Term* terms) {
    const Args& a = tile.a;
    const auto entry = [&](int item) {
      const int place = static_cast<int>(threadIdx.x) + item * Threads - lead;
      return tile.from.entry + lesser(item == 0 ? greater(place, 0) : place, tile.entries - 1);
    };
    Position minors[Items];
    Total values[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      if constexpr (Fold::kMultiplies) minors[i] = load_once(a.minors + entry(i));
    }
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) values[i] = Fold::value(a, entry(i));
    if constexpr (X_AHEAD > 0) {
      if (threadIdx.x == 0 && blockIdx.x + X_AHEAD < a.tiles)
        prefetch_line(a.borders + blockIdx.x + X_AHEAD);
    }
    if constexpr (Fold::kMultiplies) {
      using Pack = Packed<typename Fold::Dense, Vector>;
      Pack factors[Items][Width / Vector];
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) {
        VJ_UNROLL
        for (int k = 0; k < Width / Vector; ++k)
          factors[i][k] = Pack::load(a.dense + i64{minors[i]} * Width + k * Vector);
      }
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) {
        Term term;
        VJ_UNROLL
        for (int k = 0; k < Width; ++k)
          term.totals[k] = math::multiply(values[i], to<Total>(factors[i][k / Vector][k % Vector]));
        terms[threadIdx.x + i * Threads] = term;
      }
    } else {
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) terms[threadIdx.x + i * Threads] = {{values[i]}};
    }
  }

  static VJ_INLINE Totals fold_steps(const Term* terms, int begin, int end, int step) {
    Totals totals = Tile::nothing();
#pragma unroll 4
    for (int at = begin; at < end; at += step) {
      const Term term = terms[at];
      Tile::add(totals, term.totals);
    }
    return totals;
  }

  // For a whole warp, in which 2^shift threads have each span. The first of them gets its totals.
  static VJ_INLINE Totals fold(const Term* terms, Span span, int shift) {
    const int lane = static_cast<int>(threadIdx.x % kWarp), members = 1 << shift;
    const int member = lane & (members - 1);
    const bool is_long = span.end - span.begin > kMaxSteps << shift;
    Totals totals = fold_steps(terms, span.begin + member, is_long ? 0 : span.end, members);
    for (int distance = 1; distance < members; distance *= 2) Tile::add_from_lane(totals, distance);

    for (u32 left = __ballot_sync(kWholeWarp, is_long && member == 0); left != 0;
         left &= left - 1) {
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
