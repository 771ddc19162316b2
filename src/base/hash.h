// Hashes: a strong one for the disk cache, a quick one for tables in memory.
#pragma once

#include <bit>
#include <span>

#include "base/host.h"
#include "base/shape.h"

namespace vj {

// As 64 hexadecimal digits. The host computes it, so this is not for the core's worker threads.
inline std::string sha256(std::string_view data) {
  const Relocked relocked;
  return host.sha256(data);
}

// For tables that are keyed by any sequence of words, and searched with any other.
struct DimsHash {
  using is_transparent = void;

  size_t operator()(std::span<const int64_t> words) const {
    const auto mix = [](uint64_t hash, uint64_t word) {
      return (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15;
    };
    uint64_t even = words.size(), odd = 0;  // two chains, whose multiplications overlap
    for (size_t i = 1; i < words.size(); i += 2) {
      even = mix(even, words[i - 1]);
      odd = mix(odd, words[i]);
    }
    const uint64_t hash = mix(mix(even, odd), words.empty() ? 0 : words.back());
    return hash ^ (hash >> 32);
  }
};

}  // namespace vj
