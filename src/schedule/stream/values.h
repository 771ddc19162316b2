// How the values of a stream's kernel vary over its space.
#pragma once

#include "graph/stream.h"
#include "ir/kernel.h"

namespace vj {

struct StreamValue {
  AxisSet axes = 0;  // that it varies along
  // Whether it derives from any of these. A costly op counts as a load.
  bool has_product = false, has_total = false, has_load = false, has_check = false;
  // It is worked out by a quicker formula, whose error only sums can show: see choose_shortcuts.
  bool has_shortcut = false;
};

struct StreamValues {
  StreamValues(const Kernel& kernel, const Stream::Sizes& sizes);

  const StreamValue& operator[](int v) const { return values[v]; }
  bool has_rows(int v) const { return (values[v].axes & rows) != 0 || values[v].has_product; }
  bool has_columns(int v) const { return (values[v].axes & columns) != 0; }
  // It can be computed with no product.
  bool is_known(int v) const { return !values[v].has_product; }
  // It is loaded for a column, whatever the row.
  bool is_of_column(int v) const {
    return is_known(v) && values[v].has_load && has_columns(v) && !has_rows(v);
  }

  AxisSet batch = 0, rows = 0, columns = 0;
  std::vector<StreamValue> values;
};

// By value: whether `roots` are computed from it, with no step past one that `stops` accepts.
template <class F>
std::vector<bool> values_below(const Kernel& kernel, std::span<const int> roots, F stops) {
  std::vector<bool> needed(kernel.values.size());
  for (const int root : roots) needed[root] = true;
  for (auto v = static_cast<int>(needed.size()); v-- > 0;) {
    if (!needed[v] || stops(v)) continue;
    for (const int input : kernel.values[v].inputs) needed[input] = true;
  }
  return needed;
}

inline std::vector<bool> values_below(const Kernel& kernel, std::span<const int> roots) {
  return values_below(kernel, roots, [](int) { return false; });
}

inline bool is_among(std::span<const int> values, int v) {
  return std::ranges::find(values, v) != values.end();
}

inline bool is_mix(const Store& store) { return store.monoid != nullptr; }
inline bool is_kept(const Store& store) { return store.per_element && !is_mix(store); }
inline bool is_total(const Kernel& kernel, const Store& store) {
  return !store.per_element && kernel.values[store.value].code == Opcode::Reduce;
}

// What is taken from each pair: a reduction's or a scan's term, a mix's weight, or a value that is
// kept.
inline int term_of(const Kernel& kernel, const Store& store) {
  return store.per_element ? store.value : kernel.values[store.value].inputs[0];
}

inline std::vector<int> terms_of(const Kernel& kernel) {
  return map_to_vector(kernel.stores, [&](const Store& store) { return term_of(kernel, store); });
}

inline Algebra algebra_of(const Value& value) {
  return value.code == Opcode::Apply ? value.op->algebra : Algebra::Opaque;
}

// Whether it is its input, but for any rounding.
inline bool only_rounds(const Kernel& kernel, const Value& value) {
  const Algebra algebra = algebra_of(value);
  return (algebra == Algebra::Cast || algebra == Algebra::Identity) && is_float(value.dtype) &&
         size_of(value.dtype) > 1 && is_float(kernel.values[value.inputs[0]].dtype);
}

inline bool is_logic(const Op& op) {
  return op.algebra == Algebra::And || op.algebra == Algebra::Or || op.algebra == Algebra::Not;
}

inline bool is_logic_on_bools(const Kernel& kernel, const Value& value) {
  return value.code == Opcode::Apply && is_logic(*value.op) && value.dtype == DType::Bool &&
         std::ranges::all_of(value.inputs,
                             [&](int input) { return kernel.values[input].dtype == DType::Bool; });
}

inline bool subtracts(const Value& value) {
  return algebra_of(value) == Algebra::Subtract || algebra_of(value) == Algebra::Gap;
}

inline bool multiplies(const Value& value) {
  return algebra_of(value) == Algebra::Multiply || algebra_of(value) == Algebra::Term;
}

inline bool divides(const Value& value) {
  return algebra_of(value) == Algebra::Divide || algebra_of(value) == Algebra::Quotient;
}

// An exponential of a difference, as a softmax's weight is, takes the hardware's own. A quotient
// whose divisor many pairs share takes a reciprocal, and an op its `quick_formula`. None does if it
// leads to a comparison, or to an extreme that is not a softmax's peak.
void choose_shortcuts(StreamValues& values, const Kernel& kernel, const Stream& stream);

// The values of columns that those of pairs use, which are worked out once for each column.
// Those `given` are not computed from their inputs.
std::vector<int> staged_values(const Kernel& kernel, const StreamValues& values,
                               std::span<const int> roots, std::span<const int> given = {});

// How many a thread keeps for each of its rows, the totals among them, and a pointer for each value
// that is `given`.
int row_values(const Kernel& kernel, const StreamValues& values, std::span<const int> given = {});

// At most, of a struct of these values and some more `words`.
int struct_bytes(const Kernel& kernel, const std::vector<int>& fields, int words = 0);

// For each pair, to compute these of the values.
double pair_instructions(const Kernel& kernel, const StreamValues& values,
                         const std::vector<bool>& needed);

}  // namespace vj
