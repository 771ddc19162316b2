#include <algorithm>

#include "base/flags.h"
#include "graph/history.h"
#include "runtime/program.h"

namespace vj {
namespace {

// Lasting arrays get addresses of their own, and so up to twice the memory, within this bound. A
// plan with more state spends its time on the device, however it is launched.
constexpr int64_t kMaxLastingBytes = int64_t{32} << 20;

class Execution {
 public:
  Execution(Backend& backend, std::span<Expr> nodes)
      : backend_(backend), nodes_(nodes), arrays_(nodes_.size()) {
    for (size_t n = 0; n < nodes_.size(); ++n) {
      nodes_[n]->computed = std::min(nodes_[n]->computed + 1, 2);
      if (nodes_[n]->evaluated())
        arrays_[n] = {nodes_[n]->value.buffer, nodes_[n]->value.layout.offset};
    }
  }

  void run(const Program& program) {
    release(program.plan.inlined);
    auto routine = program.routines.begin();
    for (const Step& step : program.plan.steps) {
      for (const auto& [view, alias] : step.aliases) {
        arrays_[view] = {arrays_[alias.base].buffer,
                         arrays_[alias.base].offset + alias.layout.offset};
        keep(view, alias.layout.strides);
      }
      for (const Step::Output& output : step.outputs)
        arrays_[output.node] = {allocate(program, output), 0};
      if (step.scratch_bytes > 0) scratch_ = backend_.allocate(step.scratch_bytes);
      slots_.clear();
      for (const int n : step.checks)
        slots_.emplace_back(n, backend_.faults().open(nodes_[n]->fault));

      for (const Launch& launch : step.launches) start(**routine++, launch);

      scratch_.reset();
      for (const auto& [n, slot] : slots_) backend_.faults().watch(slot);
      for (const Step::Output& output : step.outputs) finish(output);
      release(step.released);
    }
    if (program.series) note_lasting(program);
  }

 private:
  struct Place {
    std::shared_ptr<Buffer> buffer;
    int64_t offset = 0;
  };

  struct Made {
    const Step::Output* output;
    std::weak_ptr<Buffer> buffer;
  };

  std::shared_ptr<Buffer> allocate(const Program& program, const Step::Output& output) {
    if (!program.series) return backend_.allocate(output.bytes);
    const bool lasts = !program.lasting.empty() && program.lasting[output.node];
    std::shared_ptr<Buffer> buffer = backend_.allocate_for(lasts ? &output : nullptr, output.bytes);
    made_.push_back({&output, buffer});
    return buffer;
  }

  void note_lasting(const Program& program) const {
    program.lasting.assign(nodes_.size(), false);
    int64_t bytes = 0;
    for (const auto& [output, buffer] : made_) {
      if (buffer.expired()) continue;
      program.lasting[output->node] = true;
      bytes += output->bytes;
    }
    if (bytes > kMaxLastingBytes) program.lasting.clear();
  }

  const std::shared_ptr<FaultSlot>& slot_of(int n) const {
    return std::find_if(slots_.begin(), slots_.end(), [&](const auto& s) { return s.first == n; })
        ->second;
  }

  int64_t resolve(const Argument& argument) const {
    const auto word = [](const void* address) { return reinterpret_cast<intptr_t>(address); };
    const int n = argument.node;
    switch (argument.source) {
      case Argument::Source::Buffer:
        return word(arrays_[n].buffer->data) + arrays_[n].offset * size_of(nodes_[n]->dtype) +
               argument.value;
      case Argument::Source::Constant:
        return static_cast<int64_t>(nodes_[n]->bits);
      case Argument::Source::Scratch:
        return word(scratch_->data);
      case Argument::Source::Counters:
        return word(backend_.counters());
      case Argument::Source::FaultRecord:
        return word(slot_of(n)->record);
      default:
        return argument.value;
    }
  }

  void start(const Routine& routine, const Launch& launch) {
    SmallVector<int64_t, 64> words;
    for (const Argument& argument : launch.arguments) words.push_back(resolve(argument));
    routine.run(launch, words);
    ++stats.launches;
  }

  void finish(const Step::Output& output) {
    FaultSlots& faults = arrays_[output.node].buffer->faults;
    for (const int n : output.sources) inherit(faults, arrays_[n].buffer->faults);
    for (const int n : output.checks) inherit(faults, {slot_of(n)});
    keep(output.node, output.strides);
  }

  // A gradient's own history would pin its intermediate values for as long as it lives, for the
  // sake of a second derivative that is rarely taken. Those are left pending instead.
  void keep(int n, const Dims& strides) {
    Node& node = *nodes_[n];
    if (node.is_gradient && node.tracked() && node.holders == 0 && !node.requested) return;
    commit(node, {arrays_[n].buffer, {arrays_[n].offset, strides}});
  }

  void release(const std::vector<int>& done) {
    for (const int n : done) {
      arrays_[n].buffer.reset();
      nodes_[n] = {};
    }
  }

  Backend& backend_;
  std::span<Expr> nodes_;
  SmallVector<Place, kUsualNodes> arrays_;  // by node
  std::vector<Made> made_;
  // Of the current step.
  std::shared_ptr<Buffer> scratch_;
  std::vector<std::pair<int, std::shared_ptr<FaultSlot>>> slots_;
};

}  // namespace

void run_program(const Program& program, Backend& backend, std::span<Expr> nodes) {
  Execution execution(backend, nodes);
  if (!program.series) return execution.run(program);
  program.series->begin();
  try {
    execution.run(program);
  } catch (const std::exception&) {
    program.series->end();
    throw;
  }
  program.series->end();
}

}  // namespace vj
