#include "codegen/pair_text.h"
#include "codegen/stream_functor.h"

namespace vj {
namespace {

std::string test_text(const Mask::Test& test, const Expressions& text) {
  using Is = Mask::Test::Is;
  if (test.second >= 0)
    return strf("t{} {} t{}", test.first, test.is == Is::Both ? '&' : '|', test.second);
  const Typed value = text.typed(test.first);
  if (test.is == Is::True || test.is == Is::False)
    return (test.is == Is::True ? "" : "!") + value.text;
  if (test.is == Is::NotPositive) return strf("!({} > 0)", value.as(DType::Float32));
  constexpr std::array kIdentities{"0", "lowest<f32>()", "highest<f32>()"};
  return strf("{} != {}", value.as(DType::Float32),
              kIdentities[static_cast<size_t>(test.identity)]);
}

// The statements that bound the masks' values over a tile.
class RangeText {
 public:
  RangeText(const Kernel& kernel, const StreamValues& values, const Mask& mask,
            const Expressions& text)
      : kernel_(kernel), values_(values), text_(text) {
    for (size_t t = 0; t < mask.tests.size(); ++t) {
      const std::string range = of_test(mask.tests[t]);
      lines.push_back(strf("const Range t{} = {};", t, range));
    }
    std::string full = "Range{1, 1}";
    for (const auto& [v, holds] : mask.in_full) full += strf(" & {}{}", holds ? "" : "!", of(v));
    lines.push_back(strf("return {{t{}, {}}};", mask.tests.size() - 1, full));
  }

  std::vector<std::string> lines;
  std::vector<int> measured;  // the values of rows or columns that they start from
  bool suffices = true;       // each value has a rule, and none is loaded

 private:
  bool is_of_pairs(int v) const { return values_.has_rows(v) && values_.has_columns(v); }

  std::string measure(int v, const std::string& number) {
    measured.push_back(v);
    suffices = suffices && !values_[v].has_load;
    return strf("Range::of_{}({})", values_[v].axes == 0 ? "one" : "block", number);
  }

  std::string unknown(DType dtype) {
    suffices = false;
    return dtype == DType::Bool ? "Range{0, 1}" : "Range{}";
  }

  std::string of_test(const Mask::Test& test) {
    if (test.second >= 0) return test_text(test, text_);
    if (test.is == Mask::Test::Is::True) return of(test.first);
    if (test.is == Mask::Test::Is::False) return "!" + of(test.first);
    return is_of_pairs(test.first) ? unknown(DType::Bool)
                                   : measure(test.first, test_text(test, text_));
  }

  // Only bools and wide signed integers have ranges, so no cast or op wraps within one.
  std::string definition(int v) {
    const Value& value = kernel_.values[v];
    const auto has_range = [](DType dtype) {
      return dtype == DType::Bool || dtype == DType::Int32 || dtype == DType::Int64;
    };
    const auto is_bool = [&](int input) { return kernel_.values[input].dtype == DType::Bool; };
    if (!has_range(value.dtype)) return unknown(value.dtype);
    if (!is_of_pairs(v)) return measure(v, text_.reference(v));
    if (value.code != Opcode::Apply) return unknown(value.dtype);
    if (value.op->algebra == Algebra::Cast && value.dtype != DType::Bool)
      return of(value.inputs[0]);
    const DType working = value.computed_in.value_or(value.dtype);
    const auto applied = [&](std::string_view formula) {
      return substitute(formula, map_to_vector(value.inputs, [&](int input) { return of(input); }));
    };
    if (value.op->algebra == Algebra::Where && std::ranges::all_of(value.inputs, is_bool))
      return applied("({0} & {1}) | (!{0} & {2})");
    const bool suits = is_logic(*value.op) ? is_logic_on_bools(kernel_, value)
                                           : has_range(working) && working != DType::Bool;
    return value.op->range.empty() || !suits ? unknown(value.dtype) : applied(value.op->range);
  }

  std::string of(int v) {
    if (defined_.insert(v).second) {
      const std::string range = definition(v);
      lines.push_back(strf("const Range r{} = {};", v, range));
    }
    return strf("r{}", v);
  }

  const Kernel& kernel_;
  const StreamValues& values_;
  const Expressions& text_;
  std::set<int> defined_;
};

}  // namespace

StreamFunctor summary_functor(const Kernel& kernel, const StreamSchedule& schedule,
                              ArgumentList& arguments) {
  const Mask& mask = schedule.mask.value();
  const PairText pairs(kernel, schedule.values, mask.values, arguments);
  const Expressions& text = pairs.text();
  std::vector<std::string> tests;
  for (const Mask::Test& test : mask.tests)
    tests.push_back(strf("const bool t{} = {};", tests.size(), test_text(test, text)));
  tests.push_back(strf("return t{};", tests.size() - 1));
  std::string is_full = "true";
  std::vector<int> conditions;
  for (const auto& [v, holds] : mask.in_full)
    is_full += strf(" & {}{}", holds ? "" : "!", text.reference(conditions.emplace_back(v)));
  const auto test = [&](std::string_view name, const std::vector<int>& roots,
                        const std::vector<std::string>& last) {
    return method(
        strf("VJ_INLINE bool {}(const Args& a, const Column& staged, Index column)", name),
        {text.coordinates(true, "column"), pairs.compute(roots, {}), last});
  };
  const RangeText ranges(kernel, schedule.values, mask, text);
  const std::string bounds =
      method("VJ_INLINE Ranges ranges(const Args& a, const Column& staged, Index column)",
             {text.coordinates(true, "column"), pairs.compute(ranges.measured, {}), ranges.lines});
  return {"", strf("\n  static constexpr bool kRangesSuffice = {};\n", ranges.suffices) +
                  pairs.column() +
                  pairs.row(test("is_live", mask.values, tests) +
                            test("is_full", conditions, {strf("return {};", is_full)}) + bounds)};
}

}  // namespace vj
