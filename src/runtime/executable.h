// An Executable is a plan that is ready to run on one device: its loaded kernels, its memory layout
// with its donations, and its CUDA graphs. It works on arrays, and knows nothing of live nodes.
//
// A CUDA graph holds addresses, so a repeated run should find its arrays where they were.
// Temporaries do, since the allocator repeats itself when it is asked the same again. A result is
// often still in use at the next run, which would move all that is allocated after it. So each
// result has a slot of its own, in which it alternates between two addresses, unless it is written
// over a donated input and stays at one.
#pragma once

#include "backend/backend.h"
#include "runtime/memory_layout.h"

namespace vj {

// The values of one run, by the plan's numbers. The caller fills in the inputs and constants.
class CallFrame : NonCopyable {
 public:
  struct Entry {
    std::shared_ptr<Buffer> buffer;
    int64_t offset = 0;                  // in elements
    uint64_t bits = 0;                   // of a Constant
    std::shared_ptr<const Fault> fault;  // of a checked node
  };

  virtual ~CallFrame() = default;

  // The kernels that write the array of `node` are queued. This comes before their inputs are
  // released, so a caller that keeps the array loses nothing if a later step fails.
  virtual void computed(int node, const Dims& strides) = 0;
  // Whether `node` may be written over the array of `donor`, which no later step needs.
  virtual bool can_donate(int donor, int node) const = 0;
  virtual void released(std::span<const int> nodes) = 0;  // no later step needs them

  SmallVector<Entry, kUsualNodes> entries;
};

// Makes the launches of one run in the Executable's place, one by one, as a profile needs.
class LaunchHook : NonCopyable {
 public:
  virtual ~LaunchHook() = default;

  virtual void run(int number, const std::string& name, const Launchable& launchable,
                   const Launch& launch, std::span<const int64_t> words) = 0;
};

class Executable {
  struct Code;

 public:
  // All that one run with a static layout needs.
  struct Memory {
    std::shared_ptr<Buffer> arena;
    std::vector<std::shared_ptr<Buffer>> results;  // null for one that takes its donor's
  };

  // Plans and compiles a simplified graph, with a dynamic layout. May give up the host's lock.
  static Executable compile(Graph graph, Backend& backend);
  // The same kernels with a static layout, if the graph that they came from has one. It and the
  // signature go by the plan's numbers.
  std::optional<Executable> specialize(const Graph& graph, const Signature& signature) const;

  const Plan& plan() const;
  const Provenance& provenance() const;  // of the plan's numbers, among the graph's

  // With a dynamic layout.
  void run(CallFrame& frame, LaunchHook* hook = nullptr);

  // With a static one, in two parts. The first changes nothing if it fails. It may give up the
  // host's lock, and is unset if another thread has meanwhile come to refer to a donated input. If
  // anything is donated, the second keeps the lock and cannot be interrupted.
  std::optional<Memory> reserve(const std::function<bool(int input)>& can_donate);
  void run(CallFrame& frame, Memory memory);

 private:
  class Run;

  Executable(std::shared_ptr<Code> code, MemoryLayout layout);

  std::shared_ptr<Buffer> allocate_result(int number);

  std::shared_ptr<Code> code_;
  MemoryLayout layout_;
  std::unique_ptr<GraphCache> graphs_;  // null where a graph would gain nothing
  std::vector<Slot> slots_;             // by result; none without graphs
};

}  // namespace vj
