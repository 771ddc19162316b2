#include "ops/random/random.h"

#include <cmath>

#include "ops/recording.h"
#include "ops/support.h"
#include "ops/transform/trace.h"

namespace vj {
namespace {

// Each is a function of the position, the stream and the seed.
constexpr Op sampler(std::string_view name, std::string_view formula, int cost) {
  return {name, Kind::Elementwise, nullptr, formula, cost};
}

constexpr Op kPhilox = sampler("philox", "rng::philox({0}, {1}, {2}).first", 60);
constexpr Op kUniform32 = sampler("uniform", "rng::uniform<f32>(rng::philox({0}, {1}, {2}))", 70);
constexpr Op kUniform64 = sampler("uniform", "rng::uniform<f64>(rng::philox({0}, {1}, {2}))", 70);
constexpr Op kNormal32 = sampler("normal", "rng::normal<f32>(rng::philox({0}, {1}, {2}))", 120);
constexpr Op kNormal64 = sampler("normal", "rng::normal<f64>(rng::philox({0}, {1}, {2}))", 120);
constexpr Op kBelow = sampler("randint", "rng::below(rng::philox({0}, {1}, {2}), {3})", 70);

Expr word(uint64_t value, Device device) { return full({}, value, DType::UInt64, device); }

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

// `bound` is the sampler's fourth argument, if it has one.
Expr draw(std::string_view name, const Op& op, DType dtype, const Shape& shape, Device device,
          const Expr& bound = {}) {
  check_shape(name, shape);
  const auto [stream, seed] = next_stream(device);
  Exprs inputs{reshape(iota(element_count(shape), device), shape), Trace::varied(stream), seed};
  if (bound) inputs.push_back(bound);
  return make_node({&op, dtype, shape, ElementwiseAttributes{DType::UInt64}}, inputs);
}

void check_float(std::string_view op, DType dtype) {
  refuse_fp8(op, dtype);
  if (!is_float(dtype))
    fail(ErrorKind::Type, "{}: needs a float dtype, got {}", op, name_of(dtype));
}

}  // namespace

void set_random_state(RandomState state) {
  if (recording != nullptr) {
    recording->reseeded = state;
  } else {
    random_state = state;
  }
}

Expr random_uniform(const Shape& shape, DType dtype, Device device) {
  check_float("uniform", dtype);
  return draw("uniform", dtype == DType::Float64 ? kUniform64 : kUniform32, arithmetic_type(dtype),
              shape, device);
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
  return draw("normal", dtype == DType::Float64 ? kNormal64 : kNormal32, arithmetic_type(dtype),
              shape, device);
}

Expr random_integers(const Shape& shape, int64_t low, int64_t high, DType dtype, Device device) {
  if (!is_integer(dtype))
    fail(ErrorKind::Type, "randint: needs an integer dtype, got {}", name_of(dtype));
  if (low >= high || !holds(dtype, low) || !holds(dtype, high - 1)) {
    fail(ErrorKind::Value, "randint: [{}, {}) is not a range of {} values", low, high,
         name_of(dtype));
  }
  const uint64_t bound = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  if (bound > 1 && std::has_single_bit(bound)) {  // the same numbers, with no wide products
    const Expr bits = draw("randint", kPhilox, DType::UInt64, shape, device);
    const Expr top = binary("bitwise_right_shift", bits, 64 - std::countr_zero(bound));
    return cast(low == 0 ? top : cast(top, DType::Int64) + low, dtype);
  }
  return cast(draw("randint", kBelow, DType::Int64, shape, device, word(bound, device)) + low,
              dtype);
}

// Sorts random keys, long enough that any tie at all has a chance below 2^-16 up to 2^24 elements.
Expr random_permutation(int64_t length, Device device) {
  const Expr keys = draw("permutation", kPhilox, DType::UInt64, {length}, device);
  const int bits = std::min(2 * index_bits(length) + 16, 64);
  return order_of(binary("bitwise_right_shift", keys, 64 - bits), bits);
}

}  // namespace vj
