// Dense arrays of small items, such as 4 x 4 matrices, with `Bundle` items to a thread.
//
// Each thread's elements follow the previous thread's. Moved directly, each access of a warp would
// touch 32 sectors and fill none, so the warp moves them in order through shared memory. The last
// vector may reach past the array, into the padding that every allocation has.
#pragma once

#include "cuda/kernel.h"

// `MostBytes` is the most that a thread moves of one array.
template <int Threads, int Bundle, int MostBytes>
struct Items {
  static constexpr int kThreads = Threads;

  // A thread's `Count` elements on their way, `Vector` bytes at a time.
  template <class T, int Count, int Vector>
  struct Transit {
    static constexpr int kBytes = sizeof(T) * Count;
    static constexpr bool kDirect = Vector % kBytes == 0;
    static constexpr int kMoved = kDirect ? kBytes : Vector;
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

  VJ_INLINE explicit Items(i64 items) : first(thread_number(Threads) - in_warp()) {
    present = static_cast<int>(math::minimum<i64>(items - first * Bundle, kWarp * Bundle));
    own = math::minimum(in_warp(), (present - 1) / Bundle);
  }

  VJ_INLINE bool idle() const { return present <= 0; }  // the whole warp
  VJ_INLINE bool leads() const { return own == in_warp(); }
  VJ_INLINE i64 item() const { return first + own; }

  template <int Count, int Alignment, class T>
  VJ_INLINE Transit<T, Count, Alignment> fetch(const T* array) const {
    using Way = Transit<T, Count, Alignment>;
    const auto* from = reinterpret_cast<const typename Way::Moved*>(array + first * Count);
    Way way{};
    if constexpr (Way::kDirect) {
      way.moved[0] = load_words<Way::kMoved>(from + own);
    } else {
      steps<Way>([&](int i, u32 n) { way.moved[i] = load_words<Way::kMoved>(from + n); });
    }
    return way;
  }

  template <class T, int Count, int Vector>
  VJ_INLINE Lanes<T, Count> unpack(const Transit<T, Count, Vector>& way) const {
    using Way = Transit<T, Count, Vector>;
    if constexpr (Way::kDirect) {
      return bit_cast<Lanes<T, Count>>(way.moved);
    } else {
      steps<Way>([&](int i, u32 n) { vector<Way>(n) = way.moved[i]; });
      __syncwarp();
      typename Way::Unit units[Way::kBytes / Way::kUnit];
      VJ_UNROLL
      for (int i = 0; i < Way::kBytes / Way::kUnit; ++i) units[i] = units_of<Way>(own)[i];
      __syncwarp();
      return bit_cast<Lanes<T, Count>>(units);
    }
  }

  template <class T, int Count>
  VJ_INLINE void store(const Lanes<T, Count>& elements, T* array) const {
    using Way = Transit<T, Count, 16>;
    auto* to = reinterpret_cast<typename Way::Moved*>(array + first * Count);
    const auto units = bit_cast<Lanes<typename Way::Unit, Way::kBytes / Way::kUnit>>(elements);
    if constexpr (Way::kDirect) {
      if (leads()) to[own] = units[0];
    } else {
      VJ_UNROLL
      for (int i = 0; i < Way::kBytes / Way::kUnit; ++i) units_of<Way>(in_warp())[i] = units[i];
      __syncwarp();
      steps<Way>([&](int, u32 n) { to[n] = vector<Way>(n); });
      __syncwarp();
    }
  }

 private:
  static VJ_INLINE int in_warp() { return static_cast<int>(threadIdx.x % kWarp); }

  static VJ_INLINE u8* board() {
    __shared__ Words<16> words[Threads / kWarp][kWarp * (MostBytes + 16) / 16];
    return reinterpret_cast<u8*>(words[threadIdx.x / kWarp]);
  }

  // body(step, n) for each vector n of the warp that this thread moves.
  template <class Way, class F>
  VJ_INLINE void steps(F body) const {
    VJ_UNROLL
    for (int i = 0; i < Way::kSteps; ++i) {
      const int n = i * kWarp + in_warp();
      if (n * Way::kMoved < present * (Way::kBytes / Bundle)) body(i, n);
    }
  }

  template <class Way>
  static VJ_INLINE typename Way::Moved& vector(u32 n) {
    const u32 byte = n * Way::kMoved;
    return *reinterpret_cast<typename Way::Moved*>(board() + byte +
                                                   byte / Way::kBytes * Way::kPadding);
  }

  template <class Way>
  static VJ_INLINE typename Way::Unit* units_of(int thread) {
    return reinterpret_cast<typename Way::Unit*>(board() + thread * (Way::kBytes + Way::kPadding));
  }
};
