#include "schedule/describe.h"

namespace vj {
namespace {

std::string_view pick_name(auto choice, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<size_t>(choice)];
}

std::string_view access_name(Access access) {
  return pick_name(access, {"scalar", "streaming", "broadcast", "vector", "strided", "shifted",
                            "transposed", "gathered", "in_place", "window", "staged", "operand"});
}

Decision::Pairs loads_of(const std::vector<ValueSchedule>& values, const Kernel& kernel) {
  Decision::Pairs loads;
  for (size_t v = 0; v < values.size(); ++v) {
    if (kernel.values[v].code == Opcode::Load)
      loads.emplace_back(strf("v{}", v), access_name(values[v].access));
  }
  return loads;
}

}  // namespace

std::string_view name_of(Template layout) {
  return pick_name(layout, {"pointwise", "transpose", "cell", "plane", "row", "rows", "column"});
}

std::string_view name_of(Strategy strategy) {
  return pick_name(strategy, {"persistent", "loop", "split", "look_back"});
}

std::string_view name_of(Order order) { return pick_name(order, {"any", "forward", "backward"}); }
std::string_view name_of(Tail tail) {
  return pick_name(tail, {"masked", "clamped", "repeated", "skipped"});
}

std::string_view name_of(MainLoop loop) { return pick_name(loop, {"wgmma", "mma_sync", "skinny"}); }

std::string_view name_of(Grouping grouping) {
  return pick_name(grouping, {"none", "rows", "depth", "parts", "phases"});
}

std::vector<Decision> describe(const Gemm& gemm) {
  int64_t m = gemm.tiled_rows(), k = gemm.k;
  if (gemm.patches) (gemm.a.transposed ? m : k) = gemm.patches->taps() * gemm.patches->channels;
  std::vector<Decision> sizes{{"dtype", std::string(name_of(gemm.dtype))},
                              {"batch", gemm.whole_products()},
                              {"m", m},
                              {"n", gemm.n},
                              {"k", k}};
  if (gemm.tf32) sizes.push_back({"tf32", true});
  if (gemm.adds) sizes.push_back({"adds", true});
  if (gemm.patches) sizes.push_back({"taps", gemm.patches->taps()});
  if (gemm.grouping == Grouping::Phases) {
    sizes.push_back({"phases", gemm.groups});
  } else if (gemm.grouping != Grouping::None) {
    sizes.push_back({"groups", gemm.groups});
    sizes.push_back({"grouped_along", std::string(gemm.shares_out_terms() ? "k" : "m")});
  }
  return sizes;
}

std::vector<Decision> describe(const Schedule& schedule, const Kernel& kernel) {
  const auto values_that = [&](bool ValueSchedule::*flag) {
    Decision::Names names;
    for (size_t v = 0; v < schedule.values.size(); ++v) {
      if (schedule.values[v].*flag) names.push_back(strf("v{}", v));
    }
    return names;
  };
  Decision::Pairs stores;
  for (size_t s = 0; s < kernel.stores.size(); ++s)
    stores.emplace_back(strf("%{}", kernel.stores[s].node), access_name(schedule.stores[s]));
  bool defers_stores = false;
  for (const Pass& pass : schedule.passes)
    defers_stores |= std::ranges::any_of(pass, &Stage::defers_stores);

  std::vector<Decision> decisions;
  const auto add = [&](std::initializer_list<Decision> more) {
    decisions.insert(decisions.end(), more);
  };
  if (const std::optional<ProductSchedule>& product = schedule.product) {
    Gemm gemm = product->gemm;
    if (product->is_transposed) std::swap(gemm.m, gemm.n);
    decisions = describe(gemm);
    Decision::Names prologues;
    for (const auto& prologue : product->prologues) {
      if (prologue && prologue->saved_time > 0) prologues.push_back(strf("%{}", prologue->node()));
    }
    const bool is_exact_float32 = gemm.dtype == DType::Float32 && !gemm.tf32;
    add({{"main_loop", std::string(is_exact_float32 ? "fma" : name_of(product->loop))},
         {"rows", int64_t{product->rows}},
         {"columns", int64_t{product->columns}},
         {"products", int64_t{product->products}},
         {"prologues", prologues},
         {"stages", int64_t{product->stages}},
         {"strip", product->strip},
         {"swaps_operands", product->is_transposed},
         {"unfused_ns", static_cast<int64_t>(product->unfused_time)}});
  }
  if (schedule.has_rows()) {
    add({{"strategy", std::string(name_of(schedule.strategy))},
         {"threads_per_row", int64_t{schedule.threads_per_row}},
         {"cluster", int64_t{schedule.cluster()}},
         {"splits", schedule.splits},
         {"scratch_bytes", schedule.scratch_bytes}});
  }
  if (schedule.layout == Template::Transpose) {
    add({{"threads_per_row", int64_t{schedule.threads_per_row}},
         {"down_width", int64_t{schedule.down_width}}});
  }
  if (schedule.layout == Template::Cell) {
    add({{"rows_per_thread", int64_t{schedule.rows_per_thread}}});
  } else if (schedule.layout == Template::Plane) {
    add({{"passes", int64_t{std::ssize(schedule.passes)}},
         {"held", values_that(&ValueSchedule::held)}});
  } else {
    add({{"passes", int64_t{std::ssize(schedule.passes)}},
         {"order", std::string(name_of(schedule.order))},
         {"vector_width", int64_t{schedule.vector_width}},
         {"vectors", int64_t{schedule.vectors}},
         {"peeled", schedule.peeled},
         {"tail", std::string(name_of(schedule.tail))},
         {"resident_blocks", int64_t{schedule.resident_blocks}},
         {"held", values_that(&ValueSchedule::held)},
         {"prefetched", values_that(&ValueSchedule::prefetched)},
         {"by_address", values_that(&ValueSchedule::by_address)},
         {"late", values_that(&ValueSchedule::late)},
         {"defers_stores", defers_stores}});
  }
  add({{"reciprocal", values_that(&ValueSchedule::reciprocal)},
       {"backwards", schedule.backwards},
       {"candidates", int64_t{schedule.candidates}},
       {"estimate_ns", static_cast<int64_t>(schedule.cost.time)},
       {"index_bits", int64_t{schedule.wide_index ? 64 : 32}},
       {"loads", loads_of(schedule.values, kernel)},
       {"stores", stores}});
  return decisions;
}

std::vector<Decision> describe(const CallSchedule& schedule, const Kernel& prologue) {
  return {{"index_bits", int64_t{schedule.wide_index ? 64 : 32}},
          {"loads", loads_of(schedule.prologue, prologue)}};
}

}  // namespace vj
