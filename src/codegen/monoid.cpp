#include "codegen/monoid.h"

#include <unordered_map>

#include "base/hash.h"
#include "codegen/expressions.h"
#include "ir/lower.h"

namespace vj {
namespace {

std::string literal_of(const Node& constant) {
  const std::string_view type = info(constant.dtype).kernel_type;
  if (constant.dtype == DType::Float32) {
    const auto bits = static_cast<uint32_t>(constant.bits);
    return strf("bit_cast<f32>({:#x}U /* {} */)", bits, std::bit_cast<float>(bits));
  }
  if (constant.dtype == DType::Float64)
    return strf("bit_cast<f64>({:#x}ULL /* {} */)", constant.bits,
                std::bit_cast<double>(constant.bits));
  return strf("static_cast<{}>({}ULL)", type, constant.bits);
}

// As a compiler lays out the fields, and then the flag.
int size_of_state(std::vector<DType> fields) {
  fields.push_back(kStateFlag);
  int64_t bytes = 0, alignment = 1;
  for (const DType field : fields) {
    bytes = (ceil_div(bytes, size_of(field)) + 1) * size_of(field);
    alignment = std::max<int64_t>(alignment, size_of(field));
  }
  return static_cast<int>(round_up(bytes, alignment));
}

}  // namespace

const MonoidSource& write_monoid(const MonoidTrace& trace) {
  std::unordered_map<const Node*, Typed> texts;
  const auto name = [&](const Node& node, std::string text) {
    texts[&node] = {std::string(info(node.dtype).kernel_type), std::move(text)};
  };
  std::vector<DType> fields;
  std::vector<Expr> results(trace.results.begin(), trace.results.end());
  results.insert(results.end(), trace.carried.begin(), trace.carried.end());
  std::string body = "  struct State {\n";
  for (size_t i = 0; i < results.size(); ++i) {
    const Node& later = i < trace.right.size() ? *trace.right[i] : *results[i];
    if (i < trace.left.size()) name(*trace.left[i], strf("x.at{}", i));
    name(later, strf("y.at{}", i));
    fields.push_back(later.dtype);
    body += strf("    {} at{};\n", info(later.dtype).kernel_type, i);
  }
  const int bytes = size_of_state(fields);
  body += strf(
      "    {} present;\n  }};\n  static_assert(sizeof(State) == {});\n\n"
      "  template <class T>\n  static VJ_INLINE T identity() {{\n    return {{}};\n  }}\n\n"
      "  VJ_INLINE State operator()(const State& x, const State& y) const {{\n",
      info(kStateFlag).kernel_type, bytes);

  int count = 0;
  for (const Node* node : trace.steps) {
    if (node->kind() == Kind::Constant) {
      name(*node, literal_of(*node));
    } else if (node->kind() == Kind::Elementwise) {
      std::vector<Typed> operands;
      for (const Edge& edge : node->inputs) operands.push_back(texts.at(edge.input.get()));
      body += strf("    const {} v{} = {};  // {}\n", info(node->dtype).kernel_type, count,
                   apply_formula(node->op->formula, node->dtype, computed_in(*node), operands),
                   node->op->name);
      name(*node, strf("v{}", count++));
    } else {
      name(*node, texts.at(node->inputs.back().input.get()).text);
    }
  }
  body += "    return {\n";
  for (size_t i = 0; i < results.size(); ++i)
    body += strf("        if_present(x, y, x.at{0}, y.at{0}, {1}),\n", i,
                 texts.at(results[i].get()).text);
  body += "        x.present | y.present};\n  }\n";

  static auto* sources = new std::unordered_map<std::string, MonoidSource>;
  const auto [at, is_new] = sources->try_emplace(body);
  if (is_new) {
    const std::string title = strf("Join{}", std::stoull(sha256(body).substr(0, 10), nullptr, 16));
    at->second = {title, strf("struct {} {{\n{}}};\n\n", title, body), bytes};
  }
  return at->second;
}

}  // namespace vj
