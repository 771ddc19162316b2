#include "runtime/product_fusion.h"

#include "codegen/emit.h"
#include "schedule/cuda/prologues.h"
#include "schedule/loop_order.h"

namespace vj {

ProductFuser::ProductFuser(const Graph& graph, const Roles& roles, const std::vector<Group>& groups,
                           const Target& target, PlanOptions options, StepBuilder& steps)
    : graph_(graph),
      roles_(roles),
      target_(target),
      options_(options),
      steps_(steps),
      has_array_(array_flags(graph, roles)),
      uses_(graph.size()) {
  for (const Group& group : groups) {
    for (const int n : std::set(group.reads.begin(), group.reads.end())) ++uses_[n];
  }
  for (size_t n = 0; n < graph.size(); ++n) {
    if (graph[n].is_wanted() || graph[n].is_needed_later) ++uses_[n];
    if (const std::optional<Alias>& alias = roles[n].alias) ++uses_[alias->base];
  }
}

// The latest product is tried first, since its operands have waited least.
bool ProductFuser::try_fusing(const Group& group, Plan& plan) {
  const auto is_special = [&](int n) {
    return graph_[n].kind() == Kind::Call || arrives_in_memory(graph_[n], roles_[n]);
  };
  if (!options_.fuse || group.parts.size() > 1 || group.residence != Residence::Any ||
      std::ranges::any_of(group.roots, is_special))
    return false;
  return std::any_of(group.reads.rbegin(), group.reads.rend(),
                     [&](int n) { return unread_.contains(n) && try_with(n, group, plan); });
}

int ProductFuser::array_of(int operand) const {
  const std::optional<Alias>& alias = roles_[operand].alias;
  return alias ? alias->base : operand;
}

const Gemm& ProductFuser::gemm_of(int product, const Plan& plan) const {
  return *plan.steps[unread_.at(product)].launches.front().gemm();
}

bool ProductFuser::share_left_operand(int product, int other, const Plan& plan) const {
  const auto form = [&](int n) {
    const Gemm& gemm = gemm_of(n, plan);
    const int left = graph_[n].inputs[0];
    const std::optional<Alias>& alias = roles_[left].alias;
    return std::tuple(array_of(left), alias ? alias->layout.offset : 0, gemm.is_plain(),
                      gemm.result, gemm.batch, gemm.m, gemm.n, gemm.k, gemm.a, gemm.b);
  };
  return other != product && unread_.contains(other) && gemm_of(product, plan).is_plain() &&
         form(product) == form(other);
}

ProductOperand ProductFuser::ways_to(int operand, bool is_left, const Gemm& gemm,
                                     const Plan& plan) {
  const int array = array_of(operand);
  const auto maker = makers_.find(array);
  const bool is_sole_use =
      array == operand ? uses_[array] == 1 : uses_[array] == 2 && uses_[operand] == 0;
  std::vector<int> hidden;  // the views above the array may not be stored yet
  const auto hide = [&](int n) {
    if (has_array_[n]) hidden.push_back(n);
    has_array_[n] = false;
  };
  for (int n = operand; n != array; n = graph_[n].inputs[0]) hide(n);
  const auto prologues = [&](double saved_time) {
    return prologues_for(graph_, {has_array_, steps_.strides()}, operand, is_left, saved_time,
                         target_);
  };
  ProductOperand ways;
  if (is_skinny(gemm)) ways.loaded = prologues(0);
  if (options_.fuse && maker != makers_.end() && is_sole_use && could_compute(gemm, is_left)) {
    hide(array);
    ways.computed = prologues(plan.steps[maker->second].time);
  }
  for (const int n : hidden) has_array_[n] = true;
  return ways;
}

std::optional<FusedProduct> ProductFuser::schedule(std::vector<Kernel> epilogues,
                                                   std::span<const int> products, double time_alone,
                                                   const Plan& plan) {
  for (Kernel& epilogue : epilogues)
    epilogue.ops = map_to_vector(epilogue.nodes, [&](int n) { return graph_[n].op; });
  ProductSite site{gemm_of(products.front(), plan)};
  site.operands.push_back(ways_to(graph_[products.front()].inputs[0], true, site.gemm, plan));
  for (const int n : products)
    site.operands.push_back(ways_to(graph_[n].inputs[1], false, site.gemm, plan));
  const auto is_stored = [](const ProductOperand& ways) {
    return ways.loaded.empty() && ways.computed.empty();
  };
  if (std::ranges::all_of(site.operands, is_stored)) site.operands.clear();
  return choose_product_schedule(epilogues, site, time_alone, target_, options_.ranks.schedule);
}

void ProductFuser::add_kernel(const FusedProduct& fused, std::span<const int> products,
                              Plan& plan) {
  const ProductSchedule& product = fused.schedule.product.value();
  std::vector<Step*> calls, makers;
  for (const int n : products.first(product.products))
    calls.push_back(&plan.steps[unread_.extract(n).mapped()]);
  for (const auto& prologue : product.prologues) {
    if (prologue && prologue->saved_time > 0)
      makers.push_back(&plan.steps[makers_.at(array_of(prologue->node()))]);
  }
  std::vector<Argument> arrays = calls.front()->launches.front().arguments;
  arrays[2] = calls.back()->launches.front().arguments[1];
  plan.time += fused.schedule.cost.time - product.unfused_time;
  steps_.add_product(calls, makers, fused.kernel, fused.schedule,
                     emit_product(fused.kernel, fused.schedule, target_, arrays));
}

// Only large kernels have parts and an estimate by now, and a skinny product's reader is small.
bool ProductFuser::try_with(int product, const Group& group, Plan& plan) {
  const Gemm& gemm = gemm_of(product, plan);
  const bool is_small = group.parts.empty();
  if (is_small && !(is_skinny(gemm) && point_count(group.space) < kLargeSpace)) return false;
  const Region region = is_small ? region_of(graph_, roles_, group)
                                 : Region{{group.parts.front().nest.axes}, group.parts};
  Kernel reader = lower(graph_, {has_array_, steps_.strides()}, region);
  order_loops(reader, graph_, roles_, steps_.strides());

  std::vector<int> products{product};
  const auto other = std::ranges::find_if(
      group.reads, [&](int n) { return share_left_operand(product, n, plan); });
  if (other != group.reads.end()) products.push_back(*other);
  std::vector<Kernel> epilogues;
  std::vector<ReadProduct> taken;
  for (const int n : products) {
    taken.push_back({n, uses_[n] > 1});
    if (Kernel kernel = reader; make_epilogue(kernel, taken, gemm))
      epilogues.push_back(std::move(kernel));
    if (epilogues.empty()) return false;
  }
  products.resize(epilogues.size());
  const double time_alone = is_small ? choose_schedule(reader, target_).cost.time : group.time;
  const std::optional<FusedProduct> fused =
      schedule(std::move(epilogues), products, time_alone, plan);
  if (!fused) {
    declined_.push_back(product);
    return false;
  }
  plan.time += time_alone;
  add_kernel(*fused, products, plan);
  return true;
}

void ProductFuser::leave_unfused(int product, Plan& plan) {
  const std::array products{product};
  Step& call = plan.steps[unread_.at(product)];
  if (const auto plain =
          schedule({plain_epilogue(product, gemm_of(product, plan))}, products, 0, plan)) {
    add_kernel(*plain, products, plan);
    Step generated = steps_.finish({});
    generated.aliases = std::move(call.aliases);
    call = std::move(generated);
  }
  unread_.erase(product);
}

void ProductFuser::finish(Plan& plan) {
  while (!unread_.empty()) leave_unfused(unread_.begin()->first, plan);
}

void ProductFuser::note_last_step(Plan& plan) {
  Step& step = plan.steps.back();
  for (Boundary& boundary : step.boundaries) {
    if (std::ranges::count(declined_, boundary.earlier) > 0)
      boundary.reason = BoundaryReason::Library;
  }
  declined_.clear();
  for_each_named(step, [&](int n) {
    if (unread_.contains(n)) leave_unfused(n, plan);
  });
  const Gemm* gemm = step.launches.size() == 1 ? step.launches.front().gemm() : nullptr;
  if (gemm != nullptr && can_generate(*gemm, target_))
    unread_[step.outputs.front().node] = plan.steps.size() - 1;
  const auto can_inline = [&](int n) {
    const Kind kind = graph_[n].kind();
    return kind != Kind::Call && kind != Kind::Scatter && !runs_along_rows(graph_[n], roles_[n]);
  };
  if (target_.has_mma_sync() && step.outputs.size() == 1 && !step.copies_donor() &&
      std::ranges::all_of(step.nodes, can_inline))
    makers_[step.outputs.front().node] = plan.steps.size() - 1;
}

}  // namespace vj
