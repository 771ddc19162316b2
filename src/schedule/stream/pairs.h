// Finds the nodes that have a value for each pair of a shallow matrix product, and what uses them.
#pragma once

#include <map>

#include "schedule/stream/editor.h"

namespace vj {

inline constexpr size_t kMaxPairNodes = 512, kMaxSinks = 24;
inline constexpr size_t kMaxPointNodes = 1 << 14, kMaxPointSinks = 1 << 10;  // likewise, of points
inline constexpr int64_t kElementsOfLine =
    4;  // for each row or column, in an array that is still small

// All by node.
struct Pairs {
  std::set<int> sources = {}, values = {}, sinks = {};
  // What else needs a source or a value: a user, or that node itself if it is an output. Each comes
  // with the node that it needs.
  std::map<int, int> obstacles = {};
  std::map<int, int> remainders = {};  // by mix: see Stream::Sink
  std::map<int, int> terms = {};       // by each product that is summed without tensor cores
  std::map<int, int> scans = {};       // by their prefixes: see scans.h
  int64_t size = 0;                    // how many there are
  int64_t line = 0;  // about the elements of an array that has one for each row, or each column

  bool holds(int n) const { return sources.contains(n) || values.contains(n); }
};

// Whether it is a product of up to 32-bit floats with few enough terms to be a source.
bool could_be_source(const Graph& graph, int n);

// Those that are joined to `source`, unless they are too many. Those `refused` are neither
// sinks nor values.
std::optional<Pairs> find_pairs(GraphEditor& editor, int source, const std::set<int>& refused);

// Replaces a sink by its sum along the `first` of its axes.
void split_sum(GraphEditor& editor, Pairs& pairs, int sink, const Dims& first);

// Makes a sum over several rows, such as a learned scale's gradient, a sum of the rows' sums.
void split_wide_sums(GraphEditor& editor, Pairs& pairs);

// Makes a sink of each value that an obstacle needs. False if the pairs would read it again, if
// there is little else to stream, or if one has over `most_bytes` and a loop over blocks could sum
// it.
bool keep_needed_values(GraphEditor& editor, Pairs& pairs, int64_t most_bytes);

}  // namespace vj
