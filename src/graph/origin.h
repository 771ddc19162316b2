// Where in the user's program a node was made. Recorded only under flags.lines or flags.check_nan.
#pragma once

#include <utility>

#include "base/flags.h"
#include "base/host.h"

namespace vj {

struct Node;

// There is one for each distinct value, and it lives until the process ends.
struct Origin {
  Line line;                // for a gradient's node, that of the op differentiated
  std::string gradient_of;  // that op, if any

  auto operator<=>(const Origin&) const = default;
};

inline bool records_origins() { return flags.lines || flags.check_nan; }

const Origin* current_origin();

// While it lives, this thread's new nodes belong to the gradient of `node`.
class Differentiating {
 public:
  explicit Differentiating(const Node& node) : outer_(std::exchange(current_, &node)) {}
  Differentiating(const Differentiating&) = delete;
  Differentiating& operator=(const Differentiating&) = delete;
  ~Differentiating() { current_ = outer_; }

 private:
  friend const Origin* current_origin();

  static inline thread_local const Node* current_ = nullptr;
  const Node* outer_;
};

// Whether `input` is the result of one of the user's ops, as `user` sees it, rather than a step
// inside the op that `user` is part of.
bool crosses_ops(const Node& input, const Node& user);

}  // namespace vj
