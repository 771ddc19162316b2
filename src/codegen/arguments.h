// The argument struct of a kernel: its declaration and how to fill it, built side by side.
#pragma once

#include <bit>
#include <map>

#include "base/launch.h"
#include "base/text.h"

namespace vj {

// The second word of a Divisor, which divides a 31-bit number by multiplication (Granlund and
// Montgomery, 1994, section 4).
inline int64_t magic_of(int64_t divisor) {
  const auto size = static_cast<uint64_t>(divisor);
  const uint64_t shift = std::bit_width(size - 1);
  const uint64_t magic = shift < 32 ? (((uint64_t{1} << shift) - size) << 32) / size + 1 : 0;
  return static_cast<int64_t>(magic | shift << 32);
}

inline void add_literals(std::vector<Argument>& words, std::initializer_list<int64_t> values) {
  for (const int64_t value : values) words.push_back(Argument::literal(value));
}

class ArgumentList {
 public:
  // Declares a field named `stem` and a number, made of `words`. Returns the expression for it.
  std::string add(std::string_view type, const std::string& stem, std::vector<Argument> words) {
    const std::string name = strf("{}{}", stem, counts_[stem]++);
    declaration_ += strf("    alignas(8) {} {};\n", type, name);
    words_.insert(words_.end(), words.begin(), words.end());
    return "a." + name;
  }

  std::string add_divisor(const std::string& stem, int64_t divisor) {
    return add("Divisor", stem, {Argument::literal(divisor), Argument::literal(magic_of(divisor))});
  }

  const std::string& declaration() const { return declaration_; }
  const std::vector<Argument>& words() const { return words_; }

 private:
  std::string declaration_;
  std::vector<Argument> words_;
  std::map<std::string, int> counts_;
};

}  // namespace vj
