#include "cache/entry.h"

#include <charconv>

#include "base/hash.h"
#include "base/templates.h"
#include "base/text.h"

namespace vj {
namespace {

constexpr const char* kFormat = "varjit kernel 2";
constexpr char kEnd = '\0';

class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  std::string text() {
    const size_t end = rest_.find(kEnd);
    is_whole_ &= end != std::string_view::npos;
    if (!is_whole_) return {};
    return std::string(std::exchange(rest_, rest_.substr(end + 1)).substr(0, end));
  }

  template <class T>
  T number() {
    const std::string digits = text();
    T value{};
    is_whole_ &=
        std::from_chars(digits.data(), digits.data() + digits.size(), value).ec == std::errc{};
    return value;
  }

  std::vector<std::string> list() {
    std::vector<std::string> items;
    for (auto left = number<int64_t>(); left > 0 && is_whole_; --left) items.push_back(text());
    return items;
  }

  std::string_view rest() const { return rest_; }
  bool is_whole() const { return is_whole_; }

 private:
  std::string_view rest_;
  bool is_whole_ = true;
};

}  // namespace

const std::string& templates_digest() {
  static const std::string* const kDigest = [] {
    std::string all;
    for (const TemplateFile& file : template_files()) all += strf("{}\n{}\n", file.path, file.text);
    return new std::string(sha256(all));
  }();
  return *kDigest;
}

std::string cache_key(const Compiler& compiler, const KernelSource& source) {
  return sha256(join({kFormat, compiler.identity(), templates_digest(), source.text}, "\n"));
}

std::string entry_opening(const std::string& name) { return kFormat + (kEnd + name) + kEnd; }

std::string encode(const CacheEntry& entry) {
  const KernelSource& source = entry.source;
  std::string body = entry_opening(source.name);
  const auto add = [&](const auto&... fields) { ((body += strf("{}{}", fields, kEnd)), ...); };
  add(entry.key, entry.target, entry.compiler, entry.templates, entry.seconds, source.text,
      source.header, source.origin);
  for (const std::vector<std::string>* list : {&source.ops, &source.folders}) {
    add(list->size());
    for (const std::string& item : *list) add(item);
  }
  const std::optional<Resources>& resources = entry.compiled.resources;
  add(resources ? 1 : 0);
  if (resources) add(resources->registers, resources->shared_bytes, resources->spilled_bytes);
  body += entry.compiled.binary;
  return sha256(body) + body;
}

Lookup decode(const std::string& key, std::string_view bytes) {
  if (bytes.size() < kKeyLength || !bytes.starts_with(sha256(bytes.substr(kKeyLength))))
    return Miss::Damaged;
  FieldReader fields(bytes.substr(kKeyLength));
  if (fields.text() != kFormat) return Miss::OtherFormat;
  CacheEntry entry;
  KernelSource& source = entry.source;
  for (std::string* field :
       {&source.name, &entry.key, &entry.target, &entry.compiler, &entry.templates})
    *field = fields.text();
  entry.seconds = fields.number<double>();
  for (std::string* field : {&source.text, &source.header, &source.origin}) *field = fields.text();
  source.ops = fields.list();
  source.folders = fields.list();
  if (fields.number<int>() != 0) {
    entry.compiled.resources =
        Resources{fields.number<int64_t>(), fields.number<int64_t>(), fields.number<int64_t>()};
  }
  if (!fields.is_whole() || entry.key != key) return Miss::Damaged;
  entry.compiled.binary = fields.rest();
  return entry;
}

}  // namespace vj
