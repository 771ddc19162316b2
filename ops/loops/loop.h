// The node of scan, while_loop and cond, and of their gradients: a loop over a traced body.
//
// Its outputs are the last value of each carry, the rows that the steps yield, and then each
// carry's *stack*: its values before every step. A gradient asks for the stacks later, so a loop
// that is never differentiated stores none.
#pragma once

#include "graph/step_loop.h"
#include "graph/subgraph.h"
#include "ops/conditional_gradient.h"
#include "ops/transform/vmap.h"

namespace vj {

struct LoopSteps {
  enum class Kind : uint8_t {
    Fixed,    // one for each position
    Counted,  // one for each position below a count, which only the device knows
    // From position 0, while any element of carry 0 holds. Those are of separate items, which a
    // step leaves alone where it is false. Carry 1 counts the steps of each.
    While,
  };

  Kind kind;
  int64_t length;
  bool reverse = false;

  VJ_ATTRIBUTES(kind, length, reverse)
};

struct LoopBody {
  Subgraph graph;  // from the carries, the slices and the wholes to the carries and the rows
  std::vector<NodeSpec> carries, rows;
  size_t slices;
  // Whether it may as well be run for values that are then dropped: it raises no error, and costs
  // about what selecting its results does.
  bool is_cheap;
  bool can_fail;  // with a fault, or a loop of its own that never ends
};

struct TracedLoop {
  LoopSteps steps;
  Device device;
  std::shared_ptr<const LoopBody> body;
  Exprs carries;  // their first values
  Exprs slices;   // arrays with the position as their first axis
  Exprs wholes;   // what every step reads
  Expr count = {};

  size_t first_stack() const { return body->carries.size() + body->rows.size(); }
};

// Its carries and rows. The second gives its stacks too.
Exprs run_loop(const TracedLoop& loop);
Exprs run_with_stacks(const TracedLoop& loop);

// These two are for the rules of that node. `arguments` are its inputs, or what stands for them.
TracedLoop loop_of(const Node& node, Exprs arguments);
Expr loop_output(const Expr& node, size_t index);

// A placeholder for the part of `x` at one position of its first axis.
inline Expr placeholder_for_slice(const Node& x) {
  return make_placeholder(x.dtype, {x.shape.begin() + 1, x.shape.end()}, x.device);
}

// gradient.cpp and batching.cpp.
Exprs loop_gradient(const Backward& b);
std::vector<Mapped> map_loop(const MappedCall& m);

}  // namespace vj
