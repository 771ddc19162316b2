#include "codegen/expressions.h"
#include "codegen/functors.h"

namespace vj {
namespace {

Expressions scalar_text(const Kernel& kernel, ArgumentList& arguments) {
  return {kernel, std::vector<std::string>(kernel.values.size()), arguments};
}

// Statements that compute every value at `position`.
std::string scalar_statements(const Kernel& kernel, const std::vector<ValueSchedule>& schedule,
                              const Expressions& text, std::string_view indent) {
  std::string source;
  for (const auto& lines : {text.checkers(), text.coordinates(false, "position")}) {
    for (const std::string& line : lines) source += strf("{}{}\n", indent, line);
  }
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Opcode code = kernel.values[v].code;
    if (code == Opcode::Constant) continue;
    const std::string definition = code == Opcode::CallResult ? "results[e]"
                                   : schedule[v].access == Access::Streaming
                                       ? strf("load_once({})", text.loaded_vector(v))
                                       : text.definition(v);
    source += strf("{}const {} v{} = {};{}\n", indent, text.type(v), v, definition, text.remark(v));
  }
  return source;
}

std::string value_method(const Kernel& prologue, const CallSchedule& schedule,
                         ArgumentList& arguments) {
  const Expressions text = scalar_text(prologue, arguments);
  const int last = static_cast<int>(prologue.values.size()) - 1;
  return strf(
      "  static VJ_INLINE {} value(const Args& a, Index position) {{\n{}    return {};\n  }}\n",
      text.type(last), scalar_statements(prologue, schedule.prologue, text, "    "),
      text.reference(last));
}

std::string finish_method(const Kernel& epilogue, const CallSchedule& schedule,
                          ArgumentList& arguments) {
  const Expressions text = scalar_text(epilogue, arguments);
  std::string declared, filled, stored;
  for (int s = 0; s < std::ssize(epilogue.stores); ++s) {
    const Store& store = epilogue.stores[s];
    declared += strf("    Vec<{}, N> out{};\n", info(store.dtype).kernel_type, s);
    filled += strf("      out{}[e] = {};\n", s, text.reference(store.value));
    stored += strf("    store_vector(out{}, {} + first);\n", s, text.output(s));
  }
  return strf(
      "  template <class T, int N>\n"
      "  static VJ_INLINE void finish(const Args& a, Index first, const Vec<T, N>& results) {{\n"
      "{}    VJ_UNROLL\n    for (int e = 0; e < N; ++e) {{\n"
      "      Index position = first + e;\n{}{}    }}\n{}  }}\n",
      declared, scalar_statements(epilogue, schedule.epilogue, text, "      "), filled, stored);
}

}  // namespace

std::string call_methods(const Kernel& prologue, const Kernel& epilogue,
                         const CallSchedule& schedule, ArgumentList& arguments) {
  const std::string value = value_method(prologue, schedule, arguments);
  return strf("\n{}\n{}", value, finish_method(epilogue, schedule, arguments));
}

}  // namespace vj
