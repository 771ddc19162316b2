// Finds the nodes that have a value for each pair of a shallow matrix product, and what uses them.
#pragma once

#include <map>

#include "graph/graph.h"

namespace vj {

inline constexpr size_t kMaxPairNodes = 512, kMaxSinks = 24;

using Users = std::vector<std::vector<int>>;  // by node

// All by node. Nothing but the sinks uses the sources or the values.
struct Pairs {
  std::set<int> sources = {}, values = {}, sinks = {};
  std::map<int, int> remainders = {};  // by mix: see Stream::Sink
  std::map<int, int> terms = {};       // by each product that is summed without tensor cores
  int64_t size = 0;                    // how many there are
  int64_t line = 0;  // about the elements of an array that has one for each row, or each column

  bool holds(int n) const { return sources.contains(n) || values.contains(n); }
};

// Whether it is a product of 16-bit floats with few enough terms to be a source.
bool could_be_source(const Graph& graph, int n);

// Those that are joined to `source`. Unset if something needs one of them stored.
std::optional<Pairs> find_pairs(const Graph& graph, const Users& users, int source);

}  // namespace vj
