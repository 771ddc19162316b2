#include "codegen/expressions.h"
#include "codegen/functors.h"
#include "schedule/access.h"

namespace vj {
namespace {

class CellWriter {
 public:
  CellWriter(const Kernel& kernel, const Graph& graph, ArgumentList& arguments)
      : kernel_(kernel),
        graph_(graph),
        tile_(tile_axes(kernel.axes)),
        text_(kernel, graph, std::vector(kernel.values.size(), strf("({})", listed("i{0}", tile_))),
              false, arguments) {}

  std::string body() && {
    const std::vector<std::string> outer = text_.coordinates(false, "outer");
    if (!outer.empty()) line("auto outer = static_cast<Index>(t.item());");
    for (const std::string& statement : outer) line(statement);
    for (int v = 0; v < std::ssize(kernel_.values); ++v) fetch(v);
    for (int v = 0; v < std::ssize(kernel_.values); ++v) define(v);
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) store(s);
    return std::move(source_);
  }

 private:
  using Code = Value::Code;

  void line(const std::string& text) { source_ += "    " + text + '\n'; }

  // `format` of each tile axis's number and its size, which is 1 outside `among`.
  std::string listed(std::string_view format, AxisSet among) const {
    std::vector<std::string> items;
    for (size_t a = 0; a < kernel_.axes.size(); ++a) {
      if (!kernel_.axes[a].tile) continue;
      const int64_t size = (among & axis_bit(a)) != 0 ? kernel_.axes[a].size : 1;
      items.push_back(substitute(format, {std::to_string(a), std::to_string(size)}));
    }
    return join(items, ", ");
  }

  std::string sizes(AxisSet among) const { return listed("{1}", among); }

  std::string lambda(const std::string& statement) const {
    return strf("[&]({}) {{ {}; }}", listed("int i{0}", tile_), statement);
  }

  std::string loop(AxisSet among, const std::string& method, const std::string& statement) const {
    return strf("Box<{}>::{}({})", sizes(among), method, lambda(statement));
  }

  // The elements of a thread, if they move through the tile's Items.
  std::optional<int64_t> staged(const Value& value) const {
    return value.code == Code::Load ? dense_item(kernel_.axes, value.address) : std::nullopt;
  }

  // All of a thread's loads are issued before any is waited for.
  void fetch(int v) {
    const Value& value = kernel_.values[v];
    if (const std::optional<int64_t> count = staged(value)) {
      line(strf("const auto fetched{} = t.fetch<{}, /*alignment=*/{}>({});", v, *count,
                start_alignment(value, graph_), text_.input(v)));
    }
  }

  void define(int v) {
    const Value& value = kernel_.values[v];
    AxisSet walked = moving_axes(value.address);
    for (const int input : value.inputs) walked |= varying_[input];
    if (value.code == Code::Reduce || value.code == Code::Scan) walked |= tile_ & ~value.spared;
    varying_.push_back(value.code == Code::Reduce ? walked & value.spared : walked);

    if (value.code == Code::Constant) return;
    if (staged(value)) {
      return line(strf("const Cell<{1}, {2}> v{0}{{t.unpack(fetched{0})}};", v, text_.type(v),
                       sizes(walked)));
    }
    if (const std::vector<std::string> parts = text_.quotient_parts(v); !parts.empty()) {
      return line(strf("const auto v{} = Box<{}>::divide({}, {});{}", v, sizes(walked),
                       lambda("return " + parts[0]), lambda("return " + parts[1]),
                       text_.remark(v)));
    }
    std::string method = strf("map<{}>", text_.type(v));
    if (value.code == Code::Reduce || value.code == Code::Scan) {
      const GraphNode& node = graph_[value.node];
      const std::string kept = sizes(walked & value.spared);
      method = value.code == Code::Reduce
                   ? strf("reduce<{}, {}, {}>", node.op->formula, text_.type(v), kept)
                   : strf("scan<{}, {}, /*reverse=*/{}, /*exclusive=*/{}, {}>", node.op->formula,
                          text_.type(v), node.attributes.as<ScanAttributes>().reverse,
                          node.attributes.as<ScanAttributes>().exclusive, kept);
    }
    const bool collective = value.code == Code::Reduce || value.code == Code::Scan;
    const std::string element = collective ? text_.reference(value.inputs[0]) : text_.definition(v);
    line(strf("const auto v{} = {};{}", v, loop(walked, method, "return " + element),
              text_.remark(v)));
  }

  void store(int s) {
    const Store& store = kernel_.stores[s];
    const AxisSet walked = moving_axes(store.address);
    const std::string element = text_.reference(store.value);
    if (dense_item(kernel_.axes, store.address)) {
      const std::string map = strf("map<{}>", info(graph_[store.node].dtype).kernel_type);
      line(strf("t.store({}.at, {});", loop(walked, map, "return " + element), text_.output(s)));
    } else {
      line(strf("if (t.leads()) {};",
                loop(walked, "each", text_.stored_element(s) + " = " + element)));
    }
  }

  const Kernel& kernel_;
  const Graph& graph_;
  AxisSet tile_;
  Expressions text_;
  std::vector<AxisSet> varying_;  // by value
  std::string source_;
};

}  // namespace

std::string write_cell_functor(const Kernel& kernel, const Graph& graph, ArgumentList& arguments) {
  return CellWriter(kernel, graph, arguments).body();
}

}  // namespace vj
