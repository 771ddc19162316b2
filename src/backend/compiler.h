// Turns kernel source into a binary for one target. Needs no device, and is safe in any thread.
#pragma once

#include <memory>

#include "base/device.h"
#include "base/launch.h"

namespace vj {

class Compiler {
 public:
  Compiler() = default;
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;
  virtual ~Compiler() = default;

  virtual std::string target() const = 0;
  // All that a binary depends on besides its source and the templates: versions and options.
  virtual std::string identity() const = 0;
  // Throws a CompileError with the log.
  virtual std::string compile(const KernelSource& source) const = 0;
};

// These need the host's lock.
const Compiler& compiler_for(const Target& target);
std::unique_ptr<Compiler> make_cpu_compiler();
std::unique_ptr<Compiler> make_cuda_compiler(const std::string& arch);

}  // namespace vj
