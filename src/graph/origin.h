// Where in the user's program a node was made. Recorded only under flags.lines or flags.check_nan.
#pragma once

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

// While it is set, this thread's new nodes belong to the gradient of that node.
inline thread_local const Node* differentiated_node = nullptr;

// Whether `input` is the result of one of the user's ops, as `user` sees it, rather than a step
// inside the op that `user` is part of.
bool crosses_ops(const Node& input, const Node& user);

}  // namespace vj
