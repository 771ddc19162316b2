// Barriers in shared memory, which need sm_90, and the addresses that PTX has for that memory.
#pragma once

#include "common/types.h"

VJ_INLINE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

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
