#include "codegen/expressions.h"
#include "codegen/functors.h"

namespace vj {
namespace {

class PlaneWriter {
 public:
  PlaneWriter(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments)
      : kernel_(kernel),
        schedule_(schedule),
        varying_(varying_axes(kernel)),
        text_(kernel, subscripts(), arguments) {}

  std::string body() && {
    for (const std::string& checker : text_.checkers()) lines_.add(checker);
    lines_.add("auto row = static_cast<Index>(t.row);");
    for (const std::string& statement : text_.coordinates(false, "row")) lines_.add(statement);
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (schedule_.values[v].prefetched) {
        lines_.add(strf("t.prefetch({} + t.row * {});", text_.input(v), row_length(kernel_.axes)));
      } else if (schedule_.values[v].held) {
        lines_.add(strf("__shared__ {} v{}[{}];", text_.type(v), v,
                        point_count(kernel_.axes, varying_[v])));
      }
    }
    for (const Pass& pass : schedule_.passes) {
      if (&pass != schedule_.passes.data()) lines_.add("t.wait();");
      for (const Stage& stage : pass) stage.along == 0 ? write_points(stage) : write_totals(stage);
    }
    return std::move(lines_.text);
  }

 private:
  std::vector<std::string> subscripts() const {
    std::vector<std::string> all(varying_.size());
    for (size_t v = 0; v < all.size(); ++v) {
      if (!schedule_.values[v].held) continue;
      const Dims steps = row_major_address(kernel_.axes, varying_[v]).steps;
      std::vector<std::string> terms;
      for (size_t a = 0; a < steps.size(); ++a) {
        if (steps[a] != 0)
          terms.push_back(steps[a] == 1 ? strf("i{}", a) : strf("i{} * {}", a, steps[a]));
      }
      all[v] = strf("[{}]", terms.empty() ? "0" : join(terms, " + "));
    }
    return all;
  }

  void write_coordinates(AxisSet axes, std::string_view position) {
    const Dims steps = row_major_address(kernel_.axes, axes).steps;
    for (size_t a = 0; a < steps.size(); ++a) {
      if (steps[a] == 0) continue;
      const int64_t size = kernel_.axes[a].size;
      lines_.add(strf(
          "const int i{} = u32({}){}{};", a, position, steps[a] == 1 ? "" : strf(" / {}", steps[a]),
          steps[a] * size == point_count(kernel_.axes, axes) ? "" : strf(" % {}", size)));
    }
  }

  void write_values(const Stage& stage) {
    for (const int v : stage.values) {
      const std::string type = schedule_.values[v].held ? "" : strf("const {} ", text_.type(v));
      lines_.add(
          strf("{}{} = {};{}", type, text_.reference(v), text_.definition(v), text_.remark(v)));
    }
  }

  void write_points(const Stage& stage) {
    lines_.open(strf("t.each_point<{}>", point_count(kernel_.axes, stage.axes)), "int point");
    write_coordinates(stage.axes, "point");
    write_values(stage);
    for (const int s : stage.stores)
      lines_.add(
          strf("{} = {};", text_.stored_element(s), text_.reference(kernel_.stores[s].value)));
    lines_.close();
  }

  void write_totals(const Stage& stage) {
    lines_.open(strf("t.each_total<{}, /*terms=*/{}, /*group=*/{}, /*inner=*/{}>",
                     point_count(kernel_.axes, stage.axes), point_count(kernel_.axes, stage.along),
                     stage.group, (stage.along & axis_bit(kernel_.axes.size() - 1)) != 0),
                "int point, auto group");
    write_coordinates(stage.axes, "point");
    for (const int v : stage.accumulators)
      lines_.add(
          strf("Tile::Total<{}, {}> total{};", kernel_.values[v].op->formula, text_.type(v), v));
    lines_.open("group.each_term", "int term");
    write_coordinates(stage.along, "term");
    write_values(stage);
    for (const int v : stage.accumulators)
      lines_.add(strf("total{}.add(0, {});", v, text_.reference(kernel_.values[v].inputs[0])));
    lines_.close();
    for (const int v : stage.accumulators)
      lines_.add(strf("group.finish(total{}, {});", v, text_.reference(v)));
    lines_.close();
  }

  const Kernel& kernel_;
  const Schedule& schedule_;
  std::vector<AxisSet> varying_;
  Expressions text_;
  FunctorText lines_;
};

}  // namespace

std::string plane_methods(const Kernel& kernel, const Schedule& schedule, ArgumentList& arguments) {
  return tile_method("run", PlaneWriter(kernel, schedule, arguments).body());
}

}  // namespace vj
