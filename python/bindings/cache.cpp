// The files of the kernel cache. varjit/cache.py decides what to do with them.
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "base/host.h"
#include "bindings/bindings.h"
#include "cache/kernels.h"

namespace vj {
namespace {

using namespace py::literals;

constexpr std::array<const char*, 4> kMisses{"absent", "damaged", "outdated", "untrusted"};

CacheEntry existing_entry(const std::string& key) {
  Lookup found = CacheFolder(disk_cache.folder).read(key);
  if (auto* entry = std::get_if<CacheEntry>(&found)) return std::move(*entry);
  fail(ErrorKind::Value, "cache: the entry {} is gone", key);
}

// Its fields, or a word for why there is none.
py::object read_entry(const std::string& key) {
  const Lookup found = CacheFolder(disk_cache.folder).read(key);
  if (const Miss* miss = std::get_if<Miss>(&found))
    return py::str(kMisses[static_cast<size_t>(*miss)]);
  const auto& entry = std::get<CacheEntry>(found);
  const py::object ops = py::cast(map_to_vector(entry.source.ops, from_text));
  py::dict fields("key"_a = entry.key, "name"_a = from_text(entry.source.name),
                  "ops"_a = py::tuple(ops), "target"_a = from_text(entry.target),
                  "compiler"_a = from_text(entry.compiler), "compile_seconds"_a = entry.seconds,
                  "outdated"_a = entry.templates != templates_digest(),
                  "source"_a = from_text(entry.source.text));
  const std::optional<Resources>& resources = entry.compiled.resources;
  const auto add = [&](const char* name, int64_t Resources::*field) {
    fields[name] = resources ? py::cast(*resources.*field) : py::none();
  };
  add("registers", &Resources::registers);
  add("shared_bytes", &Resources::shared_bytes);
  add("spilled_bytes", &Resources::spilled_bytes);
  return fields;
}

// It is not stored, being several times the binary's size, so the kernel is compiled again.
py::str assembly_of(const std::string& key) {
  const CacheEntry entry = existing_entry(key);
  const Compiler& compiler = compiler_for(parse_target(entry.target));
  if (cache_key(compiler, entry.source) != key) {
    fail(ErrorKind::Value,
         "cache: another compiler or version of varjit built {:.12}, so only its "
         "source and machine code can be shown",
         key);
  }
  std::string text;
  {
    Unlocked unlocked;
    text = compiler.assembly(entry.source, [&] { unlocked.poll(); });
  }
  return from_text(text);
}

}  // namespace

void bind_cache(py::module_& m) {
  m.def("_open_cache", [](const std::filesystem::path& folder, int64_t capacity) {
    disk_cache = {folder, capacity};
  });
  m.def("_cache_folder", [] { return disk_cache.folder; });
  m.def("_cache_capacity", [] { return disk_cache.capacity; });
  m.def("_cache_trouble", [] { return CacheFolder(disk_cache.folder).trouble(); });
  m.def("_cache_files", [] {
    py::list files;
    for (const CacheFile& file : CacheFolder(disk_cache.folder).files())
      files.append(py::make_tuple(file.name, file.key(), file.is_draft(), file.bytes, file.used));
    return files;
  });
  m.def("_cache_remove", [](const std::string& name) {
    return CacheFolder(disk_cache.folder).remove(name).value();
  });
  m.def("_cache_read", read_entry);
  m.def("_cache_binary",
        [](const std::string& key) { return py::bytes(existing_entry(key).compiled.binary); });
  m.def("_cache_assembly", assembly_of);
  m.def("_cache_key", [](std::string_view target, std::string text) {
    return cache_key(compiler_for(parse_target(target)), {.text = std::move(text)});
  });
}

}  // namespace vj
