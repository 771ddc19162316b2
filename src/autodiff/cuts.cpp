#include "autodiff/cuts.h"

#include <algorithm>

#include "autodiff/backward.h"
#include "graph/history.h"

namespace vj {

std::vector<int> cut_off(std::span<const Expr> outputs, std::span<const Expr> candidates) {
  const auto is_cut = [](const Expr& node) { return node->lost_by_update; };
  if (std::ranges::none_of(candidates, is_cut)) return {};
  IdSet lost;
  for (const Expr& node : ancestors(outputs, candidates)) lost.add(node->lost);
  std::vector<int> places;
  for (int i = 0; i < std::ssize(candidates); ++i) {
    if (is_cut(candidates[i]) && lost.contains(candidates[i]->id)) places.push_back(i);
  }
  return places;
}

Cuts::Cuts(std::span<const Expr> inputs, std::span<const Expr> results) {
  std::vector<Expr> candidates;
  std::vector<int> places;
  for (int i = 0; i < std::ssize(inputs) + std::ssize(results); ++i) {
    const Expr& node = i < std::ssize(inputs) ? inputs[i] : results[i - inputs.size()];
    if (!node->lost_by_update) continue;
    candidates.push_back(node);
    places.push_back(i);
  }
  for (int i = 0; i < std::ssize(results); ++i) {
    std::vector<int> ends = cut_off(results.subspan(i, 1), candidates);
    for (int& end : ends) end = places[end];
    if (!ends.empty()) paths_.push_back({i, std::move(ends)});
    if (results[i]->last_gradient() > 0) from_gradients_.push_back(i);
  }
}

void Cuts::note(std::span<const Expr> inputs, std::span<const Expr> results) const {
  // A compiled call makes no gradient's nodes.
  for (const int i : from_gradients_) results[i]->gradient_below = results[i]->id - 1;
  for (const auto& [result, ends] : paths_) {
    SmallVector<Expr, 4> values;
    uint64_t meant = 0;
    for (const size_t end : ends) {
      const bool is_input = end < inputs.size();
      values.push_back(is_input ? inputs[end] : results[end - inputs.size()]);
      if (is_input) meant = std::max(meant, values.back()->last_gradient());
    }
    record_cut(*results[result], values, meant);
  }
}

}  // namespace vj
