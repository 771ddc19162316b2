#include "bindings/loans.h"

#include "backend/backend.h"
#include "graph/reachable.h"
#include "ir/address.h"
#include "ops/custom/custom_gradient.h"
#include "ops/sparse/pattern.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

class Borrowed : public Buffer {
 public:
  Borrowed(void* address, std::shared_ptr<const void> owner, Backend& backend)
      : Buffer(address), owner_(std::move(owner)), backend_(backend) {
    shared = borrowed = true;
  }

  // The owner may reuse the memory at once, so kernels that read it must have finished.
  ~Borrowed() override { backend_.drain(); }

 private:
  std::shared_ptr<const void> owner_;
  Backend& backend_;
};

// Whether only its Var and the caller refer to it. Its own history may read it too.
bool is_private(const Node& node) {
  return node.references == 2 && (node.inputs.empty() || node.is_moved);
}

// See target_of in graph/history.h.
Expr moved(Node& node, const Array& value) {
  const Expr target(&target_of(node));
  const ScopedMode mode(grad_enabled, true);
  Expr made = identity(target);
  made->value = value;
  made->is_moved = true;
  made->attachment = std::make_shared<Var>(target);  // so that it counts as held
  return made;
}

// Null unless the value would be the elements of a node that is evaluated.
const Node* source_of(const Node& node) {
  return evaluated_source(node, [](const Node& x) { return x.is_view() || x.op->name == "copy"; });
}

}  // namespace

Loan::Loan(std::shared_ptr<Buffer> lent) : buffer(std::move(lent)) {
  buffer->shared = true;
  if (buffer->borrowed) return;
  ++buffer->loans;
  ++live_loans;
}

Loan::~Loan() {
  if (buffer->borrowed) return;
  --buffer->loans;
  --live_loans;
}

Expr borrow_memory(DType dtype, Shape shape, Device device, void* address, Dims strides,
                   bool read_only, std::shared_ptr<const void> owner) {
  auto buffer = std::make_shared<Borrowed>(address, std::move(owner), backend_for(device));
  buffer->read_only = read_only;
  return make_data(dtype, std::move(shape), device, {std::move(buffer), {0, std::move(strides)}});
}

void evaluate_for_reader(const Expr& node) {
  note_read(node);
  evaluate_checked(node);
}

Expr evaluated_copy(const Expr& node) {
  Expr copied = copy(detach(node));
  evaluate(copied);
  return copied;
}

bool can_be_lent(const Node& node) {
  if (is_index_part(node)) return false;
  std::vector<StridedDim> runs = coalesce(node.shape, node.value.layout.strides);
  std::ranges::sort(runs, {}, &StridedDim::stride);
  int64_t reach = 0;  // of the shorter strides together
  for (const StridedDim& run : runs) {
    if (node.size() > 0 && run.stride <= reach) return false;
    reach += run.stride * (run.size - 1);
  }
  return true;
}

Expr own_memory(Var& var, Expr node) {
  const Buffer& buffer = *node->value.buffer;
  if (buffer.borrowed || node->size() == 0) return node;
  // Memory that is lent already must stay where it is.
  const bool is_alone = node->value.buffer.use_count() == 1 + buffer.loans;
  if (is_alone && (buffer.loans > 0 || is_private(*node)) && can_be_lent(*node)) return node;

  const bool read_only = buffer.read_only;
  Expr copied = evaluated_copy(node);
  copied->value.buffer->read_only = read_only;
  if (var.expr().get() != node.get()) return copied;  // by another thread, meanwhile
  if (!is_inexact(node->dtype)) {
    var.rebind(std::move(copied));
  } else if (is_private(*node)) {
    node->value = copied->value;
  } else {
    var.rebind(moved(*node, copied->value));
  }
  return var.expr();
}

bool is_lent(const Expr& node) {
  const Node* source = live_loans > 0 ? source_of(*node) : nullptr;
  return source != nullptr && source->value.buffer->loans > 0;
}

Expr apart_from_loans(Expr node) {
  if (!is_lent(node)) return node;
  // A broadcast may be too large to store.
  if (node->size() > source_of(*node)->size()) return copy(node);
  return composite(kPassesOn, {node}, {}, [&] { return evaluated_copy(node); });
}

}  // namespace vj
