// An all-gather of one value among the blocks of a cluster, through distributed shared memory.
//
// A value is stored straight into every block's inbox, and counted by a barrier there, so a block
// waits only for the values that are sent to it. Two inboxes alternate. One is free again by the
// time that it is written, provided that a block's threads synchronise between one exchange and the
// next.
#pragma once

#include "cuda/kernel.h"
#include "cuda/mbarrier.h"

template <int Blocks>
struct Cluster {
  u32 exchanges = 0;

  static VJ_INLINE void start() {
    if (threadIdx.x == 0) {  // an address that differs between threads would cost a loop
      Barrier{shared_address(&inbox(0).barrier)}.init(1);
      Barrier{shared_address(&inbox(1).barrier)}.init(1);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  }

  // `x` must be the same throughout the block. Returns that of block threadIdx.x % Blocks.
  template <class T>
  VJ_INLINE T exchange(T x) {
    constexpr int kWords = (sizeof(T) + 7) / 8;
    u64 words[kWords] = {};
    memcpy(words, &x, sizeof(T));
    VJ_UNROLL
    for (int first = 0; first < kWords; first += kMostWords) {
      if (first > 0) __syncthreads();
      exchange_words(words + first, math::minimum(kWords - first, kMostWords));
    }
    memcpy(&x, words, sizeof(T));
    return x;
  }

 private:
  static constexpr int kMostWords = 8;

  struct Inbox {
    u64 barrier;
    u64 slots[kMostWords][Blocks];
  };

  VJ_INLINE void exchange_words(u64* words, int count) {
    if (exchanges == 0) asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
    Inbox& box = inbox(exchanges % 2);
    const Barrier barrier{shared_address(&box.barrier)};
    if (threadIdx.x == 0) barrier.arrive_and_expect(count * Blocks * sizeof(u64));
    if (threadIdx.x < Blocks) {
      VJ_UNROLL
      for (int i = 0; i < count; ++i) {
        asm volatile(
            "{\n\t.reg .b32 slot, barrier;\n\t"
            "mapa.shared::cluster.u32 slot, %0, %2;\n\t"
            "mapa.shared::cluster.u32 barrier, %1, %2;\n\t"
            "st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [slot], %3, "
            "[barrier];\n\t}" ::"r"(shared_address(&box.slots[i][blockIdx.x % Blocks])),
            "r"(barrier.address), "r"(threadIdx.x), "l"(words[i])
            : "memory");
      }
    }
    barrier.wait(exchanges / 2 % 2);
    ++exchanges;
    VJ_UNROLL
    for (int i = 0; i < count; ++i) words[i] = box.slots[i][threadIdx.x % Blocks];
  }

  static VJ_INLINE Inbox& inbox(u32 which) {
    __shared__ Inbox boxes[2];
    return boxes[which];
  }
};

template <>
struct Cluster<1> {
  static VJ_INLINE void start() {}
};
