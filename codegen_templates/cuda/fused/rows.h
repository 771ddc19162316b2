// Row kernels that also reduce across their rows, as for the gradient of a norm's weight.
//
// There are only as many blocks as fit the device. Each takes rows in a grid-stride loop, and keeps
// its part of the totals in registers. The functor runs its body under t.grid_stride(f), adds to a
// CrossRowTotal with t.accumulate_across_rows, and stores it if t.finish_across_rows is true.
//
// A block is one thread group or one warp. If rows are peeled, the number of blocks is a multiple
// of the vector width, so that all of a block's rows have the same edges.
#pragma once

#include "cuda/fused/row.h"

template <class Index, TileConfig Config>
struct RowsTile : RowTile<Index, Config> {
  using Row = RowTile<Index, Config>;
  static constexpr int kVectorWidth = Config.vector_width, kVectors = Row::kVectors;
  static constexpr bool kTakesTurns = true;
  template <class Monoid, class T>
  using CrossRowTotal = Accumulator<Monoid, T, kVectorWidth>[kVectors];

  VJ_INLINE RowsTile(const Geometry& g, u32 block) : Row(g, block) {}

  template <class F>
  VJ_INLINE void grid_stride(F body) {
    const auto row_tiles = static_cast<Index>((this->geometry.rows + Row::kRows - 1) / Row::kRows);
    const auto step = static_cast<Index>(this->geometry.row_tiles);
#pragma unroll 1
    for (Index row_tile = this->row_tile; row_tile < row_tiles; row_tile += step) {
      this->enter(row_tile);
      body();
    }
  }

  // Calls `body` at the block's next row, if there is one. The block must be one thread group.
  template <class F>
  VJ_INLINE void in_next_row(F body) {
    const Index row = this->first_row, next = row + static_cast<Index>(this->geometry.row_tiles);
    if (next >= static_cast<Index>(this->geometry.rows)) return;
    this->first_row = next;
    body();
    this->first_row = row;
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate_across_rows(Accumulator<Monoid, T, kVectorWidth>& total,
                                        const Vec<T, kVectorWidth>& vector) const {
    // Only a missing row matters. The total of a vector past the end of every row is never stored.
    if (this->active) this->each_element([&](int e) { total.add(e, vector[e]); });
  }

  // Adds up the blocks' totals in a tree: of each kFanIn blocks, the last to arrive takes their
  // total to the next level. True in the threads that end up with the whole.
  template <class... Totals>
  VJ_INLINE bool finish_across_rows(Totals&... all) {
    (combine_rows_of_warp(all), ...);
    this->active = threadIdx.x < Row::kInBlock;
    this->place(this->head);
    u32* counters = this->geometry.counters;
    u32 number = blockIdx.x;
#pragma unroll 1
    for (u32 count = this->geometry.row_tiles, apart = 1; count > 1; apart *= kFanIn) {
      int slot = 0;
      (publish(all, slot++, number * apart), ...);
      number /= kFanIn;
      const u32 present = math::minimum(count - number * kFanIn, kFanIn);
      if (!arrives_last(counters + number, present)) return false;
      this->place(0);
      (reset(all), ...);
#pragma unroll 2
      for (u32 i = 0; i < present; ++i) {  // with all of a block's totals in flight together
        slot = 0;
        (add_published(all, slot++, (number * kFanIn + i) * apart), ...);
      }
      count = (count + kFanIn - 1) / kFanIn;
      counters += count;
    }
    return this->active;
  }

 private:
  template <class Monoid, class T>
  static VJ_INLINE void combine_rows_of_warp(
      Accumulator<Monoid, T, kVectorWidth> (&totals)[kVectors]) {
    VJ_UNROLL
    for (auto& total : totals) {
      Row::Base::each_element(
          [&](int e) { total.part[e] = warp_reduce<Monoid, Row::kRows, Row::kInBlock>(total[e]); });
    }
  }

  // The scratch is [total][block][position], with each block's part padded to whole vectors.
  template <class T>
  VJ_INLINE T* partials(int slot, u32 block) const {
    const i64 pitch = (this->length() + kVectorWidth - 1) & -kVectorWidth;
    return reinterpret_cast<T*>(this->scratch + slot * this->geometry.row_tiles * pitch) +
           block * pitch;
  }

  template <class Monoid, class T>
  VJ_INLINE void publish(const Accumulator<Monoid, T, kVectorWidth> (&totals)[kVectors], int slot,
                         u32 block) {
    T* to = partials<T>(slot, block);
    this->each_vector([&](int k, Index position) {
      if constexpr (Config.peeled) {
        if (this->present) this->each_element([&](int e) { to[position + e] = totals[k][e]; });
      } else {
        this->store(totals[k].part, to + position);
      }
    });
  }

  template <class Total>
  static VJ_INLINE void reset(Total (&totals)[kVectors]) {
    VJ_UNROLL
    for (Total& total : totals) total = {};
  }

  template <class Monoid, class T>
  VJ_INLINE void add_published(Accumulator<Monoid, T, kVectorWidth> (&totals)[kVectors], int slot,
                               u32 block) {
    Packed<T, kVectorWidth> parts[kVectors];
    const T* from = partials<T>(slot, block);
    this->each_vector([&](int k, Index position) { this->load(parts[k], from + position); });
    this->each_vector(
        [&](int k, Index) { this->each_element([&](int e) { totals[k].add(e, parts[k][e]); }); });
  }
};
