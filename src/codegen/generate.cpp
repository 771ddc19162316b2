#include "codegen/generate.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "codegen/functors.h"

namespace vj {
namespace {

using Code = Value::Code;
using Template = Tiling::Template;
using Walk = Tiling::Walk;

constexpr std::array<std::string_view, 6> kHeaders{"pointwise", "row",       "column",
                                                   "rows",      "transpose", "cell"};
constexpr std::array<std::string_view, 5> kTiles{"PointwiseTile", "RowTile", "ColumnTile",
                                                 "RowsTile", "TransposeTile"};
constexpr std::array<std::string_view, 4> kWalks{"Once", "Loop", "Split", "Chain"};
constexpr size_t kOpsInName = 3;
constexpr int kTotalWords = 2;      // in common/tile.h
constexpr int kLookBackRadix = 32;  // in cuda/team.h

std::string cpu_tile(const Tiling& tiling) {
  if (tiling.layout == Template::Cell) return "Items";
  std::string parameters = strf("Index, /*lanes=*/{}", tiling.lanes);
  if (tiling.layout == Template::Row || tiling.layout == Template::Column) {
    // A loop that runs once is the same code.
    const Walk walk = tiling.walk == Walk::Once ? Walk::Loop : tiling.walk;
    parameters +=
        strf(", Walk::{}, /*reverse=*/{}", kWalks[static_cast<size_t>(walk)], tiling.reverse);
  }
  return strf("{}<{}>", kTiles[static_cast<size_t>(tiling.layout)], parameters);
}

std::string cuda_tile(const Kernel& kernel, const Tiling& tiling) {
  int widest = 1;  // of the elements that pass through shared memory
  const auto stage = [&](int v) { widest = std::max(widest, size_of(kernel.values[v].dtype)); };
  if (tiling.layout == Template::Cell) {
    for (int v = 0; v < std::ssize(kernel.values); ++v) {
      if (kernel.values[v].is_direct_load()) stage(v);
    }
    for (const Store& store : kernel.stores) stage(store.value);
    return strf("Items</*threads=*/{}, /*bundle=*/{}, /*bytes=*/{}>", tiling.threads, tiling.lanes,
                widest * tile_length(kernel.axes));
  }
  std::string fields =
      strf(".lanes = {}, .packs = {}, .threads = {}", tiling.lanes, tiling.packs, tiling.threads);
  if (tiling.layout != Template::Pointwise) fields += strf(", .members = {}", tiling.members);
  if (tiling.layout != Template::Pointwise && tiling.layout != Template::Transpose)
    fields += strf(", .walk = Walk::{}", kWalks[static_cast<size_t>(tiling.walk)]);
  if (kernel.count(Code::Scan) > 0)
    fields += strf(", .order = Order::{}", tiling.reverse ? "Backward" : "Forward");
  if (tiling.ragged) fields += ", .ragged = true";
  if (tiling.guarded) fields += ", .guarded = true";
  if (tiling.parks) fields += ", .parks = true";
  if (tiling.resident > 0) fields += strf(", .resident = {}", tiling.resident);
  std::for_each(tiling.rearranged.begin(), tiling.rearranged.end(), stage);
  return strf("{}<Index, Tiling{{{}}}{}>", kTiles[static_cast<size_t>(tiling.layout)], fields,
              tiling.layout == Template::Transpose ? strf(", /*widest=*/{}", widest) : "");
}

std::string method(std::string_view name, const std::string& body) {
  return strf("\n  static VJ_INLINE void {}(const Args& a, Tile& t) {{\n{}  }}\n", name, body);
}

// What the blocks tell each other: see cuda/team.h and cuda/rows.h.
int64_t scratch_bytes(const Kernel& kernel, const Tiling& tiling) {
  const int64_t tiles = outer_count(kernel.axes);
  const int64_t posts = ceil_div(tiling.splits + tiling.splits / (kLookBackRadix - 1), 2) * 2;
  const int64_t pitch = ceil_div(tile_length(kernel.axes), tiling.lanes) * tiling.lanes;
  int64_t words = 0;
  for (const Value& value : kernel.values) {
    if (value.code == Code::Side) words += tiling.teams * pitch;
    if (value.code == Code::Reduce && tiling.walk == Walk::Split)
      words += kTotalWords * tiling.splits * tiles;
    if (value.code == Code::Scan && tiling.walk == Walk::Chain)
      words += posts * tiles * value.bytes() / 4;
  }
  return words * 8;
}

// What comes before the functor.
std::string preamble(const Kernel& kernel, const Graph& graph, const Target& target) {
  std::string text;
  if (kernel.count(Code::Place) > 0)
    text = strf("#include \"{}/scatter.h\"\n\n", target.is_cuda() ? "cuda" : "cpu");
  std::set<const Op*> monoids;
  for (const int n : kernel.nodes) {
    if (monoids.insert(graph[n].op).second) text += graph[n].op->state.definition;
  }
  return text;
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

std::string name_suffix(const Graph& graph, std::vector<int> nodes) {
  const auto weight = [&](int n) {
    const Kind kind = graph[n].kind();
    return kind == Kind::Composite                                               ? 2000
           : kind == Kind::Reduce || kind == Kind::Scan || kind == Kind::Scatter ? 1000
           : kind == Kind::Gather                                                ? 500
                                  : graph[n].op->cost;
  };
  std::stable_sort(nodes.begin(), nodes.end(), [&](int a, int b) { return weight(a) > weight(b); });
  std::string name;
  std::set<std::string> used;
  for (const std::string& op : op_names(graph, nodes)) {
    if (used.size() < kOpsInName && used.insert(op).second) name += "_" + op;
  }
  return used.empty() ? "_copy" : name;
}

Launches generate(const Kernel& kernel, const Tiling& tiling, const Graph& graph,
                  const Target& target) {
  const bool cells = tiling.layout == Template::Cell;
  const int64_t tiles = outer_count(kernel.axes);
  const int64_t length = tile_length(kernel.axes);
  const auto literal = Argument::literal;
  Launches generated;
  generated.scratch_bytes = scratch_bytes(kernel, tiling);
  const auto if_shared = [&](Argument::Source source) {
    return generated.scratch_bytes > 0 ? Argument{source} : literal(0);
  };

  ArgumentList arguments;
  if (cells) {
    arguments.add("i64", "items", {literal(tiling.span)});
  } else {
    arguments.add(
        "Geometry", "geometry",
        {literal(tiles), literal(length), literal(kernel.axes.back().size), literal(tiling.span),
         literal(tiling.teams), literal(tiling.splits), literal(tiling.ahead),
         if_shared(Argument::Source::Scratch), if_shared(Argument::Source::Counters)});
  }
  const FunctorBodies bodies = cells ? FunctorBodies{write_cell_functor(kernel, graph, arguments)}
                                     : write_tile_functor(kernel, tiling, graph, arguments);
  const std::string definitions = strf(
      "{}// Ops: {}\nusing Index = {};\n\nstruct Functor {{\n  using Tile = {};\n\n"
      "  struct Args {{\n{}  }};\n{}{}}};\n\n",
      preamble(kernel, graph, target), join(op_names(graph, kernel.nodes), " "),
      tiling.wide_index ? "i64" : "i32",
      target.is_cuda() ? cuda_tile(kernel, tiling) : cpu_tile(tiling), arguments.declaration(),
      bodies.prefetch.empty() ? "" : method("prefetch", bodies.prefetch),
      method("run", bodies.run));

  const std::string header(kHeaders[static_cast<size_t>(tiling.layout)]);
  if (target.is_cuda() && tiling.walk == Walk::Chain && generated.scratch_bytes > 0)
    generated.launches.push_back(clear_scratch(generated.scratch_bytes));
  generated.launches.push_back(
      {instantiate(target.is_cuda(), header, header + name_suffix(graph, kernel.nodes),
                   cells ? "Cells<Functor>" : "Fused<Functor>", definitions, tiling.cluster()),
       arguments.words(), tiling.teams * tiling.splits * tiling.cluster(), tiling.threads,
       tiles * length * std::ssize(kernel.values)});
  return generated;
}

}  // namespace vj
