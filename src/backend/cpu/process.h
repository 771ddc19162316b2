// Temporary folders and child processes, for the CPU compiler.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "backend/compiler.h"

namespace vj {

class TemporaryFolder : NonCopyable {
 public:
  TemporaryFolder();
  ~TemporaryFolder();

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  std::filesystem::path write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

struct Finished {
  bool succeeded;
  std::string output;  // with its error output
};

// No shell is involved. If `tick` throws, the command and all that it has started are ended.
Finished run_command(std::vector<std::string> command, const Tick& tick);

}  // namespace vj
