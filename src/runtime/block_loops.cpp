#include "runtime/block_loops.h"

#include "runtime/loop_body.h"
#include "schedule/blocks/axes.h"
#include "schedule/stream/find.h"

namespace vj {
namespace {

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

class BlockLoopPlanner {
 public:
  BlockLoopPlanner(const Loop& loop, std::span<const CallOperand> operands, const Target& target,
                   PlanOptions options)
      : loop_(loop), operands_(operands), target_(target), options_(options) {}

  Step run(const std::map<int64_t, Argument>& results) && {
    for (const Loop::Body& body : loop_.bodies) plan(body);
    for (const auto& [i, result] : results) {
      loop_.is_total[i] ? place_total(i, result) : place_blocks(i, result);
      step_.outputs.push_back({result.node, 0, {}, {}, {}});
    }
    for (Rounds& each : bodies_) {
      each.planned.add_rounds(step_, each.body.rounds);
      for (size_t i = 0; i < results.size(); ++i) add_origins(step_.outputs[i], each.written(i));
    }
    return std::move(step_);
  }

 private:
  struct Rounds {
    Loop::Body body;  // with the numbers of its plan
    PlannedBody planned;

    BodyArray& written(size_t result) { return planned.output(body.writes[result].node); }
  };

  // That of the first block, moved on to each round's.
  Argument in_rounds(Rounds& rounds, Argument start, int64_t per_position) {
    const int64_t step = per_position * loop_.block;
    if (step == 0) return start;
    start.value += step * rounds.body.first_block;
    return rounds.planned.add_cursor(step_, {start, start, start, step});
  }

  int64_t bytes_of_position(const Loop::Body::Read& read) const {
    const CallOperand& operand = operands_[read.operand];
    const int64_t stride = read.cut.is_cut() ? operand.strides[read.cut.axis] * read.cut.inner : 0;
    return stride * size_of(operand.dtype);
  }

  void plan(Loop::Body body) {
    for (const Loop::Body::Read& read : body.reads) {
      const CallOperand& operand = operands_[read.operand];
      GraphNode& node = body.graph[read.node];
      node.strides =
          strided_block(operand.shape, operand.strides, read.cut, loop_.length, 1).second;
      node.alignment = 1 << std::countr_zero(static_cast<uint64_t>(
                           bytes_of_position(read) * loop_.block | operand.alignment));
    }
    stream_body(body, target_, options_);
    PlannedBody planned(std::move(body.graph), body.origins, target_, options_);
    Rounds& rounds = bodies_.emplace_back(Rounds{std::move(body), std::move(planned)});
    for (const Loop::Body::Read& read : rounds.body.reads) {
      const Argument start = operands_[read.operand].argument;
      rounds.planned.input(read.node) = {in_rounds(rounds, start, bytes_of_position(read)),
                                         {start.node}};
    }
    for (const auto [node, stride] : rounds.body.offsets) {
      const Argument start = Argument::literal(stride * loop_.block * rounds.body.first_block);
      rounds.planned.input(node).place =
          rounds.planned.add_cursor(step_, {start, start, start, stride * loop_.block});
    }
    for (const Loop::Body::Write& write : rounds.body.writes) {
      ensure(rounds.planned.storage_of(write.node) >= 0,
             "each result of a loop to have memory of its own");
    }
    step_.scratch_bytes = std::max(step_.scratch_bytes, rounds.planned.scratch_bytes());
  }

  void place_blocks(size_t i, Argument result) {
    const Rounds& full = bodies_.back();
    const int64_t bytes = full.planned.graph()[full.body.writes[i].node].bytes() / loop_.block;
    for (Rounds& each : bodies_) each.written(i) = {in_rounds(each, result, bytes)};
  }

  // A total that cannot be updated in place alternates between two arrays, and ends in the result.
  void place_total(size_t i, Argument result) {
    Rounds &first = bodies_.front(), &rest = bodies_.back();
    const auto [node, before] = rest.body.writes[i];
    if (rest.planned.can_replace(before, node)) {
      first.written(i) = rest.written(i) = rest.planned.input(before) = {result};
      return;
    }
    Argument even = result, odd = result;  // what such a round reads
    (rest.body.rounds % 2 == 0 ? odd : even) = step_.reserve(rest.planned.graph()[node].bytes());
    first.written(i) = {even};
    rest.planned.input(before) = {rest.planned.add_cursor(step_, {even, even, odd})};
    rest.written(i) = {rest.planned.add_cursor(step_, {odd, odd, even})};
  }

  const Loop& loop_;
  std::span<const CallOperand> operands_;
  const Target& target_;
  PlanOptions options_;
  std::vector<Rounds> bodies_;
  Step step_;
};

}  // namespace

Step plan_loop(const Loop& loop, std::span<const CallOperand> operands,
               const std::map<int64_t, Argument>& results, const Target& target,
               PlanOptions options) {
  return BlockLoopPlanner(loop, operands, target, options).run(results);
}

}  // namespace vj
