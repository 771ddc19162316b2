// Ops over the arrays of every process. A gradient is that of the sum of all the processes' losses.
// Each process builds a graph of the same form, so that their gradients' collectives pair up too.
#include "runtime/collectives.h"

#include "ops/recording.h"
#include "ops/support.h"

namespace vj {
namespace {

struct AllReduceAttributes {
  bool averages;

  VJ_ATTRIBUTES(averages)
};

struct BroadcastAttributes {
  int64_t root;

  VJ_ATTRIBUTES(root)
};

void check_joined(std::string_view op) {
  if (world.size == 0) fail(ErrorKind::Value, "{}: call vj.distributed.init() first", op);
  if (!traced_by.empty())
    fail(ErrorKind::Value, "{}: cannot be part of the function of {}", op, traced_by);
  if (is_recording && recording == nullptr)
    fail(ErrorKind::Value, "{}: cannot be part of a scan's function", op);
}

// As in "all_reduce(sum) of float32 (2, 3) on a CPU".
std::string describe_collective(std::string_view call, std::span<const Expr> xs) {
  std::string text = strf("{} of {}", call, name_of(xs[0]->dtype));
  for (const Expr& x : xs) text += strf(" {}", to_string(x->shape));
  return text + (xs[0]->device.is_cuda() ? " on a GPU" : " on a CPU");
}

Expr collective_node(Collective::Pattern pattern, int root, std::string description, Exprs parts,
                     Shape shape) {
  static constexpr Op kCollective{"collective", Kind::Collective};
  for (Expr& part : parts) part = flatten(part);
  Expr node = make_node({&kCollective, parts[0]->dtype, std::move(shape)}, parts);
  node->attachment =
      std::make_shared<CollectiveSpec>(CollectiveSpec{pattern, root, std::move(description), copy});
  recording != nullptr ? recording->collectives.push_back(node) : queue_collective(node);
  return node;
}

Expr summed_across(const Expr& x, bool averages = false) {
  return sum_across("a gradient's all_reduce", {x}, averages)[0];
}

Exprs sum_across_gradient(const Backward& b) {
  return {summed_across(b.seed, b.attributes<AllReduceAttributes>().averages)};
}

Exprs broadcast_from_gradient(const Backward& b) {
  const Expr is_root =
      full({}, b.attributes<BroadcastAttributes>().root == world.rank, DType::Bool, b.seed->device);
  return {where(is_root, summed_across(b.seed), 0)};
}

Exprs gather_across_gradient(const Backward& b) {
  return {reshape(slice(summed_across(b.seed), 0, world.rank, 1), b[0]->shape)};
}

constexpr Op kSumAcross{"all_reduce", Kind::Composite, sum_across_gradient};
constexpr Op kBroadcastFrom{"broadcast", Kind::Composite, broadcast_from_gradient};
constexpr Op kGatherAcross{"all_gather", Kind::Composite, gather_across_gradient};

Exprs totals_across(std::string_view call, const Exprs& xs, DType dtype, bool averages) {
  const ScopedMode mode(grad_enabled, false);
  Exprs parts;
  int64_t count = 0;
  for (const Expr& x : xs) {
    parts.push_back(cast(x, word_type(dtype)));
    count += x->size();
  }
  const Expr packed =
      collective_node(Collective::Pattern::Sum, 0, describe_collective(call, xs), parts, {count});
  int64_t start = 0;
  for (Expr& part : parts) {
    const Expr total = reshape(slice(packed, 0, start, part->size()), part->shape);
    start += part->size();
    part = cast(averages ? total / world.size : total, dtype);
  }
  return parts;
}

}  // namespace

Exprs sum_across(std::string_view call, const Exprs& xs, bool averages) {
  check_joined(call);
  DType dtype = xs.at(0)->dtype;
  refuse_fp8(call, dtype);
  if (averages) dtype = inexact_type(call, dtype);
  if (dtype == DType::Bool) dtype = total_type(dtype);
  Exprs totals = totals_across(call, xs, dtype, averages);
  // Not one multi-output node, whose history each result would walk in full.
  for (size_t k = 0; k < xs.size(); ++k)
    totals[k] =
        composite(kSumAcross, {xs[k]}, AllReduceAttributes{averages}, [&] { return totals[k]; });
  return totals;
}

Expr broadcast_from(const Expr& x, int64_t root) {
  check_joined("broadcast");
  check_between("broadcast", "root", root, 0, world.size - 1);
  return composite(kBroadcastFrom, {x}, BroadcastAttributes{root}, [&] {
    return collective_node(Collective::Pattern::Broadcast, static_cast<int>(root),
                           describe_collective(strf("broadcast(root={})", root), {&x, 1}), {x},
                           x->shape);
  });
}

Expr gather_across(std::string_view call, const Expr& x) {
  check_joined(call);
  Shape shape = x->shape;
  shape.insert(shape.begin(), world.size);
  return composite(kGatherAcross, {x}, {}, [&] {
    return collective_node(Collective::Pattern::Gather, 0, describe_collective(call, {&x, 1}), {x},
                           shape);
  });
}

}  // namespace vj
