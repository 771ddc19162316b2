#include "runtime/executable.h"

#include <algorithm>

#include "base/flags.h"
#include "cache/kernels.h"
#include "runtime/rewrite.h"
#include "schedule/parts.h"

namespace vj {
namespace {

// Slots hold up to twice the memory of their results. With more state than this, a dynamic layout
// does without them: its time is spent on the device, however it is launched.
constexpr int64_t kMaxSlotBytes = int64_t{32} << 20;

}  // namespace

// What all layouts of a plan share.
struct Executable::Code {
  Backend& backend;
  Plan plan;
  Provenance provenance;
  std::vector<uint8_t> element_bytes;                    // by node
  std::vector<std::shared_ptr<Launchable>> launchables;  // one for each launch, in order
  std::vector<std::string> names;                        // likewise
  size_t checks = 0;
  int64_t launches = 0;  // counting each round
  bool has_conditions = false, can_be_captured = true;
  bool has_run = false;  // to its end

  bool waits_for_checks() const { return checks > FaultBoard::kMaxAtOnce; }
};

class Executable::Run {
 public:
  Run(Executable& executable, CallFrame& frame, Memory memory, LaunchHook* hook)
      : executable_(executable),
        code_(*executable.code_),
        backend_(code_.backend),
        frame_(frame),
        memory_(std::move(memory)),
        hook_(hook),
        may_yield_(std::ranges::count(memory_.results, nullptr) == 0) {}

  void execute() {
    GraphCache* const graphs = hook_ == nullptr ? executable_.graphs_.get() : nullptr;
    // Outputs are handed over before a graph is launched, so only proven launches may wait for one.
    if (graphs != nullptr) graphs->begin(code_.has_run);
    try {
      frame_.released(code_.plan.inlined);
      for (const Step& step : code_.plan.steps) execute(step);
    } catch (const std::exception&) {
      if (graphs != nullptr) graphs->end();
      throw;
    }
    if (graphs != nullptr) graphs->end();
    code_.has_run = true;
  }

 private:
  using Words = SmallVector<int64_t, 64>;

  CallFrame::Entry& entry(int n) const { return frame_.entries[n]; }

  void execute(const Step& step) {
    if (launched_ > 0 && may_yield_) host.poll();
    for (const auto& [view, alias] : step.aliases) {
      entry(view).buffer = entry(alias.base).buffer;
      entry(view).offset = entry(alias.base).offset + alias.layout.offset;
      frame_.computed(view, alias.layout.strides);
    }
    if (step.scratch_bytes > 0)
      scratch_ = memory_.arena ? memory_.arena : backend_.allocate(step.scratch_bytes);
    checks_.clear();
    if (code_.waits_for_checks() && may_yield_) backend_.faults().make_room(step.checks.size());
    // Nothing waits between a donation and its launches, so no other thread gets to the donor.
    bool skips_copy = false, runs_once = !may_yield_;
    for (const Step::Output& output : step.outputs) {
      entry(output.node).buffer = allocate(output);
      entry(output.node).offset = 0;
      const int donor = output.donation.donor;
      skips_copy |= donor >= 0 && entry(output.node).buffer == entry(donor).buffer;
      runs_once |= skips_copy && output.donation.runs_once;
    }
    for (const int n : step.checks) checks_.emplace_back(n, backend_.faults().open(entry(n).fault));
    if (step.test) open_test(*step.test);

    start(step, skips_copy ? 1 : 0, runs_once);

    scratch_.reset();
    if (step.test) test_->defer(entry(step.test->owner).bits, step.test->ends_step);
    test_.reset();
    for (const auto& [n, check] : checks_) backend_.faults().watch(check);
    if (!checks_.empty() && backend_.is_synchronous()) backend_.faults().settle();
    finish(step);
    release(step.released);
  }

  std::shared_ptr<Buffer> allocate(const Step::Output& output) {
    const auto [result, offset, takes_donor] = executable_.layout_.places[output.node];
    const int donor = output.donation.donor;
    if (memory_.arena ? takes_donor : donor >= 0 && frame_.can_donate(donor, output.node))
      return entry(donor).buffer;
    if (result < 0) {
      return memory_.arena ? std::make_shared<Buffer>(memory_.arena->data + offset)
                           : backend_.allocate(output.bytes);
    }
    if (!memory_.arena) return executable_.allocate_result(result);
    if (memory_.results[result]) return std::move(memory_.results[result]);
    return entry(executable_.layout_.results[result].donor).buffer;
  }

  void open_test(const Step::Test& test) {
    SmallVector<FaultSlots, 4> lists;
    for (const int n : test.sources) lists.push_back(entry(n).buffer->faults);
    test_ = std::make_unique<FaultTest>(backend_.faults(), lists);
  }

  const std::shared_ptr<FaultSlot>& check_of(int n) const {
    return std::ranges::find(checks_, n, &Check::first)->second;
  }

  int64_t resolve(const Argument& argument) const {
    const auto word = [](const void* address) { return reinterpret_cast<intptr_t>(address); };
    const int n = argument.node;
    switch (argument.source) {
      case Argument::Source::Buffer:
        return word(entry(n).buffer->data) + entry(n).offset * code_.element_bytes[n] +
               argument.value;
      case Argument::Source::Constant:
        return static_cast<int64_t>(entry(n).bits);
      case Argument::Source::Scratch:
        return word(scratch_->data) + argument.value;
      case Argument::Source::Counters:
        return word(backend_.counters(argument.value));
      case Argument::Source::LaterCounters:
        return word(backend_.counters(0)) + argument.value * int64_t{sizeof(uint32_t)};
      case Argument::Source::FaultRecord:
        return word(check_of(n)->record);
      case Argument::Source::FaultTest:
        return test_->word(argument.value);
      case Argument::Source::Cursor:
        return cursors_[argument.cursor] + argument.value;
      default:
        return argument.value;
    }
  }

  void start(const Step& step, size_t skipped, bool runs_once) {
    std::optional<ScopedMode<bool>> locked;
    if (runs_once && backend_.is_synchronous()) locked.emplace(keeps_lock, true);
    if (!step.repeats.empty()) prepare_loops(step);
    start_launches(step, step.repeats, skipped, step.launches.size());
    launched_ += step.launches.size();
  }

  // The counters cannot move once a GPU's loop has been given their address.
  void prepare_loops(const Step& step) {
    cursors_.resize(step.cursors);
    if (!tests_on_device_) return;
    for_each_argument(step, [&](const Argument& argument) {
      if (argument.source == Argument::Source::Counters) resolve(argument);
    });
  }

  void start_launches(const Step& step, const std::vector<Step::Repeat>& repeats, size_t first,
                      size_t end) {
    for (const Step::Repeat& repeat : repeats) {
      for (; first < repeat.first; ++first) start(step, first);
      start_rounds(step, repeat);
      first += repeat.count;
    }
    for (; first < end; ++first) start(step, first);
  }

  // A GPU's rounds are only queued, and their fault records must be watched before any interrupt.
  // Where it tests a condition itself, it is given one round.
  void start_rounds(const Step& step, const Step::Repeat& repeat) {
    const bool is_given = repeat.goes_on && tests_on_device_;
    const bool polls = backend_.is_synchronous() || (checks_.empty() && !is_given && may_poll_);
    const ScopedMode polling(may_poll_, polls);
    for (int64_t round = 0; is_given ? round < 1 : goes_on(repeat, round); ++round) {
      if (may_yield_ && polls) host.poll();
      for (const auto& [first, even, odd, stride, last, number] : repeat.cursors) {
        const Argument& start = round == 0 ? first : round % 2 == 0 ? even : odd;
        cursors_[number] =
            last && round + 1 == repeat.rounds ? resolve(*last) : resolve(start) + round * stride;
      }
      start_launches(step, repeat.inner, repeat.first, repeat.first + repeat.count);
    }
  }

  bool goes_on(const Step::Repeat& repeat, int64_t round) const {
    if (!repeat.goes_on) return round < repeat.rounds;
    bool holds = false;
    backend_.download(&holds, std::bit_cast<const void*>(resolve(*repeat.goes_on)), sizeof(holds));
    return holds;
  }

  void start(const Step& step, size_t i) {
    const Launch& launch = step.launches[i];
    Words words;
    for (const Argument& argument : launch.arguments) words.push_back(resolve(argument));
    for (const TensorMap& map : launch.tensor_maps) backend_.encode(map, words);
    if (launch.edge != LoopEdge::None && tests_on_device_) words.back() = 0;
    const size_t number = launched_ + i;
    const Launchable& launchable = *code_.launchables[number];
    hook_ == nullptr
        ? launchable.run(launch, words)
        : hook_->run(static_cast<int>(number), code_.names[number], launchable, launch, words);
    ++stats.launches;
  }

  // In two passes, since an output may have the buffer of another's source.
  void finish(const Step& step) {
    SmallVector<FaultSlots, 4> found;
    for (const Step::Output& output : step.outputs) {
      FaultSlots& faults = found.emplace_back();
      for (const int n : output.sources) inherit(faults, entry(n).buffer->faults);
      for (const int n : output.checks) inherit(faults, check_of(n));
    }
    FaultSlots* next = found.begin();
    for (const Step::Output& output : step.outputs) {
      entry(output.node).buffer->faults = std::move(*next++);
      frame_.computed(output.node, output.strides);
    }
  }

  void release(const std::vector<int>& nodes) {
    for (const int n : nodes) entry(n).buffer.reset();
    frame_.released(nodes);
  }

  using Check = std::pair<int, std::shared_ptr<FaultSlot>>;

  Executable& executable_;
  Code& code_;
  Backend& backend_;
  CallFrame& frame_;
  Memory memory_;  // empty with a dynamic layout
  LaunchHook* hook_;
  bool may_yield_;  // by polling for an interrupt or waiting for the device
  bool tests_on_device_ = hook_ == nullptr && code_.has_conditions && code_.can_be_captured &&
                          backend_.tests_conditions();
  size_t launched_ = 0;  // the launches of earlier steps
  // Of the current step.
  std::vector<int64_t> cursors_;
  bool may_poll_ = true;
  std::shared_ptr<Buffer> scratch_;
  std::vector<Check> checks_;
  std::unique_ptr<FaultTest> test_;
};

Executable::Executable(std::shared_ptr<Code> code, MemoryLayout layout)
    : code_(std::move(code)),
      layout_(std::move(layout)),
      graphs_(code_->can_be_captured
                  ? code_->backend.make_graph_cache(code_->launches, code_->has_conditions)
                  : nullptr) {
  int64_t bytes = 0;
  for (const MemoryLayout::Result& result : layout_.results) bytes += result.bytes;
  if (!graphs_ || (layout_.arena_bytes == 0 && bytes > kMaxSlotBytes)) return;
  for (const MemoryLayout::Result& result : layout_.results)
    slots_.push_back(code_->backend.make_slot(result.bytes));
}

Executable Executable::compile(Graph graph, Backend& backend) {
  Provenance provenance = avoid_temporaries(graph, backend.target(), {});
  auto code = std::make_shared<Code>(
      Code{backend, make_plan(graph, backend.target(), {}), std::move(provenance)});
  for (const GraphNode& node : graph) code->element_bytes.push_back(size_of(node.dtype));
  const auto kernels = load_kernels(backend, kernel_sources(code->plan));
  auto next = kernels.begin();
  for (Step& step : code->plan.steps) {
    code->checks += step.checks.size();
    code->launches += step.launch_count();
    for (Launch& launch : step.launches) {
      code->has_conditions |= launch.edge != LoopEdge::None;
      const auto* call = std::get_if<LibraryCall>(&launch.routine);
      code->launchables.push_back(call != nullptr ? backend.prepare(*call) : *next++);
      const Launchable& prepared = *code->launchables.back();
      code->can_be_captured &= prepared.can_be_captured();
      if (const int64_t bytes = prepared.workspace_bytes(); bytes > 0)
        launch.arguments.push_back(reserve_scratch(step.scratch_bytes, bytes));
      code->names.emplace_back(call != nullptr ? name_of(*call)
                                               : std::get<KernelSource>(launch.routine).name);
      launch.routine = {};  // source text is most of a plan's size
    }
  }
  MemoryLayout layout = dynamic_layout(code->plan, graph);
  return {std::move(code), std::move(layout)};
}

std::optional<Executable> Executable::specialize(const Graph& graph,
                                                 const Signature& signature) const {
  int64_t work = 0;
  for (const Step& step : plan().steps) work += step.work();
  const Target& target = code_->backend.target();
  // More checks would wait for the device. The CPU keeps the lock only to save a copy.
  const Donations donations = code_->waits_for_checks() || !can_run_uninterrupted(work, target)
                                  ? Donations::None
                              : target.is_cuda() ? Donations::All
                                                 : Donations::OfUpdates;
  std::optional<MemoryLayout> layout = static_layout(plan(), graph, signature, donations);
  if (!layout) return std::nullopt;
  return Executable(code_, std::move(*layout));
}

const Plan& Executable::plan() const { return code_->plan; }
const Provenance& Executable::provenance() const { return code_->provenance; }

// Many plans run only once, and their results should go back to the memory that all share.
std::shared_ptr<Buffer> Executable::allocate_result(int number) {
  return code_->has_run && !slots_.empty() ? slots_[number]()
                                           : code_->backend.allocate(layout_.results[number].bytes);
}

void Executable::run(CallFrame& frame, LaunchHook* hook) {
  if (code_->checks > 0) code_->backend.faults().make_room(code_->checks);
  Run(*this, frame, {}, hook).execute();
}

std::optional<Executable::Memory> Executable::reserve(const std::function<bool(int)>& can_donate) {
  Memory memory{code_->backend.allocate(layout_.arena_bytes), {}};
  std::vector<int> donors;
  for (int r = 0; r < std::ssize(layout_.results); ++r) {
    const int donor = layout_.results[r].donor;
    const bool is_donated = donor >= 0 && can_donate(donor);
    if (is_donated) donors.push_back(donor);
    memory.results.push_back(is_donated ? nullptr : allocate_result(r));
  }
  code_->backend.faults().make_room(code_->checks);
  if (!std::ranges::all_of(donors, can_donate)) return std::nullopt;
  return memory;
}

void Executable::run(CallFrame& frame, Memory memory) {
  Run(*this, frame, std::move(memory), nullptr).execute();
}

}  // namespace vj
