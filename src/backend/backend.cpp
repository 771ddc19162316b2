#include "backend/backend.h"

#include <algorithm>
#include <map>

#include "backend/compiler.h"
#include "base/flags.h"
#include "base/gpu.h"

namespace vj {
namespace {

// Never destroyed: buffers may outlive every static object.
auto& backends = *new std::map<int, std::unique_ptr<Backend>>;

// For a step on the way to a GPU's first kernel.
template <class Step>
auto opening_gpu(std::string_view what, Step step) {
  try {
    return step();
  } catch (const Error& error) {
    if (driver_is_lost || !gpu_is_present()) throw;
    fail(ErrorKind::Device, "cannot {}: {}. Set VARJIT_DEVICE=cpu to use the CPU", what,
         error.what());
  }
}

int key_of(Device device) { return device.is_cuda() ? device.index : -1; }

// Null unless the device is open, and still usable.
Backend* usable_backend(Device device) {
  const auto known = backends.find(key_of(device));
  return known != backends.end() && known->second->is_usable() ? known->second.get() : nullptr;
}

Device default_gpu() { return {DeviceKind::Cuda, own_gpu}; }

}  // namespace

void check_exists(Device device) {
  if (!device.is_cuda() || usable_backend(device) != nullptr) return;
  if (const int count = opening_gpu("use the GPU", ask_gpu_count); device.index >= count)
    fail(ErrorKind::Device, "there is no {}; the driver sees {} GPU(s)", to_string(device), count);
}

// Making one may give up the host's lock, so two threads can both do it. The first is kept. In the
// place of one that is no longer usable, making another fails with the reason.
Backend& backend_for(Device device) {
  if (Backend* known = usable_backend(device)) return *known;
  check_exists(device);
  auto made = device.is_cuda() ? opening_gpu("open " + to_string(device),
                                             [&] { return make_cuda_backend(device.index); })
                               : make_cpu_backend();
  return *backends.try_emplace(key_of(device), std::move(made)).first->second;
}

const Compiler& compiler_for(const Target& target) {
  static auto* compilers = new std::map<std::string, std::unique_ptr<Compiler>>;
  if (const auto known = compilers->find(target.arch); known != compilers->end())
    return *known->second;
  auto made = target.is_cuda() ? opening_gpu("compile for the GPU",
                                             [&] { return make_cuda_compiler(target.arch); })
                               : make_cpu_compiler();
  return *compilers->try_emplace(target.arch, std::move(made)).first->second;
}

void synchronize() {
  for (const auto& [key, backend] : backends) {
    if (backend->is_usable()) backend->faults().settle();
  }
}

int64_t reserved_bytes() {
  int64_t bytes = 0;
  for (const auto& [key, backend] : backends) bytes += backend->reserved_bytes();
  return bytes;
}

void release_memory() {
  for (const auto& [key, backend] : backends) {
    if (backend->is_usable()) backend->release_memory();
  }
}

bool has_cuda() {
  if (driver_is_lost || !gpu_is_present()) return false;
  if (!flags.device || flags.device->is_cuda()) return true;
  try {
    compiler_for(backend_for(default_gpu()).target());
    return true;
  } catch (const Error&) {
    return false;
  }
}

int count_gpus() { return has_cuda() ? opening_gpu("use the GPU", ask_gpu_count) : 0; }

// It stays the GPU after a fork, so that nothing moves to the CPU unasked.
Device default_device() {
  if (flags.device) return *flags.device;
  return gpu_is_present() ? default_gpu() : Device{};
}

void refuse_shared_gpus(Device own) {
  if (world.size <= 1) return;
  check_exists(own);
  std::vector<GpuId> ids(world.size);  // all zeros for the CPU
  if (own.is_cuda()) ids[world.rank] = ask_gpu_id(own.index);
  world.collective({Collective::Pattern::Gather, DType::UInt8, sizeof(GpuId), 0,
                    ids[world.rank].data(), reinterpret_cast<char*>(ids.data())});
  for (int rank = 0; rank < world.size; ++rank) {
    const auto first = std::ranges::find(ids, ids[rank]) - ids.begin();
    if (first == rank || ids[rank] == GpuId{}) continue;
    fail(ErrorKind::Device,
         "distributed: ranks {} and {} are on one GPU, but each needs its own. Start as many ranks "
         "on a machine as it has GPUs, or set VARJIT_DEVICE=cpu to use the CPU",
         first, rank);
  }
}

}  // namespace vj
