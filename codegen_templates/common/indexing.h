// Index arithmetic, and the report of an index that is out of range.
#pragma once

#include "common/fault_record.h"
#include "common/types.h"

struct Divisor {
  i64 size;
  u32 magic, shift;  // from ArgumentList::add_divisor
};

VJ_INLINE i64 quotient(i64 n, const Divisor& divisor) {
  return static_cast<i64>(static_cast<u64>(n) / static_cast<u64>(divisor.size));
}

VJ_INLINE i32 quotient(i32 n, const Divisor& divisor) {
  const auto number = static_cast<u32>(n);
  return static_cast<i32>((static_cast<u32>(u64{number} * divisor.magic >> 32) + number) >>
                          divisor.shift);
}

// Removes the last coordinate from `position`, and returns it.
template <class Index>
VJ_INLINE Index pop_coordinate(Index& position, const Divisor& size) {
  const Index whole = position;
  position = quotient(whole, size);
  return whole - position * static_cast<Index>(size.size);
}

// Leaves an index that is in range as it is, and brings any other somewhere into it.
template <class Index, class T>
VJ_INLINE Index confine_index(T index, Index extent) {
  const auto word = static_cast<Word<Index>>(index), last = static_cast<Word<Index>>(extent - 1);
  return static_cast<Index>(word < last ? word : last);
}

template <class Index, class T>
VJ_INLINE Index clamp_index(T index, Index extent) {
  if constexpr (sizeof(T) <= sizeof(Index) && static_cast<T>(-1) < T{}) {
#if __CUDA_ARCH__ >= 900
    if constexpr (sizeof(Index) == 4) {
      Index clamped;
      asm("min.relu.s32 %0, %1, %2;" : "=r"(clamped) : "r"(Index{index}), "r"(extent - 1));
      return clamped;
    }
#endif
    const Index above = index < 0 ? 0 : index;
    return above < extent - 1 ? above : extent - 1;
  } else {
    return index < T{}                                          ? 0
           : static_cast<u64>(index) < static_cast<u64>(extent) ? static_cast<Index>(index)
                                                                : extent - 1;
  }
}

// These two take an index that is up to one length before or after the axis.
template <class Index>
VJ_INLINE Index wrapped_index(Index index, Index extent) {
  const Word<Index> same = index, up = same + extent, down = same - extent;
  const Word<Index> moved = up < down ? up : down;
  return static_cast<Index>(same < moved ? same : moved);
}

template <bool RepeatsEnds, class Index>
VJ_INLINE Index reflected_index(Index index, Index extent) {
  const Word<Index> up = index < 0 ? -index - RepeatsEnds : index;
  const Word<Index> down = 2 * static_cast<Word<Index>>(extent - 1) + RepeatsEnds - up;
  return static_cast<Index>(up < down ? up : down);
}

VJ_INLINE int count_bits(u64 word) {
#ifdef __CUDA_ARCH__
  return __popcll(word);
#else
  return __builtin_popcountll(word);
#endif
}

// The place of the set bit that has `before` set bits below it.
VJ_INLINE int place_of_bit(u64 word, i64 before) {
  int place = 0;
  VJ_UNROLL
  for (int half = 32; half > 0; half /= 2) {
    if (count_bits(word & ((u64{1} << (place + half)) - 1)) <= before) place += half;
  }
  return place;
}

VJ_INLINE void report(volatile FaultRecord* record, i64 value) {
  record->value = value;
  record->raised = 1;
}

// A thread's checks of one kind. It reports a value that failed as it ends, so a check is no
// branch.
template <class T>
struct Checker {
  FaultRecord* record;
  bool has_failed = false;
  T offender = {};

  VJ_INLINE T operator()(T value, bool holds) {
    has_failed |= !holds;
    offender = holds ? offender : value;
    return value;
  }

  VJ_INLINE ~Checker() {
    if (has_failed) report(record, static_cast<i64>(offender));
  }
};

// Likewise for indices, of which it keeps only the greatest. Unsigned, a negative one is greater
// than any size.
template <class T>
struct IndexChecker {
  FaultRecord* record;
  Word<T> greatest = 0, last = 0;

  VJ_INLINE T operator()(T index, T limit) {
    const auto word = static_cast<Word<T>>(index);
    greatest = word > greatest ? word : greatest;
    last |= limit - 1;  // which never changes. An assignment can keep a CPU's loop scalar
    return index;
  }

  VJ_INLINE ~IndexChecker() {
    if (greatest > last) report(record, static_cast<T>(greatest));
  }
};
