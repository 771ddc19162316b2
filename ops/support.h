// What the op families share.
#pragma once

#include <functional>

#include "autodiff/backward.h"
#include "base/flags.h"
#include "graph/memo.h"
#include "ops/ops.h"

namespace vj {

using Exprs = std::vector<Expr>;

// Of the many composites that work along one axis.
struct AxisAttributes {
  int64_t axis;

  VJ_ATTRIBUTES(axis)
};

// The gradient rule of an op that keeps its first input's values.
inline Exprs pass_on(const Backward& b) { return {b.seed}; }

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
Expr unchanged_by(const Expr& x, Exprs arguments);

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

// Zeroes an array.
Launch clear_array(const CallSite& site, Argument array, int64_t bytes);

// `value`, but reading it raises `fault` with an element of it where `ok` is false.
Expr checked(const Expr& value, const Expr& ok, Fault fault);

// These throw an error that names `op`.
void refuse_fp8(std::string_view op, DType dtype);
void refuse_complex(std::string_view op, DType dtype);
void check_eps(std::string_view op, double eps);

// The dtype of a result that need not be whole. The second refuses complex numbers.
DType inexact_type(std::string_view op, DType dtype);
DType real_type(std::string_view op, DType dtype);

// The dtype that sums and products of `dtype` are accumulated in.
DType total_type(DType dtype);
// One of at least 32 bits that holds the same numbers, as shuffles and atomic operations need.
DType word_type(DType dtype);
// The narrower of int32 and int64 that holds every number up to `limit`.
inline DType index_type(int64_t limit) { return limit <= INT32_MAX ? DType::Int32 : DType::Int64; }
// The ends of a real dtype's range.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);

}  // namespace vj
