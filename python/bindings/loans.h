// Lending a Var's memory to another library, whose writes must reach that Var and nothing else,
// and borrowing that library's.
#pragma once

#include "graph/var.h"

namespace vj {

inline int live_loans = 0;

// Lasts as long as the other library has the buffer.
class Loan : NonCopyable {
 public:
  explicit Loan(std::shared_ptr<Buffer> lent);
  ~Loan();

  const std::shared_ptr<Buffer> buffer;
};

// An array in another library's memory, which stays alive as long as `owner` does.
Expr borrow_memory(DType dtype, Shape shape, Device device, void* address, Dims strides,
                   bool read_only, std::shared_ptr<const void> owner);

// Evaluates a node that the host or another library is about to read.
void evaluate_for_reader(const Expr& node);

// An evaluated copy in dense memory of its own, with no history.
Expr evaluated_copy(const Expr& node);

// Consumers cannot be trusted with repeated or reversed elements: some abort on them. Nor may
// they write to a sparse pattern.
bool can_be_lent(const Node& node);

// The node to lend, given the evaluated one of `var`. If anything else could read its memory, or
// its layout cannot be lent, `var` first moves to a copy.
Expr own_memory(Var& var, Expr node);

// Whether the value is memory that is lent out, or would be a view or a copy of that.
bool is_lent(const Expr& node);

// `node`, or if it is_lent, a copy that is made at once.
Expr apart_from_loans(Expr node);

}  // namespace vj
