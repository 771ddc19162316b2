// The part of a row that a block takes, which is its span, and how the blocks of a row add up.
//
// With Strategy::Split, each block totals a span, and the last to finish adds the totals in order.
// With Strategy::LookBack, a scan has two blocks for each span. The first only totals it. The
// second waits for all the totals, and scans from those before it. Threads take blocks in order, so
// the ones that it waits for have begun.
#pragma once

#include "common/fused/tile.h"
#include "cpu/kernel.h"

extern "C" int sched_yield() noexcept;

// `Tile` supplies each_row(f), for up to `Rows` rows.
template <class Tile, int Rows, Strategy How>
struct RowSplit {
  template <class T>
  using PerRow = Vec<T, Rows>;
  template <class Monoid, class T>
  using Total = Accumulator<Monoid, T, Rows>;

  static constexpr bool kIsSplit = How == Strategy::Split || How == Strategy::LookBack;

  const Geometry& geometry;
  i64 row_tile = 0;
  i64 first_row = 0;  // of the block
  i64 begin = 0, end = 0;
  bool totals_only = false;

  VJ_INLINE RowSplit(const Geometry& g, i64 block) : geometry(g), row_tile(block), end(g.length) {
    if constexpr (kIsSplit) {
      row_tile = block / g.splits;
      span_ = block - row_tile * g.splits;
      if constexpr (How == Strategy::LookBack) {
        totals_only = span_ < spans();
        if (!totals_only) span_ -= spans();
      }
      begin = span_ * g.span;
      end = math::minimum(end, begin + g.span);
    }
  }

  static VJ_INLINE bool leads() { return true; }

  template <class... Totals>
  VJ_INLINE bool finish(Totals&... totals) {
    if constexpr (How == Strategy::Split) {
      int slot = 0;
      (publish(slot++, totals), ...);
      if (!arrives_last()) return false;
      slot = 0;
      (collect(slot++, spans(), totals), ...);
    }
    return true;
  }

  // Scans the steps from `first` to `last`, by calling `scan` or, for the total alone, `add`.
  template <class Carry, class Add, class Scan>
  VJ_INLINE void advance(Carry& carry, i64 first, i64 last, Add add, Scan scan) {
    if (How == Strategy::LookBack && totals_only) {
      add();
      if (last < end) return;
      publish(0, carry);
      arrives_last();
      return;
    }
    if (How == Strategy::LookBack && first == begin) {
      while (__atomic_load_n(&geometry.counters[row_tile], __ATOMIC_ACQUIRE) < spans())
        sched_yield();
      collect(0, span_, carry);
      arrives_last();
    }
    scan();
  }

 private:
  VJ_INLINE Tile& self() { return static_cast<Tile&>(*this); }
  VJ_INLINE i64 spans() const {
    return geometry.splits / (How == Strategy::LookBack ? kCpuScanPhases : 1);
  }

  // True for the one block that sees what all the others have written. The counter returns to zero.
  VJ_INLINE bool arrives_last() const {
    if (__atomic_add_fetch(&geometry.counters[row_tile], 1, __ATOMIC_ACQ_REL) < geometry.splits)
      return false;
    geometry.counters[row_tile] = 0;
    return true;
  }

  template <class Totals>
  VJ_INLINE auto* parts(int slot, i64 span) const {
    using Part = typename Totals::Part;
    const i64 words = math::maximum<i64>(kTotalWords, (sizeof(Part) + 7) / kScratchWordBytes);
    return reinterpret_cast<Part*>(geometry.scratch +
                                   words * ((slot * spans() + span) * geometry.rows + first_row));
  }

  template <class Totals>
  VJ_INLINE void publish(int slot, const Totals& total) {
    auto* mine = parts<Totals>(slot, span_);
    self().each_row([&](int e) { mine[e] = total.part[e]; });
  }

  // Sets `total` to that of the first `count` spans.
  template <class Totals>
  VJ_INLINE void collect(int slot, i64 count, Totals& total) {
    self().each_row([&](int e) { total.part[e] = Totals::identity(); });
    for (i64 span = 0; span < count; ++span) {
      const auto* theirs = parts<Totals>(slot, span);
      self().each_row([&](int e) { total.add(e, theirs[e]); });
    }
  }

  i64 span_ = 0;
};
