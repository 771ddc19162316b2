#include "cache/includes.h"

#include <algorithm>
#include <set>

#include "backend/compiler.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"

namespace vj {
namespace {

namespace fs = std::filesystem;

// The lines with a `#`, from there on, and with those that continue them.
std::vector<std::string_view> directives_of(std::string_view text) {
  std::vector<std::string_view> directives;
  for (size_t start = text.find('#'); start != std::string_view::npos;) {
    size_t end = text.find('\n', start);
    while (end != std::string_view::npos && text[text.find_last_not_of('\r', end - 1)] == '\\')
      end = text.find('\n', end + 1);
    directives.push_back(text.substr(start, end - start));
    start = text.find('#', end);
  }
  return directives;
}

// What is in quotes or angle brackets, and words such as `file.h`, which a macro may put in them.
void add_names(std::string_view directive, std::set<std::string>& names) {
  constexpr std::string_view kBreaks = " \t\r\n\\\"<>(),";
  for (size_t at = directive.find_first_of(kBreaks); at != std::string_view::npos;
       at = directive.find_first_of(kBreaks, at + 1)) {
    const std::string_view rest = directive.substr(at + 1);
    const std::string_view word = rest.substr(0, rest.find_first_of(kBreaks));
    if (word.find('.') != std::string_view::npos) names.emplace(word);
    if (directive[at] != '"' && directive[at] != '<') continue;
    const size_t end = rest.find(directive[at] == '"' ? '"' : '>');
    if (end != std::string_view::npos) names.emplace(rest.substr(0, end));
  }
}

}  // namespace

bool has_includes(std::string_view text) {
  return std::ranges::any_of(directives_of(text), [](std::string_view directive) {
    return directive.find("include") != std::string_view::npos;
  });
}

std::string digest_of_includes(std::string_view text, const Target& target) {
  const std::vector<std::string> folders = compiler_for(target).include_folders();
  std::set<fs::path> tried, found;
  std::set<std::string> in_macros;  // which are looked for beside each file that may use one
  std::string digests;
  std::vector<std::pair<std::string, std::optional<fs::path>>> unread{{std::string(text), {}}};
  const auto look_for = [&](const fs::path& folder, const std::string& name) {
    const fs::path path = folder / name;
    std::error_code absent;
    if (!tried.insert(path).second || !fs::is_regular_file(path, absent)) return;
    if (!found.insert(fs::canonical(path, absent)).second) return;
    unread.emplace_back(read_file(path).value_or(""), path.parent_path());
    digests += strf("{} {}\n", sha256(unread.back().first), name);
  };
  while (!unread.empty()) {
    const auto [contents, beside] = std::move(unread.back());
    unread.pop_back();
    std::set<std::string> names;
    bool uses_macros = false;
    for (const std::string_view directive : directives_of(contents)) {
      add_names(directive, names);
      if (directive.find("define") != std::string_view::npos) add_names(directive, in_macros);
      uses_macros |= has_includes(directive) && directive.find_first_of("\"<") == std::string::npos;
    }
    if (uses_macros) names.insert(in_macros.begin(), in_macros.end());
    for (const std::string& name : names) {
      if (beside) look_for(*beside, name);
      for (const std::string& folder : folders) look_for(folder, name);
    }
  }
  return sha256(digests);
}

}  // namespace vj
