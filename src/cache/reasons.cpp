#include "cache/reasons.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/text.h"

namespace vj {
namespace {

constexpr size_t kMostCompared = 32;
constexpr size_t kKeyDigits = 12;

using SourceLines = std::vector<std::string>;

SourceLines lines_of(const std::string& text) {
  SourceLines lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream >> std::ws, line);) lines.push_back(line);
  return lines;
}

SourceLines without(SourceLines lines, const SourceLines& others) {
  const std::set<std::string> known(others.begin(), others.end());
  std::erase_if(lines, [&](const std::string& line) { return known.contains(line); });
  return lines;
}

// What a change in a generated line means, by how the line starts. The first that applies is told.
constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kMeanings{{
    {"// Included files:", "it includes other headers"},
    {"// Ops:", "it has other ops"},
    {"using Index", "its indices have another width"},
    {"using Tile", "its sizes or alignment call for another schedule"},
    {"", "it has other dtypes, layouts or parameters"},
}};

std::string difference(const CacheEntry& older, const SourceLines& now) {
  const SourceLines then = lines_of(older.source.text);
  const SourceLines added = without(now, then), dropped = without(then, now);
  for (const auto& [start, meaning] : kMeanings) {
    const auto first = [start = start](const SourceLines& lines) {
      const auto at =
          std::ranges::find_if(lines, [&](const auto& l) { return l.starts_with(start); });
      return at == lines.end() ? "(no such line)" : *at;
    };
    if (first(added) == first(dropped)) continue;
    return strf("{} than {}\n    was: {}\n    now: {}",
                older.source.origin.empty() || !start.empty()
                    ? meaning
                    : "it has other text, dtypes or ranks",
                older.key.substr(0, kKeyDigits), first(dropped), first(added));
  }
  return strf("its lines are in another order than those of {}", older.key.substr(0, kKeyDigits));
}

std::string why_absent(const CacheFolder& folder, const Compiler& compiler,
                       const KernelSource& source) {
  std::vector<CacheEntry> namesakes = folder.entries_named(source.name, kMostCompared);
  for (const CacheEntry& other : namesakes) {
    if (other.source.text != source.text) continue;
    if (other.target != compiler.target()) return "the cache has it only for " + other.target;
    if (other.templates != templates_digest()) return "another version of varjit built its entry";
    if (other.compiler != compiler.identity())
      return "another compiler, or one for another processor, built its entry: " + other.compiler;
  }
  std::erase_if(namesakes, [&](const CacheEntry& other) {
    return other.target != compiler.target() || other.source.text == source.text;
  });
  if (namesakes.empty()) return "the cache has no kernel of this name for this target";
  const SourceLines now = lines_of(source.text);
  const auto distance = [&](const CacheEntry& other) {
    return without(now, lines_of(other.source.text)).size();
  };
  return difference(*std::ranges::min_element(namesakes, {}, distance), now);
}

}  // namespace

std::string why_compiled(const CacheFolder& folder, const Compiler& compiler,
                         const KernelSource& source, Miss miss) {
  if (!folder.trouble().empty()) return "the cache's folder is unusable";
  if (miss == Miss::Absent) return why_absent(folder, compiler, source);
  return miss == Miss::Untrusted ? "someone else could have written its entry"
                                 : "its entry is damaged";
}

}  // namespace vj
