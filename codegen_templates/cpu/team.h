// The part of the space that a block takes, and how the blocks of one tile add up.
//
// With Walk::Split, each block totals a span, and the last to finish adds the totals in order.
// With Walk::Chain, a scan has two blocks for each span. The first only totals it. The second waits
// for all the totals, and scans from those before it. Threads take blocks in order, so the ones
// that it waits for have begun.
#pragma once

#include "cpu/kernel.h"

extern "C" int sched_yield() noexcept;

// `Tile` supplies tiles(f), for up to `Width` tiles.
template <class Tile, int Width, Walk How>
struct Team {
  template <class T>
  using Outer = Lanes<T, Width>;
  template <class Monoid, class T>
  using Total = Running<Monoid, T, Width>;

  const Geometry& geometry;
  i64 team = 0;
  i64 outer = 0;  // the block's first tile
  i64 begin = 0, end = 0;
  bool totals_only = false;

  VJ_INLINE Team(const Geometry& g, i64 block) : geometry(g), team(block), end(g.length) {
    if constexpr (How == Walk::Split || How == Walk::Chain) {
      team = block / g.splits;
      span_ = block - team * g.splits;
      if constexpr (How == Walk::Chain) {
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
    if constexpr (How == Walk::Split) {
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
    if (How == Walk::Chain && totals_only) {
      add();
      if (last < end) return;
      publish(0, carry);
      arrives_last();
      return;
    }
    if (How == Walk::Chain && first == begin) {
      while (__atomic_load_n(&geometry.counters[team], __ATOMIC_ACQUIRE) < spans()) sched_yield();
      collect(0, span_, carry);
      arrives_last();
    }
    scan();
  }

 private:
  VJ_INLINE Tile& self() { return static_cast<Tile&>(*this); }
  VJ_INLINE i64 spans() const { return geometry.splits / (How == Walk::Chain ? 2 : 1); }

  // True for the one block that sees what all the others have written. The counter returns to zero.
  VJ_INLINE bool arrives_last() const {
    if (__atomic_add_fetch(&geometry.counters[team], 1, __ATOMIC_ACQ_REL) < geometry.splits)
      return false;
    geometry.counters[team] = 0;
    return true;
  }

  template <class Totals>
  VJ_INLINE auto* parts(int slot, i64 span) const {
    using Part = typename Totals::Part;
    const i64 words = math::maximum<i64>(kTotalWords, (sizeof(Part) + 7) / 8);
    return reinterpret_cast<Part*>(geometry.scratch +
                                   words * ((slot * spans() + span) * geometry.tiles + outer));
  }

  template <class Totals>
  VJ_INLINE void publish(int slot, const Totals& total) {
    auto* mine = parts<Totals>(slot, span_);
    self().tiles([&](int lane) { mine[lane] = total.part[lane]; });
  }

  // Sets `total` to that of the first `count` spans.
  template <class Totals>
  VJ_INLINE void collect(int slot, i64 count, Totals& total) {
    self().tiles([&](int lane) { total.part[lane] = Totals::identity(); });
    for (i64 span = 0; span < count; ++span) {
      const auto* theirs = parts<Totals>(slot, span);
      self().tiles([&](int lane) { total.add(lane, theirs[lane]); });
    }
  }

  i64 span_ = 0;
};
