// vmap makes the nodes that depend on some placeholders again, with a batch axis in front.
//
// Each kind of node has a rule, but for Calls, which have their own in Op::vmap. A Composite or a
// CustomGradient may have one too. Without it, its value is mapped like any other, and its gradient
// rule becomes the map of the original's.
#pragma once

#include "ops/support.h"

namespace vj {

class Mapper;
class Trace;

// What stands for a node. If it `is_batched` it has one more axis, and otherwise it is the same for
// every item.
struct Mapped {
  Mapped(Expr made = {}, bool batched = true) : value(std::move(made)), is_batched(batched) {}

  Expr value;
  bool is_batched;
};

// Placeholders, or nodes that depend on one, each with the values of all items along a new first
// axis.
using Batches = std::vector<std::pair<Expr, Expr>>;

// The `results` for each of `size` items. What depends on none of the `batches` is kept as it is.
std::vector<Mapped> map_nodes(std::span<const Expr> results, const Batches& batches, int64_t size);

// Likewise, but each result is batched. One that `is_shared` may instead be the sum over the items,
// where that is less work: a weight's gradient is then one product.
Exprs map_gradients(const Exprs& gradients, const std::vector<bool>& is_shared,
                    const Batches& batches, int64_t size);

// Adds the trace's indices, as the number of each item.
void add_indices(Batches& batches, const Trace& trace, int64_t size);

// Adds a stand-in for one item of `x`, and returns it. A gradient that is taken before the mapping
// flows on to `x`, as it would from x[i].
Expr add_item(Batches& batches, const Expr& x);

// Broadcast, if it is not batched.
Expr stacked_items(const Mapped& x, int64_t size);

// Makes the batch axis of `x` part of an item's `axis`, after that axis's first factor of `outer`.
Expr fold_batch(const Expr& x, int axis, int64_t outer = 1);
Expr unfold_batch(const Expr& x, int64_t size, int axis, int64_t outer = 1);  // and back

// What a rule is given. At least one input is batched, `size` is at least 1, and gradients are on
// exactly if they were for the node.
//
// The rule gives the node's value, or for a multi-output op each output by its number. Those of a
// CustomGradient must be whole, with their gradients: they replace the values that it was given.
struct MappedCall {
  const Node& node;
  int64_t size;
  // A Call's are as they were given to `call`. A Composite's are only its arguments, and with a
  // rule its value must depend on nothing else.
  std::vector<Mapped> inputs;
  Mapper& mapper;
  // Only the sum over the items is needed. The rule may give that, as a value that is not batched.
  bool wants_total = false;

  const Mapped& operator[](size_t i) const { return inputs[i]; }
  template <class T>
  T attributes() const {
    return node.attributes.as<T>();
  }

  Shape shape() const { return concatenated({{size}, node.shape}); }
  Expr stacked(size_t i) const { return stacked_items(inputs[i], size); }
  // Shaped to broadcast to a batch of items that have `rank` axes.
  Expr broadcastable(size_t i, size_t rank) const;
  bool is_only_batched(size_t i) const;
  Mapped value() const;  // of a Composite
};

// These are rules.
// For a Call with no batched form.
std::vector<Mapped> map_one_by_one(const MappedCall& m);
// For a Call whose inputs and result all have the same first axis, of independent rows.
std::vector<Mapped> map_rows(const MappedCall& m);
// That of a Composite with none, for one whose own rule serves only some cases.
std::vector<Mapped> map_composite(const MappedCall& m);
std::vector<Mapped> refuse_to_map(const MappedCall& m);

}  // namespace vj
