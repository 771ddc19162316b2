// Takes the place of the CUDA back end in a build that found no toolkit.
#include "backend/backend.h"
#include "backend/compiler.h"

namespace vj {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorKind::Device,
       "varjit was built without the CUDA toolkit; install it, then reinstall varjit");
}

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(int /*index*/) { refuse(); }
int ask_gpu_count() { refuse(); }
GpuId ask_gpu_id(int /*index*/) { refuse(); }
std::unique_ptr<Compiler> make_cuda_compiler(const std::string& /*arch*/) { refuse(); }

NamedRange::NamedRange(const std::string& /*name*/) {}
NamedRange::~NamedRange() = default;

}  // namespace vj
