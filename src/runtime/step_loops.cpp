#include "runtime/step_loops.h"

#include <numeric>

#include "codegen/emit_loop.h"
#include "codegen/instantiate.h"
#include "ir/print.h"
#include "runtime/loop_body.h"
#include "runtime/rewrite.h"
#include "schedule/stream/ops.h"
#include "simplify/simplify.h"

namespace vj {
namespace {

using Source = Argument::Source;

constexpr Op kLoopConstant{"full", Kind::Constant};
constexpr Op kLoopCopy{"copy", Kind::Elementwise, nullptr, "{0}"};

int64_t bytes_of_position(const StepLoop::Read& read, const CallOperand& operand) {
  return read.is_sliced ? operand.strides[0] * size_of(operand.dtype) : 0;
}

// Makes each node that it reads a constant or an array, as its operand is.
StepLoop bound_to(StepLoop loop, std::span<const CallOperand> operands) {
  for (size_t r = 0; r < loop.reads.size(); ++r) {
    const CallOperand& operand = operands[loop.operand_of_read(r)];
    GraphNode& node = loop.body[loop.reads[r].node];
    node.is_input = operand.argument.source != Source::Constant;
    if (!node.is_input) {
      node.op = &kLoopConstant, loop.reads[r].is_sliced = false;
      continue;
    }
    node.strides = Dims(operand.strides.end() - std::ssize(node.shape), operand.strides.end());
    node.alignment = 1 << std::countr_zero(static_cast<uint64_t>(
                         bytes_of_position(loop.reads[r], operand) | operand.alignment));
  }
  return loop;
}

class StepLoopPlanner {
 public:
  StepLoopPlanner(std::span<const CallOperand> operands, const std::map<int64_t, Argument>& results,
                  const Target& target, PlanOptions options)
      : operands_(operands), results_(results), target_(target), options_(options) {}

  Step run(const StepLoop& given) && {
    const StepLoop bound = bound_to(given, operands_);
    std::vector<bool> wanted(given.carries.size() + given.rows.size());
    for (const auto& [index, result] : results_) wanted[index] = true;
    loop_ = pruned(bound, wanted);
    origins_.resize(wanted.size());
    if (loop_.condition) clear_rows();
    if (!options_.fuse || !options_.ranks.fuses_loops || !add_fused({bound, wanted, operands_}))
      add_rounds();
    add_outputs();
    return std::move(step_);
  }

 private:
  size_t carries() const { return loop_.carries.size(); }
  Argument operand(size_t i) const { return operands_[i].argument; }
  const Argument* result(size_t i) const {
    const auto found = results_.find(static_cast<int64_t>(i));
    return found == results_.end() ? nullptr : &found->second;
  }
  int64_t row_bytes(int row) const {
    return padded_row(loop_.body[row]) * size_of(loop_.body[row].dtype);
  }

  // By node of the body.
  std::vector<int> outer_nodes() const {
    std::vector<int> outer(loop_.body.size(), -1);
    for (size_t r = 0; r < loop_.reads.size(); ++r) {
      if (const int n = loop_.reads[r].node; n >= 0)
        outer[n] = operand(loop_.operand_of_read(r)).node;
    }
    for (size_t c = 0; c < loop_.checks.size(); ++c) {
      if (const int n = loop_.checks[c]; n >= 0) outer[n] = operand(loop_.operand_of_check(c)).node;
    }
    return outer;
  }

  void add_launch(Launch launch, Step::Description description, Step::Part part) {
    step_.launches.push_back(std::move(launch));
    step_.bytes_read += part.bytes_read, step_.bytes_written += part.bytes_written;
    if (!options_.explains) return;
    step_.descriptions.push_back(std::move(description));
    step_.parts.push_back(std::move(part));
  }

  void clear_rows() {
    for (size_t r = 0; r < loop_.rows.size(); ++r) {
      if (loop_.rows[r] < 0) continue;
      const int64_t bytes = loop_.length * row_bytes(loop_.rows[r]);
      add_launch(clear_memory(target_.is_cuda(), *result(carries() + r), bytes),
                 {"clear the rows of a loop\n"}, {.launches = 1, .bytes_written = bytes});
    }
  }

  bool add_fused(const FusedBody& body) {
    if (const std::optional<ThreadLoop> loop = find_thread_loop(body, target_))
      return add_kernel(body, *loop, emit_fused_loop(*loop, target_),
                        described(*loop, loop->kernel));
    const std::optional<BlockLoop> loop = find_block_loop(body, target_);
    return loop &&
           add_kernel(body, *loop, emit_fused_loop(*loop, target_), described(*loop, *loop));
  }

  Step::Description described(const auto& loop, const auto& ir) const {
    return options_.explains ? Step::Description{print(ir), describe(loop)} : Step::Description{};
  }

  // False if it has too many arguments.
  bool add_kernel(const FusedBody& body, const FusedLoop& fused, Launch launch,
                  Step::Description description) {
    if (launch.arguments.size() > kMaxArgumentWords) return false;
    const std::vector<int> outer = outer_nodes();
    std::map<int, BodyArray> origins;  // by node of the body
    for (Argument& argument : launch.arguments) {
      const int n = argument.node;
      if (const auto stored = fused.results.find(n); stored != fused.results.end()) {
        const Argument* place = result(stored->second);
        argument =
            place != nullptr ? Argument{Source::Buffer, place->node, argument.value} : Argument{};
      } else if (n >= 0) {
        const auto carry = fused.first_values.find(n);
        argument.node = carry != fused.first_values.end() ? operand(carry->second).node : outer[n];
        if (argument.source == Source::Buffer) origins[n].sources = {argument.node};
        if (argument.source == Source::FaultRecord) origins[n].checks = {argument.node};
        if (carry != fused.first_values.end()) add_origins(origins_[carry->second], origins[n]);
      }
    }
    Step::Part part{.launches = 1, .ops = std::get<KernelSource>(launch.routine).ops};
    const Graph& graph = body.loop.body;
    const int64_t steps = std::max<int64_t>(loop_.length, 1);
    for (size_t i = 0; i < body.written.size(); ++i) {
      const int n = body.written[i];
      if (n < 0) continue;
      for (const int below : nodes_below(graph, {n}, [](int) { return false; }).inlined) {
        if (const auto found = origins.find(below); found != origins.end())
          add_origins(origins_[i], found->second);
      }
      if (result(i) != nullptr)
        part.bytes_written += graph[n].bytes() * (i < carries() ? 1 : steps);
    }
    for (const auto& [n, own] : origins) {
      std::ranges::copy(own.checks, std::back_inserter(step_.checks));
      if (n < std::ssize(graph) && !own.sources.empty())
        part.bytes_read += graph[n].bytes() * (body.step_of_input(n) != 0 ? steps : 1);
    }
    add_launch(std::move(launch), std::move(description), std::move(part));
    return true;
  }

  // The body, with an output of its own for each carry and row. `copied` are those that would
  // otherwise share memory.
  std::optional<PlannedBody> try_planning(std::set<size_t>& copied) {
    Graph graph = loop_.body;
    written_ = loop_.written();
    std::set<int> taken;
    for (size_t i = 0; i < written_.size(); ++i) {
      int &n = written_[i], beneath = n;
      if (n < 0) continue;
      while (graph[beneath].is_view()) beneath = graph[beneath].inputs[0];
      if (graph[beneath].is_input || !taken.insert(beneath).second) copied.insert(i);
      if (copied.contains(i)) {
        n = add_node(graph, kLoopCopy, graph[n].dtype, graph[n].shape, {n});
        graph[n].attributes = {};
      }
      n = add_node(graph, kReshape, graph[n].dtype, {graph[n].size()}, {n});
      graph[n].is_output = true;
    }
    graph = simplify(std::move(graph));
    numbers_.resize(graph.size());
    std::iota(numbers_.begin(), numbers_.end(), 0);
    std::vector<int> outer = outer_nodes();
    outer.resize(graph.size(), -1);
    const Provenance provenance = avoid_temporaries(graph, target_, options_);
    vj::renumber(outer, provenance, -1);
    for (int n = 0; n < std::ssize(provenance); ++n) {
      if (provenance[n] >= 0) numbers_[provenance[n]] = n;
    }

    PlannedBody body(std::move(graph), std::move(outer), target_, options_);
    const size_t before = copied.size();
    taken = {-1};
    for (size_t i = 0; i < written_.size(); ++i) {
      if (written_[i] < 0 ||
          taken.insert(body.storage_of(written_[i] = numbers_[written_[i]])).second)
        continue;
      ensure(copied.insert(i).second, "each result of a loop to have memory of its own");
    }
    return copied.size() == before ? std::optional(std::move(body)) : std::nullopt;
  }

  // A row that is a carry before each step needs no copy, if the carry lives there.
  void find_stacks() {
    for (size_t c = 0; c < carries() && !loop_.condition; ++c) {
      const auto row = std::ranges::find(loop_.rows, loop_.carries[c].before);
      if (row == loop_.rows.end() || *row < 0) continue;
      stacks_[c] = carries() + (row - loop_.rows.begin());
      *row = -1;
    }
  }

  void add_rounds() {
    if (loop_.length != 1) options_.least_regrouped = 1;
    find_stacks();
    std::optional<PlannedBody> planned;
    for (std::set<size_t> copied; !planned;) planned = try_planning(copied);
    PlannedBody& body = *planned;
    step_.scratch_bytes = body.scratch_bytes();
    for (size_t c = 0; c < carries(); ++c) {
      if (written_[c] >= 0) place_carry(body, c);
    }
    for (size_t r = 0; r < loop_.reads.size(); ++r) place_read(body, r);
    for (size_t r = 0; r < loop_.rows.size(); ++r) {
      if (loop_.rows[r] >= 0) place_row(body, r);
    }
    add_copies(opening_, LoopEdge::Opens);
    body.add_rounds(step_, std::max<int64_t>(loop_.length, 1), loop_.condition.has_value());
    add_copies(closing_, LoopEdge::Closes);
    Step::Repeat& repeat = step_.repeats.back();
    repeat.count = step_.launches.size() - repeat.first;
    if (loop_.condition) repeat.goes_on = homes_.at(loop_.condition->goes_on);
    for (size_t i = 0; i < written_.size(); ++i) {
      if (written_[i] >= 0) add_origins(origins_[i], body.output(written_[i]));
    }
  }

  // With no condition, a carry alternates between two arrays, unless a step updates only a part of
  // it. With one, every step must have the same addresses.
  void place_carry(PlannedBody& body, size_t c) {
    const int given = loop_.carries[c].before, before = given < 0 ? -1 : numbers_[given];
    const int after = written_[c];
    const int64_t bytes = body.graph()[after].bytes();
    const Argument first = operand(c);
    const Argument home = result(c) != nullptr ? *result(c) : step_.reserve(bytes);
    Argument read = home, written = home;
    if (const auto& condition = loop_.condition) {
      homes_[c] = home;
      opening_.push_back({home, first, bytes});
      origins_[c].sources = {first.node};
      const bool is_tested =
          std::cmp_equal(c, condition->goes_on) || std::cmp_equal(c, condition->position);
      if (is_tested || (before >= 0 && !body.can_replace(before, after)))
        closing_.push_back({home, written = step_.reserve(bytes), bytes});
      latest_[c] = written;
    } else if (const auto stack = stacks_.find(c); stack != stacks_.end()) {
      const int64_t row = row_bytes(given), step = loop_.reverse ? -row : row;
      Argument start = *result(stack->second);
      start.value += loop_.reverse ? row * (loop_.length - 1) : 0;
      opening_.push_back({start, first, bytes});
      read = body.add_cursor(step_, {start, start, start, step});
      start.value += step;
      written = body.add_cursor(step_, {start, start, start, step, home});
      origins_[stack->second].sources = {first.node};
    } else if (before >= 0 && body.updates(before, after)) {
      opening_.push_back({home, first, bytes});
    } else if (before >= 0) {
      Argument even = home, odd = home;  // what such a round writes
      (loop_.length % 2 == 0 ? even : odd) = step_.reserve(bytes);
      read = body.add_cursor(step_, {first, odd, even});
      written = body.add_cursor(step_, {even, even, odd});
    }
    if (before >= 0) body.input(before) = {read, {first.node}};
    body.output(after) = {written};
  }

  Argument at_position(PlannedBody& body, Argument start, int64_t bytes) {
    if (loop_.reverse) start.value += bytes * (loop_.length - 1);
    return body.add_cursor(step_, {start, start, start, loop_.reverse ? -bytes : bytes});
  }

  void place_read(PlannedBody& body, size_t r) {
    const StepLoop::Read& read = loop_.reads[r];
    if (read.node < 0 || !loop_.body[read.node].is_input) return;
    const Argument whole = operand(loop_.operand_of_read(r));
    Argument place = whole;
    if (read.is_sliced && loop_.condition) {
      const int64_t bytes = loop_.body[read.node].bytes();
      const LoopCopy fetch{place = step_.reserve(bytes), whole, bytes, 0, bytes};
      opening_.push_back(fetch), closing_.push_back(fetch);
    } else if (read.is_sliced) {
      place =
          at_position(body, whole, bytes_of_position(read, operands_[loop_.operand_of_read(r)]));
    }
    body.input(numbers_[read.node]) = {place, {whole.node}};
  }

  void place_row(PlannedBody& body, size_t r) {
    const Argument rows = *result(carries() + r);
    const int64_t bytes = row_bytes(loop_.rows[r]);
    Argument& place = body.output(written_[carries() + r]).place;
    place = loop_.condition ? step_.reserve(bytes) : at_position(body, rows, bytes);
    if (loop_.condition) closing_.push_back({rows, place, bytes, bytes});
  }

  void add_copies(std::span<const LoopCopy> copies, LoopEdge edge) {
    const bool closes = edge == LoopEdge::Closes;
    const auto latest = [&](size_t c) { return closes ? latest_.at(c) : operand(c); };
    std::optional<LoopPosition> position;
    if (const auto& condition = loop_.condition)
      position = {written_[condition->position] < 0 ? Argument{} : latest(condition->position),
                  latest(condition->goes_on), loop_.reverse, edge};
    for (Launch& launch : emit_loop_copies(copies, position, target_)) {
      Step::Part part{.launches = 1, .bytes_read = launch.work, .bytes_written = launch.work};
      if (closes) part.rounds = std::max<int64_t>(loop_.length, 1), part.is_conditional = true;
      add_launch(std::move(launch),
                 {closes ? "copy the carries and rows of a step, and test the condition\n"
                         : "copy the first values of a loop's carries\n"},
                 std::move(part));
    }
  }

  // What derives from a carry's first value derives from its later ones too, and all from the
  // condition.
  void add_outputs() {
    for (const auto& [index, place] : results_) {
      Step::Output& output = step_.outputs.emplace_back(Step::Output{place.node});
      add_origins(output, origins_[index]);
      if (const auto& condition = loop_.condition) {
        add_origins(output, origins_[condition->goes_on]);
        if (condition->active >= 0) add_origins(output, origins_[condition->active]);
      }
      for (size_t known = 0; known != output.sources.size();) {
        known = output.sources.size();
        for (size_t c = 0; c < carries(); ++c) {
          if (std::ranges::binary_search(output.sources, operand(c).node))
            add_origins(output, origins_[c]);
        }
      }
    }
  }

  std::span<const CallOperand> operands_;
  const std::map<int64_t, Argument>& results_;
  const Target& target_;
  PlanOptions options_;
  StepLoop loop_{};
  Step step_;
  std::vector<BodyArray> origins_;  // by Result, of what one step gives
  // These are for a planned body.
  std::vector<int> numbers_;                   // in its plan, by node
  std::vector<int> written_;                   // its outputs, by Result
  std::map<size_t, Argument> homes_, latest_;  // by carry: where steps read it, and write it
  std::map<size_t, size_t> stacks_;            // by carry: the Result that it lives in
  std::vector<LoopCopy> opening_, closing_;
};

}  // namespace

Step plan_loop(const StepLoop& loop, std::span<const CallOperand> operands,
               const std::map<int64_t, Argument>& results, const Target& target,
               PlanOptions options) {
  return StepLoopPlanner(operands, results, target, options).run(loop);
}

}  // namespace vj
