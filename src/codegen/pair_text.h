// The parts that both functors of a stream have: see codegen/stream_functor.h.
#pragma once

#include "codegen/expressions.h"
#include "schedule/stream/rescaling.h"

namespace vj {

using Definitions = std::map<int, std::string>;  // by value

class PairText {
 public:
  // The values that are `given` have these definitions in a method of a Row.
  PairText(const Kernel& kernel, const StreamValues& values, std::vector<int> roots,
           ArgumentList& arguments, Definitions given = {})
      : kernel_(kernel),
        values_(values),
        text_(kernel, std::vector<std::string>(kernel.values.size()), arguments, nullptr, true),
        given_(std::move(given)),
        needed_(values_below(kernel, roots, [&](int v) { return given_.contains(v); })),
        staged_(staged_values(kernel, values, roots,
                              map_to_vector(given_, [](const auto& own) { return own.first; }))) {
    for (const int v : staged_) given_[v] = strf("staged.v{}", v);
  }

  const Expressions& text() const { return text_; }

  std::string column() const {
    return struct_of("Column", staged_) + function_for("Column", "column", staged_);
  }

  // A struct of some values, and the function that makes it for a pair.
  std::string struct_of(std::string_view type, const std::vector<int>& members) const {
    std::string fields;
    for (const int v : members) fields += strf("    {} v{};\n", text_.type(v), v);
    return strf("\n  struct {} {{\n{}  }};\n", type, fields);
  }

  std::string function_for(std::string_view type, std::string_view name,
                           const std::vector<int>& members) const {
    return strf(
        "\n  static VJ_INLINE {} {}(const Args& a, Index position, Index column) {{\n"
        "{}{}{}{}    return {{{}}};\n  }}\n",
        type, name, lines(text_.checkers(), 2), lines(text_.coordinates(false, "position"), 2),
        lines(text_.coordinates(true, "column"), 2),
        lines(statements(values_below(kernel_, members), {}), 2), list_numbers(members, "v"));
  }

  // With these `methods`, and the row's part of any `table` of diagonals.
  std::string row(const std::string& methods, const std::string& table = {}) const {
    std::string fields;
    std::vector<std::string> names, first;
    if (!table.empty()) {
      fields = strf("    const Diagonal* {};\n", names.emplace_back("diagonals"));
      first = {strf("const Diagonal* const diagonals = {}.of_row(position);", table)};
    }
    for (size_t a = 0; a < kernel_.axes.size() && !kernel_.axes[a].in_row; ++a)
      fields += strf("    Index {};\n", names.emplace_back(strf("i{}", a)));
    std::vector<bool> kept(needed_.size());
    for (int v = 0; v < std::ssize(kept); ++v) {
      kept[v] = needed_[v] && is_of_row(v) && kernel_.values[v].code != Opcode::Constant;
      if (kept[v])
        fields += strf("    {} {};\n", text_.type(v), names.emplace_back(strf("v{}", v)));
    }
    return strf(
        "\n  struct Row {{\n{}{}  }};\n\n"
        "  static VJ_INLINE Row row(const Args& a, Index position) {{\n"
        "{}{}{}{}    return {{{}}};\n  }}\n",
        fields, methods, lines(text_.checkers(), 2), lines(first, 2),
        lines(text_.coordinates(false, "position"), 2), lines(statements(kept, {}), 2),
        join(names, ", "));
  }

  // In a method of a Row. Those `given` are not computed from their inputs. A value that is
  // `settled` has that definition instead in a full tile.
  std::vector<std::string> compute(const std::vector<int>& roots, Definitions given,
                                   const Definitions& settled = {}) const {
    given.insert(given_.begin(), given_.end());
    std::vector<bool> needed = needed_for(roots, given);
    for (const auto& [v, full] : settled) {
      const auto own = given.find(v);
      const std::string usual = own != given.end() ? own->second
                                : is_of_row(v)     ? strf("this->v{}", v)
                                                   : text_.definition(v);
      if (kernel_.values[v].code != Opcode::Constant)
        given[v] = strf("Full ? {} : {}", full, usual);
    }
    for (int v = 0; v < std::ssize(needed); ++v)
      needed[v] = needed[v] && (given.contains(v) || !is_of_row(v));
    return statements(needed, given);
  }

  // A deferred factor's product is computed from its other input alone.
  void use_stand_ins(const Rescaling& rescaling) {
    for (int v = 0; v < std::ssize(rescaling.values); ++v) {
      if (rescaling.values[v].stand_in >= 0) stand_ins_[v] = rescaling.values[v].stand_in;
    }
  }

  // A weight as a float32, which the template rounds, two at a time.
  std::string weight(int v, const Definitions& given) const {
    const bool is_plain = !given.contains(v) && !given_.contains(v) && !stand_ins_.contains(v) &&
                          !values_[v].has_shortcut;
    return is_plain ? text_.unrounded(v) : text_.typed(v).as(DType::Float32);
  }

  static std::string lines(const std::vector<std::string>& all, size_t depth) {
    std::string joined;
    for (const std::string& line : all) joined += std::string(2 * depth, ' ') + line + '\n';
    return joined;
  }

 private:
  bool is_of_row(int v) const { return values_.is_known(v) && !values_.has_columns(v); }

  std::vector<bool> needed_for(const std::vector<int>& roots, const Definitions& given) const {
    std::vector<bool> needed(kernel_.values.size());
    for (const int root : roots) needed[root] = true;
    for (auto v = static_cast<int>(needed.size()); v-- > 0;) {
      if (!needed[v] || given.contains(v) || is_of_row(v) || kernel_.values[v].code == Opcode::Scan)
        continue;
      const auto own = stand_ins_.find(v);
      for (const int input :
           own != stand_ins_.end() ? std::vector{own->second} : kernel_.values[v].inputs)
        needed[input] = true;
    }
    return needed;
  }

  std::string definition(int v) const {
    const Value& value = kernel_.values[v];
    if (const auto own = stand_ins_.find(v); own != stand_ins_.end())
      return text_.typed(own->second).as(value.dtype);
    if (values_[v].has_shortcut)
      return text_.applied(v, !value.op->quick_formula.empty() ? value.op->quick_formula
                              : divides(value)                 ? "SharedDivisor({1})({0})"
                                                               : "weight_exp({0})");
    if (value.code != Opcode::Product && value.code != Opcode::Scan) return text_.definition(v);
    const auto earlier =
        std::ranges::count(std::span(kernel_.values).first(v), value.code, &Value::code) +
        (value.code == Opcode::Scan ? kernel_.count(Opcode::Product) + 1 : 0);
    return apply_formula(strf("sums[{}]", earlier), value.dtype, DType::Float32, {}, true);
  }

  std::vector<std::string> statements(const std::vector<bool>& needed,
                                      const Definitions& given) const {
    std::vector<std::string> all;
    for (int v = 0; v < std::ssize(needed); ++v) {
      if (!needed[v] || kernel_.values[v].code == Opcode::Constant) continue;
      const auto own = given.find(v);
      all.push_back(strf("const {} v{} = {};{}", text_.type(v), v,
                         own != given.end() ? own->second : definition(v), text_.remark(v)));
    }
    return all;
  }

  const Kernel& kernel_;
  const StreamValues& values_;
  Expressions text_;
  Definitions given_;
  std::vector<bool> needed_;
  std::vector<int> staged_;
  std::map<int, int> stand_ins_;
};

// One of a Row.
inline std::string method(const std::string& head,
                          std::initializer_list<std::vector<std::string>> parts) {
  std::string body;
  for (const auto& part : parts) body += PairText::lines(part, 3);
  return strf("\n    {} const {{\n{}    }}\n", head, body);
}

}  // namespace vj
