#include "base/text.h"

#include <fmt/args.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace vj {

std::string vstrf(std::string_view pattern, fmt::format_args args) {
  return fmt::vformat(pattern, args);
}

std::string substitute(std::string_view pattern, const std::vector<std::string>& parts) {
  fmt::dynamic_format_arg_store<fmt::format_context> args;
  for (const std::string& part : parts) args.push_back(part);
  return vstrf(pattern, args);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

}  // namespace vj
