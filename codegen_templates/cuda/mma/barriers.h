// Barriers between the parts of a block, and the blocks of a cluster. They need sm_90.
#pragma once

#include "common/mma/sizes.h"
#include "cuda/kernel.h"
#include "cuda/mbarrier.h"

// Between `Threads` threads, of which those that only arrive do not wait. 0 and 1 are taken: see
// sync_threads.
template <int Threads>
struct NamedBarrier {
  int number;

  VJ_INLINE void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(Threads) : "memory");
  }

  VJ_INLINE void arrive_and_wait() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(Threads) : "memory");
  }
};

// After it, any thread of these blocks and their copies may use the barriers.
template <int Cluster>
VJ_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\n\tfence.proxy.async.shared::cta;" ::
                   : "memory");
  if constexpr (Cluster > 1) {
    asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
  } else {
    __syncthreads();
  }
}

// A place in a ring of stages, which one side fills and the other empties. A stage has a barrier
// for each.
template <int Stages>
struct Ring {
  u32 barriers;
  u32 stage = 0, lap = 0;  // its parity

  VJ_INLINE Barrier full() const { return {barriers + stage * kBarrierBytes}; }
  VJ_INLINE Barrier empty() const { return {barriers + (Stages + stage) * kBarrierBytes}; }
  VJ_INLINE void wait_until_full() const { full().wait(lap); }
  VJ_INLINE void wait_until_empty() const { empty().wait(lap ^ 1); }

  VJ_INLINE void advance() {
    if (++stage == Stages) stage = 0, lap ^= 1;
  }
};
