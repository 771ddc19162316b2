#include "runtime/loops.h"

#include "runtime/memory_layout.h"
#include "schedule/blocks/axes.h"
#include "schedule/stream/find.h"

namespace vj {
namespace {

// Where an array of a body lies, and what of the outer graph it derives from.
struct BodyArray {
  Argument even, odd;  // in such rounds
  std::vector<int> sources = {}, checks = {};

  void move(int64_t bytes) { even.value += bytes, odd.value += bytes; }
};

struct PlannedBody {
  Loop::Body body;  // as it is planned
  Plan plan = {};
  MemoryLayout layout = {};
  std::vector<int> bases = {};
  std::vector<BodyArray> arrays = {};  // by node

  BodyArray& written(size_t result) { return arrays[bases[body.writes[result].node]]; }
};

void stream_body(Loop::Body& body, const Target& target, PlanOptions options) {
  std::vector<int> numbers(body.graph.size(), -1);
  const Provenance provenance = find_streams(body.graph, target, options, true);
  if (provenance.empty()) return;
  for (int n = 0; n < std::ssize(provenance); ++n) {
    if (provenance[n] >= 0) numbers[provenance[n]] = n;
  }
  vj::renumber(body.origins, provenance, -1);
  for (Loop::Body::Read& read : body.reads) read.node = numbers[read.node];
  for (Loop::Body::Offset& offset : body.offsets) offset.node = numbers[offset.node];
  for (auto& [node, before] : body.writes)
    node = numbers[node], before = before < 0 ? before : numbers[before];
}

class LoopPlanner {
 public:
  LoopPlanner(const Loop& loop, std::span<const CallOperand> operands, const Target& target,
              PlanOptions options)
      : loop_(loop), operands_(operands), target_(target), options_(options) {}

  Step run(std::span<const int> results) && {
    for (const Loop::Body& body : loop_.bodies) bodies_.push_back(plan(body));
    for (size_t i = 0; i < results.size(); ++i) {
      const Argument result{Argument::Source::Buffer, results[i]};
      loop_.is_total[i] ? place_total(i, result) : place_blocks(i, result);
      step_.outputs.push_back({results[i], 0, {}, {}, {}});
    }
    for (PlannedBody& planned : bodies_) add_rounds(planned);
    return std::move(step_);
  }

 private:
  // That of the first block, moved on to each round's.
  Argument in_rounds(Argument argument, const Loop::Body& body, int64_t per_position) const {
    argument.step = per_position * loop_.block;
    argument.value += argument.step * body.first_block;
    return argument;
  }

  Argument start_of(const Loop::Body::Read& read, const Loop::Body& body) const {
    const CallOperand& operand = operands_[read.operand];
    const int64_t stride = read.cut.is_cut() ? operand.strides[read.cut.axis] * read.cut.inner : 0;
    return in_rounds(operand.argument, body, stride * size_of(operand.dtype));
  }

  PlannedBody plan(const Loop::Body& given) {
    PlannedBody planned{given};
    Loop::Body& body = planned.body;
    for (const Loop::Body::Read& read : body.reads) {
      const CallOperand& operand = operands_[read.operand];
      GraphNode& node = body.graph[read.node];
      node.strides =
          strided_block(operand.shape, operand.strides, read.cut, loop_.length, 1).second;
      node.alignment = 1 << std::countr_zero(
                           static_cast<uint64_t>(start_of(read, body).step | operand.alignment));
    }
    stream_body(body, target_, options_);
    planned.arrays.resize(body.graph.size());
    for (const Loop::Body::Read& read : body.reads) {
      const Argument start = start_of(read, body);
      planned.arrays[read.node] = {start, start, {start.node}};
    }
    planned.plan = make_plan(planned.body.graph, target_, options_);
    planned.bases = bases_of(planned.plan, body.graph.size());
    planned.layout = arena_layout(planned.plan, planned.body.graph,
                                  {map_to_vector(body.graph, &GraphNode::is_output), {}});
    step_.scratch_bytes = std::max(step_.scratch_bytes, planned.layout.arena_bytes);
    return planned;
  }

  void place_blocks(size_t i, Argument result) {
    const Loop::Body& full = loop_.bodies.back();
    const int64_t bytes = full.graph[full.writes[i].node].bytes() / loop_.block;
    for (PlannedBody& planned : bodies_) {
      const Argument start = in_rounds(result, planned.body, bytes);
      planned.written(i) = {start, start};
    }
  }

  // A total that cannot be updated in place alternates between two arrays, and ends in the result.
  void place_total(size_t i, Argument result) {
    PlannedBody &first = bodies_.front(), &rest = bodies_.back();
    const auto [node, before] = rest.body.writes[i];
    Argument even = result, odd = result;  // what such a round reads
    if (!is_updated_in_place(rest.plan, rest.bases[node], before)) {
      Launches scratch;
      scratch.reserve(step_.scratch_bytes);
      (rest.body.rounds % 2 == 0 ? odd : even) = scratch.reserve(rest.body.graph[node].bytes());
      step_.scratch_bytes = scratch.scratch_bytes;
    }
    first.written(i) = {even, even};
    rest.arrays[before] = {even, odd};
    rest.written(i) = {odd, even};
  }

  static bool is_updated_in_place(const Plan& plan, int node, int before) {
    return std::ranges::all_of(plan.steps, [&](const Step& step) {
      bool reads = false;
      for_each_named(step, [&](int n) { reads |= n == before; });
      const auto output = std::ranges::find(step.outputs, node, &Step::Output::node);
      return !reads ||
             (output != step.outputs.end() && std::ranges::count(output->overwritable, before) > 0);
    });
  }

  void add_rounds(PlannedBody& planned) {
    step_.repeats.push_back({step_.launches.size(), 0, planned.body.rounds});
    for (Step& inner : planned.plan.steps) add_step(planned, inner);
    step_.repeats.back().count = step_.launches.size() - step_.repeats.back().first;
    step_.time += planned.plan.time * static_cast<double>(planned.body.rounds);
    for (size_t i = 0; i < step_.outputs.size(); ++i) {
      const int n = planned.body.writes[i].node, base = planned.bases[n];
      ensure(planned.body.graph[base].size() == planned.body.graph[n].size() &&
                 planned.layout.places[base].result >= 0,
             "each result of a loop to have memory of its own");
      add_origins(step_.outputs[i], planned.arrays[base]);
    }
  }

  static void add_origins(auto& to, const BodyArray& from) {
    std::ranges::copy(from.sources, std::back_inserter(to.sources));
    std::ranges::copy(from.checks, std::back_inserter(to.checks));
    sort_unique(to.sources);
    sort_unique(to.checks);
  }

  void add_step(PlannedBody& planned, Step& inner) {
    std::vector<BodyArray>& arrays = planned.arrays;
    const std::vector<int>& origins = planned.body.origins;
    for (const auto& [view, alias] : inner.aliases) {
      arrays[view] = arrays[alias.base];
      arrays[view].move(alias.layout.offset * size_of(planned.body.graph[view].dtype));
    }
    size_t first = 0;
    for (const Step::Output& output : inner.outputs) {
      const auto [result, offset, takes_donor] = planned.layout.places[output.node];
      BodyArray& array = arrays[output.node];
      if (takes_donor) {
        array = arrays[output.donation.donor];
        first = 1;
      } else if (result < 0) {
        array.even = array.odd = {Argument::Source::Scratch, -1, offset};
      }
      for (const int n : output.sources) add_origins(array, BodyArray(arrays[n]));
      for (const int n : output.checks) array.checks.push_back(origins[n]);
    }
    for (const int n : inner.checks) step_.checks.push_back(origins[n]);
    if (inner.launches.size() == first) return;
    add_part(planned, inner, inner.launches.size() - first);
    for (size_t i = first; i < inner.launches.size(); ++i) {
      add_launch(planned, std::move(inner.launches[i]));
      if (options_.explains) step_.descriptions.push_back(std::move(inner.descriptions[i]));
    }
  }

  void add_launch(const PlannedBody& planned, Launch launch) {
    const Loop::Body& body = planned.body;
    for (size_t word = 0; word < launch.arguments.size(); ++word) {
      Argument& argument = launch.arguments[word];
      if (argument.node < 0) continue;
      const auto offset = std::ranges::find(body.offsets, argument.node, &Loop::Body::Offset::node);
      if (offset != body.offsets.end()) {
        argument = in_rounds(Argument::literal(0), body, offset->stride);
      } else if (argument.source != Argument::Source::Buffer) {
        argument.node = body.origins[argument.node];
      } else {
        BodyArray array = planned.arrays[argument.node];
        array.move(argument.value);
        argument = array.even;
        if (array.odd.source != array.even.source)
          step_.repeats.back().alternates.push_back({step_.launches.size(), word, array.odd});
      }
    }
    step_.launches.push_back(std::move(launch));
  }

  void add_part(const PlannedBody& planned, const Step& inner, size_t launches) {
    const int64_t rounds = planned.body.rounds;
    step_.bytes_read += rounds * inner.bytes_read;
    step_.bytes_written += rounds * inner.bytes_written;
    const auto outer = [&](const std::vector<int>& nodes) {
      std::vector<int> found = items_at(planned.body.origins, nodes);
      std::erase(found, -1);
      sort_unique(found);
      return found;
    };
    Step::Part part{launches,
                    rounds,
                    op_names(planned.body.graph, inner),
                    outer(inner.nodes),
                    outer(map_to_vector(inner.outputs, &Step::Output::node)),
                    inner.bytes_read,
                    inner.bytes_written};
    if (options_.explains) step_.parts.push_back(std::move(part));
  }

  const Loop& loop_;
  std::span<const CallOperand> operands_;
  const Target& target_;
  PlanOptions options_;
  std::vector<PlannedBody> bodies_;
  Step step_;
};

}  // namespace

Step plan_loop(const Loop& loop, std::span<const CallOperand> operands,
               std::span<const int> results, const Target& target, PlanOptions options) {
  return LoopPlanner(loop, operands, target, options).run(results);
}

}  // namespace vj
