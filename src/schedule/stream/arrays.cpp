#include "schedule/stream/arrays.h"

#include "schedule/stream/diagonals.h"

namespace vj {
namespace {

// Beside those of any load. A warp's lies in eight cache lines, or in one for each of its threads.
constexpr double kSpreadLoadInstructions = 16, kScatteredLoadInstructions = 64;
constexpr double kFetchedInstructions = 3;

// Whether each so many elements along an axis, from a multiple of that on, are aligned neighbours.
bool has_runs(const Kernel& kernel, const Address& address, size_t axis, AxisSet side,
              int64_t count) {
  int64_t others = address.offset;
  for (size_t a = 0; a < address.steps.size(); ++a) others |= a == axis ? 0 : address.steps[a];
  return address.indirections.empty() && address.steps[axis] == 1 && others % count == 0 &&
         (std::popcount(side) == 1 || kernel.axes[axis].size % count == 0);
}

Fetch fetch_of(const StreamValues& values, const Kernel& kernel, const Value& load) {
  const int64_t in_piece = kVectorBytes / size_of(load.dtype);
  if (!load.is_direct_load() || !is_float(load.dtype) || size_of(load.dtype) == 1 ||
      load.alignment < kVectorBytes || values.rows == 0)
    return Fetch::None;
  if (has_runs(kernel, load.address, kernel.axes.size() - 1, values.columns, in_piece))
    return Fetch::AlongRows;
  const size_t down = last_row_axis(values);
  return has_runs(kernel, load.address, down, values.rows, in_piece) &&
                 (std::popcount(values.rows) == 1 || kernel.axes[down].size % 16 == 0)
             ? Fetch::DownColumns
             : Fetch::None;
}

}  // namespace

void choose_array_accesses(StreamSchedule& s, const Kernel& kernel,
                           const std::vector<bool>& needs) {
  const std::vector<int> terms = terms_of(kernel);
  const StreamValues& values = s.values;
  s.diagonals = find_diagonals(kernel, values, needs, terms);
  const std::vector<bool> needed =
      values_below(kernel, terms, [&](int v) { return is_among(s.diagonals, v); });
  for (int v = 0; v < std::ssize(needed); ++v) {
    const Value& value = kernel.values[v];
    if (!needed[v] || !needs[v] || !value.is_direct_load() || !values.has_rows(v) ||
        !values.has_columns(v) || s.fetched >= 0)
      continue;
    if (const AxisSet moves = values[v].axes & values.batch; moves != 0)
      s.sharing = point_count(kernel.axes, axis_bit(std::countr_zero(moves)) - 1);
    s.fetch = fetch_of(values, kernel, value);
    if (s.fetch != Fetch::None) s.fetched = v, s.fetched_bytes = value.bytes();
  }
  for (const Store& store : kernel.stores) {
    if (!is_kept(store)) continue;
    const size_t last = kernel.axes.size() - 1;
    const auto suits = [&](int width) {
      return has_runs(kernel, store.address, last, values.columns, width) &&
             kernel.axes[last].size % width == 0;
    };
    s.kept_width = size_of(store.dtype) == 2 && suits(8) ? 8 : suits(2) ? 2 : 1;
  }
}

double tile_instructions(const StreamSchedule& s, const Kernel& kernel, std::span<const int> roots,
                         std::span<const int> settled) {
  const std::vector<int> given = s.given();
  std::vector<bool> needed = values_below(
      kernel, roots, [&](int v) { return is_among(given, v) || is_among(settled, v); });
  double more = 0;
  for (int v = 0; v < std::ssize(needed); ++v) {
    const Value& value = kernel.values[v];
    if (needed[v] && (is_among(given, v) || is_among(settled, v))) {
      more += is_among(settled, v) ? 0
              : v == s.fetched     ? kFetchedInstructions
                                   : kDiagonalInstructions;
      needed[v] = false;
    }
    if (!needed[v] || !value.is_direct_load() || s.values.rows == 0) continue;
    const int64_t least = std::min(std::abs(value.address.steps.back()),
                                   std::abs(value.address.steps[last_row_axis(s.values)]));
    more += least == 0 ? 0 : least == 1 ? kSpreadLoadInstructions : kScatteredLoadInstructions;
  }
  return pair_instructions(kernel, s.values, needed) + more;
}

}  // namespace vj
