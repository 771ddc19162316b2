// Barriers between the parts of a block, and the blocks of a cluster. They need sm_90.
#pragma once

#include "common/mma/sizes.h"
#include "cuda/kernel.h"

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

// An mbarrier. A phase ends once its arrivals and the bytes that it expects have all come.
struct Barrier {
  u32 address;  // in shared memory

  VJ_INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  VJ_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // At its twin in that block of the cluster.
  VJ_INLINE void arrive_in(u32 block) const {
    asm volatile(
        "{\n\t.reg .b32 twin;\n\tmapa.shared::cluster.u32 twin, %0, %1;\n\t"
        "mbarrier.arrive.shared::cluster.b64 _, [twin];\n\t}" ::"r"(address),
        "r"(block)
        : "memory");
  }

  VJ_INLINE void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // For the end of a phase with this parity. A new barrier counts as having ended an odd one.
  VJ_INLINE void wait(u32 parity) const {
    asm volatile(
        "{\n\t.reg .pred p;\nagain:\n\tmbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n\t"
        "@!p bra again;\n\t}" ::"r"(address),
        "r"(parity)
        : "memory");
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
