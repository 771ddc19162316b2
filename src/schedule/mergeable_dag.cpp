#include "schedule/mergeable_dag.h"

#include "base/algorithms.h"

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
      if (std::ranges::find(found, next) != found.end()) continue;
      if (found.size() == kMaxVisited) return false;
      found.push_back(next);
      stack.push_back(next);
    }
  }
  std::ranges::sort(found, [&](int a, int b) { return position(a) < position(b); });
  return true;
}

std::vector<int> MergeableDag::order_for_merging(int kept, int gone) const {
  const int first = position(kept) < position(gone) ? kept : gone;
  const int second = kept + gone - first;
  std::vector<int> later, earlier;
  const bool knows_later = collect_between(first, second, &Vertex::after, later);
  const bool knows_earlier = collect_between(second, first, &Vertex::before, earlier);
  if (knows_later && knows_earlier) {  // what `second` needs, the pair, then what needs `first`
    earlier.insert(earlier.end(), {gone, kept});
    earlier.insert(earlier.end(), later.begin(), later.end());
    return earlier;
  }
  // However much lies between them, one that is tied to none of it can join the other in place.
  if (knows_earlier && earlier.empty()) return {kept, gone};
  if (knows_later && later.empty()) return {gone, kept};
  return {};
}

bool MergeableDag::merge(int kept, int gone) {
  const std::vector<int> sequence = order_for_merging(kept, gone);
  if (sequence.empty()) return false;
  std::vector<int> positions =
      map_to_vector(sequence, [&](int vertex) { return position(vertex); });
  std::ranges::sort(positions);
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
