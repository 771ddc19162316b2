// The handle that users hold. In-place syntax rebinds it; the node it held is untouched.
#pragma once

#include "graph/history.h"

namespace vj {

class Var {
 public:
  explicit Var(Expr expr) : expr_(std::move(expr)) { ++expr_->holders; }
  Var(Var&& other) noexcept
      : expr_(std::move(other.expr_)), marked_(std::exchange(other.marked_, false)) {}
  Var(const Var&) = delete;
  Var& operator=(const Var&) = delete;
  Var& operator=(Var&&) = delete;

  ~Var() {
    if (!expr_) return;
    --expr_->holders;
    set_marked(false);
  }

  const Expr& expr() const { return expr_; }
  const Node* operator->() const { return expr_.get(); }
  bool marked() const { return marked_; }

  void set_marked(bool marked) {
    if (std::exchange(marked_, marked) == marked) return;
    marked ? add_mark(*expr_) : remove_mark(*expr_);
  }

  // The mark, if there is one, moves to the new node.
  void rebind(Expr expr) {
    Var other(std::move(expr));
    other.set_marked(marked_);
    std::swap(expr_, other.expr_);
  }

 private:
  Expr expr_;
  bool marked_ = false;
};

}  // namespace vj
