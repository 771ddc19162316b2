#include "backend/cpu/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/files.h"

namespace vj {
namespace {

constexpr int kWaitMilliseconds = 5;
constexpr int kWaitsBeforeKilling = 40;  // in which a compiler deletes its temporary files

// The leader of a process group.
class Child : NonCopyable {
 public:
  explicit Child(pid_t id)
      : id_(id), descriptor_(static_cast<int>(syscall(SYS_pidfd_open, id, 0))) {}

  ~Child() {
    if (!has_ended_) kill(-id_, SIGTERM);
    for (int waits = 0; !has_ended_ && !ends_soon(); ++waits) {
      if (waits == kWaitsBeforeKilling) kill(-id_, SIGKILL);
    }
    close(descriptor_);
  }

  // A program that ignores SIGCHLD gets no status, which then counts as success.
  bool ends_soon() {
    pollfd end{descriptor_, POLLIN, 0};
    poll(&end, 1, kWaitMilliseconds);
    return has_ended_ = waitpid(id_, &status_, WNOHANG) != 0;
  }

  int status() const { return status_; }

 private:
  pid_t id_;
  int descriptor_;  // becomes readable when the process ends
  int status_ = 0;
  bool has_ended_ = false;
};

}  // namespace

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  std::string pattern = std::filesystem::temp_directory_path(error) / "varjit-XXXXXX";
  if (error || mkdtemp(pattern.data()) == nullptr) {
    fail(ErrorKind::Compile, "cannot make a temporary folder for a CPU kernel ({}); set TMPDIR",
         error ? error.message() : std::strerror(errno));
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(std::string_view name,
                                             std::string_view contents) const {
  std::filesystem::path file = path_ / name;
  std::error_code reported_below;
  std::filesystem::create_directories(file.parent_path(), reported_below);
  if (!write_file(file, contents)) {
    fail(ErrorKind::Compile, "cannot write {}: {}", file.string(), std::strerror(errno));
  }
  return file;
}

Finished run_command(std::vector<std::string> command, const Tick& tick) {
  const TemporaryFolder folder;
  const std::string log = folder / "log";
  std::vector<char*> argv = map_to_vector(command, [](std::string& word) { return word.data(); });
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // In a group of its own, it misses a Ctrl-C that the program may choose to outlive.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t id = 0;
  const int error = posix_spawnp(&id, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {false, strf("{}: {}", command[0], std::strerror(error))};

  Child child(id);
  while (!child.ends_soon()) tick();
  std::string output = read_file(log).value_or("");
  if (const int status = child.status(); WIFSIGNALED(status))
    output += strf("{} was ended by signal {}\n", command[0], WTERMSIG(status));
  return {child.status() == 0, std::move(output)};
}

}  // namespace vj
