// Kernels whose rows are contiguous in memory. A block goes through one row, a strip at a time.
#pragma once

#include "cpu/fused/split.h"
#include "cpu/fused/strip.h"
#include "cpu/fused/tile.h"

template <class Index, int Capacity, Strategy How, bool Reverse>
struct RowTile : Strips<Capacity>, RowSplit<RowTile<Index, Capacity, How, Reverse>, 1, How> {
  VJ_INLINE RowTile(const Geometry& g, i64 block) : RowTile::RowSplit(g, block) {
    this->first_row = this->row_tile;
  }

  // A strip ends where the innermost axis does.
  template <class F>
  VJ_INLINE void each_chunk(F body) {
    const i64 inner = this->geometry.inner;
    i64 left = inner - (RowTile::kIsSplit ? this->begin % inner : 0);
    for (done_ = this->begin; done_ < this->end; done_ += this->width) {
      this->width =
          static_cast<int>(math::minimum<i64>(math::minimum(left, this->end - done_), Capacity));
      this->position = Reverse ? this->geometry.length - done_ - this->width : done_;
      this->skips = false;
      left = left == this->width ? inner : left - this->width;
      body();
    }
  }

  template <class Monoid, class T, class Terms>
  VJ_INLINE void accumulate(Accumulator<Monoid, T, 1>& total, const Terms& vector) const {
    reduce_strip(total, vector.data, this->width);
  }

  template <bool Exclusive, class Monoid, class T>
  VJ_INLINE void scan(Accumulator<Monoid, T, 1>& carry, Vec<T, Capacity> (&chunk)[1]) {
    const auto in_order = [&] {
      scan_strip<Exclusive, Reverse>(carry, chunk[0].data, this->width);
    };
    if constexpr (is_ordered<Monoid>) {
      this->advance(carry, done_, done_ + this->width, in_order, in_order);
    } else {
      this->advance(
          carry, done_, done_ + this->width, [&] { accumulate(carry, chunk[0]); }, in_order);
    }
    this->skips = this->totals_only;
  }

 private:
  i64 done_ = 0;
};
