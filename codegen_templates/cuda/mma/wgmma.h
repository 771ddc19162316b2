// The tensor cores of sm_90a, which a warpgroup drives without waiting for them.
#pragma once

#include "common/mma/sizes.h"
#include "cuda/kernel.h"

// A place in shared memory, in the 16-byte units of a descriptor.
VJ_INLINE u32 in_units(u32 address) { return address % (1 << 18) / 16; }

// Finds a quarter of a step's terms in an operand's boxes, for each of its rows or columns. The
// boxes start `further` bytes after `units`. The terms are along a box's lines if the operand
// `HasTermsAlong`, and otherwise down them. With two `Halves`, the first halves of the lines all
// come before the second: those of a tile's rows, or of a box's terms. A box whose terms go
// down has so many `Lines`.
template <bool HasTermsAlong, int Halves = 1, int Lines = kBoxSide>
VJ_INLINE u64 box_descriptor(u32 units, int further, int quarter) {
  constexpr int kLine = kLineOfBoxBytes / Halves, kInLine = kLine / 32;
  constexpr u32 kNextBox = HasTermsAlong ? 1 : Lines * kLine / 16;
  constexpr u32 kSwizzle = Halves;  // 1 is that of 128 bytes, and 2 that of 64
  const int bytes =
      further + (HasTermsAlong ? quarter % kInLine * 32 + quarter / kInLine * kTileRows * kLine
                               : quarter * 16 * kLine);
  return u64{kSwizzle << 30 | 8 * kLine / 16} << 32 | (units + (bytes / 16 + (kNextBox << 16)));
}

VJ_INLINE void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
VJ_INLINE void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
VJ_INLINE void await_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of the sums above a wait.
template <int Count>
VJ_INLINE void pin(f32 (&sums)[Count]) {
  VJ_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int Count>
VJ_INLINE void pin(u32 (&words)[Count]) {
  VJ_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(words[i])::"memory");
}

// For each thread of the warpgroup, which now has `Before`.
template <int Count, int Before = kWgmmaRegisters>
VJ_INLINE void set_registers() {
  if constexpr (Count > Before) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  if constexpr (Count < Before) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

// PTX wants each register spelt out.
// clang-format off
#define VJ_NAMES_16 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define VJ_NAMES_32 VJ_NAMES_16 ", " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define VJ_NAMES_48 VJ_NAMES_32 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define VJ_NAMES_64 VJ_NAMES_48 ", " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define VJ_FOUR(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define VJ_SIXTEEN(i) VJ_FOUR(i), VJ_FOUR((i) + 4), VJ_FOUR((i) + 8), VJ_FOUR((i) + 12)
#define VJ_SUMS_16 VJ_SIXTEEN(0)
#define VJ_SUMS_32 VJ_SUMS_16, VJ_SIXTEEN(16)
#define VJ_SUMS_48 VJ_SUMS_32, VJ_SIXTEEN(32)
#define VJ_SUMS_64 VJ_SUMS_48, VJ_SIXTEEN(48)
#define VJ_WGMMA(shape_and_types, count, adding, descriptors, transposes)                      \
  asm volatile("{\n\t.reg .pred p;\n\tsetp.ne.u32 p, " adding ", 0;\n\t"                       \
               "wgmma.mma_async.sync.aligned.m64" shape_and_types                              \
               " {" VJ_NAMES_##count "}, " descriptors ", p, 1, 1" transposes ";\n\t}"         \
               : VJ_SUMS_##count                                                               \
               : "r"(u32{adds}), "l"(a), "l"(b), "n"(int{!AHasTermsAlong}), "n"(int{!BHasTermsAlong}))
#define VJ_WGMMA_16(columns, ...)                                                      \
  if constexpr (is_same<A, f16>) VJ_WGMMA("n" #columns "k16.f32.f16.f16", __VA_ARGS__); \
  if constexpr (is_same<A, bf16>) VJ_WGMMA("n" #columns "k16.f32.bf16.bf16", __VA_ARGS__)
#define VJ_WGMMA_8(left, right)                        \
  if constexpr (is_same<A, left> && is_same<B, right>) \
    VJ_WGMMA("n128k32.f32." #left "." #right, 64, "%64", "%65, %66", "")
#define VJ_WGMMA_FROM_REGISTERS(columns, count, operands, type)                              \
  if constexpr (Columns == (columns) && is_same<T, type>)                                    \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #type "." #type     \
                 " {" VJ_NAMES_##count "}, " operands ", 1, 1, 1, 1;"                        \
                 : VJ_SUMS_##count : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define VJ_WGMMA_FROM_REGISTERS_16(...) \
  VJ_WGMMA_FROM_REGISTERS(__VA_ARGS__, f16); VJ_WGMMA_FROM_REGISTERS(__VA_ARGS__, bf16)
// clang-format on

// Starts the product of 64 rows and some `Columns` over 32 bytes of terms, and `adds` it to the
// sums or replaces them. Each warp gets 16 of the rows, as in cuda/mma/product.h.
template <class A, class B, bool AHasTermsAlong, bool BHasTermsAlong, int Columns>
VJ_INLINE void wgmma(f32* sums, u64 a, u64 b, bool adds) {
  if constexpr (sizeof(A) == 1) {
    static_assert(Columns == 128);
    VJ_WGMMA_8(e4m3, e4m3);
    VJ_WGMMA_8(e4m3, e5m2);
    VJ_WGMMA_8(e5m2, e4m3);
    VJ_WGMMA_8(e5m2, e5m2);
  } else if constexpr (Columns == 32) {
    VJ_WGMMA_16(32, 16, "%16", "%17, %18", ", %19, %20");
  } else if constexpr (Columns == 64) {
    VJ_WGMMA_16(64, 32, "%32", "%33, %34", ", %35, %36");
  } else if constexpr (Columns == 96) {
    VJ_WGMMA_16(96, 48, "%48", "%49, %50", ", %51, %52");
  } else {
    static_assert(Columns == 128);
    VJ_WGMMA_16(128, 64, "%64", "%65, %66", ", %67, %68");
  }
}

// Likewise with the rows in registers, as mma.sync has them. It adds, and b's terms go down.
template <class T, int Columns>
VJ_INLINE void wgmma_from_registers(f32* sums, const u32* a, u64 b) {
  static_assert(Columns % kColumnUnit == 0 && Columns <= 128);
  VJ_WGMMA_FROM_REGISTERS_16(32, 16, "{%16, %17, %18, %19}, %20");
  VJ_WGMMA_FROM_REGISTERS_16(64, 32, "{%32, %33, %34, %35}, %36");
  VJ_WGMMA_FROM_REGISTERS_16(96, 48, "{%48, %49, %50, %51}, %52");
  VJ_WGMMA_FROM_REGISTERS_16(128, 64, "{%64, %65, %66, %67}, %68");
}
