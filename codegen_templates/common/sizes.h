// The sizes that kernels and the host, which launches them, must agree on. Both include this.
#pragma once

constexpr int kWarp = 32;
constexpr int kProcessorRegisters = 65536;  // of a multiprocessor

// The widest load or store. Every allocation is aligned and padded to it.
constexpr int kVectorBytes = 16;

constexpr int kItemThreads = 128;  // in a GPU block of EachItem

// Of a loop that is one kernel: the items in a block, on a GPU and on the CPU.
constexpr int kLoopThreads = 64, kLoopItemsOnCpu = 16;
// These two are for common/loop_copies.h. The second is in the place of a handle.
constexpr int kMaxLoopCopies = 12, kNoCondition = -1;

constexpr int kVarianceBytes = 16;  // of the state of that monoid
