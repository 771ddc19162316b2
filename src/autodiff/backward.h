// Reverse-mode differentiation. It only adds nodes to the graph, so gradients are lazy, fuse with
// everything else, and can be differentiated again. The rules live with the ops.
#pragma once

#include <span>

#include "graph/node.h"

namespace vj {

// What a gradient rule is given.
struct Backward {
  const Expr& output;
  const Expr& seed;                 // the gradient for `output`
  const std::vector<bool>& wanted;  // by input; a rule may skip the others
  // For a multi-output op, in place of `seed`: that of each result. Null or missing is zero.
  std::span<const Expr> seeds;

  const Expr& operator[](size_t i) const { return output->inputs[i].input; }
  template <class T>
  T attributes() const {
    return output->attributes.as<T>();
  }
};

// The ops that the engine needs.
struct GradientAlgebra {
  Expr (*add)(const Expr& a, const Expr& b);
  // Contributions to only a part of an array are set aside, and joined before they are added.
  bool (*is_partial)(const Expr& gradient);
  std::vector<Expr> (*join)(std::span<const Expr> partial);
  Expr (*unbroadcast)(const Expr& gradient, const Shape& shape);
  // Rounds the total for `input`, once. Null gives zeros.
  Expr (*finish)(const Expr& total, const Expr& input);
  // A gradient may exist only if a scalar holds: see ops/conditional_gradient.h.
  using Binary = Expr (*)(const Expr&, const Expr&);
  Expr (*condition_of)(const Expr& gradient);
  Binary only_if, with_condition, either_holds, both_hold;
  bool (*is_sparse_condition)(const Expr& condition);
  Expr (*keep_zeros)(const Node& node, const Expr& seed, const Expr& gradient);
};

// The nodes that `outputs` depend on differentiably, oldest first. Nodes older than every target
// cannot lead to one and are left out, which keeps a nested call as cheap as its own graph.
std::vector<Expr> ancestors(std::span<const Expr> outputs, std::span<const Expr> targets);

// Whether a gradient for one of `nodes` could flow on to a target, were no history freed. Here and
// below, `held` are the nodes of the targets' Vars.
bool may_derive_from(std::span<const Expr> nodes, std::span<const Expr> held);

// The gradient of sum(outputs[i] * seeds[i]) for each target, or null where no path leads to it.
// Throws a GradError if history that may lead to a target was freed.
std::vector<Expr> backward(std::span<const Expr> outputs, std::span<const Expr> seeds,
                           std::span<const Expr> held, const GradientAlgebra& algebra);

}  // namespace vj
