// What ops note while vj.jit records a function: the constants that differ from call to call.
#pragma once

#include <functional>
#include <optional>

#include "ops/operand.h"
#include "ops/random/random.h"

namespace vj {

// A Constant node whose value each replay supplies.
struct Variable {
  enum class Source : uint8_t {
    Float,   // number `index` of the call's floats
    Stream,  // the random stream `index` past the next one
    Seed,
  };
  Source source;
  uint64_t index;
  DType dtype;
  Shape shape;
  Device device;
};

// What an op relied on in one of the call's floats, and a replay must therefore find again.
struct Condition {
  int index;
  std::function<bool(double)> holds;
};

struct Recording {
  std::vector<Condition> conditions;
  std::vector<Variable> variables;
  std::vector<Expr> nodes;        // one for each
  std::vector<Expr> collectives;  // which each replay queues, even if it drops their results
  uint64_t draws = 0;
  std::optional<RandomState> reseeded;  // once the function sets the seed, its draws are constants

  Expr add(Variable variable, const Scalar& value);
};

// The calling thread's, if is_recording.
inline thread_local Recording* recording = nullptr;

// `property` of a number. If that is one of a recorded call's floats, the recording serves only the
// calls that give the same.
template <class Property>
auto property_of(const Operand& number, Property property) {
  const auto found = property(number.scalar);
  if (number.variable >= 0) {
    recording->conditions.push_back(
        {number.variable, [=](double value) { return property(Scalar(value)) == found; }});
  }
  return found;
}

// The node for a replay that starts now.
Expr current_value(const Variable& variable, std::span<const double> floats);

}  // namespace vj
