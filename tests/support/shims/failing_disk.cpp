// Preloaded by tests/runtime/test_cache_faults.py. It makes writing a cache entry fail as
// DISK_FAULT says, which permissions cannot do to root.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

namespace {

int draft = -1;

bool fault_is(const char* name) {
  const char* chosen = std::getenv("DISK_FAULT");
  return chosen != nullptr && std::strcmp(chosen, name) == 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names
extern "C" int openat(int folder, const char* name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const bool is_draft = creates && std::strstr(name, ".kernel.") != nullptr;
  if (is_draft && fault_is("read-only")) {
    errno = EROFS;
    return -1;
  }
  const auto file = static_cast<int>(syscall(SYS_openat, folder, name, flags, mode));
  if (is_draft) draft = file;
  return file;
}

extern "C" ssize_t write(int file, const void* data, size_t bytes) {
  if (file != draft) return syscall(SYS_write, file, data, bytes);
  draft = -1;
  syscall(SYS_write, file, data, bytes / 2);
  if (fault_is("killed")) std::raise(SIGKILL);
  errno = ENOSPC;
  return -1;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
