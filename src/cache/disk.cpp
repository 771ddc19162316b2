#include "cache/disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/text.h"

namespace vj {
namespace {

constexpr std::string_view kSuffix = ".kernel";
constexpr int64_t kMaxEntryBytes = int64_t{256} << 20;  // a larger file is not even read
constexpr int64_t kRoomShare = 16;  // one part in this many is freed, so that few writes evict

std::error_code last_error() { return {errno, std::generic_category()}; }

std::string file_name(const std::string& key) { return key + std::string(kSuffix); }

// KEY.kernel, or for a draft KEY.kernel.NUMBER.
bool is_own_name(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != kKeyLength ||
      !name.substr(kKeyLength).starts_with(kSuffix))
    return false;
  const std::string_view rest = name.substr(kKeyLength + kSuffix.size());
  return rest.empty() || (rest.size() > 1 && rest.front() == '.' &&
                          rest.find_first_not_of("0123456789", 1) == std::string_view::npos);
}

std::string distrust(const struct stat& status) {
  if (status.st_uid != geteuid() && status.st_uid != 0) return "it belongs to another user";
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return "others can write to it, which `chmod go-w` stops";
  return {};
}

class OpenFile : NonCopyable {
 public:
  // A link is not followed, and a pipe is not waited for.
  OpenFile(int folder, const std::string& name, int mode)
      : descriptor_(openat(folder, name.c_str(), mode | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                           S_IRUSR | S_IWUSR)) {}
  ~OpenFile() {
    if (is_open()) close(descriptor_);
  }

  bool is_open() const { return descriptor_ >= 0; }

  struct stat status() const {
    struct stat found {};
    fstat(descriptor_, &found);
    return found;
  }

  // Fewer bytes if it ends first, or fails.
  std::string read(size_t bytes) const {
    std::string contents(bytes, '\0');
    contents.resize(transfer(::read, contents.data(), bytes));
    return contents;
  }

  bool write(std::string_view contents) const {
    return transfer(::write, contents.data(), contents.size()) == contents.size();
  }

 private:
  template <class Call, class Byte>
  size_t transfer(Call call, Byte* data, size_t bytes) const {
    size_t done = 0;
    while (done < bytes) {
      const ssize_t count = call(descriptor_, data + done, bytes - done);
      if (count <= 0 && (count == 0 || errno != EINTR)) break;
      done += std::max<ssize_t>(count, 0);
    }
    return done;
  }

  int descriptor_;
};

}  // namespace

bool CacheFile::is_draft() const { return !name.ends_with(kSuffix); }

CacheFolder::CacheFolder(const std::filesystem::path& path, IfAbsent if_absent) {
  std::error_code error;
  if (if_absent == IfAbsent::Create) {
    std::filesystem::create_directories(path.parent_path(), error);
    if (!error && mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) error = last_error();
  }
  descriptor_ = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  struct stat status {};
  if (descriptor_ >= 0 && fstat(descriptor_, &status) == 0) {
    trouble_ = distrust(status);
  } else if (errno != ENOENT || if_absent == IfAbsent::Create) {
    trouble_ = (error ? error : last_error()).message();
  }
}

CacheFolder::~CacheFolder() {
  if (descriptor_ >= 0) close(descriptor_);
}

Lookup CacheFolder::read(const std::string& key) const {
  if (!trouble_.empty()) return Miss::Untrusted;
  const OpenFile file(descriptor_, file_name(key), O_RDONLY);
  if (!file.is_open()) return errno == ELOOP || errno == EACCES ? Miss::Untrusted : Miss::Absent;
  const struct stat status = file.status();
  if (!S_ISREG(status.st_mode) || status.st_size > kMaxEntryBytes) return Miss::Damaged;
  if (!distrust(status).empty()) return Miss::Untrusted;
  return decode(key, file.read(status.st_size));
}

void CacheFolder::touch(const std::string& key) const {
  utimensat(descriptor_, file_name(key).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

std::string CacheFolder::write(const CacheEntry& entry) const {
  if (!trouble_.empty()) return trouble_;
  // With the time, since threads in other containers may have this one's id.
  const std::string name = file_name(entry.key);
  const std::string draft =
      strf("{}.{}{}", name, gettid(), std::chrono::system_clock::now().time_since_epoch().count());
  const OpenFile file(descriptor_, draft, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) return errno == ENOENT ? "" : last_error().message();
  if (file.write(encode(entry)) &&
      renameat(descriptor_, draft.c_str(), descriptor_, name.c_str()) == 0)
    return {};
  const std::error_code error = last_error();
  remove(draft);
  // Another process may have cleared the cache meanwhile, which is no fault.
  return error == std::errc::no_such_file_or_directory ? "" : error.message();
}

void CacheFolder::discard(const std::string& key) const { remove(file_name(key)); }

std::error_code CacheFolder::remove(const std::string& name) const {
  if (!is_own_name(name)) return std::make_error_code(std::errc::invalid_argument);
  return unlinkat(descriptor_, name.c_str(), 0) == 0 ? std::error_code{} : last_error();
}

std::vector<std::string> CacheFolder::names() const {
  std::vector<std::string> found;
  const int own = openat(descriptor_, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR* listing = own < 0 ? nullptr : fdopendir(own);
  if (listing == nullptr) return found;
  while (const dirent* item = readdir(listing)) {
    if (is_own_name(item->d_name)) found.emplace_back(item->d_name);
  }
  closedir(listing);
  return found;
}

std::optional<CacheFile> CacheFolder::look_at(const std::string& name) const {
  struct stat status {};
  if (fstatat(descriptor_, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 ||
      !S_ISREG(status.st_mode))
    return std::nullopt;
  const timespec& used = status.st_mtim;
  return CacheFile{name, status.st_size,
                   static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) * 1e-9};
}

std::vector<CacheFile> CacheFolder::files() const {
  std::vector<CacheFile> found;
  for (const std::string& name : names()) {
    if (std::optional<CacheFile> file = look_at(name)) found.push_back(std::move(*file));
  }
  std::ranges::sort(found, std::greater(), &CacheFile::used);
  return found;
}

std::vector<CacheEntry> CacheFolder::entries_named(const std::string& name, size_t most) const {
  const std::string opening = entry_opening(name);
  std::vector<CacheEntry> entries;
  for (const CacheFile& file : files()) {
    if (entries.size() == most) break;
    if (file.is_draft() || !OpenFile(descriptor_, file.name, O_RDONLY)
                                .read(kKeyLength + opening.size())
                                .ends_with(opening))
      continue;
    Lookup found = read(file.key());
    if (auto* entry = std::get_if<CacheEntry>(&found)) entries.push_back(std::move(*entry));
  }
  return entries;
}

int64_t CacheFolder::total_bytes(KnownSizes& known) const {
  KnownSizes present;
  int64_t total = 0;
  for (const std::string& name : names()) {
    if (auto remembered = known.extract(name)) {
      total += present.insert(std::move(remembered)).position->second;
    } else if (const std::optional<CacheFile> file = look_at(name)) {
      total += file->bytes;
      if (!file->is_draft()) present.emplace(name, file->bytes);
    }
  }
  known = std::move(present);
  return total;
}

void CacheFolder::trim(int64_t capacity, KnownSizes& known) const {
  if (!trouble_.empty() || total_bytes(known) <= capacity) return;
  int64_t kept = 0;
  for (const CacheFile& file : files()) {
    const int64_t limit = kept == 0 ? capacity : capacity - capacity / kRoomShare;
    kept += file.bytes;
    if (kept > limit) remove(file.name);
  }
}

}  // namespace vj
