// The choices of a schedule that select a template's code, and the sizes of the scratch memory
// that they need. The host includes this too: see src/schedule/schedule.h.
#pragma once

// How the threads of a row get through it, a chunk at a time.
enum class Strategy : unsigned char {
  Persistent,  // the row is one chunk, which stays on chip from one pass to the next
  Loop,        // one thread group takes every chunk, and reads them again in each pass
  Split,       // several blocks share the chunks, and the last to finish adds up their totals
  LookBack,    // each block takes one chunk, and a scan gets its prefix from the blocks before it
};

// The order in which a row's elements must be visited. Only scans need one.
enum class Order : unsigned char { Any, Forward, Backward };

// What a GPU thread does with a vector that lies past the end of its row.
enum class Tail : unsigned char {
  Masked,    // it computes the vector from zeros, and leaves it out of stores and totals
  Clamped,   // likewise, but at a position within the row, where any load is safe
  Repeated,  // it computes the row's first vector again, and stores nothing. So its indices are
             // real
  Skipped,   // it branches around the vector
};

// Scratch memory is counted in 8-byte words. A total across rows takes one for each element. A
// total of a split row takes kTotalWords, which is room for the widest type.
constexpr int kScratchWordBytes = 8, kTotalWords = 2;

// A GPU thread whose totals have up to this many bytes collects those of four blocks at once.
constexpr int kCollectedBytes = 32;

// Totals across rows are added up in a tree with this many branches.
constexpr unsigned kFanIn = 16;

// On the CPU, a look-back scan has a block that totals each span, and another that scans it.
constexpr int kCpuScanPhases = 2;

// On a GPU, it publishes the totals of a row's chunks in a tree with this many branches.
constexpr int kLookBackRadix = 32;

// Each word of a node has this many bytes of the total, and a flag that says they are there.
constexpr int kFlaggedBytes = 4;

// The nodes of that tree at most, rounded up so that the next tree is aligned to 16 bytes.
#ifdef __CUDA_ARCH__
__device__
#endif
    constexpr long long
    look_back_nodes(long long chunks) {
  return (chunks + chunks / (kLookBackRadix - 1) + 1) / 2 * 2;
}
