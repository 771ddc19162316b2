#include "codegen/stream_functor.h"

#include "codegen/pair_text.h"

namespace vj {
namespace {

constexpr std::string_view kOfPair =
    "const Args& a, Checks& checks, const Column& staged, Index column, const f32* sums";

Definitions given_values(const Kernel& kernel, const StreamSchedule& schedule) {
  Definitions given;
  for (const int v : schedule.diagonals) given[v] = strf("diagonals[column].v{}", v);
  if (const int v = schedule.fetched; v >= 0) {
    given[v] = apply_formula(strf("sums[{}]", schedule.sources.size()), kernel.values[v].dtype,
                             DType::Float32, {}, true);
  }
  return given;
}

class StreamText {
 public:
  StreamText(const Kernel& kernel, const Stream& stream, const StreamSchedule& schedule,
             ArgumentList& arguments, const std::vector<Argument>& table)
      : kernel_(kernel),
        schedule_(schedule),
        rescaling_(schedule.rescaling),
        terms_(terms_of(kernel)),
        pairs_(kernel, schedule.values, terms_, arguments, given_values(kernel, schedule)),
        text_(pairs_.text()) {
    pairs_.use_stand_ins(rescaling_);
    if (!table.empty()) table_ = arguments.add("DiagonalTable<Diagonal>", "table", table);
    for (size_t i = 0; schedule.mask && i < schedule.mask->in_full.size(); ++i)
      settled_[schedule.mask->in_full[i].first] =
          schedule.mask->in_full[i].second ? "true" : "false";
    for (size_t i = 0; i < text_.checkers().size(); ++i)
      checks_.push_back(strf("auto& check{0} = checks.check{0};", i));
    for (int s = 0; s < std::ssize(kernel.stores); ++s) {
      const Store& store = kernel.stores[s];
      if (is_kept(store)) kept_ = s;
      if (is_mix(store)) mixes_.push_back(s), remainders_.emplace_back();
      const int remainder = stream.sink(store.node)->remainder;
      if (remainder >= 0) {
        remainders_.back() =
            ", " + arguments.add(strf("{}*", info(store.dtype).kernel_type), "remainder",
                                 {{Argument::Source::Buffer, remainder}});
      }
      if (is_total(kernel, store) && store.value != rescaling_.peak) totals_.push_back(store.value);
    }
    sort_unique(totals_);
    for (const StreamSchedule::Scan& scan : schedule.scans) {
      prefixes_.push_back(arguments.add(
          "f32*", "prefixes", {{Argument::Source::Buffer, kernel.values[scan.value].node}}));
    }
  }

  std::string types() const {
    std::string text = table_.empty() ? "" : pairs_.struct_of("Diagonal", schedule_.diagonals);
    if (schedule_.fetched >= 0)
      text += strf("  using Fetched = {};\n", text_.type(schedule_.fetched));
    if (kept_ >= 0)
      text += strf("  using Kept = {};\n", info(kernel_.stores[kept_].dtype).kernel_type);
    return text;
  }

  std::string members() const {
    const std::string checks = strf("\n  struct Checks {{\n    const Args& a;\n{}  }};\n",
                                    PairText::lines(text_.checkers(), 2));
    return checks + totals() + pairs_.column() +
           pairs_.row(scan_terms() + peak_methods() + add() + finish() + addresses(), table_) +
           results();
  }

 private:
  const Rescaling::Deferred& deferred(int term) const { return rescaling_.values[term]; }
  int term(int total) const { return kernel_.values[total].inputs[0]; }
  std::string_view monoid(int total) const { return kernel_.values[total].op->formula; }

  std::string totals() const {
    std::string fields, calls, joined, cleared;
    for (const int v : totals_) {
      if (const int ties = deferred(term(v)).ties; ties >= 0)
        joined += strf(" of_v{} += of_v{};", v, ties);
      if (algebra_of(kernel_.values[term(v)]) == Algebra::Tie && deferred(term(v)).decays())
        cleared += strf(" of_v{} = 0;", v);
      fields += strf("    {0} of_v{1} = {2}::identity<{0}>();\n", text_.type(v), v, monoid(v));
      calls += strf(
          "      f.template operator()</*decays=*/{0}>({1}{{}}, of_v{2}, others.of_v{2}...);\n",
          deferred(term(v)).decays(), monoid(v), v);
    }
    return strf(
        "\n  struct Totals {{\n{}\n    VJ_INLINE void end_ties() {{{} }}\n\n    template <class F, "
        "class... Others>\n"
        "    VJ_INLINE void each(F f, Others&... others) {{\n{}    }}\n  }};\n",
        fields, joined + cleared, calls);
  }

  std::string scan_terms() const {
    std::string text;
    for (size_t k = 0; k < schedule_.scans.size(); ++k) {
      const int own = term(schedule_.scans[k].value);
      text +=
          method(strf("template <bool Full>\n    VJ_INLINE f32 term({}, Number<{}>)", kOfPair, k),
                 {checks_,
                  text_.coordinates(true, "column"),
                  pairs_.compute({own}, {}, settled_),
                  {strf("return {};", text_.reference(own))}});
    }
    return text;
  }

  std::string peak_methods() const {
    const int peak = rescaling_.peak;
    if (peak < 0) return "";
    const auto returned = [&](int v) {
      return std::vector{strf("return {};", text_.typed(v).as(DType::Float32))};
    };
    std::vector<std::string> score = pairs_.compute({term(peak)}, {}, settled_);
    std::string scale = "1";
    if (const int unscaled = schedule_.unscaled; unscaled >= 0) {
      score.push_back("if constexpr (Full) " + returned(unscaled).front());
      const Value& scaled = kernel_.values[schedule_.scaled];
      scale = text_.typed(scaled.inputs[scaled.inputs[0] == unscaled ? 1 : 0]).as(DType::Float32);
      if (divides(scaled)) scale = strf("SharedDivisor({}).as_factor()", scale);
    }
    return method(strf("template <bool Full>\n    VJ_INLINE f32 score({})", kOfPair),
                  {checks_, text_.coordinates(true, "column"), score, returned(term(peak))}) +
           method("VJ_INLINE f32 scale(const Args& a)", {{strf("return {};", scale)}});
  }

  std::string with_term(int total) const {
    const Value& own = kernel_.values[term(total)];
    const std::string so_far = strf("totals.of_v{}", total);
    if (algebra_of(own) != Algebra::Term || kernel_.values[total].op->algebra != Algebra::Sum ||
        !is_float(own.dtype) || own.computed_in != own.dtype ||
        deferred(term(total)).stand_in >= 0 || !schedule_.values.has_columns(term(total)) ||
        !schedule_.values.has_rows(term(total)))
      return strf("{}{{}}({}, {})", monoid(total), so_far, text_.reference(term(total)));
    return text_.applied(term(total), strf("math::multiply_add({{0}}, {{1}}, {})", so_far));
  }

  // Past the last column nothing exists, and the score is -inf.
  std::string add() const {
    Definitions given;
    const auto give = [&](int v, std::string_view name) {
      given[v] = apply_formula(name, kernel_.values[v].dtype, DType::Float32, {}, true);
    };
    for (const int shift : rescaling_.shifts) give(shift, "shift");
    if (rescaling_.peak >= 0) give(rescaling_.score, "score"), give(term(rescaling_.peak), "score");
    // The template's own is not exactly 1 at the peak, as a tie needs.
    const bool has_ties = std::ranges::count(kernel_.values, Algebra::Tie, algebra_of) > 0;
    for (int v = 0; !has_ties && v < std::ssize(kernel_.values); ++v) {
      const Value& value = kernel_.values[v];
      if (deferred(v).decays() && schedule_.values[v].has_shortcut &&
          algebra_of(value) == Algebra::Exp && value.dtype == DType::Float32 &&
          kernel_.values[value.inputs[0]].dtype == DType::Float32 &&
          algebra_of(kernel_.values[value.inputs[0]]) == Algebra::Subtract)
        given[v] = "exponential";
    }
    std::vector<std::string> added;
    std::vector<int> roots;
    for (const int v : totals_) {
      roots.push_back(term(v));
      added.push_back(strf("{}totals.of_v{} = {};",
                           deferred(term(v)).is_exponential ? "" : "if (exists) ", v,
                           with_term(v)));
    }
    if (kept_ >= 0) {
      added.push_back(strf("weights[kMaxMixes] = {};",
                           pairs_.weight(roots.emplace_back(terms_[kept_]), given)));
    }
    for (size_t i = 0; i < mixes_.size(); ++i) {
      roots.push_back(terms_[mixes_[i]]);
      added.push_back(strf(deferred(roots.back()).is_exponential ? "weights[{}] = {};"
                                                                 : "weights[{}] = exists ? {} : 0;",
                           i, pairs_.weight(roots.back(), given)));
    }
    return method(strf("template <bool Full>\n    VJ_INLINE void add({},\n"
                       "                       f32 score, f32 shift, f32 exponential, bool exists, "
                       "Totals& totals, "
                       "f32* weights)",
                       kOfPair),
                  {checks_, text_.coordinates(true, "column"),
                   pairs_.compute(roots, given, settled_), added});
  }

  // Adds to `roots` what that reads.
  std::string with_factors(std::string total, int term, DType dtype,
                           std::vector<int>& roots) const {
    if (const int shifted = deferred(term).shifted; shifted >= 0) {
      const Value& value = kernel_.values[shifted];
      const Typed shift = text_.typed(roots.emplace_back(value.inputs[1]));
      total += strf(" * math::exp({})", apply_formula(value.op->formula, DType::Float32,
                                                      DType::Float32, {{"f32", "peak"}, shift}));
    }
    for (const auto& [factor, divides] : deferred(term).factors)
      total +=
          strf(" {} {}", divides ? '/' : '*', text_.typed(roots.emplace_back(factor)).as(dtype));
    return total;
  }

  std::string finish() const {
    Definitions given;
    std::vector<int> roots;
    std::vector<std::string> last;
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      const Store& store = kernel_.stores[s];
      if (!is_mix(store) && !is_total(kernel_, store)) continue;
      if (is_mix(store)) {
        last.push_back(strf("factors[{}] = {};", std::ranges::find(mixes_, s) - mixes_.begin(),
                            with_factors("1.0F", terms_[s], DType::Float32, roots)));
        continue;
      }
      given[store.value] =
          store.value == rescaling_.peak
              ? "peak"
              : with_factors(strf("totals.of_v{}", store.value), terms_[s], store.dtype, roots);
      roots.push_back(store.value);
      last.push_back(strf("if (stores) {} = v{};", text_.stored_element(s), store.value));
    }
    return method(
        "VJ_INLINE void finish(const Args& a, Checks& checks, f32 peak, const Totals& totals,\n"
        "                          bool stores, f32* factors)",
        {checks_, pairs_.compute(roots, given), last});
  }

  std::string addresses() const {
    const auto address = [&](std::string_view head, const std::string& element) {
      return method(strf("VJ_INLINE {}(const Args& a, Index column)", head),
                    {text_.coordinates(true, "column"), {strf("return &{};", element)}});
    };
    const int fetched = schedule_.fetched;
    return (fetched < 0 ? ""
                        : address("const Fetched* fetched", text_.loaded_element(fetched, true))) +
           (kept_ < 0 ? "" : address("Kept* kept", text_.stored_element(kept_)));
  }

  std::string results() const {
    std::string calls, decays, prefixes;
    for (size_t k = 0; k < prefixes_.size(); ++k) {
      prefixes +=
          strf("\n  static VJ_INLINE f32* prefixes(const Args& a, Number<{}>) {{ return {}; }}\n",
               k, prefixes_[k]);
    }
    for (size_t i = 0; i < mixes_.size(); ++i) {
      calls += strf("    f(Number<{}>{{}}, {}{});\n", i, text_.output(mixes_[i]), remainders_[i]);
      if (deferred(terms_[mixes_[i]]).decays()) decays += strf("mix == {} || ", i);
    }
    return prefixes + strf(
                          "\n  static constexpr bool decays(int mix) {{ return {}false; }}\n\n  "
                          "template <class F>\n"
                          "  static VJ_INLINE void each_result(const Args& a, F f) {{\n{}  }}\n",
                          decays, calls);
  }

  const Kernel& kernel_;
  const StreamSchedule& schedule_;
  const Rescaling& rescaling_;
  std::vector<int> terms_;  // by store
  PairText pairs_;
  const Expressions& text_;
  Definitions settled_;
  std::vector<std::string> checks_, remainders_, prefixes_;
  std::vector<int> totals_;  // values, but for the peak
  std::vector<int> mixes_;   // stores
  int kept_ = -1;            // likewise
  std::string table_;
};

}  // namespace

StreamFunctor stream_functor(const Kernel& kernel, const Stream& stream,
                             const StreamSchedule& schedule, ArgumentList& arguments,
                             const std::vector<Argument>& table) {
  const StreamText text(kernel, stream, schedule, arguments, table);
  return {text.types(), text.members()};
}

StreamFunctor diagonal_functor(const Kernel& kernel, const StreamSchedule& schedule,
                               ArgumentList& arguments) {
  const PairText pairs(kernel, schedule.values, schedule.diagonals, arguments);
  return {pairs.struct_of("Diagonal", schedule.diagonals),
          pairs.function_for("Diagonal", "diagonal", schedule.diagonals)};
}

}  // namespace vj
