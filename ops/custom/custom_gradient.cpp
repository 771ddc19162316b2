#include "ops/custom/custom_gradient.h"

#include "graph/reachable.h"
#include "ops/multi_output.h"

namespace vj {
namespace {

struct FunctionAttributes {
  size_t arguments;  // that the user gave; the node's others are what the values use besides
  size_t values;
  Dims saved_values;  // for each saved node: the value that it is, or -1

  VJ_ATTRIBUTES(arguments, values, saved_values)
};

thread_local HostReads* host_reads = nullptr;

uint64_t oldest_of(const Exprs& nodes) {
  uint64_t oldest = UINT64_MAX;
  for (const Expr& node : nodes) oldest = std::min(oldest, node->id);
  return oldest;
}

bool is_among(const Node& node, const Exprs& nodes) {
  return std::ranges::count(nodes, &node, &Expr::get) > 0;
}

// Where the gradients of `values` would end if they stopped at `stops`, and at anything older. Or
// where they would if `any_edge` passed them on.
Exprs gradient_ends(const Exprs& values, const Exprs& stops, bool any_edge = false) {
  const auto has_floats = [](const Node& x) { return is_inexact(x.dtype) || x.op->multi_output; };
  const auto is_end = [&, oldest = oldest_of(stops)](const Node& x) {
    return x.id < oldest || x.kind() == Kind::Data || is_among(x, stops);
  };
  const auto flows = [&](const Edge& edge) {
    return (any_edge || edge.differentiable()) && has_floats(*edge.user) && !is_end(*edge.user);
  };
  Exprs ends;
  for (Node* node : reachable(values, flows)) {
    if (has_floats(*node) && is_end(*node)) ends.emplace_back(node);
  }
  return ends;
}

const CustomRule& rule_of(const Node& node) {
  return *static_cast<const CustomRule*>(node.attachment.get());
}

// Input 0 depends on the other arguments in a way that the graph does not show.
Exprs hidden_gradient(const Backward& b) {
  if (std::find(b.wanted.begin() + 1, b.wanted.end(), true) == b.wanted.end()) return {b.seed};
  fail(ErrorKind::Grad,
       "{}: its gradient uses values that were read to the host, or no_grad, so that cannot be "
       "differentiated again. Write it with ops or another Function, or detach what is read",
       rule_of(*b.output).name);
}

constexpr Op kHiddenDependence{"copy", Kind::Composite, hidden_gradient};

// `sources` start as the nodes that the rule has read.
Expr guard_second_gradient(const Backward& b, const Expr& gradient, const Exprs& arguments,
                           const Exprs& seeds, const Exprs& results, Exprs sources) {
  const Exprs stops = chained(arguments, seeds, results);
  const Exprs ends = gradient_ends({gradient}, stops);
  const uint64_t oldest = oldest_of(stops);
  const auto is_uploaded = [&](const Expr& x) {
    return x->evaluated() && x->id > oldest && !is_among(*x, stops);
  };
  const auto is_seed = [&](const Expr& x) { return is_among(*x, seeds); };
  const CustomRule& rule = rule_of(*b.output);
  if (rule.has_read && (rule.keeps_numbers || std::ranges::any_of(ends, is_uploaded)))
    sources.insert(sources.end(), arguments.begin(), arguments.end());
  if (std::ranges::none_of(ends, is_seed) &&
      std::ranges::any_of(gradient_ends({gradient}, stops, true), is_seed))
    sources.insert(sources.end(), seeds.begin(), seeds.end());
  if (sources.empty()) return gradient;
  Expr guarded = make_node({&kHiddenDependence, gradient->dtype, gradient->shape},
                           chained({gradient}, sources, {gradient}), gradient->device);
  guarded->attachment = b.output->attachment;
  return guarded;
}

Exprs custom_gradient(const Backward& b) {
  const auto function = b.attributes<FunctionAttributes>();
  const CustomRule& rule = rule_of(*b.output);
  Exprs arguments = arguments_of(b), saved = saved_of(b), seeds, given_seeds, results;
  for (size_t i = function.arguments; i < arguments.size(); ++i) {
    if (!b.wanted[i]) continue;
    fail(ErrorKind::Grad,
         "{}: forward uses a Var of shape {} that is not an argument, and so would get no "
         "gradient. Pass it as one, or detach it",
         rule.name, to_string(arguments[i]->shape));
  }
  arguments.resize(function.arguments);
  for (size_t i = 0; i < saved.size(); ++i) {
    if (const int64_t k = function.saved_values[i]; k >= 0)
      results.push_back(saved[i] = result_of(b, k, saved[i]));
  }
  for (size_t k = 0; k < function.values; ++k) {
    if (seeds.emplace_back(seed_of(b, k))) given_seeds.push_back(seeds.back());
  }
  HostReads read;
  Exprs gradients = rule.pull(seeds, arguments, saved);
  for (Expr& gradient : gradients) {
    if (gradient)
      gradient = guard_second_gradient(b, gradient, arguments, given_seeds, results, read.nodes);
  }
  return gradients;
}

constexpr MultiOutputOp kCustom = multi_output_op("function", custom_gradient);

}  // namespace

HostReads::HostReads() : innermost_(host_reads, this) {}

void note_read(const Expr& node) {
  if (host_reads != nullptr && is_inexact(node->dtype)) host_reads->nodes.push_back(node);
}

const CustomRule* custom_rule_in(const Op& op, const void* attachment) {
  const bool has_rule = &op == &kCustom || &op == &kHiddenDependence;
  return has_rule ? static_cast<const CustomRule*>(attachment) : nullptr;
}

bool has_user_rule(const Node& node) {
  return node.kind() == Kind::CustomGradient && node.op->name == kCustom.name;
}

Exprs with_gradient(CustomRule rule, Exprs arguments, Exprs saved, const Exprs& values,
                    const Exprs& read) {
  FunctionAttributes function{arguments.size(), values.size(), {}};
  for (const Expr& node : saved) {
    const auto found = std::ranges::find(values, node.get(), &Expr::get);
    function.saved_values.push_back(found == values.end() ? -1 : found - values.begin());
  }
  const Exprs own = arguments;
  const uint64_t oldest = oldest_of(own);
  rule.has_read = !read.empty() && may_derive_from(read, own);
  for (const Expr& end : gradient_ends(chained(values, read), own)) {
    // Under jit, a Var that is closed over gets its placeholder only once it is used.
    if (!is_among(*end, own) && (end->id < oldest || !end->evaluated())) arguments.push_back(end);
  }
  return multi_output(kCustom,
                      {std::move(arguments), std::move(saved), function,
                       std::make_shared<const CustomRule>(std::move(rule))},
                      values);
}

}  // namespace vj
