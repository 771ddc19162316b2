// Composites with several results, whose gradient rule is given all their seeds at once.
//
// Each value is a Composite whose gradient goes to a Result of one CustomGradient node.
#pragma once

#include "ops/support.h"

namespace vj {

struct MultiOutputOp : Op {
  Op value;  // of each of those composites
};

constexpr MultiOutputOp multi_output_op(std::string_view name, GradientRule rule) {
  return {{.name = name, .kind = Kind::CustomGradient, .gradient = rule, .multi_output = true},
          {name, Kind::Composite, pass_on}};
}

struct MultiOutputCall {
  Exprs arguments;
  Exprs saved;  // the rule's inputs after the arguments; no gradient flows to them
  Attributes attributes;
  std::shared_ptr<const void> attachment;
  DType dtype = DType::Float32;  // float16 if the rule's gradients pass through that, for scaling
};

// The `values`, whose gradients come from `op`'s rule and not from how they were computed.
Exprs multi_output(const MultiOutputOp& op, MultiOutputCall call, Exprs values);

// These are for a rule.
Exprs arguments_of(const Backward& b);
Exprs saved_of(const Backward& b);
// Result `k`, given its value, as a node that can be differentiated.
Expr result_of(const Backward& b, int64_t k, const Expr& value);
// Null for zero.
inline Expr seed_of(const Backward& b, size_t k) {
  return k < b.seeds.size() ? b.seeds[k] : Expr{};
}

}  // namespace vj
