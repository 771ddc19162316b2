// A sparse matrix times a dense one of many columns. A block takes a tile and a strip of columns.
//
// The tile's entries are staged in shared memory. Teams of `Across` threads, `Vector` columns to a
// thread, then take parts of the tile that cost the same, and a line that several teams share is
// completed by the last of them. Blocks run through one strip before the next, so that the caches
// hold as many of the dense rows as they can.
#pragma once

#include "cuda/lines.h"

// `Offset` can count the packs of the dense operand. A line costs `Weight` entries.
template <class Fold, class Offset, int Vector, int Across, int Threads, int Items, int Weight>
struct WideLines {
  using Args = typename Fold::Args;
  using Tile = LineTile<Fold, Vector, Across>;
  using Total = typename Fold::Total;
  using Totals = typename Tile::Totals;
  using Pack = Packed<typename Fold::Dense, Vector>;
  static constexpr int kThreads = Threads, kTeams = Threads / Across;
  static constexpr int kBatch = 4;  // dense rows that a team has in flight

  struct alignas(8) alignas(Total) Entry {
    Total value;
    Offset row;  // of the dense operand, in packs
  };

  struct alignas(sizeof(Totals) < 16 ? sizeof(Totals) : 16) Part {
    Totals totals;
  };

  struct Shared {
    // Of a team's first line, if it reaches the end of that, and of the line that it stops in.
    Part heads[Threads], tails[Threads];
    Entry entries[Threads * Items + kBatch];
    u16 starts[Threads * Items / Weight + 2];
    u16 first_lines[kTeams];
  };

  struct Place {
    int line, entry;
  };

  static VJ_INLINE void run(const Args& a) {
    __shared__ Shared shared;
    const auto tiles = static_cast<u32>(a.tiles);
    const Tile tile(a, blockIdx.x % tiles, blockIdx.x / tiles, a.width);
    if (tile.lines == 0) return;
    stage(tile, shared);
    __syncthreads();

    const int team = static_cast<int>(threadIdx.x / Across);
    const Place from = place_of(tile, shared, team), until = place_of(tile, shared, team + 1);
    if (threadIdx.x % Across == 0) shared.first_lines[team] = static_cast<u16>(from.line);
    walk(tile, shared, from, until);
    __syncthreads();

    if (from.line < until.line) {
      Totals totals = shared.heads[threadIdx.x].totals;
      for (int back = 1; back <= team && shared.first_lines[team - back + 1] == from.line; ++back)
        Tile::add(totals, shared.tails[threadIdx.x - back * Across].totals);
      tile.close(from.line, totals);
    }
    tile.join_cut_lines();
  }

 private:
  static VJ_INLINE void stage(const Tile& tile, Shared& shared) {
    const Args& a = tile.a;
    const int thread = static_cast<int>(threadIdx.x);
    if (tile.entries > 0) {
      Entry entries[Items];
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) {
        const auto entry = tile.from.entry + lesser(thread + i * Threads, tile.entries - 1);
        entries[i] = {Fold::value(a, entry), static_cast<Offset>(load_once(a.minors + entry))};
      }
      stage_starts(tile, shared);
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) {
        entries[i].row *= static_cast<Offset>(a.width / Vector);
        shared.entries[thread + i * Threads] = entries[i];
      }
    } else {
      stage_starts(tile, shared);
    }
  }

  static VJ_INLINE void stage_starts(const Tile& tile, Shared& shared) {
#pragma unroll 1
    for (int line = static_cast<int>(threadIdx.x); line <= tile.lines; line += Threads)
      shared.starts[line] = static_cast<u16>(tile.place_of(tile.offset_of(line)));
  }

  // Where a team starts.
  static VJ_INLINE Place place_of(const Tile& tile, const Shared& shared, int team) {
    const auto cost = [&](int line) { return shared.starts[line] + line * Weight; };
    const int limit = (tile.entries + tile.lines * Weight) * team / kTeams;
    const int line = last_within(tile.lines + 1, limit, cost);
    return {line, lesser(limit - line * Weight, shared.starts[lesser(line + 1, tile.lines)])};
  }

  // One loop for all lines, so that the teams of a warp stay in step.
  static VJ_INLINE void walk(const Tile& tile, Shared& shared, Place from, Place until) {
    const auto* dense = reinterpret_cast<const Pack*>(
        tile.a.dense + math::minimum(tile.column, tile.width - Vector));
    asm("" : "+l"(dense));  // or it is computed again for each entry
    Totals totals = Tile::nothing();
    for (Place at = from; at.line < until.line || at.entry < until.entry;) {
      const bool closes = at.line < until.line;
      const int count = (closes ? shared.starts[at.line + 1] : until.entry) - at.entry;
      add_batch(dense, shared.entries + at.entry, count, totals);
      at.entry += lesser(count, kBatch);
      if (!closes || count > kBatch) continue;
      if (at.line == from.line) {
        shared.heads[threadIdx.x] = {totals};
      } else {
        tile.close(at.line, totals);
      }
      totals = Tile::nothing();
      ++at.line;
    }
    shared.tails[threadIdx.x] = {totals};
  }

  static VJ_INLINE void add_batch(const Pack* dense, const Entry* entries, int count,
                                  Totals& totals) {
    Total values[kBatch];
    Pack factors[kBatch];
    VJ_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (i >= count) continue;
      const Entry entry = entries[i];
      values[i] = entry.value;
      factors[i] = {load_words<Pack::kBytes>(dense + entry.row)};
    }
    VJ_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (i >= count) continue;
      VJ_UNROLL
      for (int k = 0; k < Vector; ++k)
        totals[k] = multiply_add(values[i], to<Total>(factors[i][k]), totals[k]);
    }
  }
};
