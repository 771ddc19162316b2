#include "codegen/expressions.h"
#include "codegen/functors.h"
#include "schedule/access.h"

namespace vj {
namespace {

class CellWriter {
 public:
  CellWriter(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments)
      : kernel_(kernel),
        schedule_(schedule),
        row_(row_axes(kernel.axes)),
        varying_(varying_axes(kernel)),
        text_(kernel, std::vector(kernel.values.size(), strf("({})", listed("i{0}", row_))),
              arguments) {}

  std::string body() && {
    for (const std::string& checker : text_.checkers()) lines_.add(checker);
    const std::vector<std::string> coordinates = text_.coordinates(false, "row");
    if (!coordinates.empty()) lines_.add("auto row = static_cast<Index>(t.item());");
    for (const std::string& statement : coordinates) lines_.add(statement);
    for (int v = 0; v < std::ssize(kernel_.values); ++v) fetch(v);
    for (int v = 0; v < std::ssize(kernel_.values); ++v) define(v);
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) store(s);
    return std::move(lines_.text);
  }

 private:
  // `format` of each row axis's number and its size, which is 1 outside `among`.
  std::string listed(std::string_view format, AxisSet among) const {
    std::vector<std::string> items;
    for (size_t a = 0; a < kernel_.axes.size(); ++a) {
      if (!kernel_.axes[a].in_row) continue;
      const int64_t size = (among & axis_bit(a)) != 0 ? kernel_.axes[a].size : 1;
      items.push_back(substitute(format, {std::to_string(a), std::to_string(size)}));
    }
    return join(items, ", ");
  }

  std::string sizes(AxisSet among) const { return listed("{1}", among); }

  std::string lambda(const std::string& statement) const {
    return strf("[&]({}) {{ {}; }}", listed("int i{0}", row_), statement);
  }

  std::string loop(AxisSet among, const std::string& method, const std::string& statement) const {
    return strf("Loops<{}>::{}({})", sizes(among), method, lambda(statement));
  }

  // All of a thread's loads are issued before any is waited for.
  void fetch(int v) {
    const Value& value = kernel_.values[v];
    if (schedule_.values[v].access != Access::Staged) return;
    lines_.add(strf("const auto fetched{} = t.fetch<{}, /*alignment=*/{}>({});", v,
                    dense_row_length(kernel_.axes, value.address).value(), start_alignment(value),
                    text_.input(v)));
  }

  void define(int v) {
    const Value& value = kernel_.values[v];
    const AxisSet moving =
        varying_[v] | (value.code == Opcode::Reduce ? row_ & ~value.kept_axes : 0);
    if (value.code == Opcode::Constant) return;
    if (schedule_.values[v].access == Access::Staged) {
      return lines_.add(strf("const Cell<{1}, {2}> v{0}{{t.unpack(fetched{0})}};", v, text_.type(v),
                             sizes(moving)));
    }
    if (schedule_.values[v].reciprocal) {
      const auto operand = [&](int i) {
        return lambda("return " + text_.typed(value.inputs[i]).as(value.dtype));
      };
      return lines_.add(strf("const auto v{} = divide_by_reciprocal<{}>({}, {});{}", v,
                             sizes(moving), operand(0), operand(1), text_.remark(v)));
    }
    const std::string type = text_.type(v), kept = sizes(moving & value.kept_axes);
    const std::string method =
        value.code == Opcode::Reduce ? strf("reduce<{}, {}, {}>", value.op->formula, type, kept)
        : value.code == Opcode::Scan
            ? strf("scan<{}, {}, /*reverse=*/{}, /*exclusive=*/{}, {}>", value.op->formula, type,
                   value.reverse, value.exclusive, kept)
            : strf("map<{}>", type);
    const std::string element =
        value.reduces_or_scans() ? text_.reference(value.inputs[0]) : text_.definition(v);
    lines_.add(strf("const auto v{} = {};{}", v, loop(moving, method, "return " + element),
                    text_.remark(v)));
  }

  void store(int s) {
    const Store& store = kernel_.stores[s];
    const AxisSet moving = moving_axes(store.address);
    const std::string element = text_.reference(store.value);
    if (schedule_.stores[s] == Access::Staged) {
      const std::string map = strf("map<{}>", info(store.dtype).kernel_type);
      lines_.add(
          strf("t.store({}.at, {});", loop(moving, map, "return " + element), text_.output(s)));
    } else {
      lines_.add(strf("if (t.leads()) {};",
                      loop(moving, "each", text_.stored_element(s) + " = " + element)));
    }
  }

  const Kernel& kernel_;
  const Schedule& schedule_;
  AxisSet row_;
  std::vector<AxisSet> varying_;
  Expressions text_;
  FunctorText lines_;
};

}  // namespace

std::string cell_methods(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments) {
  return tile_method("run", CellWriter(kernel, schedule, arguments).body());
}

}  // namespace vj
