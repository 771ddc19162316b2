// Part of a graph as plain data, from which its nodes can be made again over other inputs.
#pragma once

#include "graph/node.h"

namespace vj {

class Subgraph {
 public:
  // Copies the nodes between `inputs` and `results` whose id is above `last_shared_id`. The others
  // that they use are shared by every instance. So are the values of copies, which become
  // read-only.
  Subgraph(std::span<const Expr> inputs, std::span<const Expr> results, uint64_t last_shared_id);

  // The results for `inputs`, which must have the originals' shapes, dtypes and devices. Nodes are
  // made in their first order, so gradients add up alike. Memoised values are looked up.
  std::vector<Expr> instantiate(std::vector<Expr> inputs) const;

  // An instance is made from these and its inputs alone, unless it looks up memoised values.
  std::span<const Expr> shared() const { return shared_; }
  bool looks_up() const { return looks_up_; }

  // Calls f(op, attachment) for each copy that has one.
  template <class F>
  void for_each_attachment(F f) const {
    for (const Copy& copy : copies_) {
      if (copy.attachment) f(*copy.spec.op, copy.attachment);
    }
  }

 private:
  // Nodes are numbered in this order: the inputs, the shared ones, the copies.
  struct Copy {
    NodeSpec spec;
    NodeDetails details;
    Device device;
    std::shared_ptr<const void> attachment;
    Array value;
    std::shared_ptr<Identity> identity;  // of one that has a value
    bool is_gradient, differentiable = false;
    SmallVector<int, 4> inputs = {};
  };

  std::vector<Expr> shared_;
  std::vector<Copy> copies_;
  std::vector<int> results_;
  bool looks_up_ = false;
};

// A node with no value, in the place of one that is given later. Evaluating it is an error.
Expr make_placeholder(DType dtype, Shape shape, Device device);

inline Expr make_placeholder(const Node& like) {
  return make_placeholder(like.dtype, like.shape, like.device);
}

}  // namespace vj
