// A stretch of an array that holds several of a thread's operands: see src/schedule/windows.h.
#pragma once

#include "cuda/kernel.h"

// Of aligned units of `Unit` elements. Only those with a bit in `Units` are loaded.
template <class T, int Unit, u64 Units>
struct Window {
  static constexpr int kUnits = [] {
    int count = 0;
    for (u64 left = Units; left != 0; left >>= 1) ++count;
    return count;
  }();
  Packed<T, Unit> units[kUnits];

  VJ_INLINE T operator[](int i) const { return units[i / Unit][i % Unit]; }

  // From element `first` of `array` on. The unit that starts at `i` is loaded if `is_there(i)`.
  template <class Index, class F>
  VJ_INLINE void load(const T* array, Index first, F is_there) {
    VJ_UNROLL
    for (int u = 0; u < kUnits; ++u) {
      if ((Units >> u & 1) == 0) continue;
      units[u] = Packed<T, Unit>::load_if(is_there(first + u * Unit), array + first + u * Unit);
    }
  }
};

// Where a window is loaded from, if it may lie in any of several arrays.
template <class T>
struct WindowSource {
  const T* first;
  bool is_wanted;

  template <class Index>
  VJ_INLINE WindowSource(const T* array, Index index, bool wanted = true)
      : first(array + index), is_wanted(wanted) {}

  template <class Index>
  VJ_INLINE void prefer(const T* array, Index index, bool wanted) {
    first = wanted ? array + index : first;
    is_wanted |= wanted;
  }
};

// Element `I` from `first`, which is aligned to `Unit` elements. The compiler loads a unit once for
// all its elements, as for the fields of a gathered record. From C++ it would load each by itself.
template <int Unit, int I, class T>
VJ_INLINE T load_in_unit(const T* first) {
  const T* from = first + I / Unit * Unit;
  Packed<T, Unit> unit;
  auto* w = unit.words.word;
  if constexpr (unit.kBytes == 16) {
    asm("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
        : "l"(from));
  } else if constexpr (unit.kBytes == 8) {
    asm("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(from));
  } else {
    unit.words = *reinterpret_cast<const Words<unit.kBytes>*>(from);
  }
  return unit[I % Unit];
}

// A warp's stores of `Count` units for each thread, from the element `first` on, or of none if that
// is negative. Each thread's own would fill no sector, so neighbouring threads take neighbouring
// units instead. `buffer` has a warp's units, and one more for each thread.
template <class Unit, int Count, class T, class Index>
VJ_INLINE void store_through(Unit* buffer, const Vec<Unit, Count>& units, T* array, Index first) {
  constexpr u32 kPitch = Count | 1;  // which keeps threads in different banks
  const u32 lane = threadIdx.x % kWarp;
  VJ_UNROLL
  for (int u = 0; u < Count; ++u) buffer[lane * kPitch + u] = units[u];
  __syncwarp();
  VJ_UNROLL
  for (u32 turn = 0; turn < Count; ++turn) {
    const u32 owner = (turn * kWarp + lane) / Count, u = (turn * kWarp + lane) % Count;
    const Index start = shuffle_from<kWarp>(first, static_cast<int>(owner));
    const Unit unit = buffer[owner * kPitch + u];
    store_words_if(start >= 0, unit, reinterpret_cast<Unit*>(array + start) + u);
  }
  __syncwarp();
}
