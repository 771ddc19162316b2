// Reductions and scans along a strip that is in the cache. Their order of operations depends on the
// strip's width alone, not on the processor's vectors.
#pragma once

#include "cpu/kernel.h"

inline constexpr int kParts = 32;  // independent partial totals, enough to hide an add's latency
inline constexpr int kRun = 32 * kParts;  // terms that are added in their own type

// Leaves the total of 2 * Half parts in the first.
template <int Half, class Monoid, class T>
VJ_INLINE void fold(T (&parts)[kParts], Monoid join) {
  for (int i = 0; i < Half; ++i) parts[i] = join(parts[i], parts[Half + i]);
  if constexpr (Half > 1) fold<Half / 2>(parts, join);
}

// The total of a whole number of rounds of the parts.
template <class T, class Join>
VJ_INLINE T reduce_run(const T* terms, int count, Join join) {
  T parts[kParts];
  __builtin_memcpy(parts, terms, sizeof parts);
  for (int done = kParts; done < count; done += kParts) {
    for (int i = 0; i < kParts; ++i) parts[i] = join(parts[i], terms[done + i]);
  }
  fold<kParts / 2>(parts, join);
  return parts[0];
}

// A maximum that lets a NaN win takes three dependent instructions for each term. So this ignores
// NaNs, and keeps a sum as well, which shows whether there may have been one.
template <class Monoid, class T>
VJ_INLINE T extreme_of_run(const T* terms, int count) {
  const auto pick = [](T x, T y) { return (is_same<Monoid, Max> ? x > y : x < y) ? x : y; };
  T parts[kParts], sums[kParts];
  __builtin_memcpy(parts, terms, sizeof parts);
  __builtin_memcpy(sums, terms, sizeof sums);
  for (int done = kParts; done < count; done += kParts) {
    for (int i = 0; i < kParts; ++i) {
      parts[i] = pick(parts[i], terms[done + i]);
      sums[i] += terms[done + i];
    }
  }
  fold<kParts / 2>(parts, pick);
  fold<kParts / 2>(sums, Sum{});
  return sums[0] == sums[0] ? parts[0] : reduce_run(terms, count, Monoid{});
}

template <class Monoid, class T>
VJ_INLINE void reduce_strip(Accumulator<Monoid, T, 1>& total, const T* terms, int width) {
  int done = 0;
  // A product of every 32nd factor may overflow where no product of neighbours does.
  while (!is_same<Monoid, Product> && width - done >= kParts) {
    const int count = math::minimum(width - done, kRun) / kParts * kParts;
    if constexpr (is_real<T> && (is_same<Monoid, Max> || is_same<Monoid, Min>)) {
      total.add(0, extreme_of_run<Monoid>(terms + done, count));
    } else {
      total.add(0, reduce_run(terms + done, count, Monoid{}));
    }
    done += count;
  }
  VJ_ROLLED
  for (; done < width; ++done) total.add(0, terms[done]);
}

// Replaces `x` by its scan, and adds it to the carry.
template <bool Exclusive, class Totals, class T>
VJ_INLINE void scan_step(Totals& carry, int e, T& x) {
  const T before = carry[e];
  carry.add(e, x);
  x = Exclusive ? before : carry[e];
}

// Scans four terms in a register, so that the carry waits for one add rather than four.
template <bool Exclusive, bool Reverse, class T>
VJ_INLINE void sum_four(Quad<f64>& carry, T* terms) {
  constexpr Quad<f64> kZero{};
  Quad<f64> sums{terms[0], terms[1], terms[2], terms[3]}, total;
  if constexpr (Reverse) {
    sums += VJ_SHUFFLE(u64, sums, kZero, 1, 5, 3, 7);
    sums += VJ_SHUFFLE(u64, sums, kZero, 2, 2, 6, 7);
    total = VJ_SHUFFLE(u64, sums, sums, 0, 0, 0, 0);
    if constexpr (Exclusive) sums = VJ_SHUFFLE(u64, sums, kZero, 1, 2, 3, 7);
  } else {
    sums += VJ_SHUFFLE(u64, sums, kZero, 4, 0, 6, 2);
    sums += VJ_SHUFFLE(u64, sums, kZero, 4, 5, 1, 1);
    total = VJ_SHUFFLE(u64, sums, sums, 3, 3, 3, 3);
    if constexpr (Exclusive) sums = VJ_SHUFFLE(u64, sums, kZero, 4, 0, 1, 2);
  }
  const Quad<T> results = __builtin_convertvector(carry + sums, Quad<T>);
  __builtin_memcpy(terms, &results, sizeof results);
  carry += total;
}

template <bool Exclusive, bool Reverse, class Monoid, class T>
VJ_INLINE void scan_strip(Accumulator<Monoid, T, 1>& carry, T* terms, int width) {
  int done = 0;
  if constexpr (is_same<Monoid, Sum> && is_real<T>) {
    Quad<f64> carries = Quad<f64>{} + carry.part[0];
    for (; done + 4 <= width; done += 4)
      sum_four<Exclusive, Reverse>(carries, terms + (Reverse ? width - 4 - done : done));
    carry.part[0] = carries[0];
  }
  VJ_ROLLED
  for (; done < width; ++done)
    scan_step<Exclusive>(carry, 0, terms[Reverse ? width - 1 - done : done]);
}
