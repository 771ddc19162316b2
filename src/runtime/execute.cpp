#include <algorithm>

#include "base/flags.h"
#include "graph/history.h"
#include "runtime/profile.h"
#include "runtime/program.h"

namespace vj {
namespace {

// Lasting arrays get addresses of their own, and so up to twice the memory, within this bound. A
// plan with more state spends its time on the device, however it is launched.
constexpr int64_t kMaxLastingBytes = int64_t{32} << 20;

class Execution {
 public:
  Execution(Backend& backend, std::span<Expr> nodes, const RunOptions& options)
      : backend_(backend), options_(options), nodes_(nodes), arrays_(nodes_.size()) {
    for (size_t n = 0; n < nodes_.size(); ++n) {
      if (!nodes_[n]) continue;
      nodes_[n]->computed = std::min(nodes_[n]->computed + 1, 2);
      if (nodes_[n]->evaluated()) {
        arrays_[n] = {nodes_[n]->value.buffer, nodes_[n]->value.layout.offset};
      } else if (nodes_[n]->is_gradient && nodes_[n]->tracked()) {
        takes_gradient_ = true;
      }
    }
  }

  void run(const Program& program) {
    if (takes_gradient_) find_wanted(program.plan);
    release(program.plan.inlined);
    size_t launched = 0;
    for (const Step& step : program.plan.steps) {
      if (launched > 0 && options_.yields) host.poll();
      for (const auto& [view, alias] : step.aliases) {
        arrays_[view] = {arrays_[alias.base].buffer,
                         arrays_[alias.base].offset + alias.layout.offset};
        keep(view, alias.layout.strides);
      }
      for (const Step::Output& output : step.outputs)
        arrays_[output.node] = {allocate(program, output), 0};
      if (step.scratch_bytes > 0)
        scratch_ = options_.scratch ? options_.scratch : backend_.allocate(step.scratch_bytes);
      slots_.clear();
      if (!step.checks.empty() && options_.yields) backend_.faults().make_room(step.checks.size());
      for (const int n : step.checks)
        slots_.emplace_back(n, backend_.faults().open(nodes_[n]->fault));
      if (step.test) open_test(*step.test);

      for (const Launch& launch : step.launches) start(program, launched++, launch);

      scratch_.reset();
      if (step.test) test_->defer(nodes_[step.test->owner]->bits, step.test->ends_step);
      test_.reset();
      for (const auto& [n, slot] : slots_) backend_.faults().watch(slot);
      finish(step);
      release(step.released);
    }
    if (program.series && options_.buffers.empty()) note_lasting(program);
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
    if (!options_.buffers.empty()) return std::move(options_.buffers[output.node]);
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

  void open_test(const Step::Test& test) {
    SmallVector<FaultSlots, 4> lists;
    for (const int n : test.sources) lists.push_back(arrays_[n].buffer->faults);
    test_ = std::make_unique<FaultTest>(backend_.faults(), lists);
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
        return word(scratch_->data) + argument.value;
      case Argument::Source::Counters:
        return word(backend_.counters(argument.value));
      case Argument::Source::FaultRecord:
        return word(slot_of(n)->record);
      case Argument::Source::FaultTest:
        return test_->word(argument.value);
      default:
        return argument.value;
    }
  }

  void start(const Program& program, size_t number, const Launch& launch) {
    SmallVector<int64_t, 64> words;
    for (const Argument& argument : launch.arguments) words.push_back(resolve(argument));
    const Routine& routine = *program.routines[number];
    options_.probe == nullptr ? routine.run(launch, words)
                              : options_.probe->run(program.names[number], routine, launch, words);
    ++stats.launches;
  }

  // In two passes, since an output may have the buffer of another's source.
  void finish(const Step& step) {
    SmallVector<FaultSlots, 4> found;
    for (const Step::Output& output : step.outputs) {
      FaultSlots& faults = found.emplace_back();
      for (const int n : output.sources) inherit(faults, arrays_[n].buffer->faults);
      for (const int n : output.checks) inherit(faults, slot_of(n));
    }
    FaultSlots* next = found.begin();
    for (const Step::Output& output : step.outputs) {
      arrays_[output.node].buffer->faults = std::move(*next++);
      keep(output.node, output.strides);
    }
  }

  // Marks the nodes whose values something outside this evaluation may ask for.
  void find_wanted(const Plan& plan) {
    const uint64_t visit = next_visit();
    for (size_t n = 0; n < nodes_.size(); ++n) {
      nodes_[n]->visit = visit;
      nodes_[n]->slot = static_cast<int>(n);
    }
    const auto each_input = [&](int n, auto f) {
      for (const Edge& edge : nodes_[n]->inputs) {
        if (edge.input->visit == visit) f(edge.input->slot);
      }
    };
    std::vector<int> references(nodes_.size(), 1);  // from within
    for (int n = 0; n < std::ssize(nodes_); ++n) each_input(n, [&](int i) { ++references[i]; });
    wanted_.resize(nodes_.size());
    for (size_t n = 0; n < nodes_.size(); ++n) wanted_[n] = nodes_[n]->references > references[n];
    for (auto n = plan.inlined.rbegin(); n != plan.inlined.rend(); ++n) {
      if (wanted_[*n]) each_input(*n, [&](int i) { wanted_[i] = true; });
    }
  }

  // History would pin a gradient's intermediate values, and those that it has just used, for the
  // sake of another gradient that is rarely taken. They are left pending instead, and so freed
  // after their last reader. A forward value that does get computed again is kept.
  bool is_left_pending(int n) const {
    const Node& node = *nodes_[n];
    if (node.is_prop) return true;
    if (!node.tracked() || node.holders > 0 || node.requested) return false;
    return node.is_gradient || (takes_gradient_ && !wanted_[n] && node.computed == 1);
  }

  void keep(int n, const Dims& strides) {
    if (is_left_pending(n)) return;
    commit(*nodes_[n], {arrays_[n].buffer, {arrays_[n].offset, strides}});
  }

  void release(const std::vector<int>& done) {
    for (const int n : done) {
      arrays_[n].buffer.reset();
      nodes_[n] = {};
    }
  }

  Backend& backend_;
  const RunOptions& options_;
  std::span<Expr> nodes_;
  SmallVector<Place, kUsualNodes> arrays_;  // by node
  std::vector<Made> made_;
  bool takes_gradient_ = false;  // of marked Vars
  std::vector<bool> wanted_;     // by node, if so
  // Of the current step.
  std::shared_ptr<Buffer> scratch_;
  std::vector<std::pair<int, std::shared_ptr<FaultSlot>>> slots_;
  std::unique_ptr<FaultTest> test_;
};

}  // namespace

void run_program(const Program& program, Backend& backend, std::span<Expr> nodes,
                 const RunOptions& options) {
  Execution execution(backend, nodes, options);
  if (!program.series || options.probe != nullptr) return execution.run(program);
  program.series->begin();
  try {
    execution.run(program);
  } catch (const std::exception&) {
    program.series->end(true);
    throw;
  }
  program.series->end(false);
}

}  // namespace vj
