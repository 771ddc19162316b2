// Hashes: a strong one for the disk cache, a quick one for tables in memory.
#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "base/shape.h"

namespace vj {

// SHA-256 (FIPS 180-4) as 64 hexadecimal digits.
std::string sha256(std::string_view data);

struct DimsHash {
  size_t operator()(const Dims& words) const {
    uint64_t hash = words.size();
    for (const int64_t word : words) {
      hash = (std::rotl(hash, 23) ^ static_cast<uint64_t>(word)) * 0x9e3779b97f4a7c15;
    }
    return hash ^ (hash >> 32);
  }
};

}  // namespace vj
