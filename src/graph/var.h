// The handle that users hold. In-place syntax rebinds it; the node it held is untouched.
#pragma once

#include "base/scope.h"
#include "graph/history.h"
#include "graph/retained.h"

namespace vj {

class Var : NonCopyable {
 public:
  explicit Var(Expr expr) : expr_(std::move(expr)) {
    ++expr_->holders;
    enlist();
  }
  Var(Var&& other) noexcept
      : expr_(std::move(other.expr_)),
        marked_(std::exchange(other.marked_, false)),
        birth_(other.birth_) {
    enlist();
  }
  ~Var() {
    *link_ = older_;
    if (older_ != nullptr) older_->link_ = link_;
    if (!expr_) return;
    if (--expr_->holders == 0 && expr_->references > 1 && expr_->evaluated()) note_retained(*expr_);
    if (!marked_) return;
    expr_->marked = Marked::ByLostVar;
    remove_mark(*expr_);
  }

  // Calls `f` with the node of each Var of the process. It must make and destroy none.
  template <class F>
  static void for_each_held(F f) {
    for (const Var* var = newest_; var != nullptr; var = var->older_) {
      if (var->expr_) f(*var->expr_);
    }
  }

  const Expr& expr() const { return expr_; }
  const Node* operator->() const { return expr_.get(); }
  bool marked() const { return marked_; }
  // Whether it is marked, and derives from no other marked Var.
  bool is_leaf() const { return marked_ && target_of(*expr_).tracked_inputs == 0; }

  // The id of the newest node when it was made. One that stands for another is as old as that.
  uint64_t birth() const { return birth_; }
  void stand_for(const Var& other) { birth_ = other.birth_; }

  void set_marked(bool marked) {
    if (std::exchange(marked_, marked) == marked) return;
    expr_->marked = Marked::ByKeptVar;
    marked ? add_mark(*expr_) : remove_mark(*expr_);
  }

  // The mark, if there is one, moves to the new node. The old one does not count as retained, so
  // that a step which updates many Vars stays whole.
  void rebind(Expr expr) {
    ++expr->holders;
    if (marked_) {
      expr->marked = Marked::ByKeptVar;
      add_mark(*expr);
    }
    std::swap(expr_, expr);
    --expr->holders;
    if (marked_) remove_mark(*expr);
  }

 private:
  void enlist() {
    older_ = std::exchange(newest_, this);
    if (older_ != nullptr) older_->link_ = &older_;
  }

  static inline Var* newest_ = nullptr;

  Expr expr_;
  bool marked_ = false;
  uint64_t birth_ = last_node_id();
  Var* older_ = nullptr;
  Var** link_ = &newest_;  // the pointer to this Var in that list
};

}  // namespace vj
