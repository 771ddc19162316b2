#include "schedule/stream/editor.h"

namespace vj {

GraphNode& GraphEditor::change(int n) {
  log_.emplace_back(n, graph[n]);
  is_stale_ = true;
  return graph[n];
}

void GraphEditor::redefine(int n, const Op& op, std::vector<int> inputs, Attributes attributes) {
  GraphNode& node = change(n);
  node.op = &op, node.inputs = std::move(inputs), node.attributes = std::move(attributes);
}

void GraphEditor::undo(size_t kept) {
  for (; log_.size() > kept; log_.pop_back(), is_stale_ = true)
    graph[log_.back().first] = std::move(log_.back().second);
}

bool GraphEditor::can_commit() const {
  return std::ranges::none_of(log_, [&](const auto& old) { return fixed_.contains(old.first); });
}

const std::vector<int>& GraphEditor::users(int n) {
  if (is_stale_ || n >= std::ssize(users_)) refresh();
  return users_[n];
}

std::vector<int> GraphEditor::in_order(const std::set<int>& nodes) {
  if (is_stale_ || users_.size() < graph.size()) refresh();
  std::vector<int> sorted(nodes.begin(), nodes.end());
  std::ranges::stable_sort(sorted, {}, [&](int n) { return places_[n]; });
  return sorted;
}

void GraphEditor::refresh() {
  constexpr int kUnseen = -1, kOpen = -2;
  places_.assign(graph.size(), kUnseen);
  std::vector<int> order, stack;
  for (int first = 0; first < std::ssize(graph); ++first) {
    for (stack = {first}; !stack.empty();) {
      const int n = stack.back();
      if (places_[n] == kUnseen) {
        places_[n] = kOpen;
        stack.insert(stack.end(), graph[n].inputs.rbegin(), graph[n].inputs.rend());
        continue;
      }
      stack.pop_back();
      if (places_[n] != kOpen) continue;
      places_[n] = static_cast<int>(order.size());
      order.push_back(n);
    }
  }
  users_.resize(graph.size());
  for (std::vector<int>& own : users_) own.clear();
  for (auto n = order.rbegin(); n != order.rend(); ++n) {
    std::ranges::reverse(users_[*n]);
    if (!graph[*n].is_output && users_[*n].empty()) continue;
    for (const int input : graph[*n].inputs) users_[input].push_back(*n);
  }
  is_stale_ = false;
}

}  // namespace vj
