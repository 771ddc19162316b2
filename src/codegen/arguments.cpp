#include "codegen/arguments.h"

#include <bit>

#include "base/shape.h"
#include "base/text.h"

namespace vj {

std::string ArgumentList::add(std::string_view type, const std::string& stem,
                              std::vector<Argument> words) {
  const std::string name = strf("{}{}", stem, counts_[stem]++);
  declaration_ += strf("    alignas(8) {} {};\n", type, name);
  words_.insert(words_.end(), words.begin(), words.end());
  return "a." + name;
}

// Division of a 31-bit number by multiplication (Granlund and Montgomery, 1994, section 4).
std::string ArgumentList::add_divisor(const std::string& stem, int64_t divisor) {
  const auto size = static_cast<uint64_t>(divisor);
  const uint64_t shift = std::bit_width(size - 1);
  const uint64_t magic = shift < 32 ? (((uint64_t{1} << shift) - size) << 32) / size + 1 : 0;
  const auto packed = static_cast<int64_t>(magic | shift << 32);
  return add("Divisor", stem, {Argument::literal(divisor), Argument::literal(packed)});
}

KernelSource instantiate(bool cuda, std::string_view header, std::string_view name,
                         std::string_view instance, const std::string& definitions, int cluster) {
  const std::string macro = cluster > 1 ? strf("VJ_CLUSTER_KERNEL({}, ", cluster) : "VJ_KERNEL(";
  const std::string body = strf("{}{}{}, {})\n", definitions, macro, name, instance);
  const auto names = [&](DType dtype) { return body.find(info(dtype).kernel_type) != body.npos; };
  const bool complex = names(DType::Complex64) || names(DType::Complex128);
  const std::string text =
      strf("{}#include \"{}/{}.h\"\n\n{}", complex ? "#include \"common/complex.h\"\n" : "",
           cuda ? "cuda" : "cpu", header, body);
  return {std::string(name), text, std::string(header)};
}

Launch clear_scratch(int64_t bytes) {
  constexpr int kThreads = 128;  // kItemThreads, in cuda/kernel.h
  const int64_t vectors = bytes / 16;
  return {instantiate(true, "clear", "clear", "EachItem<Clear>"),
          {{Argument::Source::Scratch}, Argument::literal(vectors)},
          ceil_div(vectors, kThreads),
          kThreads};
}

}  // namespace vj
