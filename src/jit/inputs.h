// What a recording assumes of its inputs, which each replay must find again.
#pragma once

#include "graph/var.h"

namespace vj {

// What in-place syntax depends on: see update().
enum class Marking : uint8_t { None, Leaf, Derived };

inline Marking marking_of(const Var& var) {
  if (!var.marked()) return Marking::None;
  return var.is_leaf() ? Marking::Leaf : Marking::Derived;
}

// All that ops can see of a Var that they did not make.
struct VarType {
  explicit VarType(const Var& var)
      : dtype(var->dtype), shape(var->shape), device(var->device), marking(marking_of(var)) {}

  bool describes(const Var& var) const {
    return dtype == var->dtype && shape == var->shape && device == var->device &&
           marking == marking_of(var);
  }

  DType dtype;
  Shape shape;
  Device device;
  Marking marking;
};

// A gradient that the function takes for some of its inputs, and all the inputs that it flows to.
struct InputGradient {
  std::vector<int> targets, reached;

  // Whether it would go on from one input to another, which separate placeholders cannot show.
  bool passes_between(std::span<const Expr> inputs) const;
};

// A slice of an array in memory needs no kernel. Left pending, its offset would be part of the
// whole call's plan, and so each batch of a data set would need another.
void evaluate_slices(std::span<const Expr> inputs);

}  // namespace vj
