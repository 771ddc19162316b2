// Dense arrays of small items, such as 4 x 4 matrices, with `ItemsPerThread` items to a thread.
//
// Each thread's elements follow the previous thread's. Moved directly, each access of a warp would
// touch 32 sectors and fill none, so the warp moves them in order through shared memory. The last
// vector may reach past the array, into the padding that every allocation has.
#pragma once

#include "cuda/kernel.h"

// `MostBytes` is the most that a thread moves of one array.
template <int Threads, int ItemsPerThread, int MostBytes>
struct Items {
  static constexpr int kThreads = Threads;

  // A thread's `Count` elements on their way, `VectorBytes` bytes at a time.
  template <class T, int Count, int VectorBytes>
  struct InFlight {
    static constexpr int kBytes = sizeof(T) * Count;
    static constexpr bool kDirect = VectorBytes % kBytes == 0;
    static constexpr int kMoved = kDirect ? kBytes : VectorBytes;
    static constexpr int kSteps = (kBytes + kMoved - 1) / kMoved;
    // A thread reads its own in the largest units that divide them. An odd number of units to a
    // thread keeps threads in different banks.
    static constexpr int kUnit = (kBytes | 16) & -(kBytes | 16);
    static constexpr int kPadding = kBytes / kUnit % 2 == 0 ? kUnit : 0;
    using Moved = Words<kMoved>;
    using Unit = Words<kUnit>;

    Moved moved[kSteps];
  };

  i64 first;    // the warp's first thread
  int present;  // items of the warp
  int own;      // a thread past the last item repeats it, and stores nothing

  VJ_INLINE explicit Items(i64 items) : first(thread_number(Threads) - lane()) {
    present = static_cast<int>(
        math::minimum<i64>(items - first * ItemsPerThread, kWarp * ItemsPerThread));
    own = math::minimum(lane(), (present - 1) / ItemsPerThread);
  }

  VJ_INLINE bool idle() const { return present <= 0; }  // the whole warp
  VJ_INLINE bool leads() const { return own == lane(); }
  VJ_INLINE i64 item() const { return first + own; }

  template <int Count, int Alignment, class T>
  VJ_INLINE InFlight<T, Count, Alignment> fetch(const T* array) const {
    using Transfer = InFlight<T, Count, Alignment>;
    const auto* from = reinterpret_cast<const typename Transfer::Moved*>(array + first * Count);
    Transfer transfer{};
    if constexpr (Transfer::kDirect) {
      transfer.moved[0] = load_words<Transfer::kMoved>(from + own);
    } else {
      steps<Transfer>(
          [&](int i, u32 n) { transfer.moved[i] = load_words<Transfer::kMoved>(from + n); });
    }
    return transfer;
  }

  template <class T, int Count, int VectorBytes>
  VJ_INLINE Vec<T, Count> unpack(const InFlight<T, Count, VectorBytes>& transfer) const {
    using Transfer = InFlight<T, Count, VectorBytes>;
    if constexpr (Transfer::kDirect) {
      return bit_cast<Vec<T, Count>>(transfer.moved);
    } else {
      steps<Transfer>([&](int i, u32 n) { vector<Transfer>(n) = transfer.moved[i]; });
      __syncwarp();
      typename Transfer::Unit units[Transfer::kBytes / Transfer::kUnit];
      VJ_UNROLL
      for (int i = 0; i < Transfer::kBytes / Transfer::kUnit; ++i)
        units[i] = units_of<Transfer>(own)[i];
      __syncwarp();
      return bit_cast<Vec<T, Count>>(units);
    }
  }

  template <class T, int Count>
  VJ_INLINE void store(const Vec<T, Count>& elements, T* array) const {
    using Transfer = InFlight<T, Count, kVectorBytes>;
    auto* to = reinterpret_cast<typename Transfer::Moved*>(array + first * Count);
    const auto units =
        bit_cast<Vec<typename Transfer::Unit, Transfer::kBytes / Transfer::kUnit>>(elements);
    if constexpr (Transfer::kDirect) {
      if (leads()) to[own] = units[0];
    } else {
      VJ_UNROLL
      for (int i = 0; i < Transfer::kBytes / Transfer::kUnit; ++i)
        units_of<Transfer>(lane())[i] = units[i];
      __syncwarp();
      steps<Transfer>([&](int, u32 n) { to[n] = vector<Transfer>(n); });
      __syncwarp();
    }
  }

 private:
  static VJ_INLINE int lane() { return static_cast<int>(threadIdx.x % kWarp); }

  static VJ_INLINE u8* buffer() {
    __shared__ Words<16> words[Threads / kWarp][kWarp * (MostBytes + 16) / 16];
    return reinterpret_cast<u8*>(words[threadIdx.x / kWarp]);
  }

  // body(step, n) for each vector n of the warp that this thread moves.
  template <class Transfer, class F>
  VJ_INLINE void steps(F body) const {
    VJ_UNROLL
    for (int i = 0; i < Transfer::kSteps; ++i) {
      const int n = i * kWarp + lane();
      if (n * Transfer::kMoved < present * (Transfer::kBytes / ItemsPerThread)) body(i, n);
    }
  }

  template <class Transfer>
  static VJ_INLINE typename Transfer::Moved& vector(u32 n) {
    const u32 byte = n * Transfer::kMoved;
    return *reinterpret_cast<typename Transfer::Moved*>(
        buffer() + byte + byte / Transfer::kBytes * Transfer::kPadding);
  }

  template <class Transfer>
  static VJ_INLINE typename Transfer::Unit* units_of(int thread) {
    return reinterpret_cast<typename Transfer::Unit*>(
        buffer() + thread * (Transfer::kBytes + Transfer::kPadding));
  }
};
