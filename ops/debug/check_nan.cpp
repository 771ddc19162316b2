#include "ops/debug/check_nan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>

#include "graph/origin.h"
#include "ops/support.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

// Of an element, or the worst in an array. Only for an elementwise op can a kernel tell "made".
enum Flaw : int32_t { kFinite, kInfinite, kMadeInfinite, kNan, kMadeNan };

constexpr int kNobody = -1;

bool is_nan(Flaw flaw) { return flaw >= kNan; }

Flaw flaw_of(double number) {
  return std::isnan(number) ? kNan : std::isinf(number) ? kInfinite : kFinite;
}

Expr comparable(const Expr& x) { return is_fp8(x->dtype) ? cast(x, DType::Float32) : x; }

// What the check needs of a node, taken before other threads can run.
struct Facts : NodeDetails {
  Expr value;  // if it is in memory
  uint64_t id;
  bool is_gradient;
  bool is_watched = false;          // it must be finite, or else excused
  std::vector<int> arguments = {};  // of a Composite, as far as they are in the graph
  uint64_t newest_argument = 0;     // its own steps have greater ids
};

class NanSearch {
 public:
  explicit NanSearch(const Snapshot& snapshot)
      : graph_(snapshot.graph()), device_(snapshot.nodes().back()->device) {
    const std::span<const Expr> nodes = snapshot.nodes();
    for (size_t n = 0; n < nodes.size(); ++n) {
      const Node& node = *nodes[n];
      facts_.push_back({node, graph_[n].is_input ? nodes[n] : Expr{}, node.id, node.is_gradient});
      if (graph_[n].is_input) continue;
      if (graph_[n].is_output && node.is_result) watch(n, node);
      for (const int input : graph_[n].inputs) {
        if (crosses_ops(*nodes[input], node)) watch(input, *nodes[input]);
      }
      if (node.kind() == Kind::Composite) note_arguments(node, nodes);
    }
  }

  // The message for the first watched node that is at fault, if any is.
  std::optional<std::string> run() {
    if (std::ranges::none_of(facts_, &Facts::is_watched)) return std::nullopt;
    measure();
    int first = kNobody;
    for (int n = 0; n < std::ssize(graph_); ++n) {
      const int culprit = blamed_.emplace_back(blame(n));
      if (!facts_[n].is_watched || culprit == kNobody || is_given(under_views(n))) continue;
      if (first == kNobody || facts_[n].id < facts_[first].id) first = n;
    }
    if (first == kNobody) return std::nullopt;
    return is_given(blamed_[first]) ? tell_given(under_views(first), blamed_[first])
                                    : tell_made(blamed_[first]);
  }

 private:
  bool is_given(int n) const { return graph_[n].is_input || graph_[n].kind() == Kind::Constant; }

  int under_views(int n) const {
    while (!is_given(n) && graph_[n].kind() == Kind::View) n = graph_[n].inputs[0];
    return n;
  }

  void watch(size_t n, const Node& node) {
    facts_[n].is_watched =
        (flags.check_nan || node.is_checked) && is_inexact(node.dtype) && !is_given(n);
  }

  void note_arguments(const Node& composite, std::span<const Expr> nodes) {
    Facts& facts = facts_.back();
    for (const Edge& edge : std::span(composite.inputs).first(composite.inputs.size() - 1)) {
      const auto slot = static_cast<size_t>(edge.input->slot);
      if (slot + 1 < facts_.size() && nodes[slot].get() == edge.input.get())
        facts.arguments.push_back(edge.input->slot);
      facts.newest_argument = std::max(facts.newest_argument, edge.input->id);
    }
    if (composite.inputs.size() == 1) facts.newest_argument = composite.id;
  }

  // By node, with no history.
  Exprs copy_graph() const {
    Exprs copies;
    for (size_t n = 0; n < graph_.size(); ++n) {
      const Exprs inputs = items_at(copies, graph_[n].inputs);
      if (graph_[n].is_input || graph_[n].kind() == Kind::Composite) {
        copies.push_back(graph_[n].is_input ? facts_[n].value : inputs.front());
        continue;
      }
      Node& copy = *copies.emplace_back(make_copy(graph_[n], facts_[n], inputs, device_));
      copy.is_checked = copy.is_result = false;
      copy.attachment = graph_[n].steps;
      if (copy.op->faults == Faults::Tests)
        copy.attributes = FaultTestAttributes{false};  // the original ends the step
    }
    return copies;
  }

  Expr flaws_of_elements(int n, const Exprs& copies) const {
    const auto level = [&](Flaw flaw) { return full({}, int64_t{flaw}, DType::Int32, device_); };
    const bool can_tell = graph_[n].kind() == Kind::Elementwise;
    Expr nan = level(can_tell ? kMadeNan : kNan);
    Expr infinite = level(can_tell ? kMadeInfinite : kInfinite);
    for (const int input : graph_[n].inputs) {
      if (!can_tell || !is_inexact(graph_[input].dtype)) continue;
      const Expr x = comparable(copies[input]);
      nan = where(unary("isnan", x), level(kNan), nan);
      infinite = where(unary("isfinite", x), infinite, level(kInfinite));
    }
    const Expr y = comparable(copies[n]);
    return where(unary("isfinite", y), level(kFinite), where(unary("isnan", y), nan, infinite));
  }

  bool has_flaws_of_inputs(int n) const {
    const GraphNode& node = graph_[n];
    if (node.is_input) return false;
    if (node.kind() == Kind::Call || node.op->multi_output)
      return !is_inexact(node.dtype);  // and passes them to its Results
    return node.is_view() && node.keeps_positions();
  }

  void measure() {
    Exprs worst(graph_.size()), roots;
    {
      const Exprs copies = copy_graph();  // let go before evaluating, so that their arrays are
      for (int n = 0; n < std::ssize(graph_); ++n) {
        const GraphNode& node = graph_[n];
        if (is_inexact(node.dtype) && node.size() > 0 && node.kind() != Kind::Constant &&
            node.kind() != Kind::Composite && !has_flaws_of_inputs(n))
          roots.push_back(worst[n] = max(flaws_of_elements(n, copies), {}));
      }
    }
    evaluate(roots);
    for (int n = 0; n < std::ssize(graph_); ++n) {
      const GraphNode& node = graph_[n];
      Flaw flaw = kFinite;
      if (worst[n]) {
        flaw = read_scalar<Flaw>(worst[n]);
      } else if (node.kind() == Kind::Constant && is_inexact(node.dtype)) {
        const uint64_t bits = facts_[n].bits;
        flaw = flaw_of(node.dtype == DType::Float64
                           ? std::bit_cast<double>(bits)
                           : std::bit_cast<float>(static_cast<uint32_t>(bits)));
      } else if (node.kind() == Kind::Composite || has_flaws_of_inputs(n)) {
        for (const int input : node.inputs) {
          if (flaws_[input] != kFinite)
            flaw = std::max(flaw, is_nan(flaws_[input]) ? kNan : kInfinite);
        }
      }
      flaws_.push_back(flaw);
    }
  }

  // Who made this node's worst flaw. Nobody did if it is an infinity that was given.
  int blame(int n) const {
    const Flaw flaw = flaws_[n];
    if (flaw == kFinite) return kNobody;
    if (flaw == kMadeNan || flaw == kMadeInfinite) return n;
    if (is_given(n)) return is_nan(flaw) ? n : kNobody;
    const auto has_it = [&](int input) { return flaws_[input] >= flaw; };
    int culprit = std::ranges::any_of(graph_[n].inputs, has_it) ? kNobody : n;
    for (const int input : graph_[n].inputs) {
      if (culprit == kNobody && has_it(input)) culprit = blamed_[input];
    }
    const Facts& facts = facts_[n];
    if (graph_[n].kind() != Kind::Composite || culprit == kNobody ||
        facts_[culprit].id <= facts.newest_argument)
      return culprit;
    return !is_nan(flaw) && std::ranges::any_of(facts.arguments, has_it) ? kNobody : n;
  }

  std::string who(int n) const {
    const Facts& facts = facts_[n];
    const std::string op(name_of(graph_, n));
    const Origin origin = facts.origin != nullptr ? *facts.origin : Origin{};
    const std::string within =
        origin.line.call.empty() || origin.line.call == op || origin.line.call == origin.gradient_of
            ? ""
            : strf(" (in {})", origin.line.call);
    if (!origin.gradient_of.empty())
      return strf("the gradient of {}{}", origin.gradient_of, within);
    return facts.is_gradient ? op + " in a gradient" : op + within;
  }

  std::string where_made(int n) const {
    const Origin* origin = facts_[n].origin;
    if (origin == nullptr || origin->line.number == 0)
      return "\n  Its line is known only if check_nan is on when the op is called.";
    const Line& line = origin->line;
    const std::string text = host.quote(line);
    return strf("\n  File \"{}\", line {}, in {}{}{}", line.file, line.number, line.function,
                text.empty() ? "" : "\n    ", text);
  }

  static Expr element_of(const Expr& x, const Dims& index) {
    return slice(x, map_to_vector(index, [](int64_t i) { return Range{i, 1, 1}; }));
  }

  static std::string number_in(const Expr& element) {
    const auto z = read_scalar<std::complex<double>>(cast(comparable(element), DType::Complex128));
    return is_complex(element->dtype)
               ? strf("{:.6g}{:+.6g}j", z.real(), z.imag())
               : strf("{:.6g}", std::isnan(z.real()) ? std::abs(z.real()) : z.real());
  }

  std::string tell_made(int n) const {
    const GraphNode& node = graph_[n];
    const Exprs copies = copy_graph();
    auto position = read_scalar<int64_t>(argmax(flatten(flaws_of_elements(n, copies)), {}));
    Dims index(node.shape.size());
    for (size_t d = index.size(); d-- > 0; position /= node.shape[d])
      index[d] = position % node.shape[d];
    std::string text =
        strf("{} made {} in {} of shape {}", who(n), is_nan(flaws_[n]) ? "a NaN" : "an infinity",
             name_of(node.dtype), to_string(node.shape));
    if (!index.empty()) text += ", first at " + to_string(index);
    if (node.kind() == Kind::Elementwise) {
      std::vector<std::string> operands;
      for (const int input : node.inputs)
        operands.push_back(number_in(element_of(broadcast_to(copies[input], node.shape), index)));
      text += strf(": {}({}) = {}", node.op->name, join(operands, ", "),
                   number_in(element_of(copies[n], index)));
    }
    return text + where_made(n);
  }

  std::string tell_given(int n, int input) const {
    std::string text =
        strf("{} was given a NaN, in {} of shape {}{}", who(n), name_of(graph_[input].dtype),
             to_string(graph_[input].shape), where_made(n));
    if (facts_[input].origin == nullptr || where_made(input) == where_made(n)) return text;
    return text + "\nThat array comes from" + where_made(input);
  }

  const Graph graph_;
  const Device device_;
  // By node.
  std::vector<Facts> facts_;
  std::vector<Flaw> flaws_;
  std::vector<int> blamed_;
};

}  // namespace

void check_for_nans(const Snapshot& snapshot) {
  const ScopedMode no_gradients(grad_enabled, false), as_given(widen_floats, false);
  const ScopedMode same_epoch(current_epoch, current_epoch);
  const std::optional<std::string> message = NanSearch(snapshot).run();
  if (!message) return;
  // So that the values can be looked at, with the flag off.
  for (const Expr& node : snapshot.nodes()) node->is_checked = false;
  fail(ErrorKind::Nan, "check_nan: {}", *message);
}

}  // namespace vj
