// A mapped loop is one loop over the mapped body. Where the items differ in their conditions, it
// goes on while any is active, and leaves the others as they are.
#include "ops/loops/tracer.h"

namespace vj {
namespace {

class LoopMapper {
 public:
  explicit LoopMapper(const MappedCall& m)
      : m_(m),
        loop_(loop_of(m.node, map_to_vector(m.inputs, &Mapped::value))),
        carries_(loop_.carries.size()),
        sliced_(carries_ + loop_.slices.size()),
        is_batched_(map_to_vector(m.inputs, &Mapped::is_batched)) {
    is_batched_.pop_back();
  }

  // A carry is batched if any step would make it so.
  std::vector<Mapped> run() && {
    while (true) {
      if (is_masked()) std::fill_n(is_batched_.begin(), carries_, true);
      if (std::optional<std::vector<Mapped>> outputs = attempt()) return std::move(*outputs);
    }
  }

 private:
  bool is_masked() const {
    return loop_.count ? is_batched_.back()
                       : loop_.steps.kind == LoopSteps::Kind::While && is_batched_.front();
  }

  Expr add_input(LoopTracer& tracer, size_t i) const {
    if (i < carries_) return tracer.add_carry(is_batched_[i] ? m_.stacked(i) : m_[i].value);
    if (i >= sliced_) return m_[i].value;
    return tracer.add_slice(is_batched_[i] ? move_axis(m_[i].value, 0, 1) : m_[i].value);
  }

  Expr active_items(LoopTracer& tracer, const Exprs& inputs) const {
    if (loop_.count)
      return binary("less", tracer.add_slice(iota(loop_.steps.length, loop_.device)), loop_.count);
    Dims within = all_axes(inputs.front()->rank());
    within.erase(within.begin());
    return within.empty() ? inputs.front() : any(inputs.front(), {within});
  }

  static Expr if_active(const Expr& active, const Expr& x, const Operand& otherwise) {
    return where(lay_along(active, 0, x->rank()), x, otherwise);
  }

  // An item that has stopped must raise no error, and put no NaN in a gradient. So it repeats the
  // work of an active one, or in a cheap body has its gradients dropped.
  std::vector<Mapped> step(const Exprs& inputs, const Expr& active) const {
    const bool gates = active && loop_.body->is_cheap;
    const bool is_harmless = !grad_enabled && !loop_.body->can_fail;
    const Expr model = active && !gates && !is_harmless ? flatten(argmax(active, {})) : Expr{};
    const Expr is_active = make_placeholder(DType::Bool, {}, loop_.device);
    Batches batches;
    if (gates) batches.emplace_back(is_active, active);
    Exprs items;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Expr& x = inputs[i];
      const Expr item = is_batched_[i] ? placeholder_for_slice(*x) : x;
      if (is_batched_[i])
        batches.emplace_back(item, model ? if_active(active, x, gather(detach(x), model, 0)) : x);
      items.push_back(gates ? gated(item, is_active) : item);
    }
    return map_nodes(loop_.body->graph.instantiate(std::move(items)), batches, m_.size);
  }

  // Unset if it finds another carry that is batched.
  std::optional<std::vector<Mapped>> attempt() {
    LoopTracer tracer("vmap", loop_.steps,
                      loop_.count && is_masked() ? max(loop_.count, {}) : loop_.count);
    Exprs inputs, carries, rows;
    for (size_t i = 0; i < sliced_ + loop_.wholes.size(); ++i)
      inputs.push_back(add_input(tracer, i));
    const Expr active = is_masked() ? active_items(tracer, inputs) : Expr{};
    std::vector<Mapped> results = step(inputs, active);
    bool is_settled = true;
    for (size_t k = 0; k < results.size(); ++k) {
      Mapped& result = results[k];
      if (k < carries_ && result.is_batched && !is_batched_[k])
        is_batched_[k] = true, is_settled = false;
      if (active || (k < carries_ && is_batched_[k])) result = stacked_items(result, m_.size);
      if (active)
        result = as_sparse(if_active(active, result.value,
                                     k < carries_ ? inputs[k] : full_like(result.value, false)));
      (k < carries_ ? carries : rows).push_back(result.value);
    }
    if (!is_settled) return std::nullopt;

    const Exprs outputs = run_with_stacks(std::move(tracer).finish(carries, rows));
    std::vector<Mapped> mapped;
    for (size_t k = 0; k < outputs.size(); ++k) {
      const bool is_batched =
          k < results.size() ? results[k].is_batched : is_batched_[k - results.size()];
      mapped.emplace_back(is_batched && k >= carries_ ? move_axis(outputs[k], 1, 0) : outputs[k],
                          is_batched);
    }
    return mapped;
  }

  const MappedCall& m_;
  TracedLoop loop_;
  size_t carries_, sliced_;       // of its arguments; the second counts the carries too
  std::vector<bool> is_batched_;  // by argument
};

}  // namespace

std::vector<Mapped> map_loop(const MappedCall& m) { return LoopMapper(m).run(); }

}  // namespace vj
