// A libcuda.so.1 for tests/support/mock_driver.py, which can also serve as cuBLASLt. It opens
// GPUs, or fails to as MOCK_FAULT says, prints each context that it makes, and counts some calls.
// It runs nothing. The test adds the libraries' other functions.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

enum Result : int {
  kSuccess = 0,
  kOutOfMemory = 2,
  kStubLibrary = 34,
  kUnavailable = 46,
  kNoDevice = 100,
  kNotSupported = 801,
  kMismatch = 803,
};

Result on_fault(std::string_view name, Result result) {
  const char* fault = std::getenv("MOCK_FAULT");
  return fault != nullptr && name == fault ? result : kSuccess;
}

// Each letter is the id of a GPU that the process sees.
std::string_view gpus() {
  const char* letters = std::getenv("MOCK_GPUS");
  return letters == nullptr ? "a" : letters;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the driver's names
extern "C" {

int allocations = 0, captures = 0, patches = 0, conditionals = 0;

int cuInit(unsigned /*flags*/) {
  return on_fault("absent", kNoDevice) | on_fault("stub", kStubLibrary) |
         on_fault("mismatch", kMismatch);
}

int cuDriverGetVersion(int* version) {
  *version = on_fault("old", kMismatch) == kSuccess ? 99000 : 11040;
  return kSuccess;
}

int cuGetErrorString(int result, const char** text) {
  *text = result == kOutOfMemory    ? "out of memory"
          : result == kUnavailable  ? "busy or unavailable"
          : result == kNotSupported ? "operation not supported"
          : result == kMismatch     ? "unsupported combination of drivers"
                                    : "no device";
  return kSuccess;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(gpus().size());
  return kSuccess;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return kSuccess;
}

int cuDeviceGetUuid_v2(char* id, int device) {
  std::memset(id, gpus()[device], 16);
  return kSuccess;
}

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  constexpr int kProcessors = 16, kMinorCapability = 76;
  *value = attribute == kProcessors ? 132 : attribute == kMinorCapability ? 0 : 9;
  return kSuccess;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  if (const int fault = on_fault("full", kOutOfMemory) | on_fault("exclusive", kUnavailable))
    return fault;
  *context = stdout;  // anything but null
  std::printf("context on %c\n", gpus()[device]);
  return std::fflush(stdout);
}

int cuMemPoolCreate(void** /*pool*/, const void* /*properties*/) {
  return on_fault("no pools", kNotSupported);
}

int cuMemAllocFromPoolAsync(void** address, size_t bytes, void* /*pool*/, void* /*stream*/) {
  ++allocations;
  *address = std::malloc(bytes);
  return on_fault("nearly full", kOutOfMemory);
}

int cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  *address = std::malloc(bytes);
  return kSuccess;
}

int cuStreamGetCaptureInfo_v2(void* /*stream*/, int* status, void* /*id*/, void* /*graph*/,
                              void* const** nodes, size_t* count) {
  static void* const kNode = nullptr;
  *status = 1;  // active
  *nodes = &kNode;
  *count = 1;
  return kSuccess;
}

int cuStreamGetCaptureInfo_v3(void* stream, int* status, void* id, void* graph, void* const** nodes,
                              void* /*edges*/, size_t* count) {
  return cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count);
}

// The parameters of a conditional node are its type, its handle, its kind and size, and its bodies.
int cuGraphAddNode_v2(void* /*node*/, void* /*graph*/, void* /*dependencies*/, void* /*edges*/,
                      size_t /*count*/, void** parameters) {
  static void* body = nullptr;
  parameters[4] = static_cast<void*>(&body);
  return ++conditionals, kSuccess;
}

int cuGraphInstantiate() { return ++captures, kSuccess; }
int cuGraphExecKernelNodeSetParams() { return ++patches, kSuccess; }

int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, void* /*product*/, void* /*a*/, void* /*b*/,
                                   void* /*c*/, void* /*d*/, void* /*wishes*/, int /*most*/,
                                   void* /*choices*/, int* found) {
  *found = 1;
  return kSuccess;
}

int succeed() { return kSuccess; }
}
// NOLINTEND(readability-identifier-naming)
