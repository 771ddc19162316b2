// Rows with reductions across them on the side, such as the gradient of a norm's weight.
//
// There are only as many blocks as fit the device. Each takes every so-manyth row, and keeps its
// part of each column's total in registers. The functor runs its body under t.rows(f), adds to a
// Side with t.accumulate_side, and stores it if t.finish_sides is true.
//
// A block is one team or one warp. If rows are ragged, the number of blocks is a multiple of the
// lanes, so that all of a block's rows have the same edges.
#pragma once

#include "cuda/row.h"

template <class Index, Tiling How>
struct RowsTile : RowTile<Index, How> {
  using Row = RowTile<Index, How>;
  static constexpr int kLanes = How.lanes, kPacks = Row::kPacks;
  template <class Monoid, class T>
  using Side = Running<Monoid, T, kLanes>[kPacks];

  VJ_INLINE RowsTile(const Geometry& g, u32 block) : Row(g, block) {}

  template <class F>
  VJ_INLINE void rows(F body) {
    const auto teams = static_cast<Index>((this->geometry.tiles + Row::kRows - 1) / Row::kRows);
    const auto step = static_cast<Index>(this->geometry.teams);
#pragma unroll 1
    for (Index team = this->team; team < teams; team += step) {
      this->enter(team);
      body();
    }
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate_side(Running<Monoid, T, kLanes>& total,
                                 const Lanes<T, kLanes>& pack) const {
    // Only a missing row matters. The total of a pack past the end of every row is never stored.
    if (this->active) this->lanes([&](int lane) { total.add(lane, pack[lane]); });
  }

  // Adds up the blocks' totals in a tree: the last block of each group to arrive takes the group's
  // total to the next level. True in the threads that end up with the whole.
  template <class... Sides>
  VJ_INLINE bool finish_sides(Sides&... sides) {
    (across_teams(sides), ...);
    this->active = threadIdx.x < Row::kInBlock;
    this->place(this->head);
    u32* counters = this->geometry.counters;
    u32 number = blockIdx.x;
#pragma unroll 1
    for (u32 count = this->geometry.teams, apart = 1; count > 1; apart *= kFanIn) {
      int slot = 0;
      (publish(sides, slot++, number * apart), ...);
      number /= kFanIn;
      const u32 present = math::minimum(count - number * kFanIn, kFanIn);
      if (!arrives_last(counters + number, present)) return false;
      this->place(0);
      slot = 0;
      (collect(sides, slot++, number * kFanIn * apart, apart, present), ...);
      count = (count + kFanIn - 1) / kFanIn;
      counters += count;
    }
    return this->active;
  }

 private:
  static constexpr u32 kFanIn = 16;

  template <class Monoid, class T>
  static VJ_INLINE void across_teams(Running<Monoid, T, kLanes> (&side)[kPacks]) {
    VJ_UNROLL
    for (auto& total : side) {
      Row::Base::lanes([&](int lane) {
        total.part[lane] = warp_reduce<Monoid, Row::kRows, Row::kInBlock>(total[lane]);
      });
    }
  }

  // The scratch is [side][block][position], with rows of whole packs.
  template <class T>
  VJ_INLINE T* partials(int slot, u32 block) const {
    const i64 pitch = (this->length() + kLanes - 1) & -kLanes;
    return reinterpret_cast<T*>(this->scratch + slot * this->geometry.teams * pitch) +
           block * pitch;
  }

  template <class Monoid, class T>
  VJ_INLINE void publish(const Running<Monoid, T, kLanes> (&side)[kPacks], int slot, u32 block) {
    T* to = partials<T>(slot, block);
    this->packs([&](int k, Index position) {
      if constexpr (How.ragged) {
        if (this->present) this->lanes([&](int lane) { to[position + lane] = side[k][lane]; });
      } else {
        this->store(side[k].part, to + position);
      }
    });
  }

  template <class Monoid, class T>
  VJ_INLINE void collect(Running<Monoid, T, kLanes> (&side)[kPacks], int slot, u32 block, u32 apart,
                         u32 count) {
    this->packs([&](int k, Index position) {
      side[k] = {};
#pragma unroll 4
      for (u32 i = 0; i < (this->present ? count : 0); ++i) {
        Packed<T, kLanes> parts;
        this->load(parts, partials<T>(slot, block + i * apart) + position);
        this->lanes([&](int lane) { side[k].add(lane, parts[lane]); });
      }
    });
  }
};
