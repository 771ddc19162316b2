#include "schedule/order.h"

#include <algorithm>

namespace vj {
namespace {

// A search that grows past this gives up the merge, which keeps partitioning linear.
constexpr size_t kMaxVisited = 256;

}  // namespace

MergeableDag::MergeableDag(int vertices) : vertices_(vertices) {
  for (int v = 0; v < vertices; ++v) vertices_[v].position = v;
}

void MergeableDag::connect(int from, int to) {
  vertices_[from].after.insert(to);
  vertices_[to].before.insert(from);
}

// Finds, in order, the vertices reached from `start` that lie between it and `end`. Fails if one of
// them leads on to `end`.
bool MergeableDag::collect_between(int start, int end, std::set<int> Vertex::*neighbours,
                                   std::vector<int>& found) const {
  const int low = std::min(position(start), position(end));
  const int high = std::max(position(start), position(end));
  std::vector<int> stack{start};
  while (!stack.empty()) {
    const int vertex = stack.back();
    stack.pop_back();
    for (const int next : vertices_[vertex].*neighbours) {
      if (next == end && vertex != start) return false;
      if (position(next) <= low || position(next) >= high) continue;
      if (std::find(found.begin(), found.end(), next) != found.end()) continue;
      if (found.size() == kMaxVisited) return false;
      found.push_back(next);
      stack.push_back(next);
    }
  }
  std::sort(found.begin(), found.end(), [&](int a, int b) { return position(a) < position(b); });
  return true;
}

bool MergeableDag::can_merge(int a, int b) const {
  if (position(a) > position(b)) std::swap(a, b);
  std::vector<int> later, earlier;
  return collect_between(a, b, &Vertex::after, later) &&
         collect_between(b, a, &Vertex::before, earlier);
}

bool MergeableDag::merge(int kept, int gone) {
  const int first = position(kept) < position(gone) ? kept : gone;
  const int second = kept + gone - first;
  std::vector<int> later;
  std::vector<int> earlier;
  if (!collect_between(first, second, &Vertex::after, later) ||
      !collect_between(second, first, &Vertex::before, earlier)) {
    return false;
  }

  // The same positions are dealt again: what `second` needs, the pair, then what needs `first`.
  std::vector<int> sequence = earlier;
  sequence.insert(sequence.end(), {gone, kept});
  sequence.insert(sequence.end(), later.begin(), later.end());
  std::vector<int> positions;
  positions.reserve(sequence.size());
  for (const int vertex : sequence) positions.push_back(position(vertex));
  std::sort(positions.begin(), positions.end());
  for (size_t i = 0; i < sequence.size(); ++i) vertices_[sequence[i]].position = positions[i];

  const Vertex old = std::move(vertices_[gone]);
  for (const int vertex : old.before) {
    vertices_[vertex].after.erase(gone);
    if (vertex != kept) connect(vertex, kept);
  }
  for (const int vertex : old.after) {
    vertices_[vertex].before.erase(gone);
    if (vertex != kept) connect(kept, vertex);
  }
  return true;
}

}  // namespace vj
