#include "schedule/stream/rescaling.h"

namespace vj {
namespace {

class Rescaler {
 public:
  Rescaler(const Kernel& kernel, const StreamValues& values)
      : kernel_(kernel), values_(values), stages_(kernel.values.size()) {
    found_.values.resize(kernel.values.size());
  }

  std::optional<Rescaling> run() && {
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (values_[v].has_total && values_.has_columns(v) && !admit(v)) return std::nullopt;
    }
    for (const Store& store : kernel_.stores) {
      const int term = term_of(kernel_, store);
      const bool sums = store.per_element ? is_mix(store)
                                          : kernel_.values[store.value].op->algebra == Algebra::Sum;
      if (values_[term].has_total &&
          !(sums && (is_linear(term) || (!store.per_element && stages_[term] == Stage::Apart))))
        return std::nullopt;
    }
    return std::move(found_);
  }

 private:
  // A value that is Apart is a tie or the rest, and can only be summed as it is.
  enum class Stage : uint8_t { Linear, Shifted, Apart };

  bool is_free(int v) const { return !values_[v].has_total; }
  bool is_of_totals(int v) const { return values_[v].has_total && !values_.has_columns(v); }
  // It lacks only a factor for each row.
  bool is_linear(int v) const { return !is_of_totals(v) && stages_[v] == Stage::Linear; }

  int unwidened(int v) const {
    const Value& value = kernel_.values[v];
    return only_rounds(kernel_, value) && value.dtype == DType::Float32 ? unwidened(value.inputs[0])
                                                                        : v;
  }

  // The first of these before `end`, or -1.
  template <class F>
  int find_total(Algebra monoid, int end, F suits_term) const {
    const auto before = std::span(kernel_.values).first(end);
    const auto found = std::ranges::find_if(before, [&](const Value& value) {
      return value.code == Opcode::Reduce && value.op->algebra == monoid &&
             value.dtype == DType::Float32 && suits_term(value.inputs[0]);
    });
    return found == before.end() ? -1 : static_cast<int>(found - before.begin());
  }

  // The peak takes the shift's place in the pass, so that must hold it exactly.
  bool admit_shift(int v, int given, int shift) {
    const int score = unwidened(given);
    const int peak =
        find_total(Algebra::Max, v, [&](int term) { return unwidened(term) == score; });
    const DType dtype = kernel_.values[shift].dtype;
    if (!is_free(score) || !is_of_totals(shift) || peak < 0 ||
        (found_.peak >= 0 && found_.peak != peak) ||
        (dtype != DType::Float32 && dtype != kernel_.values[score].dtype))
      return false;
    found_.peak = peak, found_.score = score, found_.shifts.push_back(shift);
    found_.values[v].shifted = v, stages_[v] = Stage::Shifted;
    return true;
  }

  bool admit_rest(int v, int exponential, int tie) {
    const int shifted = kernel_.values[tie].inputs[0];
    found_.values[v] = {.shifted = found_.values[shifted].shifted,
                        .ties = find_total(Algebra::Sum, v, [&](int term) { return term == tie; })};
    stages_[v] = Stage::Apart;
    return found_.values[v].ties >= 0 && algebra_of(kernel_.values[exponential]) == Algebra::Exp &&
           kernel_.values[exponential].inputs[0] == shifted;
  }

  bool admit_product(int v, int term, int factor) {
    if (!is_linear(term)) return false;
    Rescaling::Deferred& own = found_.values[v];
    own = {found_.values[term].factors, found_.values[term].shifted};
    own.is_exponential = found_.values[term].is_exponential &&
                         (is_of_totals(factor) || (multiplies(kernel_.values[v]) &&
                                                   kernel_.values[factor].dtype == DType::Bool));
    if (!is_of_totals(factor)) return is_free(factor);
    own.factors.push_back({factor, divides(kernel_.values[v])});
    own.stand_in = term;
    return true;
  }

  bool admit_op(int v) {
    const Value& value = kernel_.values[v];
    if (value.code != Opcode::Apply || !is_float(value.dtype)) return false;
    const int x = value.inputs.front(), y = value.inputs.back();
    if (only_rounds(kernel_, value)) {
      found_.values[v] = found_.values[x], found_.values[v].stand_in = -1;
      stages_[v] = stages_[x];
      return stages_[x] != Stage::Apart;
    }
    if (subtracts(value))
      return algebra_of(kernel_.values[y]) == Algebra::Tie ? admit_rest(v, x, y)
                                                           : admit_shift(v, x, y);
    if (algebra_of(value) == Algebra::Exp || algebra_of(value) == Algebra::Tie) {
      found_.values[v] = {.shifted = found_.values[x].shifted, .is_exponential = true};
      if (algebra_of(value) == Algebra::Tie) stages_[v] = Stage::Apart;
      return stages_[x] == Stage::Shifted;
    }
    if (divides(value)) return admit_product(v, x, y);
    const bool leads = !is_of_totals(x) && (!is_free(x) || is_of_totals(y));
    return multiplies(value) && (leads ? admit_product(v, x, y) : admit_product(v, y, x));
  }

  // Without its factors, only a weight of at most 1 is sure to fit a float16.
  bool admit(int v) {
    return admit_op(v) && (kernel_.values[v].dtype != DType::Float16 ||
                           stages_[v] == Stage::Shifted || found_.values[v].is_exponential);
  }

  const Kernel& kernel_;
  const StreamValues& values_;
  Rescaling found_;
  std::vector<Stage> stages_;  // by value
};

}  // namespace

std::optional<Rescaling> find_rescaling(const Kernel& kernel, const StreamValues& values) {
  return Rescaler(kernel, values).run();
}

void defer_scales(Rescaling& rescaling, const Kernel& kernel, const StreamValues& values) {
  std::vector<int> uses(kernel.values.size());
  for (const Value& value : kernel.values) {
    for (const int input : value.inputs) ++uses[input];
  }
  for (const Store& store : kernel.stores) ++uses[store.value];
  const auto is_wide = [&](int v) {
    return kernel.values[v].dtype == DType::Float32 || kernel.values[v].dtype == DType::BFloat16;
  };
  for (const Store& store : kernel.stores) {
    if (!is_mix(store) || values[store.value].has_total) continue;
    for (std::vector<int> left{store.value}; !left.empty();) {
      const int v = left.back();
      left.pop_back();
      const Value& value = kernel.values[v];
      if (uses[v] > 1 || values.is_known(v) || !is_wide(v)) continue;
      if (only_rounds(kernel, value)) left.push_back(value.inputs[0]);
      if (!multiplies(value) && !divides(value)) continue;
      int term = value.inputs[0], factor = value.inputs[1];
      if (multiplies(value) && values.is_known(term)) std::swap(term, factor);
      left.push_back(term);
      if (!values.has_columns(factor) && is_wide(term)) {
        rescaling.values[v].stand_in = term;
        rescaling.values[store.value].factors.push_back({factor, divides(value)});
      } else if (multiplies(value)) {
        left.push_back(factor);
      }
    }
  }
}

}  // namespace vj
