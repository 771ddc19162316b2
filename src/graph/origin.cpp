#include "graph/origin.h"

#include <set>

#include "graph/node.h"

namespace vj {
namespace {

const Origin* intern(Origin origin) {
  static auto* all = new std::set<Origin>;
  return &*all->insert(std::move(origin)).first;
}

}  // namespace

const Origin* current_origin() {
  const Node* forward = differentiated_node;
  if (forward == nullptr) return intern({host.caller(), {}});
  // A rule with an attachment is the user's, and has lines of its own.
  const Origin* own = forward->attachment ? nullptr : forward->origin;
  if (own != nullptr && !own->gradient_of.empty()) return own;
  return intern({own != nullptr ? own->line : host.caller(), std::string(forward->op->name)});
}

bool crosses_ops(const Node& input, const Node& user) {
  const bool in_one_call =
      input.origin != nullptr && input.origin == user.origin && !input.origin->line.call.empty();
  return input.is_result && !in_one_call;
}

}  // namespace vj
