// String formatting. One out-of-line call into fmt keeps its templates out of every other object.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/algorithms.h"

namespace vj {

std::string vstrf(std::string_view pattern, fmt::format_args args);

template <class... Args>
std::string strf(std::string_view pattern, const Args&... args) {
  return vstrf(pattern, fmt::make_format_args(args...));
}

// Replaces {0}, {1} ... in `pattern` by the parts.
std::string substitute(std::string_view pattern, const std::vector<std::string>& parts);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// As in "v1, v4", for the prefix "v".
template <class Numbers>
std::string list_numbers(const Numbers& numbers, std::string_view prefix = "") {
  return join(map_to_vector(numbers, [&](int64_t n) { return strf("{}{}", prefix, n); }), ", ");
}

}  // namespace vj
