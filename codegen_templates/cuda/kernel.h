// The entry point of every CUDA kernel, and its access to global memory.
#pragma once

#include "common/indexing.h"
#include "common/vector.h"
#include "cuda/overlap.h"

// Blocks that must fit a multiprocessor at once, which bounds their registers. 0 leaves that open.
template <class Kernel>
inline constexpr int kResidentOf = 0;
template <class Kernel>
requires(Kernel::kResident > 0) inline constexpr int kResidentOf<Kernel> = Kernel::kResident;

template <class Kernel>
VJ_INLINE void launch(const typename Kernel::Args& args) {
  if constexpr (requires { Kernel::prefetch(args); }) Kernel::prefetch(args);
  await_previous_kernel();
  Kernel::run(args);
}

// A kernel type has Args, kThreads and run(args), and may have prefetch(args).
#define VJ_KERNEL(name, ...) VJ_KERNEL_WITH(, name, __VA_ARGS__)

// The size is part of the kernel, not of its launch, so patching a graph's node cannot lose it.
#define VJ_CLUSTER_KERNEL(blocks, name, ...) \
  VJ_KERNEL_WITH(__cluster_dims__(blocks, 1, 1), name, __VA_ARGS__)

#define VJ_KERNEL_WITH(attribute, name, ...)                                                    \
  using Kernel = __VA_ARGS__;                                                                   \
  extern "C" __global__ void attribute __launch_bounds__(Kernel::kThreads, kResidentOf<Kernel>) \
      name(const __grid_constant__ Kernel::Args args) {                                         \
    launch<Kernel>(args);                                                                       \
  }

constexpr u32 kWholeWarp = 0xffffffff;

// Bytes in whole registers, so that narrow elements stay packed until they are used.
template <int Bytes>
struct alignas((Bytes | 16) & -(Bytes | 16)) Words {
  If<(Bytes < 4), If<Bytes == 1, u8, u16>, u32> word[(Bytes + 3) / 4];
};

// Volatile, so that the compiler issues loads where they are written: together, and early.
// Not ld.global.nc, which may be moved ahead of await_previous_kernel.
template <int Bytes>
VJ_INLINE Words<Bytes> load_words(const void* from) {
  Words<Bytes> words;
  auto* w = words.word;
  if constexpr (Bytes > 16) {
    const Words<Bytes / 2> halves[] = {
        load_words<Bytes / 2>(from),
        load_words<Bytes / 2>(static_cast<const u8*>(from) + Bytes / 2)};
    words = bit_cast<Words<Bytes>>(halves);
  } else if constexpr (Bytes == 16) {
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "l"(from));
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(from));
  } else if constexpr (Bytes == 4) {
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(w[0]) : "l"(from));
  } else {
    words = *static_cast<const Words<Bytes>*>(from);
  }
  return words;
}

// A load or a store under a predicate. Under an `if`, the compiler would work out each address anew
// within its branch, rather than as a constant distance from the one before.
#define VJ_IF(predicate, instruction) \
  "{\n\t.reg .pred p;\n\tsetp.ne.u32 p, " predicate ", 0;\n\t@p " instruction ";\n\t}"

// Zeros unless it is `wanted`.
template <int Bytes>
VJ_INLINE Words<Bytes> load_words_if(bool wanted, const void* from) {
  Words<Bytes> words{};
  auto* w = words.word;
  const u32 flag = wanted;
  if constexpr (Bytes > 16) {
    const Words<Bytes / 2> halves[] = {
        load_words_if<Bytes / 2>(wanted, from),
        load_words_if<Bytes / 2>(wanted, static_cast<const u8*>(from) + Bytes / 2)};
    words = bit_cast<Words<Bytes>>(halves);
  } else if constexpr (Bytes == 16) {
    asm volatile(VJ_IF("%5", "ld.global.v4.b32 {%0, %1, %2, %3}, [%4]")
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])
                 : "l"(from), "r"(flag));
  } else if constexpr (Bytes == 8) {
    asm volatile(VJ_IF("%3", "ld.global.v2.b32 {%0, %1}, [%2]")
                 : "+r"(w[0]), "+r"(w[1])
                 : "l"(from), "r"(flag));
  } else if constexpr (Bytes == 4) {
    asm volatile(VJ_IF("%2", "ld.global.b32 %0, [%1]") : "+r"(w[0]) : "l"(from), "r"(flag));
  } else {
    u32 word = 0;
    if constexpr (Bytes == 2)
      asm volatile(VJ_IF("%2", "ld.global.u16 %0, [%1]") : "+r"(word) : "l"(from), "r"(flag));
    if constexpr (Bytes == 1)
      asm volatile(VJ_IF("%2", "ld.global.u8 %0, [%1]") : "+r"(word) : "l"(from), "r"(flag));
    __builtin_assume(word >> 8 * Bytes == 0);
    w[0] = word;
  }
  return words;
}

template <int Bytes>
VJ_INLINE void store_words_if(bool wanted, const Words<Bytes>& words, void* to) {
  const auto* w = words.word;
  const u32 flag = wanted;
  if constexpr (Bytes > 16) {
    const auto halves = bit_cast<Vec<Words<Bytes / 2>, 2>>(words);
    store_words_if(wanted, halves[0], to);
    store_words_if(wanted, halves[1], static_cast<u8*>(to) + Bytes / 2);
  } else if constexpr (Bytes == 16) {
    asm volatile(VJ_IF("%0", "st.global.v4.b32 [%1], {%2, %3, %4, %5}")::"r"(flag), "l"(to),
                 "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])
                 : "memory");
  } else if constexpr (Bytes == 8) {
    asm volatile(VJ_IF("%0", "st.global.v2.b32 [%1], {%2, %3}")::"r"(flag), "l"(to), "r"(w[0]),
                 "r"(w[1])
                 : "memory");
  } else if constexpr (Bytes == 4) {
    asm volatile(VJ_IF("%0", "st.global.b32 [%1], %2")::"r"(flag), "l"(to), "r"(w[0]) : "memory");
  } else if constexpr (Bytes == 2) {
    asm volatile(VJ_IF("%0", "st.global.b16 [%1], %2")::"r"(flag), "l"(to), "h"(w[0]) : "memory");
  } else {
    asm volatile(VJ_IF("%0", "st.global.b8 [%1], %2")::"r"(flag), "l"(to), "h"(u16{w[0]})
                 : "memory");
  }
}

// Into the L2 cache, which is coherent, so this is safe while another kernel may still write there.
VJ_INLINE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// N elements as they lie in memory. The address must be aligned to their size.
template <class T, int N>
struct Packed {
  static constexpr int kBytes = sizeof(T) * N;
  Words<kBytes> words;

  static VJ_INLINE Packed load(const T* from) { return {load_words<kBytes>(from)}; }

  static VJ_INLINE Packed load_if(bool wanted, const T* from) {
    return {load_words_if<kBytes>(wanted, from)};
  }

  static VJ_INLINE void store_if(bool wanted, const Vec<T, N>& elements, T* to) {
    store_words_if(wanted, bit_cast<Words<kBytes>>(elements), to);
  }

  static VJ_INLINE void store(const Vec<T, N>& elements, T* to) {
    *reinterpret_cast<Words<kBytes>*>(to) = bit_cast<Words<kBytes>>(elements);
  }

  VJ_INLINE T operator[](int e) const {
    if constexpr (sizeof(T) < 4) {
      const int byte = e * sizeof(T);
      return bit_cast<T>(static_cast<Word<T>>(words.word[byte / 4] >> (byte % 4 * 8)));
    } else {
      return bit_cast<Vec<T, N>>(words)[e];
    }
  }
};

// Shuffles move 32 or 64 bits, and so a struct a word at a time.
template <class T, class F>
VJ_INLINE T shuffle(T x, F move) {
  if constexpr (__is_class(T)) {
    auto words = bit_cast<Vec<u32, sizeof(T) / 4>>(x);
    VJ_UNROLL
    for (u32& word : words.data) word = move(word);
    return bit_cast<T>(words);
  } else {
    return static_cast<T>(move(static_cast<If<(sizeof(T) < 4), i32, T>>(x)));
  }
}

template <class T>
VJ_INLINE T shuffle_xor(T x, int distance) {
  return shuffle(x, [&](auto word) { return __shfl_xor_sync(kWholeWarp, word, distance); });
}

template <int Width, class T>
VJ_INLINE T shuffle_from(T x, int thread) {
  return shuffle(x, [&](auto word) { return __shfl_sync(kWholeWarp, word, thread, Width); });
}

// The value of the thread `distance` before this one, or after it.
template <int Width, bool After = false, class T>
VJ_INLINE T shuffle_by(T x, int distance) {
  return shuffle(x, [&](auto word) {
    return After ? __shfl_down_sync(kWholeWarp, word, distance, Width)
                 : __shfl_up_sync(kWholeWarp, word, distance, Width);
  });
}

// The total of `Width` threads of a warp that are `Apart` apart, in each of them. If order matters,
// it is that of the threads, or `Backward`.
template <class Monoid, int Width, int Apart = 1, bool Backward = false, class T>
VJ_INLINE T warp_reduce(T x) {
  if constexpr (is_ordered<Monoid>) {
    VJ_UNROLL
    for (int distance = Apart; distance < Width * Apart; distance *= 2) {
      const T other = shuffle_xor(x, distance);
      const bool later = ((threadIdx.x & distance) != 0) != Backward;
      x = Monoid{}(math::where(later, other, x), math::where(later, x, other));
    }
  } else {
    VJ_UNROLL
    for (int distance = Width / 2; distance > 0; distance /= 2)
      x = Monoid{}(x, shuffle_xor(x, distance * Apart));
  }
  return x;
}

VJ_INLINE i64 thread_number(int threads) { return i64{blockIdx.x} * threads + threadIdx.x; }

// A kernel with a thread for each of args.items. The last block's spare threads run too.
template <class Work>
struct EachItem {
  using Args = typename Work::Args;
  static constexpr int kThreads = kItemThreads;

  static VJ_INLINE void run(const Args& args) { Work::run(args, thread_number(kThreads)); }
};
