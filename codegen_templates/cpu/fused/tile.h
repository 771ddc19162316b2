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
    // GCC does not vectorise a choice by a bool that comes straight from memory.
    if constexpr (is_same<T, bool>) return reinterpret_cast<const u8*>(data)[i] != 0;
    return data[i];
  }
};

template <int Capacity>
struct Strips : TileDefaults {
  static constexpr int kVectors = 1;
  template <class T>
  using Vector = Vec<T, Capacity>;
  template <class T>
  using Loaded = InPlace<T>;
  template <class T, int Step>
  using Interleaved = Vec<T, Capacity * Step>;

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
