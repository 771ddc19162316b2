// What the op families share.
#pragma once

#include "autodiff/backward.h"
#include "base/flags.h"
#include "graph/memo.h"
#include "ops/ops.h"

namespace vj {

using Exprs = std::vector<Expr>;

// One after another.
inline Exprs chained(Exprs first, const Exprs& second, const Exprs& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

inline Dims concatenated(std::initializer_list<Dims> lists) {
  Dims all;
  for (const Dims& list : lists) all.append(list.begin(), list.end());
  return all;
}

// The elements along some axes of `shape`.
inline int64_t size_along(const Shape& shape, const Dims& axes) {
  int64_t size = 1;
  for (const int64_t axis : axes) size *= shape[axis];
  return size;
}

// The node's inputs from `first` up to `last`.
Exprs inputs_between(const Node& node, size_t first, size_t last);

// The gradient rule of an op that keeps its first input's values.
inline Exprs pass_on(const Backward& b) { return {b.seed}; }
// A composite whose gradient goes to its first argument as it is.
inline constexpr Op kPassesOn{"copy", Kind::Composite, pass_on};
// The gradient rule of a sum which keeps its axes.
inline Exprs sum_gradient(const Backward& b) { return {broadcast_to(b.seed, b[0]->shape)}; }

// The value of `compute()`, whose gradient comes from `op`'s rule and not from how it was computed.
// The rule sees `arguments` as its inputs.
template <class F>
Expr composite(const Op& op, Exprs arguments, Attributes attributes, F compute) {
  {
    const ScopedMode mode(grad_enabled, false);
    arguments.push_back(compute());
  }
  const Node& value = *arguments.back();
  NodeSpec spec{&op, value.dtype, value.shape, std::move(attributes)};
  return make_node(std::move(spec), arguments);
}

// The value of `compute()`, which depends on `sources` and `attributes` alone. It is computed once
// for as long as they live. `op` must be memoised: see graph/memo.h.
template <class F>
Expr memoise(const Op& op, Exprs sources, Attributes attributes, F compute) {
  if (Expr known = recall(op, sources, attributes)) return known;
  Expr made = composite(op, std::move(sources), std::move(attributes), compute);
  remember(*made);
  return made;
}

constexpr Op memoised_op(std::string_view name) {
  return {.name = name, .kind = Kind::Composite, .memoised = true};
}

// A constant array that counts as depending on `arguments`, with a zero gradient.
Expr constant_of(Exprs arguments, const Shape& shape, const Scalar& value, DType dtype);

// `x`, which counts as depending on `arguments` too, with a zero gradient.
Expr unchanged_by(const Expr& x, const Exprs& arguments);

// Whether an element is one of those that give a maximum or minimum.
inline Expr reaches(const Expr& x, const Expr& extreme) {
  return equal(x, extreme) | unary("isnan", x);
}

// The gradient of f(arguments) for each argument, from a recomputation of f.
Exprs differentiate(const std::function<Expr(const Exprs&)>& f, Exprs arguments, const Expr& seed);

// A node of kind Call. Scalar constants among the inputs are passed by value.
Expr call(NodeSpec spec, Exprs inputs);

// A launch of EachItem<...> over `items`.
Launch each_item(const CallSite& site, std::string_view header, std::string_view name,
                 std::string_view instance, int64_t items);

// Lets a GPU kernel include the CUDA Toolkit's headers, such as CUB's.
void use_toolkit_headers(KernelSource& source);

// `value`, but reading it raises `fault` with an element of it where `ok` is false.
Expr checked(const Expr& value, const Expr& ok, Fault fault);
// Likewise, where an op of kind Check decides from `value` and `operand`.
Expr checked(const Op& check, const Expr& value, const Expr& operand, Fault fault);

// These throw an error that names `op`.
void refuse_fp8(std::string_view op, DType dtype);
void refuse_complex(std::string_view op, DType dtype);
void check_eps(std::string_view op, double eps);
void check_between(std::string_view op, std::string_view name, int64_t value, int64_t least,
                   int64_t most);
// The axis, counted from 0, of an array that is not fp8.
int checked_axis(std::string_view op, const Expr& x, int64_t axis);

// The dtype of a result that need not be whole. The second refuses complex numbers.
DType inexact_type(std::string_view op, DType dtype);
DType real_type(std::string_view op, DType dtype);

// The dtype that sums and products of `dtype` are accumulated in.
DType total_type(DType dtype);
// That of the result, in which floats are rounded again.
inline DType sum_type(DType dtype) { return is_inexact(dtype) ? dtype : total_type(dtype); }
// One of at least 32 bits that holds the same numbers, as shuffles and atomic operations need.
DType word_type(DType dtype);
// The narrower of int32 and int64 that holds every number up to `limit`.
inline DType index_type(int64_t limit) { return limit <= INT32_MAX ? DType::Int32 : DType::Int64; }
// The bits that it takes to write every number up to `limit`.
inline int index_bits(uint64_t limit) { return static_cast<int>(std::bit_width(limit)); }
// The ends of a real dtype's range.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);

}  // namespace vj
