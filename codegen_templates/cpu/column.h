// Tiles that are strided in memory. A block walks a strip of neighbouring tiles, a step at a time.
#pragma once

#include "cpu/strip.h"
#include "cpu/team.h"
#include "cpu/tile.h"

template <class Index, int Capacity, Walk How, bool Reverse>
struct ColumnTile : Strips<Capacity>,
                    Team<ColumnTile<Index, Capacity, How, Reverse>, Capacity, How> {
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
    for (done_ = this->begin; done_ < this->end; ++done_) {
      this->position = Reverse ? this->geometry.length - 1 - done_ : done_;
      this->skips = false;
      body();
    }
  }

  template <class Monoid, class T, class Terms>
  VJ_INLINE void accumulate(Running<Monoid, T, Capacity>& total, const Terms& pack) const {
    tiles([&](int lane) { total.add(lane, pack[lane]); });
  }

  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Running<Monoid, T, Capacity>& carry, Lanes<T, Capacity> (&chunk)[1]) {
    this->advance(
        carry, done_, done_ + 1, [&] { accumulate(carry, chunk[0]); },
        [&] { tiles([&](int lane) { scan_step<Exclusive>(carry, lane, chunk[0][lane]); }); });
    this->skips = this->totals_only;
  }

 private:
  i64 done_ = 0;
};
