// A vector that does not start on a multiple of its size, cut from the two aligned ones around it.
#pragma once

#include "cuda/kernel.h"

template <class T, int N>
struct ShiftedVector : Packed<T, N> {
  static constexpr int kBytes = sizeof(T) * N;
  Words<kBytes> next;
  int skipped;  // bytes

  VJ_INLINE void fetch(const T* from, bool present) {
    skipped = static_cast<int>(reinterpret_cast<u64>(from) % kBytes);
    const u8* aligned = reinterpret_cast<const u8*>(from) - skipped;
    this->words = load_words_if<kBytes>(present, aligned);
    next = load_words_if<kBytes>(present & (skipped > 0), aligned + kBytes);
  }

  // Apart from fetch, so that all of a thread's loads are in flight before it waits for one.
  VJ_INLINE void align() {
    auto* word = this->words.word;
    if constexpr (kBytes < 4) {
      word[0] = (word[0] | next.word[0] << 8 * kBytes) >> 8 * skipped;
    } else {
      constexpr int kWords = kBytes / 4;
      u32 both[2 * kWords];
      VJ_UNROLL
      for (int i = 0; i < 2 * kWords; ++i) both[i] = i < kWords ? word[i] : next.word[i - kWords];
      VJ_UNROLL
      for (int step = kWords / 2; step > 0; step /= 2) {
        VJ_UNROLL
        for (int i = 0; i < kWords + step; ++i)
          both[i] = (skipped & 4 * step) != 0 ? both[i + step] : both[i];
      }
      VJ_UNROLL
      for (int i = 0; i < kWords; ++i)
        word[i] = sizeof(T) < 4 ? __funnelshift_r(both[i], both[i + 1], 8 * skipped) : both[i];
    }
  }
};
