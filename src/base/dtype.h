// Element types and the rules that combine them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace vj {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float8E4M3,
  Float8E5M2,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

enum class Category : uint8_t { Bool, Signed, Unsigned, Float, Complex };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::string_view kernel_type;  // as codegen_templates/common/types.h spells it
  Category category;
  int bytes;
};

inline constexpr std::array<DTypeInfo, 17> kDTypes{{
    {DType::Bool, "bool", "bool", Category::Bool, 1},
    {DType::Int8, "int8", "i8", Category::Signed, 1},
    {DType::Int16, "int16", "i16", Category::Signed, 2},
    {DType::Int32, "int32", "i32", Category::Signed, 4},
    {DType::Int64, "int64", "i64", Category::Signed, 8},
    {DType::UInt8, "uint8", "u8", Category::Unsigned, 1},
    {DType::UInt16, "uint16", "u16", Category::Unsigned, 2},
    {DType::UInt32, "uint32", "u32", Category::Unsigned, 4},
    {DType::UInt64, "uint64", "u64", Category::Unsigned, 8},
    {DType::Float8E4M3, "float8_e4m3fn", "e4m3", Category::Float, 1},
    {DType::Float8E5M2, "float8_e5m2", "e5m2", Category::Float, 1},
    {DType::Float16, "float16", "f16", Category::Float, 2},
    {DType::BFloat16, "bfloat16", "bf16", Category::Float, 2},
    {DType::Float32, "float32", "f32", Category::Float, 4},
    {DType::Float64, "float64", "f64", Category::Float, 8},
    {DType::Complex64, "complex64", "c64", Category::Complex, 8},
    {DType::Complex128, "complex128", "c128", Category::Complex, 16},
}};

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr std::string_view name_of(DType dtype) { return info(dtype).name; }
constexpr int size_of(DType dtype) { return info(dtype).bytes; }
constexpr bool is_float(DType dtype) { return info(dtype).category == Category::Float; }
constexpr bool is_complex(DType dtype) { return info(dtype).category == Category::Complex; }
constexpr bool is_inexact(DType dtype) { return is_float(dtype) || is_complex(dtype); }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_inexact(dtype); }
constexpr bool is_fp8(DType dtype) { return is_float(dtype) && size_of(dtype) == 1; }

// The type that arithmetic on `dtype` is done in: float32 for the narrower floats.
constexpr DType arithmetic_type(DType dtype) {
  return is_float(dtype) && size_of(dtype) < 4 ? DType::Float32 : dtype;
}

// The type of the real part.
constexpr DType part_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}

// The complex type that keeps the precision of `dtype`'s floats.
constexpr DType complex_type(DType dtype) {
  return part_type(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

// Bools, integers, floats and complex numbers count from 0 to 3.
constexpr int kind_of(DType dtype) {
  return is_complex(dtype) ? 3 : is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype));
}

std::optional<DType> find_dtype(std::string_view name);

// The type of a result that mixes `a` and `b`. Throws a TypeError naming `op` if there is none.
DType promote(std::string_view op, DType a, DType b);

}  // namespace vj
