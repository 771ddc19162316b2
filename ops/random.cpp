#include "ops/random.h"

#include <cmath>

#include "ops/recording.h"
#include "ops/support.h"

namespace vj {
namespace {

constexpr Op kPhilox{"philox", Kind::Elementwise, nullptr, "rng::philox({0}, {1}, {2})", 60};
constexpr Op kUniform32{"uniform", Kind::Elementwise, nullptr, "rng::uniform<f32>({0}, {1})", 10};
constexpr Op kUniform64{"uniform", Kind::Elementwise, nullptr, "rng::uniform<f64>({0}, {1})", 10};
constexpr Op kNormal32{"normal", Kind::Elementwise, nullptr, "rng::normal<f32>({0})", 60};
constexpr Op kNormal64{"normal", Kind::Elementwise, nullptr, "rng::normal<f64>({0})", 60};
constexpr Op kBelow{"randint", Kind::Elementwise, nullptr, "rng::below({0}, {1})", 4};

Expr word(uint64_t value, Device device) { return full({}, value, DType::UInt64, device); }

// op(inputs...), with every argument taken as a uint64.
Expr transform(const Op& op, DType dtype, std::initializer_list<Expr> inputs) {
  return make_node({&op, dtype, (*inputs.begin())->shape, {static_cast<int64_t>(DType::UInt64)}},
                   inputs);
}

// The next stream, and the seed.
std::pair<Expr, Expr> next_stream(Device device) {
  if (recording == nullptr || recording->reseeded) {
    RandomState& state = recording == nullptr ? random_state : *recording->reseeded;
    return {word(state.stream++, device), word(state.seed, device)};
  }
  using Source = Variable::Source;
  const uint64_t draw = recording->draws++;
  return {
      recording->add({Source::Stream, draw, DType::UInt64, {}, device}, random_state.stream + draw),
      recording->add({Source::Seed, 0, DType::UInt64, {}, device}, random_state.seed)};
}

Expr random_bits(std::string_view op, const Shape& shape, Device device) {
  check_shape(op, shape);
  const Expr position = reshape(iota(element_count(shape), device), shape);
  const auto [stream, seed] = next_stream(device);
  return transform(kPhilox, DType::UInt64, {position, stream, seed});
}

void check_float(std::string_view op, DType dtype) {
  refuse_fp8(op, dtype);
  if (!is_float(dtype))
    fail(ErrorKind::Type, "{}: needs a float dtype, got {}", op, name_of(dtype));
}

uint64_t significant_bits(DType dtype) {
  switch (dtype) {
    case DType::BFloat16:
      return 8;
    case DType::Float16:
      return 11;
    case DType::Float32:
      return 24;
    default:
      return 53;
  }
}

}  // namespace

void set_random_state(RandomState state) {
  if (recording != nullptr) {
    recording->reseeded = state;
  } else {
    random_state = state;
  }
}

// With no more bits than the dtype has, so that rounding cannot give 1.
Expr random_uniform(const Shape& shape, DType dtype, Device device) {
  check_float("uniform", dtype);
  return transform(dtype == DType::Float64 ? kUniform64 : kUniform32, dtype,
                   {random_bits("uniform", shape, device), word(significant_bits(dtype), device)});
}

Expr random_normal(const Shape& shape, DType dtype, Device device) {
  if (is_complex(dtype)) {
    const auto part = [&] {
      return random_normal(shape, part_type(dtype), device) * std::sqrt(0.5);
    };
    const Expr real = part();
    return binary("complex", real, part());
  }
  check_float("normal", dtype);
  return transform(dtype == DType::Float64 ? kNormal64 : kNormal32, dtype,
                   {random_bits("normal", shape, device)});
}

Expr random_integers(const Shape& shape, int64_t low, int64_t high, DType dtype, Device device) {
  if (!is_integer(dtype))
    fail(ErrorKind::Type, "randint: needs an integer dtype, got {}", name_of(dtype));
  if (low >= high || !holds(dtype, low) || !holds(dtype, high - 1)) {
    fail(ErrorKind::Value, "randint: [{}, {}) is not a range of {} values", low, high,
         name_of(dtype));
  }
  const uint64_t bound = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const Expr bits = random_bits("randint", shape, device);
  return cast(transform(kBelow, DType::Int64, {bits, word(bound, device)}) + low, dtype);
}

// Sorts random keys, long enough that any tie at all has a chance below 2^-16 up to 2^24 elements.
Expr random_permutation(int64_t length, Device device) {
  const Expr keys = random_bits("permutation", {length}, device);
  const int bits = std::min(2 * static_cast<int>(std::bit_width<uint64_t>(length)) + 16, 64);
  return order_of(binary("bitwise_right_shift", keys, 64 - bits), bits);
}

}  // namespace vj
