#include "codegen/instantiate.h"

#include "base/text.h"

namespace vj {

KernelSource instantiate(bool cuda, std::string_view header, std::string_view name,
                         std::string_view instance, const std::string& definitions, int cluster) {
  const std::string macro = cluster > 1 ? strf("VJ_CLUSTER_KERNEL({}, ", cluster) : "VJ_KERNEL(";
  const std::string body = strf("{}{}{}, {})\n", definitions, macro, name, instance);
  const auto names = [&](DType dtype) { return body.find(info(dtype).kernel_type) != body.npos; };
  const bool complex = names(DType::Complex64) || names(DType::Complex128);
  const std::string text =
      strf("{}#include \"{}/{}.h\"\n\n{}", complex ? "#include \"common/complex.h\"\n" : "",
           cuda ? "cuda" : "cpu", header, body);
  return {.name = std::string(name),
          .text = text,
          .header = std::string(header),
          .instance = std::string(instance)};
}

Launch each_item(bool cuda, std::string_view header, std::string_view name,
                 std::string_view instance, int64_t items) {
  KernelSource source = instantiate(cuda, "kernel", name, strf("EachItem<{}>", instance),
                                    strf("#include \"common/{}.h\"\n\n", header));
  source.header = header;
  Launch launch{std::move(source)};
  launch.threads = cuda ? kItemThreads : 1;
  launch.blocks = ceil_div(items, launch.threads);
  return launch;
}

Launch clear_memory(bool cuda, Argument memory, int64_t bytes) {
  const int64_t vectors = ceil_div(bytes, kVectorBytes);
  Launch launch = each_item(cuda, "clear", "clear", "Clear", vectors);
  launch.arguments = {memory, Argument::literal(vectors)};
  launch.work = vectors;
  return launch;
}

}  // namespace vj
