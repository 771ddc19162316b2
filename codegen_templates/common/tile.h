// What all fused kernels share. Read this first.
//
// A kernel covers `tiles` tiles of `length` elements. Reductions and scans run along a tile. A team
// of `Members` threads walks it a chunk at a time, each thread holding `kPacks` packs of
// neighbouring elements (lanes). A long tile may be split between blocks.
//
// The generated functor is written against these members of a Tile, and is the same for both
// devices:
//
//   t.tiles(f)        f(lane) for each tile that the thread has a part in
//   t.sweep(f)        f() for each chunk
//   t.packs(f)        f(k, position) for each pack of the chunk that the thread holds
//   t.lanes(f)        f(lane) for each element of a pack
//   t.load, t.store   move a pack
//   t.accumulate      adds a pack to the thread's part of a total
//   t.finish          completes totals; false in the blocks of a split tile that are not the last
//   t.scan            scans the chunk in place, from a carry
#pragma once

#include "common/indexing.h"
#include "common/random.h"

enum class Walk : u8 { Once, Loop, Split };

struct Geometry {
  i64 tiles, length;
  i64 inner;         // the size of the axis that lanes run along
  i64 span, splits;  // each block walks `span` elements of a tile
  i64 phase;         // of a split scan: 0 gathers each block's total, 1 writes results
  u64* scratch;      // [total][split][tile]
  u32* counters;     // by team
};

// With N = 1 every lane sees the one value.
template <class T, int N>
struct Lanes {
  T lane[N];

  VJ_INLINE T& operator[](int i) { return lane[N == 1 ? 0 : i]; }
  VJ_INLINE const T& operator[](int i) const { return lane[N == 1 ? 0 : i]; }
};

template <class T>
using Single = Lanes<T, 1>;

// A reduction in progress, or the carry of a scan, for `Width` tiles.
template <class Monoid, class T, int Width>
struct Running {
#ifdef __CUDA_ARCH__
  using Part = T;
#else
  // A CPU thread adds long runs in sequence, where a GPU adds in a tree.
  using Part = If<is_same<Monoid, Sum> && is_same<T, f32>, f64, T>;
#endif

  VJ_INLINE Running() {
    VJ_UNROLL
    for (int i = 0; i < Width; ++i) part[i] = identity();
  }

  static VJ_INLINE Part identity() { return Monoid::template identity<Part>(); }
  static VJ_INLINE Part join(Part x, Part y) { return Monoid{}(x, y); }
  VJ_INLINE void add(int lane, Part x) { part[lane] = join(part[lane], x); }
  VJ_INLINE T operator[](int lane) const { return static_cast<T>(part[lane]); }

  Lanes<Part, Width> part;
};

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
  VJ_INLINE bool totals_only() const { return geometry.phase == 0; }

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

  template <class Carry>
  VJ_INLINE void begin_scan(Carry& carry) {
    if (!totals_only()) collect(0, split, carry);
  }

  template <class Carry>
  VJ_INLINE void end_scan(const Carry& carry) {
    if (totals_only()) publish(0, carry);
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
