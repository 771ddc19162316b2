// Compiled kernels on disk, shared by processes with no lock.
//
// An entry is one file, named by its key. It is written as a draft and published by an atomic
// rename, so a process may be killed at any point. Entries are code that this user will run, so
// neither they nor the folder are used if anyone else but root could have written them.
#pragma once

#include <filesystem>
#include <unordered_map>

#include "cache/entry.h"

namespace vj {

// An entry or a draft. Nothing else in the folder is ever touched.
struct CacheFile {
  std::string name;
  int64_t bytes = 0;
  double used = 0;  // in seconds since 1970

  std::string key() const { return name.substr(0, kKeyLength); }
  bool is_draft() const;
};

// Of entries, by file name. An entry never changes, so its size need be asked only once.
using KnownSizes = std::unordered_map<std::string, int64_t>;

// The folder, held open so that the one that was checked is the one that is used. Its members
// throw nothing and need no lock, but those that read or write an entry call sha256.
class CacheFolder : NonCopyable {
 public:
  enum class IfAbsent : uint8_t { Empty, Create };

  explicit CacheFolder(const std::filesystem::path& path, IfAbsent if_absent = IfAbsent::Empty);
  ~CacheFolder();

  // Why nothing is read or written here. Empty if all is well.
  const std::string& trouble() const { return trouble_; }

  Lookup read(const std::string& key) const;
  // Counts as a use, which delays eviction.
  void touch(const std::string& key) const;
  // Returns what went wrong, or nothing.
  std::string write(const CacheEntry& entry) const;
  void discard(const std::string& key) const;

  // Most recently used first.
  std::vector<CacheFile> files() const;
  std::vector<CacheEntry> entries_named(const std::string& name, size_t most) const;
  std::error_code remove(const std::string& name) const;

  int64_t total_bytes(KnownSizes& known) const;
  // If the files pass `capacity`, removes the least recently used, and some more to make room.
  void trim(int64_t capacity, KnownSizes& known) const;

 private:
  std::vector<std::string> names() const;
  std::optional<CacheFile> look_at(const std::string& name) const;

  int descriptor_ = -1;
  std::string trouble_;
};

}  // namespace vj
