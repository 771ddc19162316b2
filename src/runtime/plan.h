// A Plan is all that evaluating a graph takes, as data. Making one needs no device.
#pragma once

#include "graph/graph.h"
#include "schedule/describe.h"
#include "schedule/partition.h"

namespace vj {

// If nothing else needs the array that a step's first launch only copies, the output takes its
// memory and that launch is skipped.
struct Donation {
  int donor = -1;
  bool runs_once = false;  // running the other launches again would then change the result
};

using Aliases = std::vector<std::pair<int, Alias>>;

// Nodes are named by their number in the graph.
struct Step {
  struct Output {
    int node;
    int64_t bytes;
    Dims strides;
    std::vector<int> sources;  // the arrays that it derives from
    std::vector<int> checks;   // and the nodes with a fault
    // Inputs whose memory it could take: each element is read only by the thread that replaces it.
    std::vector<int> overwritable = {};
    Donation donation = {};
  };

  // Of a call that tests its operands' faults: see Faults::Tests.
  struct Test {
    int owner;
    bool ends_step;
    std::vector<int> sources;
  };

  struct Description {
    std::string ir;
    std::vector<Decision> schedule = {};
  };

  // A value that moves on with a loop: that of `first`, `even` or `odd`, plus `step` for each
  // round.
  struct Cursor {
    Argument first, even, odd;
    int64_t step = 0;
    std::optional<Argument> last = {};  // in the place of all that, in the last round
    int number = -1;
  };

  // Some neighbouring launches that run several times over.
  struct Repeat {
    size_t first, count;
    int64_t rounds;
    std::optional<Argument> goes_on = {};  // a bool that decides, in the place of `rounds`
    std::vector<Cursor> cursors = {};
    std::vector<Repeat> inner = {};  // in order
  };

  // A step of a loop's body, with the outer graph's nodes. Its bytes are those of one round.
  struct Part {
    size_t launches;
    std::optional<int64_t> rounds = {};  // unset outside of the loop
    bool is_conditional = false;         // then those are the most, as far as they are known
    std::vector<std::string> ops = {};
    std::vector<int> nodes = {}, stored = {};
    int64_t bytes_read = 0, bytes_written = 0;
  };

  Aliases aliases;  // made before the launches
  std::vector<Launch> launches;
  std::vector<Repeat> repeats;  // in order
  int cursors = 0;              // of all those
  std::vector<Output> outputs;
  std::vector<int> checks;
  std::optional<Test> test;
  int64_t scratch_bytes = 0;
  std::vector<int> released;  // no later step needs them
  double time = 0;            // the sum of its generated kernels' estimates

  // For vj.explain.
  std::vector<int> nodes;    // that it computes
  std::vector<int> members;  // its fusion roots, which no other step computes
  std::vector<Boundary> boundaries;
  std::vector<Description> descriptions;  // by launch
  std::vector<Part> parts;                // of a loop, whose launches they cover in order
  int64_t bytes_read = 0;                 // counting each array once
  int64_t bytes_written = 0;

  bool makes(int n) const { return std::ranges::count(outputs, n, &Output::node) > 0; }
  bool copies_donor() const { return !outputs.empty() && outputs.front().donation.donor >= 0; }
  Argument reserve(int64_t bytes) { return reserve_scratch(scratch_bytes, bytes); }
  // These count each round. The first leaves out a copy that may be skipped.
  int64_t work() const;
  int64_t launch_count() const;
};

// Those of launches, cursors and conditions.
void for_each_argument_in(auto& repeats, auto& f) {
  for (auto& repeat : repeats) {
    if (repeat.goes_on) f(*repeat.goes_on);
    for (auto& cursor : repeat.cursors) {
      f(cursor.first), f(cursor.even), f(cursor.odd);
      if (cursor.last) f(*cursor.last);
    }
    for_each_argument_in(repeat.inner, f);
  }
}

void for_each_argument(auto& step, auto f) {
  for (auto& launch : step.launches) {
    for (auto& argument : launch.arguments) f(argument);
  }
  for_each_argument_in(step.repeats, f);
}

// Each node whose array or scalar the step reads or writes.
template <class F>
void for_each_named(const Step& step, F f) {
  for (const auto& [view, alias] : step.aliases) {
    f(view);
    f(alias.base);
  }
  for_each_argument(step, [&](const Argument& argument) {
    if (argument.node >= 0) f(argument.node);
  });
}

// Of the nodes that it computes, without views and constants.
std::vector<std::string> op_names(const Graph& graph, const Step& step);

// Its own, or else one for all of it.
std::vector<Step::Part> parts_of(const Graph& graph, const Step& step);

struct Plan {
  std::vector<Step> steps;
  std::vector<int> donors;   // of all outputs, in rising order
  std::vector<int> inlined;  // nodes that no step names
  double time = 0;           // the sum of its generated kernels' estimates
};

// The graph must be simplified, and have been through runtime/rewrite.h.
Plan make_plan(const Graph& whole, const Target& target, PlanOptions options);

// By node, the one whose buffer it lies in: itself, unless it is a view that needs no kernel.
std::vector<int> bases_of(const Plan& plan, size_t nodes);

std::vector<const KernelSource*> kernel_sources(const Plan& plan);

}  // namespace vj
