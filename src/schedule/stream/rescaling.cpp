#include "schedule/stream/rescaling.h"

namespace vj {
namespace {

class Rescaler {
 public:
  Rescaler(const Kernel& kernel, const StreamValues& values)
      : kernel_(kernel), values_(values), is_shifted_(kernel.values.size()) {
    found_.values.resize(kernel.values.size());
  }

  std::optional<Rescaling> run() && {
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (values_[v].has_total && values_.has_columns(v) && !admit(v)) return std::nullopt;
    }
    for (const Store& store : kernel_.stores) {
      const int term = term_of(kernel_, store);
      const bool sums =
          store.per_element || kernel_.values[store.value].op->algebra == Algebra::Sum;
      if (values_[term].has_total && !(sums && is_linear(term))) return std::nullopt;
    }
    return std::move(found_);
  }

 private:
  bool is_free(int v) const { return !values_[v].has_total; }
  bool is_of_totals(int v) const { return values_[v].has_total && !values_.has_columns(v); }
  // It lacks only a factor for each row.
  bool is_linear(int v) const { return !is_of_totals(v) && !is_shifted_[v]; }

  int unwidened(int v) const {
    const Value& value = kernel_.values[v];
    return only_rounds(kernel_, value) && value.dtype == DType::Float32 ? unwidened(value.inputs[0])
                                                                        : v;
  }

  // The maximum that `shift` is, or guards. Anything else might leave a term out of range.
  int peak_of(int shift) const {
    int peak = -1;
    const auto stops = [&](int v) {
      return is_free(v) || kernel_.values[v].code == Opcode::Reduce;
    };
    const std::vector<bool> below = values_below(kernel_, std::array{shift}, stops);
    for (int v = 0; v <= shift; ++v) {
      const Value& value = kernel_.values[v];
      if (!below[v] || is_free(v)) continue;
      if (value.code == Opcode::Reduce) {
        if (peak >= 0 || value.op->algebra != Algebra::Max || value.dtype != DType::Float32)
          return -1;
        peak = v;
      } else if (!only_rounds(kernel_, value) && algebra_of(value) != Algebra::Where &&
                 algebra_of(value) != Algebra::Choice) {
        return -1;
      }
    }
    return peak;
  }

  bool admit_shift(int v, int score, int shift) {
    const int peak = is_free(score) && is_of_totals(shift) ? peak_of(shift) : -1;
    if (peak < 0 || unwidened(kernel_.values[peak].inputs[0]) != unwidened(score) ||
        (found_.shift >= 0 && found_.shift != shift))
      return false;
    found_.peak = peak, found_.score = unwidened(score), found_.shift = shift;
    is_shifted_[v] = true;
    return true;
  }

  bool admit_product(int v, int term, int factor) {
    if (!is_linear(term)) return false;
    Rescaling::Deferred& own = found_.values[v];
    own = {found_.values[term].factors, found_.values[term].decays};
    if (!is_of_totals(factor)) return is_free(factor);
    own.factors.push_back({factor, divides(kernel_.values[v])});
    own.stand_in = term;
    own.is_exponential = found_.values[term].is_exponential;
    return true;
  }

  bool admit_op(int v) {
    const Value& value = kernel_.values[v];
    if (value.code != Opcode::Apply || !is_float(value.dtype)) return false;
    const int x = value.inputs.front(), y = value.inputs.back();
    if (only_rounds(kernel_, value)) {
      found_.values[v] = found_.values[x], found_.values[v].stand_in = -1;
      is_shifted_[v] = is_shifted_[x];
      return true;
    }
    if (algebra_of(value) == Algebra::Subtract) return admit_shift(v, x, y);
    if (algebra_of(value) == Algebra::Exp) {
      found_.values[v].decays = found_.values[v].is_exponential = true;
      return is_shifted_[x];
    }
    if (divides(value)) return admit_product(v, x, y);
    const bool leads = !is_of_totals(x) && (!is_free(x) || is_of_totals(y));
    return multiplies(value) && (leads ? admit_product(v, x, y) : admit_product(v, y, x));
  }

  // Without its factors, only a weight of at most 1 is sure to fit a float16.
  bool admit(int v) {
    return admit_op(v) && (kernel_.values[v].dtype != DType::Float16 || is_shifted_[v] ||
                           found_.values[v].is_exponential);
  }

  const Kernel& kernel_;
  const StreamValues& values_;
  Rescaling found_;
  std::vector<bool> is_shifted_;  // by value: it is x - shift
};

}  // namespace

std::optional<Rescaling> find_rescaling(const Kernel& kernel, const StreamValues& values) {
  return Rescaler(kernel, values).run();
}

}  // namespace vj
