// Builds CUDA kernels with NVRTC. Those that use a library go through LTO-IR and nvJitLink.
#include "backend/compiler.h"

#define NVJITLINK_NO_INLINE
#include <nvJitLink.h>
#include <nvrtc.h>

#include "backend/library.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/host.h"
#include "codegen/templates.h"

// With NVJITLINK_NO_INLINE the header leaves the unversioned entry points to be declared.
extern "C" {
nvJitLinkResult nvJitLinkCreate(nvJitLinkHandle*, uint32_t, const char**);
nvJitLinkResult nvJitLinkDestroy(nvJitLinkHandle*);
nvJitLinkResult nvJitLinkAddData(nvJitLinkHandle, nvJitLinkInputType, const void*, size_t,
                                 const char*);
nvJitLinkResult nvJitLinkComplete(nvJitLinkHandle);
nvJitLinkResult nvJitLinkGetLinkedCubinSize(nvJitLinkHandle, size_t*);
nvJitLinkResult nvJitLinkGetLinkedCubin(nvJitLinkHandle, void*);
nvJitLinkResult nvJitLinkGetErrorLogSize(nvJitLinkHandle, size_t*);
nvJitLinkResult nvJitLinkGetErrorLog(nvJitLinkHandle, char*);
}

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
  VJ_SYMBOL(nvrtcGetLTOIRSize);
  VJ_SYMBOL(nvrtcGetLTOIR);
};

struct Linker {
  Library library{host.locate("nvJitLink")};
  VJ_SYMBOL(nvJitLinkCreate);
  VJ_SYMBOL(nvJitLinkDestroy);
  VJ_SYMBOL(nvJitLinkAddData);
  VJ_SYMBOL(nvJitLinkComplete);
  VJ_SYMBOL(nvJitLinkGetLinkedCubinSize);
  VJ_SYMBOL(nvJitLinkGetLinkedCubin);
  VJ_SYMBOL(nvJitLinkGetErrorLogSize);
  VJ_SYMBOL(nvJitLinkGetErrorLog);
};

// Both libraries hand over bytes by a pair of calls.
template <class Handle, class GetSize, class Get>
std::string fetch(Handle handle, GetSize get_size, Get get) {
  size_t size = 0;
  get_size(handle, &size);
  std::string bytes(size, '\0');
  if (size > 0) get(handle, bytes.data());
  return bytes;
}

std::vector<const char*> pointers(const std::vector<std::string>& words) {
  std::vector<const char*> result;
  result.reserve(words.size());
  for (const std::string& word : words) result.push_back(word.c_str());
  return result;
}

class CudaCompiler : public Compiler {
 public:
  explicit CudaCompiler(std::string arch) : arch_(std::move(arch)) {
    int major = 0, minor = 0;
    nvrtc_.nvrtcVersion(&major, &minor);
    const std::string cub = read_file(cccl_ + "/cub/version.cuh").value_or("");
    identity_ = strf("NVRTC {}.{} {} (CUB {})", major, minor, join(options(), " "),
                     sha256(cub).substr(0, 16));
  }

  std::string target() const override { return arch_; }
  std::string identity() const override { return identity_; }

  std::string compile(const KernelSource& source,
                      const std::vector<std::string>& libraries) const override {
    std::string code = translate(source);
    if (libraries.empty()) return code;
    std::vector<std::string> inputs = libraries;
    inputs.push_back(std::move(code));
    return link(source.name, inputs);
  }

 private:
  // No contraction: fusion must not change a result.
  std::vector<std::string> options() const {
    return {"--gpu-architecture=" + arch_, "--std=c++20", "--fmad=false",
            "--device-as-default-execution-space"};
  }

  std::string translate(const KernelSource& source) const {
    std::vector<const char*> paths, texts;
    for (const TemplateFile& file : template_files()) {
      paths.push_back(file.path);
      texts.push_back(file.text);
    }
    const bool linked = source.is_library || !source.libraries.empty();
    std::vector<std::string> words = options();
    if (linked) words.insert(words.end(), {"-dlto", "--relocatable-device-code=true"});
    if (source.is_library) words.insert(words.end(), {"-I" + cccl_, "-I" + cuda_headers_});

    nvrtcProgram program = nullptr;
    nvrtcResult result =
        nvrtc_.nvrtcCreateProgram(&program, source.text.c_str(), (source.name + ".cu").c_str(),
                                  static_cast<int>(paths.size()), texts.data(), paths.data());
    const std::unique_ptr<nvrtcProgram, decltype(nvrtc_.nvrtcDestroyProgram)> owner(
        &program, nvrtc_.nvrtcDestroyProgram);
    if (result == NVRTC_SUCCESS) {
      result = nvrtc_.nvrtcCompileProgram(program, static_cast<int>(words.size()),
                                          pointers(words).data());
    }
    if (result != NVRTC_SUCCESS) {
      fail(ErrorKind::Compile, "{} did not compile for {} ({}):\n{}", source.name, arch_,
           nvrtc_.nvrtcGetErrorString(result),
           fetch(program, nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog).c_str());
    }
    return linked ? fetch(program, nvrtc_.nvrtcGetLTOIRSize, nvrtc_.nvrtcGetLTOIR)
                  : fetch(program, nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN);
  }

  std::string link(const std::string& name, const std::vector<std::string>& inputs) const {
    const std::vector<std::string> words{"-arch=" + arch_, "-lto", "-fma=0",
                                         "-kernels-used=" + name};
    nvJitLinkHandle handle = nullptr;
    nvJitLinkResult result = linker_.nvJitLinkCreate(&handle, words.size(), pointers(words).data());
    const std::unique_ptr<nvJitLinkHandle, decltype(linker_.nvJitLinkDestroy)> owner(
        &handle, linker_.nvJitLinkDestroy);
    for (const std::string& input : inputs) {
      if (result != NVJITLINK_SUCCESS) break;
      result = linker_.nvJitLinkAddData(handle, NVJITLINK_INPUT_LTOIR, input.data(), input.size(),
                                        name.c_str());
    }
    if (result == NVJITLINK_SUCCESS) result = linker_.nvJitLinkComplete(handle);
    if (result != NVJITLINK_SUCCESS) {
      fail(ErrorKind::Compile, "{} did not link for {} (nvJitLink error {}):\n{}", name, arch_,
           static_cast<int>(result),
           fetch(handle, linker_.nvJitLinkGetErrorLogSize, linker_.nvJitLinkGetErrorLog).c_str());
    }
    return fetch(handle, linker_.nvJitLinkGetLinkedCubinSize, linker_.nvJitLinkGetLinkedCubin);
  }

  std::string arch_;
  Nvrtc nvrtc_;
  Linker linker_;
  std::string cccl_ = host.locate("cccl headers");
  std::string cuda_headers_ = host.locate("cudart headers");
  std::string identity_;
};

}  // namespace

std::unique_ptr<Compiler> make_cuda_compiler(const std::string& arch) {
  return std::make_unique<CudaCompiler>(arch);
}

}  // namespace vj
