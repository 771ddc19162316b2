// How a matrix gets to and from memory, for common/sinkhorn.h.
#pragma once

#include "cpu/kernel.h"

template <class Pack, int Count>
struct ItemAccess {
  i64 item;

  VJ_INLINE ItemAccess(i64 item, i64 /*items*/) : item(item) {}

  VJ_INLINE void load(Pack (&packs)[Count], const void* array) const {
    __builtin_memcpy(packs, static_cast<const Pack*>(array) + item * Count, sizeof(packs));
  }

  VJ_INLINE void store(const Pack (&packs)[Count], void* array) const {
    __builtin_memcpy(static_cast<Pack*>(array) + item * Count, packs, sizeof(packs));
  }
};

#include "common/sinkhorn.h"
