// A device as the runtime sees it: buffers, kernels, and one queue that runs them in order.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "backend/faults.h"
#include "backend/stopwatch.h"
#include "backend/world.h"
#include "base/buffer.h"
#include "base/device.h"
#include "base/launch.h"

namespace vj {

// A loaded kernel, or a prepared library call.
class Launchable : NonCopyable {
 public:
  virtual ~Launchable() = default;

  // `words` are the values of launch.arguments. May give up the host's lock meanwhile.
  virtual void run(const Launch& launch, std::span<const int64_t> words) const = 0;

  // If it needs any, the address of so much scratch memory is one more argument.
  virtual int64_t workspace_bytes() const { return 0; }
  virtual bool can_be_captured() const { return true; }  // in a CUDA graph
};

// The CUDA graphs of one Executable. Between begin and end, launches may be held back so as to go
// as one graph, for as long as nothing else could tell.
class GraphCache : NonCopyable {
 public:
  virtual ~GraphCache() = default;

  virtual void begin(bool may_hold) = 0;
  virtual void end() = 0;  // also of a run that failed part way
};

// Allocates buffers of one size, and reuses the memory of its earlier ones.
using Slot = std::function<std::shared_ptr<Buffer>()>;

// Every member needs the host's lock. Back ends live until the process ends.
class Backend : NonCopyable {
 public:
  virtual ~Backend() = default;

  virtual const Target& target() const = 0;
  virtual std::string description() const = 0;

  // Whether a launch has ended when it returns, so that a wait costs nothing.
  virtual bool is_synchronous() const { return false; }
  // False in a process that was forked from the one that opened it, unless it can go on there.
  virtual bool is_usable() const { return true; }
  virtual int64_t reserved_bytes() const { return 0; }  // that a GPU's pool holds, in use or not
  virtual void release_memory() {}                      // gives the driver what is not in use

  // Aligned and padded to at least 16 bytes. It may be released while queued work still uses it.
  virtual std::shared_ptr<Buffer> allocate(int64_t bytes) = 0;
  virtual Slot make_slot(int64_t bytes) {
    return [this, bytes] { return allocate(bytes); };
  }
  // Both are done with the host's memory when they return.
  virtual void upload(void* to, const void* from, int64_t bytes) = 0;
  virtual void download(void* to, const void* from, int64_t bytes) = 0;
  // These two are queued, and use the device's own memory.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void collective(const Collective& collective) = 0;
  virtual void wait() = 0;  // throws if the user interrupts
  // Likewise, for destructors: it keeps the host's lock and ignores errors.
  virtual void drain() noexcept {}

  virtual std::shared_ptr<Launchable> load(const std::string& name, const std::string& binary) = 0;
  virtual std::shared_ptr<Launchable> prepare(const LibraryCall& call) = 0;
  // Fills in its words among a launch's.
  virtual void encode(const TensorMap& /*map*/, std::span<int64_t> /*words*/) const {}
  // Null if a plan of that length is best launched one kernel at a time.
  virtual std::unique_ptr<GraphCache> make_graph_cache(int64_t /*launches*/,
                                                       bool /*has_conditions*/) {
    return nullptr;
  }
  // Whether it takes the launches between the edges of a loop once, and repeats them by itself.
  virtual bool tests_conditions() const { return false; }
  virtual Stopwatch& stopwatch() = 0;

  virtual void* counters(int64_t count) = 0;  // as Argument::Source::Counters says
  // Zeroed, never freed, and addressed alike by the host and by kernels.
  virtual FaultRecord* allocate_records(int count) = 0;

  // For DLPack: the queue's handle, and a way to make another queue wait for this one's work.
  virtual intptr_t stream() const { return 0; }
  virtual void hand_over(intptr_t /*stream*/) {}
  virtual void take_over(intptr_t /*stream*/) {}  // the other way around
  // Among those of this kind. Throws if it is none's.
  virtual Device device_of(const void* /*address*/) const { return {}; }

  FaultBoard& faults() { return faults_; }

 private:
  FaultBoard faults_{*this};
};

// Throws a DeviceError that says why, if the device cannot be used.
Backend& backend_for(Device device);
// Likewise if it does not exist, but without opening it.
void check_exists(Device device);

// Waits for every back end in use.
void synchronize();
int64_t reserved_bytes();  // by all of them
void release_memory();

// A GPU that cannot be opened counts, so that a program that chooses by this gets an error and not
// the CPU. But not once the CPU has been chosen, or after a fork.
bool has_cuda();
int count_gpus();  // 0 unless has_cuda()
Device default_device();

// Every rank of the job calls this with its device. It throws in all of them if two have one GPU.
void refuse_shared_gpus(Device own);

using GpuId = std::array<char, 16>;  // unique across machines

std::unique_ptr<Backend> make_cpu_backend();
std::unique_ptr<Backend> make_cuda_backend(int index);
int ask_gpu_count();
GpuId ask_gpu_id(int index);

}  // namespace vj
