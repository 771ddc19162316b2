#include "cache/disk.h"

#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"

namespace vj {
namespace {

namespace fs = std::filesystem;

constexpr size_t kKeyLength = 64;
constexpr std::string_view kSuffix = ".kernel";
constexpr std::string_view kFormat = "varjit kernel 1";
constexpr double kSweepsPerCapacity = 128;  // so the cache is, on average, 1% over its size

struct File {
  fs::path path;
  fs::file_time_type used;
  int64_t bytes;
};

// The entries, and the drafts that killed processes left behind. Most recently used first.
std::vector<File> own_files(const fs::path& folder) {
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    if (name.find_first_not_of("0123456789abcdef") != kKeyLength ||
        name.find(kSuffix) != kKeyLength)
      continue;
    std::error_code gone;
    const File file{at->path(), at->last_write_time(gone),
                    static_cast<int64_t>(at->file_size(gone))};
    if (!gone) files.push_back(file);
  }
  std::sort(files.begin(), files.end(),
            [](const File& a, const File& b) { return a.used > b.used; });
  return files;
}

}  // namespace

fs::path DiskCache::path_of(const std::string& key) const {
  return folder_ / (key + std::string(kSuffix));
}

std::optional<CacheEntry> DiskCache::read(const std::string& key) const {
  const std::string bytes = read_file(path_of(key)).value_or("");
  if (bytes.size() < kKeyLength ||
      !bytes.starts_with(sha256(std::string_view(bytes).substr(kKeyLength)))) {
    return std::nullopt;
  }
  std::istringstream fields(bytes.substr(kKeyLength));
  CacheEntry entry;
  std::string format;
  for (std::string* field : {&format, &entry.key, &entry.name, &entry.target, &entry.source}) {
    std::getline(fields, *field, '\0');
  }
  if (!fields.good() || format != kFormat || entry.key != key) return std::nullopt;
  entry.binary = bytes.substr(kKeyLength + fields.tellg());
  return entry;
}

void DiskCache::touch(const std::string& key) const {
  std::error_code ignored;
  fs::last_write_time(path_of(key), fs::file_time_type::clock::now(), ignored);
}

bool DiskCache::write(const CacheEntry& entry) const {
  const std::string body =
      join({std::string(kFormat), entry.key, entry.name, entry.target, entry.source, entry.binary},
           std::string_view("\0", 1));
  std::error_code error;
  // Entries are code that this user will run, so nobody else may write here.
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  const fs::path draft = strf("{}.{}", path_of(entry.key).string(), gettid());
  const bool drafted = write_file(draft, sha256(body) + body);
  if (drafted) fs::rename(draft, path_of(entry.key), error);
  if (!drafted || error) {
    fs::remove(draft, error);
    return false;
  }
  // Listing a full cache takes longer than a compile. Keys are random, so they can choose which
  // writes do it with no state shared between processes.
  const double lot = static_cast<double>(std::stoul(entry.key.substr(0, 8), nullptr, 16)) / 0x1p32;
  if (lot * static_cast<double>(capacity_) <= kSweepsPerCapacity * static_cast<double>(body.size()))
    evict();
  return true;
}

void DiskCache::evict() const {
  int64_t total = 0;
  std::error_code ignored;
  for (const File& file : own_files(folder_)) {
    total += file.bytes;
    if (total > capacity_) fs::remove(file.path, ignored);
  }
}

std::vector<std::string> DiskCache::keys() const {
  std::vector<std::string> keys;
  for (const File& file : own_files(folder_)) {
    if (file.path.extension() == kSuffix) keys.push_back(file.path.stem());
  }
  return keys;
}

int64_t DiskCache::clear() const {
  int64_t removed = 0;
  for (const File& file : own_files(folder_)) removed += fs::remove(file.path) ? 1 : 0;
  return removed;
}

}  // namespace vj
