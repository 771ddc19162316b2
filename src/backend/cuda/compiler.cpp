// Builds CUDA kernels with NVRTC.
#include "backend/compiler.h"

#include <nvrtc.h>

#include <charconv>
#include <filesystem>

#include "backend/library.h"
#include "base/host.h"
#include "base/templates.h"

namespace vj {
namespace {

struct Nvrtc {
  Library library{host.locate("nvrtc")};
  VJ_SYMBOL(nvrtcVersion);
  VJ_SYMBOL(nvrtcGetErrorString);
  VJ_SYMBOL(nvrtcCreateProgram);
  VJ_SYMBOL(nvrtcDestroyProgram);
  VJ_SYMBOL(nvrtcCompileProgram);
  VJ_SYMBOL(nvrtcGetProgramLogSize);
  VJ_SYMBOL(nvrtcGetProgramLog);
  VJ_SYMBOL(nvrtcGetCUBINSize);
  VJ_SYMBOL(nvrtcGetCUBIN);
  VJ_SYMBOL(nvrtcGetPTXSize);
  VJ_SYMBOL(nvrtcGetPTX);
};

// NVRTC hands over bytes by a pair of calls.
using GetSize = nvrtcResult(nvrtcProgram, size_t*);
using Get = nvrtcResult(nvrtcProgram, char*);

std::string fetch(nvrtcProgram program, GetSize* get_size, Get* get) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  if (size > 0) get(program, bytes.data());
  return bytes;
}

// The assembler reports lines such as "Used 32 registers, 128 bytes smem", last for the entry
// point.
int64_t number_before(std::string_view log, std::string_view words) {
  const size_t end = log.rfind(words);
  if (end == std::string_view::npos) return 0;
  const size_t start = log.find_last_not_of("0123456789", end - 1) + 1;
  int64_t number = 0;
  std::from_chars(log.data() + start, log.data() + end, number);
  return number;
}

// Substitutes for headers that users' kernels include by habit, but that need a host compiler.
constexpr TemplateFile kStandIns[] = {{"cub/cub.cuh", R"(
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_load.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cub/warp/warp_store.cuh>
)"},
                                      {"cfloat", ""},
                                      {"cmath", ""},
                                      {"cstdint", ""},
                                      {"float.h", ""},
                                      {"math.h", ""},
                                      {"stdint.h", ""}};

class CudaCompiler : public Compiler {
 public:
  explicit CudaCompiler(std::string arch) : arch_(std::move(arch)) {
    int major = 0, minor = 0;
    nvrtc_.nvrtcVersion(&major, &minor);
    version_ = major * 100 + minor;
    // NVRTC does not give its patch version, so the size of its file stands for that.
    Dl_info library{};
    std::error_code unknown;
    const bool found = dladdr(reinterpret_cast<void*>(nvrtc_.nvrtcVersion), &library) != 0;
    identity_ = strf("NVRTC {}.{} {} ({:x})", major, minor, join(options(), " "),
                     found ? std::filesystem::file_size(library.dli_fname, unknown) : 0);
  }

  std::string target() const override { return arch_; }
  std::string identity() const override { return identity_; }
  std::vector<std::string> include_folders() const override { return {"."}; }

  Compiled compile(const KernelSource& source, const Tick& /*tick*/) const override {
    auto [binary, log] = build(source, nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN);
    return {std::move(binary),
            Resources{number_before(log, " registers"), number_before(log, " bytes smem"),
                      number_before(log, " bytes spill stores")}};
  }

  std::string assembly(const KernelSource& source, const Tick& /*tick*/) const override {
    const std::string text = build(source, nvrtc_.nvrtcGetPTXSize, nvrtc_.nvrtcGetPTX).output;
    return text.substr(0, text.find('\0'));
  }

 private:
  struct Built {
    std::string output, log;
  };

  Built build(const KernelSource& source, GetSize* get_size, Get* get) const {
    std::vector<const char*> paths, texts;
    const auto offer = [&](const TemplateFile& file) {
      paths.push_back(file.path);
      texts.push_back(file.text);
    };
    std::ranges::for_each(template_files(), offer);
    std::ranges::for_each(kStandIns, offer);
    std::vector<std::string> words = options();
    if (!source.origin.empty() || !source.folders.empty()) std::erase(words, "--minimal");
    for (const std::string& folder : source.folders) words.push_back("--include-path=" + folder);
    nvrtcProgram program = nullptr;
    nvrtcResult result =
        nvrtc_.nvrtcCreateProgram(&program, source.text.c_str(), (source.name + ".cu").c_str(),
                                  static_cast<int>(paths.size()), texts.data(), paths.data());
    const ScopeExit destroy([&] { nvrtc_.nvrtcDestroyProgram(&program); });
    if (result == NVRTC_SUCCESS) {
      result = nvrtc_.nvrtcCompileProgram(
          program, static_cast<int>(words.size()),
          map_to_vector(words, [](const std::string& word) { return word.c_str(); }).data());
    }
    std::string log = fetch(program, nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog);
    if (result != NVRTC_SUCCESS) {
      fail(ErrorKind::Compile, "{} did not compile for {} ({}):\n{}", source.title(), arch_,
           nvrtc_.nvrtcGetErrorString(result), log.c_str());
    }
    return {fetch(program, get_size, get), std::move(log)};
  }

  // No contraction: fusion must not change a result. Every GPU that runs sm_90 has sm_90a's wgmma.
  std::vector<std::string> options() const {
    std::vector<std::string> words{"--gpu-architecture=" + (arch_ == "sm_90" ? "sm_90a" : arch_),
                                   "--std=c++20", "--fmad=false",
                                   "--device-as-default-execution-space", "--ptxas-options=-v"};
    if (version_ >= 1204) words.emplace_back("--minimal");   // fewer built-ins to parse
    if (version_ >= 1209) words.emplace_back("--no-cache");  // its own would repeat ours
    return words;
  }

  std::string arch_;
  Nvrtc nvrtc_;
  int version_ = 0;
  std::string identity_;
};

}  // namespace

std::unique_ptr<Compiler> make_cuda_compiler(const std::string& arch) {
  return std::make_unique<CudaCompiler>(arch);
}

}  // namespace vj
