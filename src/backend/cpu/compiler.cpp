// Builds CPU kernels as shared objects with the system's C++ compiler.
#include "backend/compiler.h"

#include <unistd.h>

#include <map>
#include <set>
#include <sstream>

#include "backend/cpu/process.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/templates.h"

namespace vj {
namespace {

// GCC quotes the line of a message only if it is in a file. This adds those that follow a
// directive `#line 1 "name"`.
std::string quote_lines(const std::string& log, const std::string& source) {
  constexpr std::string_view kDirective = "#line 1 \"";
  std::map<std::string, std::string> lines;  // by "name:number:"
  std::string name, line, quoted;
  int number = 0;
  for (std::istringstream text(source); std::getline(text, line);) {
    lines[strf("{}:{}:", name, ++number)] = line;
    if (!line.starts_with(kDirective)) continue;
    name = line.substr(kDirective.size(), line.size() - kDirective.size() - 1);
    number = 0;
  }
  for (std::istringstream text(log); std::getline(text, line);) {
    quoted += line + '\n';
    const auto found = lines.find(line.substr(0, line.find(':', line.find(':') + 1) + 1));
    if (found != lines.end()) quoted += strf("  {}\n", found->second);
  }
  return quoted;
}

// The folders in a list such as PATH, where an empty item is the current one.
std::vector<std::string> folders_in(const char* variable) {
  const char* list = std::getenv(variable);
  if (list == nullptr || *list == '\0') return {};
  std::vector<std::string> folders;
  std::istringstream items(strf("{}:", list));
  for (std::string item; std::getline(items, item, ':');)
    folders.push_back(item.empty() ? "." : item);
  return folders;
}

// Empty unless the program is a script, which may pass on options that no macro shows.
std::string script_of(const std::string& program) {
  for (const std::string& folder : folders_in("PATH")) {
    const std::filesystem::path path =
        std::filesystem::path(program.find('/') == std::string::npos ? folder : "") / program;
    if (access(path.c_str(), X_OK) != 0) continue;
    std::ifstream file(path);
    return file.get() == '#' ? read_file(path).value_or("") : "";
  }
  return {};
}

// Those that `text` names, and that they do.
void write_templates(std::string_view text, const TemporaryFolder& folder,
                     std::set<std::string_view>& written) {
  for (const TemplateFile& file : template_files()) {
    if (text.find(file.path) == std::string_view::npos || !written.insert(file.path).second)
      continue;
    folder.write(file.path, file.text);
    write_templates(file.text, folder, written);
  }
}

class CpuCompiler : public Compiler {
 public:
  // The predefined macros name the compiler's version and each feature of this processor.
  CpuCompiler() {
    const Finished probe = preprocess_nothing({"-dM"});
    if (!probe.succeeded) {
      fail(ErrorKind::Compile,
           "the CPU back end needs a C++20 compiler; install one or set VARJIT_CXX\n{}",
           probe.output);
    }
    if (probe.output.find("__clang__") == std::string::npos) {
      // These options stop GCC from making second copies of loops, which take a third of its
      // time and gain little.
      command_.insert(command_.end(),
                      {"--param=vect-epilogues-nomask=0", "-fno-loop-unroll-and-jam"});
    }
    identity_ = strf("{} ({})", join(command_, " "),
                     sha256(probe.output + script_of(command_.front())).substr(0, 16));
  }

  std::string target() const override { return "cpu"; }
  std::string identity() const override { return identity_; }

  // The C++ library's own folders are left out: they go with the compiler, and are slow to read.
  std::vector<std::string> include_folders() const override {
    if (!listed_) listed_ = ask_for_folders();
    std::vector<std::string> folders = folders_in("CPATH");
    for (const auto& more : {folders_in("CPLUS_INCLUDE_PATH"), *listed_})
      folders.insert(folders.end(), more.begin(), more.end());
    return folders;
  }

  Compiled compile(const KernelSource& source, const Tick& tick) const override {
    const char* libraries = source.origin.empty() ? "-nodefaultlibs" : "-Wl,--no-undefined";
    Compiled compiled{build(source, {"-shared", libraries, "-s", "-lm", "-lc", "-lgcc"}, tick)};
    if (!compiled.binary.starts_with("\177ELF")) {
      fail(ErrorKind::Compile, "{} did not compile for the CPU: {} wrote no shared library",
           source.title(), command_.front());
    }
    return compiled;
  }

  std::string assembly(const KernelSource& source, const Tick& tick) const override {
    return build(source, {"-S"}, tick);
  }

 private:
  std::string build(const KernelSource& source, std::vector<std::string> words,
                    const Tick& tick) const {
    const TemporaryFolder folder;
    if (std::set<std::string_view> written; source.origin.empty()) {
      write_templates(source.text, folder, written);
    } else {  // the user's own headers may include any
      for (const TemplateFile& file : template_files()) folder.write(file.path, file.text);
    }
    const std::string input = folder.write("kernel.cpp", source.text);
    const std::string output = folder / "kernel.so";
    words.insert(words.begin(), {"-I", folder / "", input, "-o", output});
    const Finished built = run_with(words, tick);
    const std::optional<std::string> binary = read_file(output);
    if (!built.succeeded || !binary) {
      fail(ErrorKind::Compile, "{} did not compile for the CPU:\n{}", source.title(),
           quote_lines(built.output, source.text));
    }
    return *binary;
  }

  // With -v, each folder is listed on a line that starts with a space.
  std::vector<std::string> ask_for_folders() const {
    std::istringstream lines(preprocess_nothing({"-v", "-nostdinc++"}).output);
    std::vector<std::string> folders;
    std::error_code ignored;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(' ') && std::filesystem::is_directory(line.substr(1), ignored))
        folders.push_back(line.substr(1));
    }
    return folders;
  }

  // For what the compiler says of itself, given these options.
  Finished preprocess_nothing(std::vector<std::string> words) const {
    words.insert(words.end(), {"-x", "c++", "-E", "/dev/null"});
    Unlocked unlocked;
    return run_with(words, [&] { unlocked.poll(); });
  }

  static std::string program() {
    const char* chosen = std::getenv("VARJIT_CXX");
    return chosen != nullptr && *chosen != '\0' ? chosen : "c++";
  }

  Finished run_with(const std::vector<std::string>& more, const Tick& tick) const {
    std::vector<std::string> command = command_;
    command.insert(command.end(), more.begin(), more.end());
    return run_command(std::move(command), tick);
  }

  // No contraction and no fast-math: fusion must not change a result.
  std::vector<std::string> command_{program(),
                                    "-std=c++20",
                                    "-O3",
                                    "-march=native",
#ifdef __x86_64__
                                    "-mprefer-vector-width=256",
#endif
                                    "-ffp-contract=off",
                                    "-fno-math-errno",
                                    "-fno-trapping-math",
                                    "-fno-strict-aliasing",
                                    "-fno-exceptions",
                                    "-fvisibility=hidden",
                                    "-fPIC",
                                    "-pipe"};
  std::string identity_;
  mutable std::optional<std::vector<std::string>> listed_;
};

}  // namespace

std::unique_ptr<Compiler> make_cpu_compiler() { return std::make_unique<CpuCompiler>(); }

}  // namespace vj
