// The sizes that kernels and the host, which launches them, must agree on. Both include this.
#pragma once

constexpr int kWarp = 32;
constexpr int kProcessorRegisters = 65536;  // of a multiprocessor

// The widest load or store. Every allocation is aligned and padded to it.
constexpr int kVectorBytes = 16;

constexpr int kItemThreads = 128;  // in a GPU block of EachItem

constexpr int kVarianceBytes = 16;  // of the state of that monoid
