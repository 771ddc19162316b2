// A block's tile of a sparse matrix's lines, and the lines that it shares with other blocks.
//
// A block leaves its piece of a cut line in scratch. The last block to do so joins all the pieces,
// in an order that timing cannot change. No block waits for another.
#pragma once

#include "common/sparse/lines.h"
#include "cuda/kernel.h"

// For what is read once. The caches are left to the dense operand.
template <class T>
VJ_INLINE T load_once(const T* from) {
  if constexpr (sizeof(T) == 4) {
    u32 word;
    asm volatile("ld.global.cs.b32 %0, [%1];" : "=r"(word) : "l"(from));
    return bit_cast<T>(word);
  } else if constexpr (sizeof(T) == 8) {
    u64 word;
    asm volatile("ld.global.cs.b64 %0, [%1];" : "=l"(word) : "l"(from));
    return bit_cast<T>(word);
  } else {
    return Packed<T, 1>::load(from)[0];
  }
}

// To an address that is a multiple of N elements into an array.
template <class T, int N>
VJ_INLINE void store_vector(const Vec<T, N>& vector, T* to) {
  if constexpr ((N & (N - 1)) == 0) {
    Packed<T, N>::store(vector, to);
  } else {
    VJ_UNROLL
    for (int e = 0; e < N; ++e) to[e] = vector[e];
  }
}

// `Across` threads lie side by side over a strip of the result's columns, `Columns` to a thread.
template <class Fold, int Columns, int Across>
struct LineTile {
  using Args = typename Fold::Args;
  using Position = typename Fold::Position;
  using Monoid = typename Fold::Monoid;
  using Totals = Vec<typename Fold::Total, Columns>;

  const Args& a;
  u32 number, strip;
  i64 width, column;  // the thread's first
  Border<Position> from, until;
  int lines, entries;  // that it has a part in

  VJ_INLINE LineTile(const Args& args, u32 tile, u32 strip_number, i64 all_columns)
      : a(args),
        number(tile),
        strip(strip_number),
        width(all_columns),
        column((i64{strip} * Across + threadIdx.x % Across) * Columns),
        from(a.borders[tile]),
        until(a.borders[tile + 1]),
        lines(static_cast<int>(until.line - from.line) + (until.pieces > 0 ? 1 : 0)),
        entries(static_cast<int>(until.entry - from.entry)) {}

  static VJ_INLINE Totals nothing() {
    Totals totals;
    VJ_UNROLL
    for (int i = 0; i < Columns; ++i) totals[i] = Fold::identity();
    return totals;
  }

  static VJ_INLINE void add(Totals& totals, const Totals& more) {
    VJ_UNROLL
    for (int i = 0; i < Columns; ++i) totals[i] = Monoid{}(totals[i], more[i]);
  }

  static VJ_INLINE void add_from_lane(Totals& totals, int distance) {
    VJ_UNROLL
    for (int i = 0; i < Columns; ++i)
      totals[i] = Monoid{}(totals[i], shuffle_xor(totals[i], distance));
  }

  VJ_INLINE bool has_column() const { return Across == 1 || column < width; }

  VJ_INLINE Position offset_of(int line) const { return load_once(a.offsets + from.line + line); }

  // Where a line's offset falls among the tile's entries.
  VJ_INLINE int place_of(Position offset) const {
    return static_cast<int>(math::minimum(math::maximum(offset, from.entry), until.entry) -
                            from.entry);
  }

  // Takes the totals of the tile's part of a line.
  VJ_INLINE void close(int line, const Totals& totals) const {
    if (!has_column()) return;
    const bool continues = line == 0 && from.pieces > 0;
    if (continues || (line == lines - 1 && until.pieces > 0)) {
      store_vector(totals, piece(number, !continues));
    } else {
      Fold::finish(a, (from.line + line) * width + column, totals);
    }
  }

  // For the whole block, once every line is closed.
  VJ_INLINE void join_cut_lines() const {
    if (from.pieces == 0 && until.pieces == 0) return;
    __syncthreads();
    const u32 warp = threadIdx.x / kWarp;
    if (warp > 1 || (warp == 1 && from.pieces > 0 && from.line == until.line)) return;
    const Border<Position> cut = a.borders[number + warp];
    if (cut.pieces > 0 && is_last_piece(cut)) join(cut);
  }

 private:
  VJ_INLINE auto* piece(i64 tile, bool starts_line) const {
    return a.pieces + (kPiecesOfTile * tile + (starts_line ? 1 : 0)) * width + column;
  }

  // The counter wraps back to zero.
  VJ_INLINE bool is_last_piece(const Border<Position>& cut) const {
    const auto others = static_cast<u32>(cut.pieces - 1);
    u32 before = 0;
    if (threadIdx.x % kWarp == 0) {
      asm volatile("atom.release.gpu.global.inc.u32 %0, [%1], %2;"
                   : "=r"(before)
                   : "l"(a.counters + strip * a.tiles + cut.first_tile), "r"(others)
                   : "memory");
      if (before == others) asm volatile("fence.acq_rel.gpu;" ::: "memory");
    }
    __syncwarp();
    return shuffle_from<kWarp>(before, 0) == others;
  }

  VJ_INLINE void join(const Border<Position>& cut) const {
    const int depth = static_cast<int>(threadIdx.x % kWarp / Across);
    Totals totals = nothing();
#pragma unroll 4
    for (Position i = depth; has_column() && i < cut.pieces; i += kWarp / Across)
      add(totals, *reinterpret_cast<const Totals*>(piece(cut.first_tile + i, i == 0)));
    VJ_UNROLL
    for (int distance = Across; distance < kWarp; distance *= 2) add_from_lane(totals, distance);
    if (depth == 0 && has_column()) Fold::finish(a, cut.line * width + column, totals);
  }
};
