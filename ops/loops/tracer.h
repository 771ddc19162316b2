// Traces the body of a loop, and takes out of it what need not be done at each step.
#pragma once

#include "ops/loops/loop.h"
#include "ops/transform/trace.h"

namespace vj {

// A product of so few rows or terms is far quicker when those of all the steps are taken together.
inline constexpr int64_t kMaxJoinedProductSide = 1024;
// The arrays that are stored for that may have so many times the elements that a step is given.
inline constexpr int64_t kMaxStoredPerGiven = 8;

// The nodes that are made while one lasts are its body.
class LoopTracer : NonCopyable {
 public:
  LoopTracer(std::string_view name, LoopSteps steps, Expr count = {});

  // Each gives a placeholder: for a carry before a step, or for a step's part of an array.
  Expr add_carry(const Expr& first);
  Expr add_slice(const Expr& array);

  // The elements of all those so far.
  int64_t given_size() const;

  // With the carries after a step, and its rows. This gives the last carries and all the rows.
  // `run_traced` may be given a loop with one more carry.
  using Runner = Exprs (*)(const TracedLoop&);
  Exprs run(const Exprs& carries, const Exprs& rows, Runner run_traced = run_loop) &&;
  // The loop itself, with every one of the rows.
  TracedLoop finish(Exprs carries, const Exprs& rows) &&;

 private:
  void check_gradients(const Exprs& next) const;

  std::string_view name_;
  TracedLoop loop_;
  Exprs carries_, slices_;  // placeholders
  Batches unchanged_;       // those that were carries, with their values
  std::optional<Trace> trace_;
};

// The node whose elements it has, in their order and with their gradient.
const Node* beneath_reshapes(const Node& x);

}  // namespace vj
