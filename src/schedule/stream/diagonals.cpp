#include "schedule/stream/diagonals.h"

namespace vj {
namespace {

constexpr int64_t kLeastDiagonalRows = 64;
constexpr size_t kMaxDiagonals = 2;

// How a value changes with the row and the column.
struct Slope {
  std::optional<std::pair<int64_t, int64_t>> steps;  // if it is an integer that is linear in them
  bool is_diagonal = false;
};

Slope linear(int64_t down, int64_t across) { return {std::pair(down, across), down + across == 0}; }

Slope slope_of(const Kernel& kernel, const Value& value, const std::vector<Slope>& slopes,
               size_t row_axis) {
  const bool has_steps =
      value.addressed() && (value.address.steps[row_axis] != 0 || value.address.steps.back() != 0);
  if (value.code == Opcode::Position && value.inputs.empty() && is_integer(value.dtype))
    return linear(value.address.steps[row_axis], value.address.steps.back());
  if (has_steps || value.code == Opcode::Product || value.code == Opcode::Reduce) return {};
  const auto all = [&](auto holds) { return std::ranges::all_of(value.inputs, holds); };
  if (all([&](int v) { return slopes[v].steps == std::pair<int64_t, int64_t>(); }))
    return linear(0, 0);
  // Narrower integers wrap alike, but only once they are added up.
  const auto is_whole = [&](int v) {
    const DType dtype = kernel.values[v].dtype;
    return slopes[v].steps && is_integer(dtype) &&
           (dtype == value.dtype || kernel.values[v].is_index());
  };
  const Algebra algebra = algebra_of(value);
  if (is_integer(value.dtype) && size_of(value.dtype) >= 4 && all(is_whole) &&
      (algebra == Algebra::Add || algebra == Algebra::Subtract || algebra == Algebra::Negate ||
       algebra == Algebra::Cast)) {
    const int64_t sign = algebra == Algebra::Add || algebra == Algebra::Cast ? 1 : -1;
    const auto [down, across] = *slopes[value.inputs.back()].steps;
    const auto first =
        value.inputs.size() > 1 ? *slopes[value.inputs[0]].steps : std::pair<int64_t, int64_t>();
    return linear(first.first + sign * down, first.second + sign * across);
  }
  return {std::nullopt, all([&](int v) { return slopes[v].is_diagonal; })};
}

}  // namespace

std::vector<int> find_diagonals(const Kernel& kernel, const StreamValues& values,
                                const std::vector<bool>& needed, std::span<const int> roots) {
  if (values.rows == 0 || std::popcount(values.columns) != 1 ||
      kernel.axes[last_row_axis(values)].size < kLeastDiagonalRows)
    return {};
  std::vector<Slope> slopes;
  for (const Value& value : kernel.values)
    slopes.push_back(slope_of(kernel, value, slopes, last_row_axis(values)));
  const auto is_diagonal = [&](int v) { return slopes[v].is_diagonal && values.has_columns(v); };
  const std::vector<bool> used =
      values_below(kernel, roots, [&](int v) { return is_diagonal(v) || !needed[v]; });
  std::vector<int> found;
  for (int v = 0; v < std::ssize(used) && found.size() < kMaxDiagonals; ++v) {
    if (used[v] && needed[v] && is_diagonal(v) &&
        pair_instructions(kernel, values, values_below(kernel, std::array{v})) >
            2 * kDiagonalInstructions)
      found.push_back(v);
  }
  return found;
}

}  // namespace vj
