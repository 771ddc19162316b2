// Kernels whose rows are strided in memory, as in a sum down the columns of a matrix. A block takes
// a strip of neighbouring rows, and moves along all of them one element at a time.
#pragma once

#include "cpu/fused/split.h"
#include "cpu/fused/strip.h"
#include "cpu/fused/tile.h"

template <class Index, int Capacity, Strategy How, bool Reverse>
struct ColumnTile : Strips<Capacity>,
                    RowSplit<ColumnTile<Index, Capacity, How, Reverse>, Capacity, How> {
  VJ_INLINE ColumnTile(const Geometry& g, i64 block) : ColumnTile::RowSplit(g, block) {
    const i64 strips = (g.inner + Capacity - 1) / Capacity;
    const i64 column = this->row_tile % strips * Capacity;
    this->first_row = this->row_tile / strips * g.inner + column;
    this->width = static_cast<int>(math::minimum<i64>(g.inner - column, Capacity));
  }

  template <class F>
  VJ_INLINE void each_row(F body) const {
    this->each_element(body);
  }

  template <class F>
  VJ_INLINE void each_chunk(F body) {
    for (done_ = this->begin; done_ < this->end; ++done_) {
      this->position = Reverse ? this->geometry.length - 1 - done_ : done_;
      this->skips = false;
      body();
    }
  }

  template <class Monoid, class T, class Terms>
  VJ_INLINE void accumulate(Accumulator<Monoid, T, Capacity>& total, const Terms& vector) const {
    each_row([&](int e) { total.add(e, vector[e]); });
  }

  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Accumulator<Monoid, T, Capacity>& carry, Vec<T, Capacity> (&chunk)[1]) {
    this->advance(
        carry, done_, done_ + 1, [&] { accumulate(carry, chunk[0]); },
        [&] { each_row([&](int e) { scan_step<Exclusive>(carry, e, chunk[0][e]); }); });
    this->skips = this->totals_only;
  }

 private:
  i64 done_ = 0;
};
