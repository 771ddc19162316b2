// Adds up the rows that share a key, in an order that timing cannot change.
//
// Entries are taken in the order of their keys, `Chunk` to a thread, which has `VectorWidth`
// columns. It adds each run that starts in its chunk to the result. A run that continues from the
// chunk before becomes an entry of the next, shorter level. So a key that is everywhere costs no
// more than any.
#pragma once

#include "common/vector.h"

template <class T, class Key, int VectorWidth, int Chunk>
struct AddRuns {
  static constexpr int kBatch = 8;  // entries whose loads are in flight at once
  static_assert(Chunk % kBatch == 0);
  static constexpr Key kNone = -1;
  using Total = Arithmetic<T>;

  template <class Element>
  struct alignas(sizeof(Element) * VectorWidth < 16 ? sizeof(Element) * VectorWidth : 16) Part
      : Vec<Element, VectorWidth> {};

  struct Args {
    const Key* keys;
    const i64* order;  // null past the first level, whose keys are sorted already
    const Part<T>* rows;
    Part<Total>* out;
    Key* next_keys;
    Part<Total>* next_rows;
    i64 entries, parts;  // of a row
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    const i64 chunk = item / a.parts, part = item - chunk * a.parts, first = chunk * Chunk;
    if (first >= a.entries) return;
    const auto source = [&](i64 entry) { return a.order != nullptr ? a.order[entry] : entry; };
    Key key = a.keys[source(first)];
    bool continues = chunk > 0 && key == a.keys[source(first - 1)];
    if (part == 0) a.next_keys[chunk] = continues ? key : kNone;

    Part<Total> total{};
    const auto each = [](auto body) {
      VJ_UNROLL
      for (int e = 0; e < VectorWidth; ++e) body(e);
    };
    const auto close_run = [&] {
      if (key != kNone) {
        Part<Total>& to = continues ? a.next_rows[item] : a.out[key * a.parts + part];
        if (!continues && a.order == nullptr) each([&](int e) { total[e] = to[e] + total[e]; });
        to = total;
      }
      total = {};
      continues = false;
    };
    for (i64 base = first; base < first + Chunk; base += kBatch) {
      Key keys[kBatch];
      Part<T> rows[kBatch] = {};
      VJ_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const i64 from = source(math::minimum(base + i, a.entries - 1));
        keys[i] = base + i < a.entries ? a.keys[from] : kNone;
        if (a.order != nullptr || keys[i] != kNone) rows[i] = a.rows[from * a.parts + part];
      }
      VJ_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (keys[i] != key) close_run();
        key = keys[i];
        each([&](int e) { total[e] = total[e] + to<Total>(rows[i][e]); });
      }
    }
    close_run();
  }
};
