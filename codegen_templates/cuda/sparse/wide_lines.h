// A sparse matrix times a dense one of many columns. A block takes a tile and a strip of columns.
//
// The tile's entries are staged in shared memory. Groups of `Across` threads, `VectorWidth` columns
// to a thread, then take parts of the tile that cost the same. A line that several groups share is
// completed by the last of them. Blocks run through one strip before the next, so that the caches
// hold as many of the dense rows as they can.
#pragma once

#include "cuda/sparse/lines.h"

// `Offset` can count the vectors of the dense operand. A line costs `Weight` entries.
template <class Fold, class Offset, int VectorWidth, int Across, int Threads, int Items, int Weight>
struct WideLines {
  using Args = typename Fold::Args;
  using Tile = LineTile<Fold, VectorWidth, Across>;
  using Total = typename Fold::Total;
  using Totals = typename Tile::Totals;
  using Vector = Packed<typename Fold::Dense, VectorWidth>;
  static constexpr int kThreads = Threads, kGroups = Threads / Across;
  static constexpr int kBatch = 4;  // dense rows that a thread group has in flight

  struct alignas(8) alignas(Total) Entry {
    Total value;
    Offset row;  // of the dense operand, in vectors
  };

  struct alignas(sizeof(Totals) < 16 ? sizeof(Totals) : 16) Part {
    Totals totals;
  };

  struct Shared {
    // Of a thread group's first line, if it reaches the end of that, and of the line that it stops
    // in.
    Part heads[Threads], tails[Threads];
    Entry entries[Threads * Items + kBatch];
    u16 starts[Threads * Items / Weight + 2];
    u16 first_lines[kGroups];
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

    const int group = static_cast<int>(threadIdx.x / Across);
    const Place from = place_of(tile, shared, group), until = place_of(tile, shared, group + 1);
    if (threadIdx.x % Across == 0) shared.first_lines[group] = static_cast<u16>(from.line);
    multiply_part(tile, shared, from, until);
    __syncthreads();

    if (from.line < until.line) {
      Totals totals = shared.heads[threadIdx.x].totals;
      for (int back = 1; back <= group && shared.first_lines[group - back + 1] == from.line; ++back)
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
        entries[i].row *= static_cast<Offset>(a.width / VectorWidth);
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

  // Where a thread group starts.
  static VJ_INLINE Place place_of(const Tile& tile, const Shared& shared, int group) {
    const auto cost = [&](int line) { return shared.starts[line] + line * Weight; };
    const int limit = (tile.entries + tile.lines * Weight) * group / kGroups;
    const int line = last_within(tile.lines + 1, limit, cost);
    return {line, lesser(limit - line * Weight, shared.starts[lesser(line + 1, tile.lines)])};
  }

  // One loop for all lines, so that the thread groups of a warp stay in step.
  static VJ_INLINE void multiply_part(const Tile& tile, Shared& shared, Place from, Place until) {
    const auto* dense = reinterpret_cast<const Vector*>(
        tile.a.dense + math::minimum(tile.column, tile.width - VectorWidth));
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

  static VJ_INLINE void add_batch(const Vector* dense, const Entry* entries, int count,
                                  Totals& totals) {
    Total values[kBatch];
    Vector factors[kBatch];
    VJ_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (i >= count) continue;
      const Entry entry = entries[i];
      values[i] = entry.value;
      factors[i] = {load_words<Vector::kBytes>(dense + entry.row)};
    }
    VJ_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (i >= count) continue;
      VJ_UNROLL
      for (int k = 0; k < VectorWidth; ++k)
        totals[k] = multiply_add(values[i], to<Total>(factors[i][k]), totals[k]);
    }
  }
};
