// The argument struct of a kernel: its declaration and how to fill it, built side by side.
#pragma once

#include <map>

#include "base/launch.h"

namespace vj {

class ArgumentList {
 public:
  // Declares a field named `stem` and a number, made of `words`. Returns the expression for it.
  std::string add(std::string_view type, const std::string& stem, std::vector<Argument> words);

  std::string add_divisor(const std::string& stem, int64_t divisor);

  const std::string& declaration() const { return declaration_; }
  const std::vector<Argument>& words() const { return words_; }

 private:
  std::string declaration_;
  std::vector<Argument> words_;
  std::map<std::string, int> counts_;
};

}  // namespace vj
