// Folds the lines of a sparse matrix. A block is a tile of whole lines, each taken `Strip` dense
// columns at a time.
#pragma once

#include "common/sparse/lines.h"
#include "cpu/kernel.h"

template <class T>
VJ_INLINE T load_once(const T* from) {
  return *from;
}

template <class T>
VJ_INLINE void store_vector(const Single<T>& vector, T* to) {
  *to = vector[0];
}

template <class Fold, int Strip>
struct WholeLines {
  using Args = typename Fold::Args;
  using Position = typename Fold::Position;
  using Monoid = typename Fold::Monoid;
  using Part = typename Fold::Total;
  using Total = typename Accumulator<Monoid, Part, 1>::Part;

  static constexpr Position kRunLength = 64;  // entries folded in Part, before they join a Total
  // Entries between asking for a row of the dense operand and using it.
  static constexpr i64 kAhead = Strip * sizeof(typename Fold::Dense) > kCacheLine ? 8 : 24;

  static VJ_INLINE void run(const Args& a, i64 tile) {
    const Border<Position> from = a.borders[tile], until = a.borders[tile + 1];
    const i64 width = Strip == 1 ? 1 : a.width;
    for (i64 line = from.line; line < until.line; ++line) {
      i64 first = 0;
      for (; first + Strip <= width; first += Strip) fold(a, line, first, Strip, until.entry - 1);
      if (Strip > 1 && first < width) fold(a, line, first, width - first, until.entry - 1);
    }
  }

 private:
  static VJ_INLINE void fold(const Args& a, i64 line, i64 first, i64 width, i64 last_entry) {
    const Position begin = a.offsets[line], end = a.offsets[line + 1];
    const i64 out = Strip == 1 ? line : line * a.width + first;
    Part parts[Strip];
    if (end - begin <= kRunLength) {
      fold_run(a, begin, end, first, width, last_entry, parts);
      for (i64 i = 0; i < width; ++i) Fold::finish(a, out + i, Single<Part>{parts[i]});
      return;
    }
    Total totals[Strip];
    for (Total& total : totals) total = Fold::identity();
    for (Position at = begin; at < end; at += kRunLength) {
      fold_run(a, at, math::minimum(at + kRunLength, end), first, width, last_entry, parts);
      for (i64 i = 0; i < width; ++i) totals[i] = Monoid{}(totals[i], Total(parts[i]));
    }
    for (i64 i = 0; i < width; ++i) Fold::finish(a, out + i, Single<Total>{totals[i]});
  }

  static VJ_INLINE void fold_run(const Args& a, Position begin, Position end, i64 first, i64 width,
                                 i64 last_entry, Part (&parts)[Strip]) {
    for (Part& part : parts) part = Fold::identity();
    for (Position entry = begin; entry < end; ++entry) {
      const Part value = Fold::value(a, entry);
      if constexpr (Fold::kMultiplies) {
        if constexpr (Strip > 1) prefetch(a, math::minimum(entry + kAhead, last_entry), first);
        const i64 minor = a.minors[entry];
        const auto* factors = a.dense + (Strip == 1 ? minor : minor * a.width + first);
        for (i64 i = 0; i < width; ++i)
          parts[i] = multiply_add(value, to<Part>(factors[i]), parts[i]);
      } else {
        parts[0] = Monoid{}(parts[0], value);
      }
    }
  }

  static VJ_INLINE void prefetch(const Args& a, i64 entry, i64 first) {
    const auto* factors = a.dense + a.minors[entry] * a.width + first;
    for (int i = 0; i < Strip; i += kCacheLine / sizeof(*factors)) __builtin_prefetch(factors + i);
  }
};
