#include "backend/backend.h"

#include <map>

#include "backend/compiler.h"
#include "base/flags.h"

namespace vj {
namespace {

// Never destroyed: buffers may outlive every static object.
std::map<int, std::unique_ptr<Backend>>& backends() {
  static auto* all = new std::map<int, std::unique_ptr<Backend>>;
  return *all;
}

bool found_cuda() {
  static std::optional<bool> found;
  if (!found) {
    try {
      compiler_for(backend_for({DeviceKind::Cuda, 0}).target());
      found = true;
    } catch (const Error&) {
      found = false;
    }
  }
  return *found;
}

}  // namespace

// Making one may give up the host's lock, so two threads can both do it. The first is kept. In the
// place of one that is no longer usable, making another fails with the reason.
Backend& backend_for(Device device) {
  const int key = device.is_cuda() ? device.index : -1;
  const auto known = backends().find(key);
  if (known != backends().end() && known->second->is_usable()) return *known->second;
  auto made = device.is_cuda() ? make_cuda_backend(device.index) : make_cpu_backend();
  return *backends().try_emplace(key, std::move(made)).first->second;
}

const Compiler& compiler_for(const Target& target) {
  static auto* compilers = new std::map<std::string, std::unique_ptr<Compiler>>;
  if (const auto known = compilers->find(target.arch); known != compilers->end())
    return *known->second;
  auto made = target.is_cuda() ? make_cuda_compiler(target.arch) : make_cpu_compiler();
  return *compilers->try_emplace(target.arch, std::move(made)).first->second;
}

void synchronize() {
  for (const auto& [key, backend] : backends()) {
    if (backend->is_usable()) backend->faults().settle();
  }
}

int64_t reserved_bytes() {
  int64_t bytes = 0;
  for (const auto& [key, backend] : backends()) bytes += backend->reserved_bytes();
  return bytes;
}

void release_memory() {
  for (const auto& [key, backend] : backends()) {
    if (backend->is_usable()) backend->release_memory();
  }
}

bool has_cuda() { return found_cuda() && backends().at(0)->is_usable(); }

// It stays the GPU after a fork, so that nothing moves to the CPU unasked.
Device default_device() {
  if (flags.device) return *flags.device;
  return found_cuda() ? Device{DeviceKind::Cuda, 0} : Device{};
}

}  // namespace vj
