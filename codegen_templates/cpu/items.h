// Dense arrays of small items, one to a block. The interface is that of cuda/items.h.
#pragma once

#include "cpu/kernel.h"

struct Items {
  i64 number;

  VJ_INLINE explicit Items(i64 block) : number(block) {}

  static VJ_INLINE bool leads() { return true; }
  VJ_INLINE i64 item() const { return number; }

  template <int Count, int Alignment, class T>
  VJ_INLINE Vec<T, Count> fetch(const T* array) const {
    Vec<T, Count> elements;
    __builtin_memcpy(&elements, array + number * Count, sizeof(elements));
    return elements;
  }

  template <class T, int Count>
  static VJ_INLINE Vec<T, Count> unpack(const Vec<T, Count>& elements) {
    return elements;
  }

  template <class T, int Count>
  VJ_INLINE void store(const Vec<T, Count>& elements, T* array) const {
    __builtin_memcpy(array + number * Count, &elements, sizeof(elements));
  }
};
