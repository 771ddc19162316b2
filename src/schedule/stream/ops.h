// The ops of the nodes that are added to a graph for its streams.
#pragma once

#include "graph/graph.h"

namespace vj {

constexpr Op added_op(std::string_view name, std::string_view formula, Algebra algebra,
                      Kind kind = Kind::Elementwise) {
  return {.name = name, .kind = kind, .formula = formula, .algebra = algebra};
}

inline constexpr Op kAdd = added_op("add", "math::add({0}, {1})", Algebra::Add);
inline constexpr Op kNegative = added_op("negative", "math::negative({0})", Algebra::Negate);
inline constexpr Op kTerm = added_op("multiply", "math::multiply({0}, {1})", Algebra::Term);
inline constexpr Op kDivide = added_op("divide", "math::fast_divide({0}, {1})", Algebra::Quotient);
inline constexpr Op kSum = added_op("sum", "Sum", Algebra::Sum, Kind::Reduce);
inline constexpr Op kCast = added_op("cast", "{0}", Algebra::Cast);
inline constexpr Op kMaximum = added_op("maximum", "math::maximum({0}, {1})", Algebra::Opaque);
inline constexpr Op kMinimum = added_op("minimum", "math::minimum({0}, {1})", Algebra::Opaque);
inline constexpr Op kReshape{"reshape", Kind::View};

// An elementwise one computes in its `dtype`.
inline int add_node(Graph& graph, const Op& op, DType dtype, Shape shape, std::vector<int> inputs) {
  const Attributes attributes =
      op.kind == Kind::Elementwise ? Attributes(ElementwiseAttributes{dtype}) : Attributes();
  graph.push_back({{&op, dtype, std::move(shape), attributes}, std::move(inputs)});
  return static_cast<int>(graph.size()) - 1;
}

inline int add_sum(Graph& graph, int terms, const Dims& axes) {
  Shape shape = graph[terms].shape;
  for (const int64_t axis : axes) shape[axis] = 1;
  const int n = add_node(graph, kSum, graph[terms].dtype, std::move(shape), {terms});
  graph[n].attributes = ReduceAttributes{axes};
  return n;
}

// The terms of a matrix product, of shape (batch, m, k, n).
inline int add_terms(Graph& graph, int product) {
  const GraphNode node = graph[product];
  const int64_t batch = node.shape[0], m = node.shape[1], n = node.shape[2];
  const int64_t k = graph[node.inputs[0]].shape[2];
  const DType dtype = graph[node.inputs[0]].dtype;
  const int left = add_node(graph, kReshape, dtype, {batch, m, k, 1}, {node.inputs[0]});
  const int right = add_node(graph, kReshape, dtype, {batch, 1, k, n}, {node.inputs[1]});
  return add_node(graph, kTerm, arithmetic_type(dtype), {batch, m, k, n}, {left, right});
}

inline bool is_extreme(const Op& op) {
  return op.algebra == Algebra::Max || op.algebra == Algebra::Min;
}

// What joins two parts of a reduction, or of a product's terms.
inline const Op& joining_op(const Op& op) {
  return op.algebra == Algebra::Max ? kMaximum : op.algebra == Algebra::Min ? kMinimum : kAdd;
}

inline bool is_streamed_monoid(const Op& op) {
  return op.algebra == Algebra::Sum || is_extreme(op);
}

}  // namespace vj
