// Compiled kernels on disk, shared by processes with no lock.
//
// An entry is one file, named by its key and published by an atomic rename. It starts with a
// checksum of the rest, so one that is damaged or of another format is simply missing.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace vj {

struct CacheEntry {
  std::string key;  // 64 hexadecimal digits
  std::string name;
  std::string target;
  std::string source;
  std::string binary;
};

class DiskCache {
 public:
  DiskCache(std::filesystem::path folder, int64_t capacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  const std::filesystem::path& folder() const { return folder_; }

  std::optional<CacheEntry> read(const std::string& key) const;
  // Counts as a use, which delays eviction.
  void touch(const std::string& key) const;
  // Now and then evicts the least recently used entries. False if the folder cannot be written.
  bool write(const CacheEntry& entry) const;

  // Most recently used first.
  std::vector<std::string> keys() const;
  // Removes only the cache's own files. Returns how many.
  int64_t clear() const;

 private:
  std::filesystem::path path_of(const std::string& key) const;
  void evict() const;

  std::filesystem::path folder_;
  int64_t capacity_;  // in bytes
};

}  // namespace vj
