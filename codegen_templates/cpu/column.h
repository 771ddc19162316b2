// Tiles that are strided in memory. A block walks a strip of neighbouring tiles, a step at a time.
#pragma once

#include "cpu/strip.h"
#include "cpu/tile.h"

template <class Index, int Capacity, Walk How, bool Reverse>
struct ColumnTile : Strips<Capacity>,
                    Team<ColumnTile<Index, Capacity, How, Reverse>, Index, Capacity, 1, How> {
  VJ_INLINE ColumnTile(const Geometry& g, i64 block) : ColumnTile::Team(g, block) {
    const i64 strips = (g.inner + Capacity - 1) / Capacity;
    const i64 column = this->team % strips * Capacity;
    this->outer = this->team / strips * g.inner + column;
    this->width = static_cast<int>(math::minimum<i64>(g.inner - column, Capacity));
  }

  template <class F>
  VJ_INLINE void tiles(F body) const {
    this->lanes(body);
  }

  template <class F>
  VJ_INLINE void sweep(F body) {
    for (i64 done = this->begin; done < this->end; ++done) {
      this->position = Reverse ? this->geometry.length - 1 - done : done;
      body();
    }
  }

  template <class Monoid, class T>
  VJ_INLINE void accumulate(Running<Monoid, T, Capacity>& total,
                            const Lanes<T, Capacity>& pack) const {
    tiles([&](int lane) { total.add(lane, pack[lane]); });
  }

  VJ_INLINE bool is_last_to_arrive() const { return arrives_last(this->geometry, this->team); }

  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Running<Monoid, T, Capacity>& carry, Lanes<T, Capacity> (&chunk)[1]) const {
    tiles([&](int lane) { scan_step<Exclusive>(carry, lane, chunk[0][lane]); });
  }
};
