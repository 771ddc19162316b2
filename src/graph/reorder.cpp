#include "graph/reorder.h"

#include "graph/loop.h"

namespace vj {
namespace {

void renumber_references(GraphNode& node, const std::vector<int>& numbers) {
  const auto change = [&](auto&... nodes) { ((nodes = nodes < 0 ? nodes : numbers[nodes]), ...); };
  for (int& input : node.inputs) change(input);
  change(node.kept_for);
  if (node.stream) {
    auto stream = std::make_shared<Stream>(*node.stream);
    for (Stream::Source& source : stream->sources) change(source.node, source.left, source.right);
    for (Stream::Sink& sink : stream->sinks)
      change(sink.node, sink.term, sink.panel, sink.remainder);
    for (int& n : stream->loaded) change(n);
    node.stream = std::move(stream);
  }
  if (node.loop) {
    auto loop = std::make_shared<Loop>(*node.loop);
    for (Loop::Body& body : loop->bodies) {
      for (int& n : body.origins) change(n);
    }
    node.loop = std::move(loop);
  }
}

void put_in_order(Graph& graph, const std::vector<int>& order) {
  std::vector<int> numbers(graph.size(), -1);
  for (int n = 0; n < std::ssize(order); ++n) numbers[order[n]] = n;
  renumber(graph, order);
  for (GraphNode& node : graph) renumber_references(node, numbers);
}

}  // namespace

std::vector<int> reorder(Graph& graph, size_t given) {
  std::vector<std::vector<int>> users(graph.size());
  std::vector<size_t> missing(graph.size());
  std::set<std::pair<int, int>> ready;
  const auto note = [&](int n) {
    const int turn = n < static_cast<int>(given) ? n : -1;
    const bool is_new_stream = turn < 0 && graph[n].stream;
    if (missing[n] == 0)
      ready.emplace(is_new_stream ? graph[n].stream->sinks.front().node : turn, n);
  };
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (n >= static_cast<int>(given) && graph[n].is_removed) continue;
    for (const int input : graph[n].inputs) users[input].push_back(n);
    missing[n] = graph[n].inputs.size();
    note(n);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    const int n = ready.extract(ready.begin()).value().second;
    order.push_back(n);
    for (const int user : users[n]) --missing[user], note(user);
  }
  ensure(std::ranges::all_of(missing, std::logical_not()), "new nodes that make no cycle");
  put_in_order(graph, order);
  return order;
}

Provenance chain(Provenance first, const Provenance& second) {
  if (first.empty()) return second;
  renumber(first, second, -1);
  return first;
}

}  // namespace vj
