// A transform calls a user's function once, on placeholders, and then makes its nodes again.
#pragma once

#include "base/flags.h"
#include "graph/node.h"

namespace vj {

// While one lasts, this thread can read no Var, and update none that is older. Traces nest.
class Trace : NonCopyable {
 public:
  // `name` is the transform's, for errors. If it `repeats`, the function stands for many calls,
  // which each draw random numbers of their own.
  explicit Trace(std::string_view name, bool repeats = true);

  // Null outside of any.
  static const Trace* innermost() { return innermost_; }

  const Trace* outer() const { return outer_; }
  std::string_view name() const { return name_; }
  // Nodes with a greater id were made in it.
  uint64_t last_older_id() const { return last_older_id_; }

  // The int64 scalar placeholders that stand for the number of the step or item: one for each
  // device on which the function has drawn random numbers.
  const std::vector<Expr>& indices() const { return indices_; }

  // A random stream that differs with the index of each of this thread's traces.
  static Expr varied(Expr stream);

  // One that the user's function has taken, for some Vars from outside.
  struct Gradient {
    std::shared_ptr<std::vector<Expr>> outputs;  // shared with the traces around it
    std::vector<Expr> targets;
  };

  static void note_gradient(std::span<const Expr> outputs, std::span<const Expr> targets);
  const std::vector<Gradient>& gradients() const { return gradients_; }

 private:
  static inline thread_local Trace* innermost_ = nullptr;

  Trace* outer_ = innermost_;
  std::string_view name_;
  bool repeats_;
  uint64_t last_older_id_ = last_node_id();
  std::vector<Expr> indices_;
  std::vector<Gradient> gradients_;
  ScopedMode<Trace*> entered_{innermost_, this};
  ScopedMode<bool> unread_{is_recording, true};
  ScopedMode<std::string_view> named_{traced_by, name_};
};

}  // namespace vj
