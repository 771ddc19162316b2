#include <algorithm>

#include "codegen/expressions.h"
#include "codegen/functors.h"
#include "codegen/stages.h"

namespace vj {
namespace {

using Code = Value::Code;

class TileWriter {
 public:
  TileWriter(const Kernel& kernel, const Tiling& tiling, const Graph& graph,
             ArgumentList& arguments)
      : kernel_(kernel),
        tiling_(tiling),
        graph_(graph),
        timings_(time_values(kernel)),
        stages_(plan_stages(kernel, graph, tiling.walk == Tiling::Walk::Once)),
        text_(kernel, graph, subscripts(), true, arguments) {}

  FunctorBodies bodies() && {
    write_prefetch();
    std::string prefetch = std::exchange(source_, {});
    write_run();
    return {std::move(source_), std::move(prefetch)};
  }

 private:
  void write_prefetch() {
    if (tiling_.prefetched.empty()) return;
    write_outer_coordinates();
    open_packs();
    for (const int v : tiling_.prefetched)
      line(strf("t.prefetch({});", text_.loaded_pack(v, false)));
    close();
  }

  void write_run() {
    std::vector<std::string> sides;
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (value(v).code != Code::Side) continue;
      sides.push_back(strf("v{}", v));
      line(strf("Tile::Side<{}, {}> v{};", graph_[value(v).node].op->formula, text_.type(v), v));
    }
    if (sides.empty()) {
      write_tile();
    } else {
      open("t.rows", "");
      write_tile();
      close();
      line(strf("if (!t.finish_sides({})) return;", join(sides, ", ")));
      store_sides();
    }
  }

  std::vector<std::string> subscripts() const {
    std::vector<std::string> all;
    all.reserve(timings_.size());
    for (size_t v = 0; v < timings_.size(); ++v) {
      all.emplace_back(!timings_[v].full ? "[lane]" : stages_.held[v] ? "[k][lane]" : "");
    }
    return all;
  }

  void write_outer_coordinates() {
    const std::vector<std::string> outer = text_.coordinates(false, "outer");
    if (!outer.empty()) line("Index outer = t.outer;");
    for (const std::string& statement : outer) line(statement);
  }

  void write_tile() {
    write_outer_coordinates();
    declare_held();
    for (int sweep = 0; sweep <= std::ssize(stages_.sweeps); ++sweep) {
      write_outer(sweep);
      if (sweep < std::ssize(stages_.sweeps)) write_sweep(sweep);
    }
  }

  void store_sides() {
    open_packs();
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      const Store& store = kernel_.stores[s];
      if (kernel_.is_side(store))
        line(strf("t.store(v{}[k].part, {});", store.value, text_.stored_pack(s)));
    }
    close();
  }

  bool lies_in_memory(int v) const {
    return tiling_.loads_in_place && timings_[v].full && value(v).is_direct_load() &&
           value(v).address.steps.back() == 1;
  }

  bool is_shifted(int v) const { return tiling_.ragged && tiling_.is_rearranged(v); }
  bool is_turned(int v) const { return !tiling_.ragged && tiling_.is_rearranged(v); }
  bool loads_among_lanes(int v) const {
    const bool gathers = value(v).code == Code::Load && !value(v).is_direct_load();
    const bool points = tiling_.guarded && tiling_.layout == Tiling::Template::Pointwise;
    return tiling_.is_late(v) || (gathers && (points || tiling_.parks));
  }
  bool is_gathered_pack(int v) const { return value(v).code == Code::Load && tiling_.is_whole(v); }

  void line(const std::string& text) { source_ += std::string(2 * depth_, ' ') + text + '\n'; }

  void open(const std::string& call, std::string_view parameters) {
    line(strf("{}([&]({}) {{", call, parameters));
    ++depth_;
  }

  void close() {
    --depth_;
    line("});");
  }

  void open_packs(const std::string& call = "t.packs") {
    open(call, "int k, Index position");
    for (const std::string& statement : text_.coordinates(true, "position")) line(statement);
  }

  const Value& value(int v) const { return kernel_.values[v]; }

  std::string total_type(int v) const {
    return strf("Tile::Total<{}, {}>", graph_[value(v).node].op->formula, text_.type(v));
  }

  void assign(const std::string& target, int v) {
    const std::string definition =
        is_gathered_pack(v) ? strf("t.gather(gathered{}, lane, {})", v, text_.loaded_pack(v))
                            : text_.definition(v);
    line(strf("{} = {};{}", target, definition, text_.remark(v)));
  }

  void declare_held() {
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (!stages_.held[v]) continue;
      const int64_t step = value(v).is_direct_load() ? value(v).address.steps.back() : -1;
      const std::string_view holder = is_shifted(v) ? "Tile::Shifted"
                                      : step == 0   ? "Single"
                                      : step == 1   ? "Tile::Loaded"
                                                    : "Tile::Pack";
      line(strf("{}<{}> v{}[Tile::kPacks];", holder, text_.type(v), v));
    }
  }

  // What is computed once for each tile, when `sweep` sweeps have finished.
  void write_outer(int sweep) {
    std::vector<int> values;
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (timings_[v].full || timings_[v].sweep != sweep) continue;
      if (value(v).code != Code::Reduce && value(v).code != Code::Constant) values.push_back(v);
    }
    std::vector<std::string> stores;
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      const Store& store = kernel_.stores[s];
      if (store.full || kernel_.is_side(store) || timings_[store.value].sweep != sweep) continue;
      stores.push_back(
          strf("if (t.leads()) {} = {};", text_.stored_element(s), text_.reference(store.value)));
    }
    if (values.empty() && stores.empty()) return;
    for (const int v : values) line(strf("Tile::Outer<{}> v{};", text_.type(v), v));
    open("t.tiles", "int lane");
    for (const int v : values) {
      if (value(v).code != Code::Check || sweep == 0) {
        assign(text_.reference(v), v);
      } else {  // a thread past the last tile has totals of nothing
        line(strf("{} = t.leads() ? {} : {};{}", text_.reference(v), text_.definition(v),
                  text_.reference(value(v).inputs[0]), text_.remark(v)));
      }
    }
    for (const std::string& store : stores) line(store);
    close();
  }

  void write_sweep(int sweep) {
    std::vector<std::string> totals;
    std::vector<std::string> carries;
    for (const Stage& stage : stages_.sweeps[sweep]) {
      for (const int v : stage.collectives) {
        if (value(v).code == Code::Side) continue;
        auto& names = value(v).code == Code::Scan ? carries : totals;
        names.push_back(value(v).code == Code::Scan ? carry(v, sweep) : strf("v{}", v));
        line(strf("{} {};", total_type(v), names.back()));
      }
    }
    open("t.sweep", "");
    for (const Stage& stage : stages_.sweeps[sweep]) {
      write_loads(stage);
      write_lanes(stage);
      for (const int v : stage.collectives) {
        if (value(v).code != Code::Scan) continue;
        const auto scan = graph_[value(v).node].attributes.as<ScanAttributes>();
        const bool against = scan.reverse != tiling_.reverse;
        line(strf("t.scan</*exclusive=*/{}{}>({}, v{});", scan.exclusive,
                  against ? ", /*against=*/true" : "", carry(v, sweep), v));
      }
    }
    close();
    if (!totals.empty()) line(strf("if (!t.finish({})) return;", join(totals, ", ")));
  }

  static std::string carry(int v, int sweep) { return strf("carry{}_{}", v, sweep); }

  void write_load(int v) {
    line(value(v).address.steps.back() == 0 ? strf("v{}[k][0] = *{};", v, text_.loaded_pack(v))
                                            : strf("t.load(v{}[k], {});", v, text_.loaded_pack(v)));
  }

  // All of a thread's loads are issued before any is waited for.
  void write_loads(const Stage& stage) {
    std::vector<int> turned, others;
    for (const int v : stage.values) {
      if (value(v).is_direct_load() && !tiling_.is_late(v))
        (is_turned(v) ? turned : others).push_back(v);
    }
    for (const int v : turned)
      line(strf("Tile::Loaded<{}> down{}[Tile::kPacks];", text_.type(v), v));
    if (!turned.empty()) {
      open_packs("t.packs_down");
      for (const int v : turned)
        line(strf("t.load(down{}[k], {});", v, text_.loaded_pack(v, false)));
      close();
    }
    if (!others.empty()) {
      open_packs();
      for (const int v : others) write_load(v);
      close();
    }
    for (const int v : turned) line(strf("t.turn(down{0}, v{0});", v));
  }

  void write_lanes(const Stage& stage) {
    std::vector<std::pair<std::string, int>> results;  // a pack, and the value that fills it
    std::vector<std::string> afterwards, stores;
    // No load can be issued ahead of a store, so with such loads the stores wait until the end.
    const bool defers =
        kernel_.count(Code::Place) == 0 &&
        std::ranges::any_of(stage.values, [&](int v) { return loads_among_lanes(v); });
    const auto stored_type = [&](int s) {
      return info(graph_[kernel_.stores[s].node].dtype).kernel_type;
    };
    if (defers) {
      for (const int s : stage.stores)
        line(strf("Tile::Pack<{}> out{}[Tile::kPacks];", stored_type(s), s));
    }
    open_packs();
    for (const int v : stage.values) {
      if (tiling_.is_late(v)) write_load(v);
      if (is_gathered_pack(v)) line(strf("Tile::Loaded<{}> gathered{};", text_.type(v), v));
      if (is_shifted(v)) line(strf("t.align(v{}[k]);", v));
    }
    const auto declare_pack = [&](const std::string& name, std::string_view type, int v) {
      line(strf("Tile::Pack<{}> {};", type, name));
      results.emplace_back(name, v);
    };
    for (const int v : stage.collectives) {
      if (value(v).code == Code::Scan) {
        results.emplace_back(strf("v{}[k]", v), value(v).inputs[0]);
      } else if (lies_in_memory(value(v).inputs[0])) {
        afterwards.push_back(strf("t.accumulate(v{}, v{}[k]);", v, value(v).inputs[0]));
      } else {
        declare_pack(strf("terms{}", v), text_.type(v), value(v).inputs[0]);
        afterwards.push_back(value(v).code == Code::Side
                                 ? strf("t.accumulate_side(v{0}[k], terms{0});", v)
                                 : strf("t.accumulate(v{0}, terms{0});", v));
      }
    }
    for (const int s : stage.stores) {
      const std::string pack = strf("out{}{}", s, defers ? "[k]" : "");
      if (!defers) line(strf("Tile::Pack<{}> {};", stored_type(s), pack));
      results.emplace_back(pack, kernel_.stores[s].value);
      if (const int place = kernel_.stores[s].place; place >= 0) {
        declare_pack("places", "Index", place);
        stores.push_back(strf("scatter<{}, /*whole=*/{}>(t, {}, places, {});",
                              graph_[kernel_.stores[s].node].op->formula, tiling_.is_whole(place),
                              pack, text_.output(s)));
      } else {
        stores.push_back(strf("t.store({}, {});", pack, text_.stored_pack(s)));
      }
    }

    if (!results.empty()) {
      open("t.lanes", "int lane");
      for (const int v : stage.values) {
        if (value(v).is_direct_load()) continue;
        assign(stages_.held[v] ? text_.reference(v) : strf("const {} v{}", text_.type(v), v), v);
      }
      for (const auto& [pack, v] : results) line(strf("{}[lane] = {};", pack, text_.reference(v)));
      close();
    }
    for (const std::string& statement : afterwards) line(statement);
    if (defers && !stores.empty()) {
      close();
      open_packs();
    }
    for (const std::string& statement : stores) line(statement);
    close();
  }

  const Kernel& kernel_;
  const Tiling& tiling_;
  const Graph& graph_;
  std::vector<Timing> timings_;
  Stages stages_;
  Expressions text_;
  std::string source_;
  size_t depth_ = 2;
};

}  // namespace

FunctorBodies write_tile_functor(const Kernel& kernel, const Tiling& tiling, const Graph& graph,
                                 ArgumentList& arguments) {
  return TileWriter(kernel, tiling, graph, arguments).bodies();
}

}  // namespace vj
