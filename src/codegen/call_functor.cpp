#include "codegen/expressions.h"
#include "codegen/functors.h"
#include "codegen/generate.h"
#include "schedule/access.h"

namespace vj {
namespace {

Expressions scalar_text(const Kernel& kernel, const Graph& graph, ArgumentList& arguments) {
  return {kernel, graph, std::vector<std::string>(kernel.values.size()), false, arguments};
}

// Statements that compute every value at `position`. With `once`, no element is wanted again soon.
std::string scalar_statements(const Kernel& kernel, const Expressions& text,
                              std::string_view indent, bool once) {
  std::string source;
  for (const std::string& line : text.coordinates(false, "position"))
    source += strf("{}{}\n", indent, line);
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& value = kernel.values[v];
    if (value.code == Value::Code::Constant) continue;
    const bool streams = once && value.is_direct_load() && value.address.steps.back() == 1;
    const std::string definition = value.code == Value::Code::Given ? "given[lane]"
                                   : streams ? strf("load_once({})", text.loaded_pack(v, false))
                                             : text.definition(v);
    source += strf("{}const {} v{} = {};{}\n", indent, text.type(v), v, definition, text.remark(v));
  }
  return source;
}

std::string value_method(const Kernel& input, const Graph& graph, ArgumentList& arguments) {
  const Expressions text = scalar_text(input, graph, arguments);
  const int last = static_cast<int>(input.values.size()) - 1;
  return strf(
      "  static VJ_INLINE {} value(const Args& a, Index position) {{\n{}    return {};\n  }}\n",
      text.type(last), scalar_statements(input, text, "    ", true), text.reference(last));
}

std::string finish_method(const Kernel& users, const Graph& graph, ArgumentList& arguments) {
  const Expressions text = scalar_text(users, graph, arguments);
  std::string declared, filled, stored;
  for (int s = 0; s < std::ssize(users.stores); ++s) {
    const Store& store = users.stores[s];
    declared += strf("    Lanes<{}, N> pack{};\n", info(graph[store.node].dtype).kernel_type, s);
    filled += strf("      pack{}[lane] = {};\n", s, text.reference(store.value));
    stored += strf("    store_pack(pack{}, {} + first);\n", s, text.output(s));
  }
  return strf(
      "  template <class T, int N>\n"
      "  static VJ_INLINE void finish(const Args& a, Index first, const Lanes<T, N>& given) {{\n"
      "{}    VJ_UNROLL\n    for (int lane = 0; lane < N; ++lane) {{\n"
      "      Index position = first + lane;\n{}{}    }}\n{}  }}\n",
      declared, scalar_statements(users, text, "      ", false), filled, stored);
}

}  // namespace

CallFunctor write_call_functor(const Kernel& input, const Kernel& users, const Graph& graph) {
  ArgumentList arguments;
  const std::string value = value_method(input, graph, arguments);
  const std::string finish = finish_method(users, graph, arguments);
  std::vector<int> nodes = input.nodes;
  nodes.insert(nodes.end(), users.nodes.begin(), users.nodes.end());
  const bool wide = needs_wide_index(input) || needs_wide_index(users);
  return {strf("// Ops: {}\nusing Index = {};\n\nstruct Functor {{\n  struct Args {{\n{}  }};\n\n"
               "{}\n{}}};\n\n",
               join(op_names(graph, nodes), " "), wide ? "i64" : "i32", arguments.declaration(),
               value, finish),
          arguments.words(), name_suffix(graph, nodes)};
}

}  // namespace vj
