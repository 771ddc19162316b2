// The part of the space that a block takes, and how the blocks of a split tile add up.
#pragma once

#include "cpu/kernel.h"

// Completes totals within a team and between the blocks of a split tile, in a fixed order. `Tile`
// supplies tiles(f), combine(total), which gives every member the team's total, and
// is_last_to_arrive().
template <class Tile, class Index, int Width, int Members, Walk How>
struct Team {
  template <class T>
  using Outer = Lanes<T, Width>;
  template <class Monoid, class T>
  using Total = Running<Monoid, T, Width>;

  const Geometry& geometry;
  Index team = 0, split = 0;
  Index outer = 0;  // the thread's first tile
  Index begin = 0, end = 0;
  int member = 0;
  bool active = true;  // threads past the last tile still take part in barriers

  VJ_INLINE Team(const Geometry& g, Index block)
      : geometry(g), team(block), end(static_cast<Index>(g.length)) {
    if constexpr (How == Walk::Split) {
      team = block / static_cast<Index>(g.splits);
      split = block - team * static_cast<Index>(g.splits);
      begin = split * static_cast<Index>(g.span);
      end = math::minimum(end, begin + static_cast<Index>(g.span));
    }
  }

  VJ_INLINE bool leads() const { return active && member == 0; }

  template <class... Totals>
  VJ_INLINE bool finish(Totals&... totals) {
    (self().combine(totals), ...);
    if constexpr (How == Walk::Split) {
      int slot = 0;
      (publish(slot++, totals), ...);
      if (!self().is_last_to_arrive()) return false;
      slot = 0;
      (collect(slot++, static_cast<Index>(geometry.splits), totals), ...);
    }
    return true;
  }

 private:
  VJ_INLINE Tile& self() { return static_cast<Tile&>(*this); }

  template <class Part>
  VJ_INLINE volatile Part& partial(int slot, Index from, int lane) const {
    auto* parts = reinterpret_cast<volatile Part*>(geometry.scratch +
                                                   slot * geometry.splits * geometry.tiles);
    return parts[from * geometry.tiles + outer + lane];
  }

  template <class Totals>
  VJ_INLINE void publish(int slot, const Totals& total) {
    if (!leads()) return;
    self().tiles(
        [&](int lane) { partial<typename Totals::Part>(slot, split, lane) = total.part[lane]; });
  }

  // Sets `total` to that of the first `count` splits.
  template <class Totals>
  VJ_INLINE void collect(int slot, Index count, Totals& total) {
    total = Totals();
    for (Index from = member; from < count; from += Members) {
      self().tiles(
          [&](int lane) { total.add(lane, partial<typename Totals::Part>(slot, from, lane)); });
    }
    self().combine(total);
  }
};
