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

}  // namespace

// Making one may give up the host's lock, so two threads can both do it. The first is kept.
Backend& backend_for(Device device) {
  const int key = device.is_cuda() ? device.index : -1;
  if (const auto known = backends().find(key); known != backends().end()) return *known->second;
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
  for (const auto& [key, backend] : backends()) backend->faults().settle();
}

bool has_cuda() {
  static std::optional<bool> usable;
  if (!usable) {
    try {
      compiler_for(backend_for({DeviceKind::Cuda, 0}).target());
      usable = true;
    } catch (const Error&) {
      usable = false;
    }
  }
  return *usable;
}

Device default_device() {
  if (flags.device) return *flags.device;
  return has_cuda() ? Device{DeviceKind::Cuda, 0} : Device{};
}

}  // namespace vj
