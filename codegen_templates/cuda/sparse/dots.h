// Dot products at a sparse matrix's entries.
//
// Each thread reads the coordinates of `Items` entries, and stores their results. In between, a
// group of `Across` threads works on all of its entries at once, `VectorWidth` columns to a thread.
// Consecutive entries often have the same left row, which is then loaded once.
#pragma once

#include "common/sparse/dots.h"
#include "cuda/sparse/lines.h"

// `Offset` can count the vectors of either dense operand.
template <class Sample, class Offset, int VectorWidth, int Across, int Threads, int Items>
struct Dots {
  using Args = typename Sample::Args;
  using Position = typename Sample::Position;
  using Total = typename Sample::Total;
  using Vector = Packed<typename Sample::Dense, VectorWidth>;
  static constexpr int kThreads = Threads, kDots = Across * Items;

  static VJ_INLINE void run(const Args& a) {
    const auto first = static_cast<Position>(i64{blockIdx.x} * Threads * Items + threadIdx.x);
    const auto last = static_cast<Position>(a.entries - 1);
    const auto vectors = static_cast<Offset>(static_cast<u64>(a.depth) / VectorWidth);
    Position rows[Items], columns[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      const Position entry = math::minimum<Position>(first + i * Threads, last);
      rows[i] = Sample::row(a, entry);
      columns[i] = load_once(a.columns + entry);
    }

    bool stored[Items];
    Offset lefts[kDots], rights[kDots];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      stored[i] = Sample::is_stored(a, rows[i], columns[i]);
      share(stored[i] ? static_cast<Offset>(rows[i]) * vectors : 0, lefts + i * Across);
      share(stored[i] ? static_cast<Offset>(columns[i]) * vectors : 0, rights + i * Across);
    }

    Total parts[kDots] = {};
#pragma unroll 1
    for (Offset vector = threadIdx.x % Across; vector < vectors; vector += Across)
      add_vector(reinterpret_cast<const Vector*>(a.left) + vector, lefts,
                 reinterpret_cast<const Vector*>(a.right) + vector, rights, parts);

    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      const Total total = own_total<Across>(parts + i * Across);
      if (first + i * Threads <= last)
        Sample::finish(a, first + i * Threads, stored[i] ? total : Total());
    }
  }

 private:
  static VJ_INLINE void share(Offset own, Offset* all) {
    VJ_UNROLL
    for (int k = 0; k < Across; ++k) all[k] = Across == 1 ? own : shuffle_from<Across>(own, k);
  }

  static VJ_INLINE void add_vector(const Vector* left, const Offset* lefts, const Vector* right,
                                   const Offset* rights, Total* parts) {
    Vector x, ys[kDots];
    VJ_UNROLL
    for (int i = 0; i < kDots; ++i) ys[i] = {load_words<Vector::kBytes>(right + rights[i])};
    VJ_UNROLL
    for (int i = 0; i < kDots; ++i) {
      if (i % Across == 0 || lefts[i] != lefts[i - 1])
        x = {load_words<Vector::kBytes>(left + lefts[i])};
      VJ_UNROLL
      for (int k = 0; k < VectorWidth; ++k)
        parts[i] = multiply_add(to<Total>(x[k]), to<Total>(ys[i][k]), parts[i]);
    }
  }

  // Thread k of N gets the sum of their parts[k], in N - 1 shuffles: each passes on the half of its
  // parts that it will not need.
  template <int N>
  static VJ_INLINE Total own_total(const Total* parts) {
    if constexpr (N == 1) {
      return parts[0];
    } else {
      const bool upper = (threadIdx.x & N / 2) != 0;
      Total kept[N / 2];
      VJ_UNROLL
      for (int k = 0; k < N / 2; ++k) {
        const Total low = parts[k], high = parts[k + N / 2];
        kept[k] = math::add(upper ? high : low, shuffle_xor(upper ? low : high, N / 2));
      }
      return own_total<N / 2>(kept);
    }
  }
};
