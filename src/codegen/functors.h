// The methods of a generated functor. Each declares in `arguments` what its text reads.
#pragma once

#include "codegen/arguments.h"
#include "schedule/schedule.h"

namespace vj {

// Against the interface in codegen_templates/common/fused/tile.h.
std::string tile_methods(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments);

// Against that in codegen_templates/common/fused/cell.h.
std::string cell_methods(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments);

// Against that in codegen_templates/cuda/fused/plane.h.
std::string plane_methods(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments);

// Against that in codegen_templates/common/sparse/lines.h.
std::string call_methods(const Kernel& prologue, const Kernel& epilogue,
                         const CallSchedule& schedule, ArgumentList& arguments);

// The struct `Functor`, with its Index. `types` are declared ahead of the arguments.
std::string functor(std::span<const Op* const> ops, bool wide_index, const std::string& types,
                    const ArgumentList& arguments, const std::string& methods);

// What follows the template in a kernel's name: its most telling ops.
std::string name_suffix(std::vector<const Op*> ops);

// The body of a method, with lambdas that are passed to calls.
struct FunctorText {
  void add(const std::string& line) { text += std::string(2 * depth, ' ') + line + '\n'; }

  void open(const std::string& call, std::string_view parameters, std::string_view before = {}) {
    add(strf("{}({}[&]({}) {{", call, before, parameters));
    ++depth;
  }

  void close() {
    --depth;
    add("});");
  }

  std::string text;
  size_t depth = 2;
};

inline std::string tile_method(std::string_view name, const std::string& body) {
  return strf("\n  static VJ_INLINE void {}(const Args& a, Tile& t) {{\n{}  }}\n", name, body);
}

}  // namespace vj
