#include "runtime/product_fusion.h"

#include "codegen/emit.h"
#include "schedule/cuda/prologues.h"
#include "schedule/loop_order.h"

namespace vj {
namespace {

constexpr size_t kMaxStepsWaited = 16;  // by a norm, for the product that it joins

// The load that a kernel adds to a float32 product, if that is all that it does and they lie alike.
// The library does that with no more rounding, and is quicker than a generated tile of such sums.
const Value* addend_of(const Kernel& kernel, int product, const Gemm& gemm) {
  const std::vector<Value>& values = kernel.values;
  if (!gemm.is_plain() || gemm.result != DType::Float32 || is_skinny(gemm) ||
      gemm.n * size_of(gemm.result) % kVectorBytes != 0 || values.size() != 3 ||
      kernel.stores.size() != 1 || kernel.stores[0].value != 2 ||
      point_count(kernel.axes) != gemm.batch * gemm.m * gemm.n)
    return nullptr;
  const auto lies_alike = [&](const Value& load) {
    return load.is_direct_load() && load.dtype == gemm.result && load.alignment >= kVectorBytes &&
           load.address == kernel.stores[0].address;
  };
  const bool adds = values[2].code == Opcode::Apply && values[2].op->algebra == Algebra::Add &&
                    values[2].dtype == gemm.result && lies_alike(values[0]) &&
                    lies_alike(values[1]);
  return adds ? &values[values[0].node == product ? 1 : 0] : nullptr;
}

}  // namespace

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

// Whether nothing but these products wants the array of their left (0) or right operand.
bool ProductFuser::are_sole_uses(std::span<const int> products, int side) const {
  const int array = array_of(graph_[products.front()].inputs[side]);
  std::set<int> views;
  for (const int n : products) views.insert(graph_[n].inputs[side]);
  views.erase(array);
  return uses_[array] == std::ssize(products) + std::ssize(views) &&
         std::ranges::all_of(views, [&](int n) { return uses_[n] == 0; });
}

// Whether the maker's results are wanted by no step from `first` up to the site's own, but as the
// left operand of its products.
bool ProductFuser::can_wait_for(const Step& maker, size_t first, const Site& site,
                                const Plan& plan) const {
  bool can = site.step - first <= kMaxStepsWaited;
  const auto note = [&](int n) { can = can && (n < 0 || !maker.makes(array_of(n))); };
  for (size_t s = first; can && s < site.step; ++s) {
    if (std::ranges::any_of(site.products, [&](int n) { return unread_.at(n) == s; })) continue;
    for_each_named(plan.steps[s], note);
    can = can && !plan.steps[s].test;
  }
  for (const int n : site.products) note(graph_[n].inputs[1]);
  for (const Value& value : site.epilogue.values) note(value.node);
  return can;
}

std::optional<Prologue> ProductFuser::hoisted(const Maker& maker, const Site& site,
                                              const Plan& plan) {
  const Gemm& gemm = gemm_of(site.products.front(), plan);
  const int operand = graph_[site.products.front()].inputs[0], array = array_of(operand);
  const Step& step = plan.steps[maker.step];
  const bool is_whole_array = gemm.batch == 1 && graph_[array].size() == gemm.m * gemm.k &&
                              (gemm.m == 1 || (!gemm.a.transposed && gemm.a.leading == gemm.k)) &&
                              steps_.strides()[operand].back() == 1;
  if (!is_skinny(gemm) || !is_whole_array || gemm.k % kLeastPiece != 0 ||
      !can_wait_for(step, maker.step + 1, site, plan))
    return std::nullopt;
  Kernel kernel =
      lower(graph_, {has_array_, steps_.strides()}, region_of(graph_, roles_, *maker.reduces));
  order_loops(kernel, graph_, roles_, steps_.strides());
  return hoisted_prologue(std::move(kernel), array, operand, !are_sole_uses(site.products, 0),
                          step.time, target_);
}

// To the left (0) or right operand of the site's products.
ProductOperand ProductFuser::ways_to(int side, const Site& site, const Plan& plan) {
  const Gemm& gemm = gemm_of(site.products.front(), plan);
  const int operand = graph_[site.products.front()].inputs[side], array = array_of(operand);
  const auto found = options_.fuse ? makers_.find(array) : makers_.end();
  const Maker* maker = found == makers_.end() ? nullptr : &found->second;
  ProductOperand ways;
  if (maker != nullptr && maker->reduces != nullptr && side == 0) {
    if (std::optional<Prologue> prologue = hoisted(*maker, site, plan))
      ways.computed.push_back(std::move(*prologue));
  }
  has_array_[array] = true;  // also for a copy, which was to be an alias
  std::vector<int> hidden;   // the views above the array may not be stored yet
  const auto hide = [&](int n) {
    if (has_array_[n]) hidden.push_back(n);
    has_array_[n] = false;
  };
  for (int n = operand; n != array; n = graph_[n].inputs[0]) hide(n);
  const auto prologues = [&](double saved_time) {
    return prologues_for(graph_, {has_array_, steps_.strides()}, operand, side == 0, saved_time,
                         target_);
  };
  if (is_skinny(gemm)) ways.loaded = prologues(0);
  if (maker != nullptr && maker->reduces == nullptr && are_sole_uses(site.products, side) &&
      could_compute(gemm, side == 0)) {
    hide(array);
    for (int n = array; maker->is_copy && graph_[n].is_view(); n = graph_[n].inputs[0]) hide(n);
    ways.computed = prologues(plan.steps[maker->step].time);
  }
  for (const int n : hidden) has_array_[n] = true;
  return ways;
}

// Epilogue i takes the first i + 1 of the products.
std::optional<FusedProduct> ProductFuser::schedule(std::vector<Kernel> epilogues,
                                                   std::span<const int> products, size_t step,
                                                   double time_alone, const Plan& plan) {
  std::vector<ProductSite> sites;
  std::vector<ProductOperand> operands(1);
  const auto is_stored = [](const ProductOperand& ways) {
    return ways.loaded.empty() && ways.computed.empty();
  };
  for (size_t i = 0; i < epilogues.size(); ++i) {
    Kernel& epilogue = epilogues[i];
    epilogue.ops = map_to_vector(epilogue.nodes, [&](int n) { return graph_[n].op; });
    operands.front() = ways_to(0, {products.first(i + 1), step, epilogue}, plan);
    operands.push_back(ways_to(1, {products.subspan(i, 1), step, epilogue}, plan));
    sites.push_back({gemm_of(products.front(), plan), std::move(epilogue)});
    if (!std::ranges::all_of(operands, is_stored)) sites.back().operands = operands;
  }
  return choose_product_schedule(sites, time_alone, target_, options_.ranks.schedule);
}

void ProductFuser::add_kernel(const FusedProduct& fused, std::span<const int> products,
                              Plan& plan) {
  const ProductSchedule& product = fused.schedule.product.value();
  std::vector<Step*> calls, makers;
  for (const int n : products.first(product.products))
    calls.push_back(&plan.steps[unread_.extract(n).mapped()]);
  for (const auto& prologue : product.prologues) {
    if (!prologue || prologue->saved_time == 0) continue;
    makers.push_back(&plan.steps[makers_.at(array_of(prologue->node())).step]);
    for (const Step::Output& output : makers.back()->outputs) makers_.erase(output.node);
  }
  std::vector<Argument> arrays = calls.front()->launches.front().arguments;
  arrays[2] = calls.back()->launches.front().arguments[1];
  plan.time += fused.schedule.cost.time - product.unfused_time;
  displaced_ = steps_.add_product(calls, makers, fused.kernel, fused.schedule,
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

  if (const Value* addend = addend_of(reader, product, gemm); addend && uses_[product] == 1) {
    steps_.add_sum_with(plan.steps[unread_.extract(product).mapped()], reader, addend->node);
    return true;
  }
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
      schedule(std::move(epilogues), products, plan.steps.size(), time_alone, plan);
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
  const size_t call = unread_.at(product);
  if (const auto plain =
          schedule({plain_epilogue(product, gemm_of(product, plan))}, products, call, 0, plan)) {
    add_kernel(*plain, products, plan);
    Step generated = steps_.finish({});
    generated.aliases = std::move(plan.steps[call].aliases);
    plan.steps[call] = std::move(generated);
    restore_aliases(call, plan);
  }
  unread_.erase(product);
}

void ProductFuser::restore_aliases(size_t after, Plan& plan) {
  if (displaced_.empty()) return;
  if (after + 1 == plan.steps.size()) plan.steps.emplace_back();
  Aliases& aliases = plan.steps[after + 1].aliases;
  aliases.insert(aliases.begin(), displaced_.begin(), displaced_.end());
  displaced_.clear();
}

void ProductFuser::finish(Plan& plan) {
  while (!unread_.empty()) leave_unfused(unread_.begin()->first, plan);
}

void ProductFuser::note_maker(const Plan& plan, const Group* group) {
  const Step& step = plan.steps.back();
  const auto is_special = [&](int n) {
    return graph_[n].kind() == Kind::Call || graph_[n].kind() == Kind::Scatter;
  };
  const auto reduces = [&](int n) { return runs_along_rows(graph_[n], roles_[n]); };
  if (!target_.has_mma_sync() || step.copies_donor() || std::ranges::any_of(step.nodes, is_special))
    return;
  if (std::ranges::none_of(step.nodes, reduces)) {
    if (step.outputs.size() == 1)
      makers_[step.outputs.front().node] = {plan.steps.size() - 1, nullptr, group == nullptr};
  } else if (group != nullptr && point_count(group->space) <= kMaxHoistedElements &&
             !roles_[group->roots.front()].in_parts()) {
    for (const Step::Output& output : step.outputs)
      makers_[output.node] = {plan.steps.size() - 1, group};
  }
}

void ProductFuser::note_last_step(Plan& plan, const Group* group) {
  const size_t last = plan.steps.size() - 1;
  for (Boundary& boundary : plan.steps[last].boundaries) {
    if (std::ranges::count(declined_, boundary.earlier) > 0)
      boundary.reason = BoundaryReason::Library;
  }
  declined_.clear();
  note_maker(plan, group);
  restore_aliases(last, plan);
  std::vector<int> read;
  for_each_named(plan.steps[last], [&](int n) { read.push_back(n); });
  for (const int n : read) {
    if (unread_.contains(n)) leave_unfused(n, plan);
  }
  const Step& step = plan.steps[last];
  const Gemm* gemm =
      step.launches.size() == 1 && step.repeats.empty() ? step.launches.front().gemm() : nullptr;
  if (gemm != nullptr && can_generate(*gemm, target_)) unread_[step.outputs.front().node] = last;
}

}  // namespace vj
