#include "base/hash.h"

#include "base/host.h"

namespace vj {

std::string sha256(std::string_view data) {
  const Relocked relocked;
  return host.sha256(data);
}

}  // namespace vj
