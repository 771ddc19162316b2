#include "schedule/stream/values.h"

#include <set>

namespace vj {
namespace {

constexpr double kShortcutInstructions = 2, kLoadInstructions = 8;
constexpr double kRowScanInstructions = 8, kColumnScanInstructions = 18;
constexpr double kLongConversionInstructions = 8;  // of a 64-bit integer to a float

double instructions_of(const Kernel& kernel, const Value& value) {
  const auto is_long = [](DType dtype) { return is_integer(dtype) && size_of(dtype) == 8; };
  const DType working = value.computed_in.value_or(value.dtype);
  const auto converted = std::ranges::count_if(value.inputs, [&](int input) {
    return is_float(working) && is_long(kernel.values[input].dtype) &&
           !kernel.values[input].is_index();
  });
  const bool is_rounded = is_float(value.dtype) && size_of(value.dtype) < size_of(working);
  return value.op->cost * (is_long(working) && !is_float(value.dtype) ? 2 : 1) +
         (is_rounded ? 1 : 0) + kLongConversionInstructions * static_cast<double>(converted);
}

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
    if (value.code == Opcode::Scan) own.axes = every_axis(kernel.axes);
    if (value.code == Opcode::Reduce) own.axes = batch | rows, own.has_product = true;
    values.push_back(own);
  }
}

void choose_shortcuts(StreamValues& values, const Kernel& kernel, const Stream& stream) {
  std::vector<int> shown;
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& value = kernel.values[v];
    const bool is_extreme = value.code == Opcode::Reduce && value.op->algebra != Algebra::Sum;
    if (!is_float(value.dtype) ||
        (stream.has_exact_scores && (is_extreme || algebra_of(value) == Algebra::Tie)))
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
    const bool is_of_pairs = stream.is_of_points() ? values.has_rows(v) : !values.is_known(v);
    if (is_exact[v] || !is_of_pairs || !values.has_columns(v) ||
        value.computed_in != DType::Float32)
      continue;
    const int last = value.inputs.back();
    values.values[v].has_shortcut =
        is_exp ? subtracts(kernel.values[last])
        : !value.op->quick_formula.empty()
            ? is_weight[v] || !stream.has_exact_scores
            : divides(value) && !(values.has_rows(last) && values.has_columns(last)) &&
                  (is_weight[v] || !stream.has_exact_scores ||
                   algebra_of(value) == Algebra::Quotient);
  }
}

std::vector<int> staged_values(const Kernel& kernel, const StreamValues& values,
                               std::span<const int> roots, std::span<const int> given) {
  const auto is_staged = [&](int v) { return values.is_of_column(v); };
  const std::vector<bool> needed =
      values_below(kernel, roots, [&](int v) { return is_staged(v) || is_among(given, v); });
  std::vector<int> staged;
  for (int v = 0; v < std::ssize(needed); ++v) {
    if (needed[v] && is_staged(v)) staged.push_back(v);
  }
  return staged;
}

int row_values(const Kernel& kernel, const StreamValues& values, std::span<const int> given) {
  const std::vector<bool> needed = values_below(kernel, map_to_vector(kernel.stores, &Store::value),
                                                [&](int v) { return is_among(given, v); });
  std::set<int> kept;
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    if (!needed[v] || is_among(given, v)) continue;
    if (kernel.values[v].code == Opcode::Reduce) kept.insert(v);
    for (const int input : kernel.values[v].inputs) {
      if (values.has_columns(v) && !values.has_columns(input) && values.has_rows(input))
        kept.insert(input);
    }
  }
  return static_cast<int>(kept.size() + 2 * given.size());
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
             : value.code == Opcode::Scan
                 ? (value.field == kScansRows ? kRowScanInstructions : kColumnScanInstructions)
             : values[v].has_shortcut
                 ? std::max<double>(value.op->quick_cost, kShortcutInstructions)
             : value.op != nullptr ? instructions_of(kernel, value)
                                   : 1;
  }
  return total;
}

}  // namespace vj
