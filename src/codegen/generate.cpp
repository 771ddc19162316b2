#include "codegen/generate.h"

#include <algorithm>
#include <set>

#include "codegen/expressions.h"
#include "codegen/stages.h"

namespace vj {
namespace {

using Code = Value::Code;
using Walk = Tiling::Walk;

constexpr std::array<std::string_view, 3> kHeaders{"pointwise", "row", "column"};
constexpr std::array<std::string_view, 3> kTiles{"PointwiseTile", "RowTile", "ColumnTile"};
constexpr std::array<std::string_view, 3> kWalks{"Once", "Loop", "Split"};
constexpr size_t kOpsInName = 3;
constexpr size_t kPhaseWord = 5;  // of Geometry, in common/tile.h

class FunctorWriter {
 public:
  FunctorWriter(const Kernel& kernel, const Tiling& tiling, const Graph& graph,
                ArgumentList& arguments)
      : kernel_(kernel),
        graph_(graph),
        splits_(tiling.walk == Walk::Split),
        timings_(time_values(kernel)),
        stages_(plan_stages(kernel, graph, tiling.walk == Walk::Once)),
        text_(kernel, graph, stages_.held, arguments) {}

  std::string body() && {
    const std::vector<std::string> outer = text_.coordinates(false, "outer");
    if (!outer.empty()) line("Index outer = t.outer;");
    for (const std::string& statement : outer) line(statement);
    declare_held();
    for (int sweep = 0; sweep <= std::ssize(stages_.sweeps); ++sweep) {
      write_outer(sweep);
      if (sweep < std::ssize(stages_.sweeps)) write_sweep(sweep);
    }
    return std::move(source_);
  }

 private:
  void line(const std::string& text) { source_ += std::string(2 * depth_, ' ') + text + '\n'; }

  void open(const std::string& call, std::string_view parameters) {
    line(strf("{}([&]({}) {{", call, parameters));
    ++depth_;
  }

  void close() {
    --depth_;
    line("});");
  }

  void open_packs() {
    open("t.packs", "int k, Index position");
    for (const std::string& statement : text_.coordinates(true, "position")) line(statement);
  }

  const Value& value(int v) const { return kernel_.values[v]; }

  std::string total_type(int v) const {
    return strf("Tile::Total<{}, {}>", graph_[value(v).node].op->formula, text_.type(v));
  }

  void assign(const std::string& target, int v) {
    const bool named = value(v).code == Code::Apply || value(v).code == Code::Check;
    line(strf("{} = {};{}{}", target, text_.definition(v), named ? "  // " : "",
              named ? graph_[value(v).node].op->name : ""));
  }

  void declare_held() {
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      if (!stages_.held[v]) continue;
      const int64_t step = value(v).is_direct_load() ? value(v).address.steps.back() : -1;
      const std::string_view holder = step == 0   ? "Single"
                                      : step == 1 ? "Tile::Loaded"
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
      if (store.full || timings_[store.value].sweep != sweep) continue;
      stores.push_back(
          strf("if (t.leads()) {} = {};", text_.stored_element(s), text_.reference(store.value)));
    }
    if (values.empty() && stores.empty()) return;
    for (const int v : values) line(strf("Tile::Outer<{}> v{};", text_.type(v), v));
    open("t.tiles", "int lane");
    for (const int v : values) assign(text_.reference(v), v);
    for (const std::string& store : stores) line(store);
    close();
  }

  void write_sweep(int sweep) {
    std::vector<std::string> totals;
    std::vector<std::string> carries;
    for (const Stage& stage : stages_.sweeps[sweep]) {
      for (const int v : stage.collectives) {
        auto& names = value(v).code == Code::Scan ? carries : totals;
        names.push_back(value(v).code == Code::Scan ? carry(v, sweep) : strf("v{}", v));
        line(strf("{} {};", total_type(v), names.back()));
      }
    }
    const bool two_phases = splits_ && !carries.empty();
    if (two_phases) line(strf("t.begin_scan({});", carries[0]));
    open("t.sweep", "");
    for (const Stage& stage : stages_.sweeps[sweep]) {
      write_loads(stage);
      write_lanes(stage);
      for (const int v : stage.collectives) {
        if (value(v).code != Code::Scan) continue;
        const bool exclusive = graph_[value(v).node].params[2] != 0;
        line(strf("t.scan</*exclusive=*/{}>({}, v{});", exclusive, carry(v, sweep), v));
        if (two_phases) line("if (t.totals_only()) return;");
      }
    }
    close();
    if (two_phases) line(strf("t.end_scan({});", carries[0]));
    if (!totals.empty()) line(strf("if (!t.finish({})) return;", join(totals, ", ")));
  }

  static std::string carry(int v, int sweep) { return strf("carry{}_{}", v, sweep); }

  // All of a thread's loads are issued before any is waited for.
  void write_loads(const Stage& stage) {
    const auto direct = [&](int v) { return value(v).is_direct_load(); };
    if (std::none_of(stage.values.begin(), stage.values.end(), direct)) return;
    open_packs();
    for (const int v : stage.values) {
      if (!direct(v)) continue;
      line(value(v).address.steps.back() == 0
               ? strf("v{}[k][0] = *{};", v, text_.loaded_pack(v))
               : strf("t.load(v{}[k], {});", v, text_.loaded_pack(v)));
    }
    close();
  }

  void write_lanes(const Stage& stage) {
    std::vector<std::pair<std::string, int>> results;  // a pack, and the value that fills it
    std::vector<std::string> afterwards;
    open_packs();
    const auto declare_pack = [&](const std::string& name, std::string_view type, int v) {
      line(strf("Tile::Pack<{}> {};", type, name));
      results.emplace_back(name, v);
    };
    for (const int v : stage.collectives) {
      if (value(v).code == Code::Scan) {
        results.emplace_back(strf("v{}[k]", v), value(v).inputs[0]);
      } else {
        declare_pack(strf("terms{}", v), text_.type(v), value(v).inputs[0]);
        afterwards.push_back(strf("t.accumulate(v{0}, terms{0});", v));
      }
    }
    for (const int s : stage.stores) {
      const Store& store = kernel_.stores[s];
      declare_pack(strf("out{}", s), info(graph_[store.node].dtype).kernel_type, store.value);
      afterwards.push_back(strf("t.store(out{}, {});", s, text_.stored_pack(s)));
    }

    open("t.lanes", "int lane");
    for (const int v : stage.values) {
      if (value(v).is_direct_load()) continue;
      assign(stages_.held[v] ? text_.reference(v) : strf("const {} v{}", text_.type(v), v), v);
    }
    for (const auto& [pack, v] : results) line(strf("{}[lane] = {};", pack, text_.reference(v)));
    close();
    for (const std::string& statement : afterwards) line(statement);
    close();
  }

  const Kernel& kernel_;
  const Graph& graph_;
  bool splits_;
  std::vector<Timing> timings_;
  Stages stages_;
  Expressions text_;
  std::string source_;
  size_t depth_ = 2;
};

std::string tile_type(const Tiling& tiling, const Target& target) {
  const std::string_view tile = kTiles[static_cast<size_t>(tiling.layout)];
  // On the CPU a loop that runs once is the same code.
  const Walk walk = target.is_cuda() || tiling.walk == Walk::Split ? tiling.walk : Walk::Loop;
  std::string parameters = strf("Index, /*lanes=*/{}", tiling.lanes);
  if (target.is_cuda())
    parameters += strf(", /*packs=*/{}, /*threads=*/{}", tiling.packs, tiling.threads);
  if (tiling.layout != Tiling::Template::Pointwise) {
    if (target.is_cuda()) parameters += strf(", /*members=*/{}", tiling.members);
    parameters +=
        strf(", Walk::{}, /*reverse=*/{}", kWalks[static_cast<size_t>(walk)], tiling.reverse);
  }
  return strf("{}<{}>", tile, parameters);
}

// The template's name, then the weightiest ops.
std::string kernel_name(const Kernel& kernel, const Graph& graph, std::string name) {
  std::vector<int> nodes = kernel.nodes;
  const auto weight = [&](int n) {
    const Kind kind = graph[n].kind();
    return kind == Kind::Composite                      ? 2000
           : kind == Kind::Reduce || kind == Kind::Scan ? 1000
                                                        : graph[n].op->cost;
  };
  std::stable_sort(nodes.begin(), nodes.end(), [&](int a, int b) { return weight(a) > weight(b); });
  std::set<std::string> used;
  for (const std::string& op : op_names(graph, nodes)) {
    if (used.size() < kOpsInName && used.insert(op).second) name += "_" + op;
  }
  return used.empty() ? name + "_copy" : name;
}

// CUB's headers take seconds to compile, so each block scan is built once and linked in.
std::vector<KernelSource> scan_libraries(const Kernel& kernel, const Graph& graph) {
  std::set<std::string> instances;
  for (const Value& value : kernel.values) {
    if (value.code != Code::Scan) continue;
    instances.insert(strf("{}, {}", graph[value.node].op->formula, info(value.dtype).kernel_type));
  }
  std::vector<KernelSource> libraries;
  libraries.reserve(instances.size());
  for (const std::string& instance : instances) {
    const std::string text = strf("#include \"cuda/cub_scan.h\"\n\nVJ_BLOCK_SCANS({})\n", instance);
    libraries.push_back({"cub_block_scan", text, "cub_scan", true});
  }
  return libraries;
}

}  // namespace

std::vector<std::string> op_names(const Graph& graph, const std::vector<int>& nodes) {
  std::vector<std::string> names;
  for (const int n : nodes) {
    const Kind kind = graph[n].kind();
    if (kind != Kind::View && kind != Kind::Constant) names.emplace_back(graph[n].op->name);
  }
  return names;
}

Generated generate(const Kernel& kernel, const Tiling& tiling, const Graph& graph,
                   const Target& target) {
  const bool splits = tiling.walk == Walk::Split;
  const int64_t tiles = outer_count(kernel.axes);
  const int64_t length = tile_length(kernel.axes);
  const auto literal = Argument::literal;
  ArgumentList arguments;
  arguments.add("Geometry", "geometry",
                {literal(tiles), literal(length), literal(kernel.axes.back().size),
                 literal(tiling.span), literal(tiling.splits), literal(1),
                 splits ? Argument{Argument::Source::Scratch} : literal(0),
                 splits ? Argument{Argument::Source::Counters} : literal(0)});
  const std::string body = FunctorWriter(kernel, tiling, graph, arguments).body();
  const std::string definitions = strf(
      "// Ops: {}\nusing Index = {};\n\nstruct Functor {{\n  using Tile = {};\n\n"
      "  struct Args {{\n{}  }};\n\n  static VJ_INLINE void run(const Args& a, Tile& t) {{\n{}  "
      "}}\n}};\n\n",
      join(op_names(graph, kernel.nodes), " "), tiling.wide_index ? "i64" : "i32",
      tile_type(tiling, target), arguments.declaration(), body);

  const std::string header(kHeaders[static_cast<size_t>(tiling.layout)]);
  KernelSource source = instantiate(target.is_cuda(), header, kernel_name(kernel, graph, header),
                                    "Fused<Functor>", definitions);
  if (target.is_cuda() && tiling.layout == Tiling::Template::Row && tiling.members > 32) {
    source.libraries = scan_libraries(kernel, graph);
  }

  const int scans = kernel.count(Code::Scan);
  Generated generated;
  generated.launches.assign(splits && scans > 0 ? 2 : 1,
                            {std::move(source), arguments.words(), tiling.teams * tiling.splits,
                             tiling.threads, 1, tiles * length * std::ssize(kernel.values)});
  if (generated.launches.size() == 2) generated.launches[0].arguments[kPhaseWord] = literal(0);
  if (splits)
    generated.scratch_bytes = (scans + kernel.count(Code::Reduce)) * tiles * tiling.splits * 8;
  return generated;
}

}  // namespace vj
