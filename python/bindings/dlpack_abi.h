// The memory layout that DLPack 1.1 prescribes: https://dmlc.github.io/dlpack/latest/c_api.html
#pragma once

#include <cstdint>

namespace vj::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kPinnedCpu = 3 };
enum TypeCode : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBFloat = 4,
  kComplex = 5,
  kBool = 6,
  kE4M3 = 10,
  kE5M2 = 12
};
enum Flag : uint64_t { kReadOnly = 1, kCopied = 2 };

struct Tensor {
  void* data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;  // in elements; null means row-major
  uint64_t byte_offset;
};

// What a capsule holds. Whoever takes it renames the capsule, and must then call `deleter`.
struct Legacy {
  static constexpr const char *kName = "dltensor", *kTakenName = "used_dltensor";
  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned",
                              *kTakenName = "used_dltensor_versioned";
  uint32_t major = 1, minor = 1;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

}  // namespace vj::dlpack
