// Kernels that are one instance of a template, as those of calls are.
#pragma once

#include "base/launch.h"

namespace vj {

// `header` is a file of the device's folder in codegen_templates, such as "fused/row", and
// `instance` a kernel type from it, such as "Dots<...>". Each `cluster` blocks run together, and
// reach each other's shared memory.
KernelSource instantiate(bool cuda, std::string_view header, std::string_view name,
                         std::string_view instance, const std::string& definitions = {},
                         int cluster = 1);

// A launch of EachItem<instance> over `items`, on either device, so its `header` is a file of
// codegen_templates/common. The caller gives it its arguments.
Launch each_item(bool cuda, std::string_view header, std::string_view name,
                 std::string_view instance, int64_t items);

// Zeroes an array, or scratch memory, and its padding.
Launch clear_memory(bool cuda, Argument memory, int64_t bytes);

// Zeroes the start of a step's scratch, on a GPU.
inline Launch clear_scratch(int64_t bytes) {
  return clear_memory(true, {Argument::Source::Scratch}, bytes);
}

}  // namespace vj
