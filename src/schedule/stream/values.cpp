#include "schedule/stream/values.h"

#include <set>

namespace vj {
namespace {

constexpr double kShortcutInstructions = 2, kLoadInstructions = 8;

}  // namespace

StreamValues::StreamValues(const Kernel& kernel, const Stream::Sizes& sizes)
    : columns(row_axes(kernel.axes)) {
  for (size_t a = 0; point_count(kernel.axes, batch) < sizes.batch; ++a) batch |= axis_bit(a);
  rows = every_axis(kernel.axes) & ~(batch | columns);
  for (const Value& value : kernel.values) {
    StreamValue own{
        value.addressed() ? moving_axes(value.address) : 0, value.code == Opcode::Product,
        value.code == Opcode::Reduce,
        value.code == Opcode::Load || (value.op != nullptr && value.op->cost >= kLoadInstructions),
        value.code == Opcode::Check};
    for (const int input : value.inputs) {
      const StreamValue& other = values[input];
      own = {own.axes | other.axes, own.has_product || other.has_product,
             own.has_total || other.has_total, own.has_load || other.has_load,
             own.has_check || other.has_check};
    }
    if (value.code == Opcode::Reduce) own.axes = batch | rows, own.has_product = true;
    values.push_back(own);
  }
}

void choose_shortcuts(StreamValues& values, const Kernel& kernel, const Stream& stream, int peak) {
  std::vector<int> shown;
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& value = kernel.values[v];
    const bool is_extreme = value.code == Opcode::Reduce && value.op->algebra != Algebra::Sum;
    if (!is_float(value.dtype) || algebra_of(value) == Algebra::Tie ||
        (is_extreme && (v != peak || stream.has_exact_scores)))
      shown.push_back(v);
  }
  const std::vector<bool> is_exact = values_below(kernel, shown, [&](int v) {
    return kernel.values[v].code == Opcode::Reduce && std::ranges::count(shown, v) == 0;
  });
  std::vector<bool> is_weight(kernel.values.size());  // it follows an exponential
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& value = kernel.values[v];
    const bool is_exp = algebra_of(value) == Algebra::Exp;
    is_weight[v] = is_exp || std::ranges::any_of(value.inputs, [&](int x) { return is_weight[x]; });
    if (is_exact[v] || values.is_known(v) || !values.has_columns(v) ||
        value.computed_in != DType::Float32)
      continue;
    const int last = value.inputs.back();
    values.values[v].has_shortcut =
        is_exp ? subtracts(kernel.values[last])
               : divides(value) && !(values.has_rows(last) && values.has_columns(last)) &&
                     (is_weight[v] || !stream.has_exact_scores ||
                      algebra_of(value) == Algebra::Quotient);
  }
}

std::vector<int> staged_values(const Kernel& kernel, const StreamValues& values,
                               std::span<const int> roots) {
  const auto is_staged = [&](int v) { return values.is_of_column(v); };
  const std::vector<bool> needed = values_below(kernel, roots, is_staged);
  std::vector<int> staged;
  for (int v = 0; v < std::ssize(needed); ++v) {
    if (needed[v] && is_staged(v)) staged.push_back(v);
  }
  return staged;
}

int row_values(const Kernel& kernel, const StreamValues& values) {
  std::set<int> kept;
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    if (kernel.values[v].code == Opcode::Reduce) kept.insert(v);
    for (const int input : kernel.values[v].inputs) {
      if (values.has_columns(v) && !values.has_columns(input) && values.has_rows(input))
        kept.insert(input);
    }
  }
  return static_cast<int>(kept.size());
}

int struct_bytes(const Kernel& kernel, const std::vector<int>& fields, int words) {
  int widest = 4;
  for (const int v : fields) widest = std::max(widest, kernel.values[v].bytes());
  return widest * (static_cast<int>(fields.size()) + words);
}

double pair_instructions(const Kernel& kernel, const StreamValues& values,
                         const std::vector<bool>& needed) {
  double total = 0;
  for (int v = 0; v < std::ssize(needed); ++v) {
    const Value& value = kernel.values[v];
    if (!needed[v] || !values.has_columns(v) || !values.has_rows(v)) continue;
    const bool is_free = value.code == Opcode::Product && value.dtype == DType::Float32;
    total += is_free                      ? 0
             : value.code == Opcode::Load ? kLoadInstructions
             : values[v].has_shortcut     ? kShortcutInstructions
             : value.op != nullptr        ? value.op->cost
                                          : 1;
  }
  return total;
}

}  // namespace vj
