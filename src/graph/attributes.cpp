#include "graph/attributes.h"

#include <algorithm>

namespace vj {

std::string Attributes::label(std::string_view names, std::vector<std::string> values) {
  for (std::string& value : values) {
    const std::string_view name = names.substr(0, names.find(", "));
    value = strf("{}={}", name, value);
    names.remove_prefix(std::min(names.size(), name.size() + 2));
  }
  return join(values, ", ");
}

}  // namespace vj
