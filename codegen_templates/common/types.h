// Element types and conversions. No standard header is included: they would dominate compile time.
#pragma once

#ifdef __CUDA_ARCH__
#define VJ_INLINE __device__ __forceinline__
#define VJ_UNROLL _Pragma("unroll")
#ifndef VJ_OUT_OF_LINE
#define VJ_OUT_OF_LINE __device__ __attribute__((noinline)) inline
#endif
#else
#define VJ_INLINE __attribute__((always_inline)) inline
#define VJ_UNROLL
#endif

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// A float format that is only stored; arithmetic on it is done in f32.
template <class Bits, int Exponent, int Mantissa>
struct Narrow {
  static constexpr int kExponent = Exponent, kMantissa = Mantissa;
  static constexpr int kBias = (1 << (Exponent - 1)) - 1;
  static constexpr u32 kMagnitude = (1U << (Exponent + Mantissa)) - 1;  // all bits but the sign
  static constexpr bool kHasInfinity = Exponent != 4;
  static constexpr u32 kMaxFinite = kMagnitude - (kHasInfinity ? 1U << Mantissa : 1U);
  Bits bits;

#ifndef __CUDA_ARCH__
  // GCC does not vectorise a loop that copies a struct whole.
  Narrow() = default;
  VJ_INLINE Narrow(Bits given) : bits(given) {}
  VJ_INLINE Narrow(const Narrow& other) : bits(other.bits) {}
  VJ_INLINE Narrow& operator=(const Narrow& other) {
    bits = other.bits;
    return *this;
  }
#endif
};

using f16 = Narrow<u16, 5, 10>;
using bf16 = Narrow<u16, 8, 7>;
using e4m3 = Narrow<u8, 4, 3>;
using e5m2 = Narrow<u8, 5, 2>;

template <class T>
struct Complex;  // in common/complex.h
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class A, class B>
inline constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <class T>
inline constexpr bool is_narrow = false;
template <class Bits, int Exponent, int Mantissa>
inline constexpr bool is_narrow<Narrow<Bits, Exponent, Mantissa>> = true;

template <class T>
inline constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;
template <class T>
inline constexpr bool is_complex = is_same<T, c64> || is_same<T, c128>;

template <bool Condition, class Then, class Else>
struct Choice {
  using Type = Then;
};
template <class Then, class Else>
struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool Condition, class Then, class Else>
using If = typename Choice<Condition, Then, Else>::Type;

template <class T>
using Arithmetic = If<is_narrow<T>, f32, T>;
// The unsigned integer of T's size.
template <class T>
using Word = If<sizeof(T) == 1, u8, If<sizeof(T) == 2, u16, If<sizeof(T) == 4, u32, u64>>>;

template <class To, class From>
VJ_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDA_ARCH__
  memcpy(&to, &from, sizeof(To));
#else
  __builtin_memcpy(&to, &from, sizeof(To));
#endif
  return to;
}

template <class T>
VJ_INLINE T highest() {
  if constexpr (is_real<T>) {
    return bit_cast<f32>(0x7f800000U);
  } else {
    return static_cast<T>(~u64{0} >> (64 - 8 * sizeof(T) + (static_cast<T>(-1) < T{} ? 1 : 0)));
  }
}

template <class T>
VJ_INLINE T lowest() {
  if constexpr (is_real<T>) {
    return -highest<T>();
  } else {
    return static_cast<T>(-1) < T{} ? static_cast<T>(-highest<T>() - 1) : T{};
  }
}

// GCC does not vectorise the use of a bool that comes straight from memory.
VJ_INLINE bool kept_flag(const bool& kept) {
#ifdef __CUDA_ARCH__
  return kept;
#else
  return reinterpret_cast<const u8&>(kept) != 0;
#endif
}

VJ_INLINE i32 lesser(i32 x, i32 y) { return x < y ? x : y; }
VJ_INLINE i32 greater(i32 x, i32 y) { return x < y ? y : x; }

// Conversions have no branch, so that a loop over them vectorises on the CPU.
template <class T>
VJ_INLINE f32 widen(T x) {
  if constexpr (is_same<T, bf16>) return bit_cast<f32>(u32{x.bits} << 16);
#ifdef __CUDA_ARCH__
  if constexpr (is_same<T, f16>) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  }
#endif
  constexpr int kShift = 23 - T::kMantissa;
  constexpr i32 kRebias = (127 - T::kBias) << 23;
  const u32 aligned = u32{x.bits} << (31 - T::kExponent - T::kMantissa);
  const auto magnitude = static_cast<i32>((aligned & 0x7fffffffU) >> (8 - T::kExponent));
  // Read as a normal number, a subnormal comes out as half of itself plus half the least normal.
  const i32 as_normal = magnitude + kRebias;
  const auto as_subnormal =
      bit_cast<i32>(2 * bit_cast<f32>(as_normal) - bit_cast<f32>(kRebias + (1 << 23)));
  const u32 special = (static_cast<i32>(T::kMaxFinite << kShift) - magnitude) >> 31 & 0x7f800000;
  const auto finite = static_cast<u32>(lesser(as_subnormal, as_normal));
  return bit_cast<f32>(finite | special | (aligned & 0x80000000U));
}

// Rounds to nearest even. The 8-bit formats saturate.
template <class T>
VJ_INLINE T narrow(f32 x) {
  using Bits = decltype(T::bits);
#ifdef __CUDA_ARCH__
  if constexpr (__CUDA_ARCH__ >= (sizeof(T) == 1 ? 890 : 800)) {
    u16 bits;
    if constexpr (is_same<T, f16>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    if constexpr (is_same<T, bf16>) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    if constexpr (is_same<T, e4m3>)
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(x));
    if constexpr (is_same<T, e5m2>)
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(bits) : "f"(x));
    return {static_cast<Bits>(bits)};
  }
#endif
  constexpr int kDropped = 23 - T::kMantissa;
  const auto bits = bit_cast<u32>(x);
  const auto given = static_cast<i32>(bits & 0x7fffffffU);
  const u32 nan =
      static_cast<u32>((0x7f800000 - given) >> 31) >> 1;  // all bits but the sign, or none
  // The result is built in the top bits, so that a vector of them is packed only once.
  constexpr int kBelow = 32 - 8 * sizeof(T);
  if constexpr (is_same<T, bf16>) {
    return {
        static_cast<Bits>(((bits | nan) + (~nan & 0x7fff) + (~nan & bits >> 16 & 1)) >> kBelow)};
  } else {
    constexpr i32 kLeastNormal = (128 - T::kBias) << 23;
    constexpr i32 kLimit =
        ((T::kMaxFinite + (sizeof(T) == 1 ? 0 : 1)) << kDropped) + ((127 - T::kBias) << 23);
    const i32 magnitude = lesser(given, kLimit);
    const i32 power = greater(magnitude & 0x7f800000, kLeastNormal);
    // Adding a number whose last place is the result's makes the hardware do the rounding.
    const f32 shifted = bit_cast<f32>(magnitude) + bit_cast<f32>(power + (kDropped << 23));
    const u32 code =
        (bit_cast<u32>(shifted) << kBelow) + ((power - kLeastNormal) << (kBelow - kDropped));
    return {static_cast<Bits>((code | nan | (bits ^ given)) >> kBelow)};
  }
}

// An inexact result gets an odd last bit, so that rounding it again is the same as rounding once.
template <class T>
VJ_INLINE f32 round_to_odd(T x) {
  if constexpr (is_same<T, f32> || sizeof(T) < 4) {
    return static_cast<f32>(x);
  } else if constexpr (!is_real<T>) {
    // Bits too low for a double to hold matter only in that they are not all zero.
    const bool fits = sizeof(T) == 4 || static_cast<f64>(x) * static_cast<f64>(x) < 0x1p104;
    return round_to_odd(static_cast<f64>(fits || (x & 0xfff) == 0 ? x : (x & ~T{0xfff}) | 0x800));
  } else {
    const auto nearest = static_cast<f32>(x);
    const f64 back = nearest;
    if (back == x || x != x) return nearest;
    const bool too_large = x < 0 ? back < x : back > x;
    return bit_cast<f32>((bit_cast<u32>(nearest) - (too_large ? 1 : 0)) | 1);
  }
}

// Every cast. Floats become integers by truncation, saturating, with NaN giving 0. A complex
// number gives its real part.
template <class To, class From>
VJ_INLINE To to(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_complex<To>) {
    if constexpr (is_complex<From>) {
      return To(x);
    } else {
      return To(to<typename To::Real>(x));
    }
  } else if constexpr (is_complex<From>) {
    if constexpr (is_same<To, bool>) {
      return x != From{};
    } else {
      return to<To>(x.re);
    }
  } else if constexpr (is_narrow<From>) {
    return to<To>(widen(x));
  } else if constexpr (is_narrow<To>) {
    return narrow<To>(sizeof(From) < 4 ? to<f32>(x) : round_to_odd(x));
#ifdef __CUDA_ARCH__
  } else if constexpr (is_same<From, f32> && is_same<To, i32>) {
    i32 whole;
    asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(whole) : "f"(x));
    return whole;
  } else if constexpr (sizeof(From) < 4 && !is_same<From, bool> && is_same<To, f32>) {
    f32 real;  // from a narrow integer, the conversion would take the slow unit of exp and log
    asm("cvt.rn.f32.s32 %0, %1;" : "=f"(real) : "r"(i32{x}));
    return real;
#endif
  } else if constexpr (is_real<From> && !is_real<To> && !is_same<To, bool>) {
    if (x >= static_cast<From>(highest<To>())) return highest<To>();
    if (x <= static_cast<From>(lowest<To>())) return lowest<To>();
    return x == x ? static_cast<To>(x) : To{};
  } else {
    return static_cast<To>(x);
  }
}

// The same cast, for a bfloat16 that is then computed with. A GPU rounds it in the top half of a
// register, where it is a float32 already. Its plain conversion has an eighth of that speed.
template <class From>
VJ_INLINE bf16 to_bf16_operand(From x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (is_same<From, f32> || is_same<From, i8> || is_same<From, u8>) {
    auto pair = bit_cast<u32>(to<f32>(x));  // a byte's value needs no rounding
    if constexpr (is_same<From, f32>)
      asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
    __builtin_assume((pair & 0xffff) == 0);
    return {static_cast<u16>(pair >> 16)};
  }
#endif
  return to<bf16>(x);
}
