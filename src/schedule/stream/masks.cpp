#include "schedule/stream/masks.h"

#include <map>

namespace vj {
namespace {

using Identity = Mask::Identity;
using Is = Mask::Test::Is;

// Of the kernel's time, that trying a condition may take. A number is less likely to be a mask.
constexpr double kShareOfCondition = 0.4, kShareOfNumber = 0.06;
constexpr double kOwnInstructions = 2;
constexpr int kMaxConditionParts = 64;
constexpr int kAlways = -1;  // in the place of a test

// The matrices of the batch that lie from the first of some axes to the last.
AxisSet span_of(AxisSet axes) {
  return axes == 0 ? 0 : axis_bit(std::bit_width(axes)) - axis_bit(std::countr_zero(axes));
}

class MaskFinder {
 public:
  MaskFinder(const Kernel& kernel, const StreamValues& values, double instructions)
      : kernel_(kernel), values_(values), instructions_(instructions) {}

  std::optional<Mask> run() && {
    std::optional<int> live;
    for (const Store& store : kernel_.stores) {
      const Algebra monoid =
          is_total(kernel_, store) ? kernel_.values[store.value].op->algebra : Algebra::Sum;
      const Identity identity = monoid == Algebra::Sum   ? Identity::Zero
                                : monoid == Algebra::Max ? Identity::Lowest
                                                         : Identity::Highest;
      const int own = differs(term_of(kernel_, store), identity);
      live = live ? either(*live, own) : own;
    }
    if (live.value() == kAlways) return std::nullopt;
    keep_only(*live);
    AxisSet axes = 0;
    for (const int v : mask_.values) axes |= values_[v].axes;
    if (axes == 0) return std::nullopt;
    const AxisSet batch = span_of(axes & values_.batch);
    mask_.matrices = point_count(kernel_.axes, batch);
    mask_.inner = point_count(kernel_.axes, values_.batch & ~(axis_bit(std::bit_width(batch)) - 1));
    mask_.has_rows = (axes & values_.rows) != 0, mask_.has_columns = (axes & values_.columns) != 0;
    return std::move(mask_);
  }

 private:
  int add(Mask::Test test) {
    const auto key = std::tuple(test.is, test.first, test.second, test.identity);
    const auto [at, is_new] = numbers_.try_emplace(key, mask_.tests.size());
    if (is_new) mask_.tests.push_back(test);
    return at->second;
  }

  int both(int a, int b) {
    return a == kAlways || a == b ? b : b == kAlways ? a : add({Is::Both, a, b});
  }
  int either(int a, int b) {
    return a == kAlways || b == kAlways ? kAlways : a == b ? a : add({Is::Either, a, b});
  }

  bool is_affordable(int v, double share) const {
    if (!values_.is_known(v) || values_[v].has_check) return false;
    const AxisSet axes = span_of(values_[v].axes & values_.batch) |
                         (values_.has_rows(v) ? values_.rows : 0) |
                         (values_.has_columns(v) ? values_.columns : 0);
    // Even along an axis that it does not vary along, each tile is tried whole.
    const double pairs = static_cast<double>(point_count(kernel_.axes, axes)) *
                         (values_.has_rows(v) ? 1 : kTileRows) *
                         (values_.has_columns(v) ? 1 : kTileRows);
    const double each = kOwnInstructions +
                        pair_instructions(kernel_, values_, values_below(kernel_, std::array{v}));
    return values_[v].axes == 0 ||
           pairs * each <= share * instructions_ * static_cast<double>(point_count(kernel_.axes));
  }

  // A test that holds wherever the condition is as `usual`, from such parts of it as are
  // affordable.
  int implied_by(int condition, bool usual) {
    if (is_affordable(condition, kShareOfCondition)) {
      usual_.try_emplace(condition, usual);
      return add({usual ? Is::True : Is::False, condition});
    }
    const Value& value = kernel_.values[condition];
    if (!is_logic_on_bools(kernel_, value) || --parts_left_ < 0) return kAlways;
    if (value.op->algebra == Algebra::Not) return implied_by(value.inputs[0], !usual);
    if (value.op->algebra != (usual ? Algebra::And : Algebra::Or)) return kAlways;
    const int first = implied_by(value.inputs[0], usual);
    return both(first, implied_by(value.inputs[1], usual));
  }

  int through_where(const Value& value, Identity identity) {
    const int condition = value.inputs[0], x = value.inputs[1], y = value.inputs[2];
    const bool usual = !values_.is_known(x) || values_.is_known(y);
    const int if_usual = differs(usual ? x : y, identity),
              if_not = differs(usual ? y : x, identity);
    if (if_usual == if_not) return if_usual;
    const int lets_through = both(implied_by(condition, usual), if_usual);
    return either(lets_through, is_affordable(condition, kShareOfCondition)
                                    ? both(add({usual ? Is::False : Is::True, condition}), if_not)
                                    : if_not);
  }

  // An operand that could hide the other. One that is the same along a row or a column is likely a
  // scale or a total, unless several matrices share it, as heads do their padding.
  int as_mask(int v, Identity identity) {
    const bool is_shared = (values_[v].axes & values_.batch) != values_.batch;
    const int sides = int{values_.has_rows(v)} + int{values_.has_columns(v)};
    return sides > (is_shared ? 0 : 1) ? differs(v, identity) : kAlways;
  }

  int through_scale(int x, int scale, Identity identity) {
    if (values_[scale].axes != 0 || !values_.is_known(scale)) return kAlways;
    return either(differs(x, identity), add({Is::NotPositive, scale}));
  }

  int through_op(const Value& value, Identity identity) {
    const int x = value.inputs.front(), y = value.inputs.back();
    const Algebra algebra = algebra_of(value);
    if (only_rounds(kernel_, value)) return differs(x, identity);
    if (algebra == Algebra::Cast && kernel_.values[x].dtype == DType::Bool)
      return differs(x, identity);
    if (algebra == Algebra::Where) return through_where(value, identity);
    if (identity != Identity::Zero) {
      if (algebra == Algebra::Add) return both(as_mask(x, identity), as_mask(y, identity));
      if (subtracts(value)) return as_mask(x, identity);
      if (divides(value)) return through_scale(x, y, identity);
      if (!multiplies(value)) return kAlways;
      return both(through_scale(x, y, identity), through_scale(y, x, identity));
    }
    if (multiplies(value)) return both(as_mask(x, identity), as_mask(y, identity));
    if (divides(value) || algebra == Algebra::KeepsZero || algebra == Algebra::Negate)
      return differs(x, identity);
    if (algebra == Algebra::Add || algebra == Algebra::Subtract)
      return either(differs(x, identity), differs(y, identity));
    if (algebra == Algebra::Exp || algebra == Algebra::Sigmoid || algebra == Algebra::Tie)
      return differs(x, Identity::Lowest);
    if (algebra != Algebra::Rectifies) return kAlways;
    return both(differs(x, Identity::Zero), differs(x, Identity::Lowest));
  }

  // A test that holds wherever the value may differ from `identity`.
  int differs(int v, Identity identity) {
    if (const auto known = found_.find({v, identity}); known != found_.end()) return known->second;
    const Value& value = kernel_.values[v];
    int test = value.code == Opcode::Apply && is_float(value.dtype) && values_[v].axes != 0
                   ? through_op(value, identity)
                   : kAlways;
    if (value.dtype == DType::Bool && identity == Identity::Zero) test = implied_by(v, true);
    if (test == kAlways && is_float(value.dtype) && is_affordable(v, kShareOfNumber))
      test = add({Is::Not, v, -1, identity});
    return found_[{v, identity}] = test;
  }

  // Drops the tests that `last` does not use.
  void keep_only(int last) {
    std::vector<bool> used(last + 1);
    used[last] = true;
    for (int t = last; t >= 0; --t) {
      const Mask::Test& test = mask_.tests[t];
      if (used[t] && test.second >= 0) used[test.first] = used[test.second] = true;
    }
    std::vector<Mask::Test> kept;
    std::vector<int> numbers(used.size());
    for (int t = 0; t <= last; ++t) {
      if (!used[t]) continue;
      numbers[t] = static_cast<int>(kept.size());
      Mask::Test& test = kept.emplace_back(mask_.tests[t]);
      if (test.second >= 0) {
        test.first = numbers[test.first], test.second = numbers[test.second];
        continue;
      }
      mask_.values.push_back(test.first);
      if (test.is == Is::True || test.is == Is::False)
        mask_.in_full.emplace_back(test.first, usual_.at(test.first));
    }
    mask_.tests = std::move(kept);
    sort_unique(mask_.values), sort_unique(mask_.in_full);
  }

  const Kernel& kernel_;
  const StreamValues& values_;
  double instructions_;
  Mask mask_;
  int parts_left_ = kMaxConditionParts;
  std::map<std::tuple<Is, int, int, Identity>, int> numbers_;  // of the tests
  std::map<std::pair<int, Identity>, int> found_;
  std::map<int, bool> usual_;  // by condition: what lets a product through
};

}  // namespace

std::optional<Mask> find_mask(const Kernel& kernel, const StreamValues& values,
                              double instructions) {
  return MaskFinder(kernel, values, instructions).run();
}

}  // namespace vj
