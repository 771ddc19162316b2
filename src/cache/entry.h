// A compiled kernel with all that is known of it, and its form in a file.
//
// The file is a SHA-256 of the rest, in hexadecimal, and then fields that end in a zero byte. The
// binary is last.
#pragma once

#include <variant>

#include "backend/compiler.h"

namespace vj {

struct CacheEntry {
  std::string key;  // 64 hexadecimal digits
  KernelSource source;
  std::string target;
  std::string compiler;   // its identity
  std::string templates;  // their digest
  double seconds = 0;     // that the compiler took
  Compiled compiled;
};

// Why a key has no entry.
enum class Miss : uint8_t { Absent, Damaged, OtherFormat, Untrusted };

using Lookup = std::variant<CacheEntry, Miss>;

inline constexpr size_t kKeyLength = 64;

// Of the templates in this build.
const std::string& templates_digest();
std::string cache_key(const Compiler& compiler, const KernelSource& source);

std::string encode(const CacheEntry& entry);
Lookup decode(const std::string& key, std::string_view bytes);

// What follows the checksum in each entry for a kernel of that name.
std::string entry_opening(const std::string& name);

}  // namespace vj
