// A user's own kernel, as an op. codegen_templates/common/code.h says what its body is given.
#pragma once

#include "ops/support.h"

namespace vj {

// Its names must be C++ identifiers.
struct UserKernel {
  struct Text {
    std::optional<std::string> body;
    std::string header;

    auto operator<=>(const Text&) const = default;
  };

  std::string name;
  std::string origin;              // where it was written, for errors
  std::vector<std::string> names;  // of the inputs, then the outputs
  Text cuda, cpu;

  auto operator<=>(const UserKernel&) const = default;
};

struct UserLaunch {
  Dims grid, block;  // up to three sides each
  int64_t shared_bytes, cpu_blocks;
  bool zeroed;

  VJ_ATTRIBUTES(grid, block, shared_bytes, cpu_blocks, zeroed)
};

struct UserArray {
  DType dtype;
  Shape shape;
  bool by_value = false;  // an input that is a scalar constant

  VJ_ATTRIBUTES(dtype, shape, by_value)
};

// `arrays` describes the inputs, and then the outputs. The results have no gradient.
Exprs code(UserKernel kernel, const UserLaunch& launch, std::span<const UserArray> arrays,
           Exprs inputs, Device device);

}  // namespace vj
