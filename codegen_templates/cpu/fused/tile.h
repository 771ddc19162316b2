// What the CPU's tiles share. A thread group is one thread. A vector is a strip of up to `Capacity`
// elements, as in strip mining: long enough for the compiler to vectorise the loop over it.
#pragma once

#include "common/fused/tile.h"
#include "cpu/kernel.h"

template <class Functor>
struct Fused {
  using Args = typename Functor::Args;

  static VJ_INLINE void run(const Args& args, i64 block) {
    typename Functor::Tile tile(args.geometry0, block);
    Functor::run(args, tile);
  }
};

// A strip that is read where it lies.
template <class T>
struct InPlace {
  const T* data;

  VJ_INLINE T operator[](int i) const {
    if constexpr (is_same<T, bool>) return kept_flag(data[i]);
    return data[i];
  }
};

// A window whose loads have conditions. Where those fail, its elements are arbitrary.
template <class T, int Step, int Span, int Capacity>
struct GuardedWindow : InPlace<T> {
  static constexpr int kSize = (Capacity - 1) * Step + Span;
  static inline T unwanted[kSize];

  T copy[kSize];  // of one that reaches past an end of its array
};

template <class T>
[[gnu::noinline]] void copy_within(T* to, int count, const T* array, i64 first, i64 extent) {
  VJ_ROLLED
  for (int i = 0; i < count; ++i)
    to[i] = math::is_within(first + i, extent) ? array[first + i] : T{};
}

template <int Capacity>
struct Strips : TileDefaults {
  static constexpr int kVectors = 1;
  template <class T>
  using Vector = Vec<T, Capacity>;
  template <class T>
  using Loaded = InPlace<T>;
  template <class T, int Step>
  using Interleaved = Vec<T, Capacity * Step>;
  template <class T, int Step, int Span>
  using Guarded = GuardedWindow<T, Step, Span, Capacity>;

  i64 position = 0;
  int width = 0;
  bool skips = false;  // the rest of this strip's work

  template <class F>
  VJ_INLINE void each_vector(F body) const {
    if (!skips) body(0, position);
  }

  template <class F>
  VJ_INLINE void each_element(F body) const {
    VJ_ROLLED
    for (int e = 0; e < width; ++e) body(e);
  }

  template <class T>
  static VJ_INLINE void load(Loaded<T>& vector, const T* from) {
    vector.data = from;
  }

  template <class T>
  VJ_INLINE void load(Vector<T>& vector, const T* from, i64 stride) const {
    each_element([&](int e) { vector[e] = from[e * stride]; });
  }

  template <class T>
  static VJ_INLINE void load_window(InPlace<T>& window, const T* array, i64 first) {
    window.data = array + first;
  }

  template <class T, int Step, int Span>
  VJ_INLINE void load_window(Guarded<T, Step, Span>& window, const T* array, i64 first, bool wanted,
                             i64 extent) const {
    const int count = (width - 1) * Step + Span;
    const bool is_inside = first >= 0 && first + count <= extent;
    if (wanted && !is_inside) copy_within(window.copy, count, array, first, extent);
    window.data = !wanted ? window.unwanted : is_inside ? array + first : window.copy;
  }

  // Whether 0 <= first + Step * e < extent, for a step of 0 or 1. All but a comparison of narrow
  // integers is the same for each element.
  template <int Step>
  static VJ_INLINE bool is_within(int e, i64 first, i64 extent) {
    const auto place = [](i64 ahead) {
      return static_cast<int>(
          math::minimum<i64>(math::maximum<i64>(ahead, 0) * (Step == 0 ? Capacity : 1), Capacity));
    };
    const int begin = place(-first), end = place(extent - first);
    return math::is_within(e - begin, end - begin);
  }

  template <int Step, int Unit, class T>
  VJ_INLINE void store_interleaved(const Interleaved<T, Step>& elements, T* array,
                                   i64 first) const {
    __builtin_memcpy(array + first, elements.data, sizeof(T) * Step * width);
  }

  template <class T>
  VJ_INLINE void store(const Vector<T>& vector, T* to) const {
    __builtin_memcpy(to, vector.data, width * sizeof(T));
  }

  template <class T>
  VJ_INLINE void store(const Vector<T>& vector, T* to, i64 stride) const {
    each_element([&](int e) { to[e * stride] = vector[e]; });
  }
};
