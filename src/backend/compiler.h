// Turns kernel source into a binary for one target. Needs no device, and is safe in any thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/device.h"
#include "base/launch.h"
#include "base/scope.h"

namespace vj {

// What a GPU's kernel takes of a multiprocessor.
struct Resources {
  int64_t registers = 0;     // for each thread
  int64_t shared_bytes = 0;  // that it declares, for each block
  int64_t spilled_bytes = 0;
};

struct Compiled {
  std::string binary;
  std::optional<Resources> resources = {};
};

// Called now and then during long work, which it abandons by throwing.
using Tick = std::function<void()>;

class Compiler : NonCopyable {
 public:
  virtual ~Compiler() = default;

  virtual std::string target() const = 0;
  // All that a binary depends on besides its source and the templates: versions and options.
  virtual std::string identity() const = 0;
  // Where `#include` finds a user's files, beside the including file's folder and those that a
  // source names. Needs the host's lock.
  virtual std::vector<std::string> include_folders() const = 0;
  // These throw a CompileError with the log.
  virtual Compiled compile(const KernelSource& source, const Tick& tick) const = 0;
  // What the compiler hands to its assembler: PTX for a GPU.
  virtual std::string assembly(const KernelSource& source, const Tick& tick) const = 0;
};

// These need the host's lock.
const Compiler& compiler_for(const Target& target);
std::unique_ptr<Compiler> make_cpu_compiler();
std::unique_ptr<Compiler> make_cuda_compiler(const std::string& arch);

}  // namespace vj
