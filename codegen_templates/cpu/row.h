// Tiles that are contiguous in memory. A block walks one, a strip at a time.
#pragma once

#include "cpu/strip.h"
#include "cpu/tile.h"

template <class Index, int Capacity, Walk How, bool Reverse>
struct RowTile : Strips<Capacity>, Team<RowTile<Index, Capacity, How, Reverse>, Index, 1, 1, How> {
  VJ_INLINE RowTile(const Geometry& g, i64 block) : RowTile::Team(g, block) {
    this->outer = this->team;
  }

  template <class F>
  VJ_INLINE void tiles(F body) const {
    body(0);
  }

  // A strip ends where the innermost axis does.
  template <class F>
  VJ_INLINE void sweep(F body) {
    const i64 inner = this->geometry.inner;
    i64 left = inner - (How == Walk::Split ? this->begin % inner : 0);
    for (i64 done = this->begin; done < this->end; done += this->width) {
      this->width =
          static_cast<int>(math::minimum<i64>(math::minimum(left, this->end - done), Capacity));
      this->position = Reverse ? this->geometry.length - done - this->width : done;
      left = left == this->width ? inner : left - this->width;
      body();
    }
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate(Running<Monoid, T, 1>& total, const Lanes<T, Capacity>& pack) const {
    reduce_strip(total, pack.lane, this->width);
  }

  VJ_INLINE bool is_last_to_arrive() const { return arrives_last(this->geometry, this->team); }

  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Running<Monoid, T, 1>& carry, Lanes<T, Capacity> (&chunk)[1]) const {
    scan_strip<Exclusive, Reverse>(carry, chunk[0].lane, this->width);
  }
};
