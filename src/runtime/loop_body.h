// The body of a loop is planned once, with the ordinary passes. Its launches then become those of
// the loop's Step. They name the outer arrays, through cursors where those move from round to
// round, and the step's scratch in the place of the body's temporaries.
#pragma once

#include "runtime/memory_layout.h"

namespace vj {

// Where an array of a body lies, and what of the outer graph it derives from.
struct BodyArray {
  Argument place;
  std::vector<int> sources = {}, checks = {};
};

void add_origins(auto& to, const auto& from) {
  std::ranges::copy(from.sources, std::back_inserter(to.sources));
  std::ranges::copy(from.checks, std::back_inserter(to.checks));
  sort_unique(to.sources);
  sort_unique(to.checks);
}

class PlannedBody {
 public:
  // `origins` are by node: the outer one that it stands for, or -1. Each constant and check has
  // one.
  PlannedBody(Graph graph, std::vector<int> origins, const Target& target, PlanOptions options);

  const Graph& graph() const { return graph_; }
  int64_t scratch_bytes() const { return layout_.arena_bytes; }

  // The node whose memory an output has, or -1 if that is an input's, or holds anything else.
  int storage_of(int output) const;
  // Whether an output may be written over an input, and whether that saves a copy.
  bool can_replace(int input, int output) const;
  bool updates(int input, int output) const;

  // The caller gives each input and output a place, and may give a constant one.
  BodyArray& input(int n) { return arrays_[n]; }
  BodyArray& output(int n) { return arrays_[storage_of(n)]; }
  // Gives the body the cursor, and returns the argument that reads it.
  Argument add_cursor(Step& step, Step::Cursor cursor);

  // Adds its launches to the step. Then each output knows what it derives from.
  Step::Repeat& add_rounds(Step& step, int64_t rounds, bool is_conditional = false);

 private:
  const Step::Output* output_of(int n) const;
  void add_step(Step& step, Step& inner);
  void add_parts(Step& step, const Step& inner, size_t launches) const;
  void rebind(Argument& argument, int first_cursor) const;

  Graph graph_;
  std::vector<int> origins_;
  PlanOptions options_;
  Plan plan_;
  std::vector<int> bases_;
  MemoryLayout layout_;
  std::vector<BodyArray> arrays_;  // by node
  Step::Repeat repeat_{};
  bool is_conditional_ = false;
};

}  // namespace vj
