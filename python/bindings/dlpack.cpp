// Sharing memory with other libraries.
#include <dlpack/dlpack.h>
#include <pybind11/stl.h>

#include "backend/backend.h"
#include "bindings/bindings.h"
#include "bindings/loans.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

using namespace py::literals;
using Legacy = DLManagedTensor;
using Versioned = DLManagedTensorVersioned;
using DeviceCode = std::pair<int, int>;

constexpr DLPackVersion kVersion{1, 1};  // the first with float8 types

// Whoever takes a capsule renames it, and must then call its tensor's deleter.
template <class Managed>
constexpr const char* kCapsule =
    std::is_same_v<Managed, Legacy> ? "dltensor" : "dltensor_versioned";
template <class Managed>
constexpr const char* kUsedCapsule =
    std::is_same_v<Managed, Legacy> ? "used_dltensor" : "used_dltensor_versioned";

uint8_t code_of(DType dtype) {
  if (dtype == DType::BFloat16) return kDLBfloat;
  if (is_fp8(dtype)) return dtype == DType::Float8E4M3 ? kDLFloat8_e4m3fn : kDLFloat8_e5m2;
  constexpr std::array kByCategory{kDLBool, kDLInt, kDLUInt, kDLFloat, kDLComplex};
  return kByCategory[static_cast<size_t>(info(dtype).category)];
}

DeviceCode code_of(Device device) { return {device.is_cuda() ? kDLCUDA : kDLCPU, device.index}; }

Device device_from(DeviceCode code) {
  if (code.first == kDLCPU || code.first == kDLCUDAHost) return {};
  if (code.first == kDLCUDA && code.second >= 0) return {DeviceKind::Cuda, code.second};
  fail(ErrorKind::Buffer, "dlpack: device type {} is neither the CPU nor CUDA", code.first);
}

DType dtype_from(DLDataType type) {
  for (const DTypeInfo& row : kDTypes) {
    if (code_of(row.dtype) == type.code && 8 * row.bytes == type.bits && type.lanes == 1)
      return row.dtype;
  }
  fail(ErrorKind::Buffer, "from_dlpack: no dtype has type code {}, {} bits and {} lane(s)",
       type.code, type.bits, type.lanes);
}

template <class Managed>
struct Export {
  Managed managed{};
  Loan loan;
  Dims shape, strides;

  // A consumer may call this from any thread, and after Python has gone.
  static void release(Managed* managed) {
    if (Py_IsInitialized() == 0) return;
    const py::gil_scoped_acquire lock;
    delete static_cast<Export*>(managed->manager_ctx);
  }

  static py::capsule of(const Node& node, [[maybe_unused]] uint64_t flags) {
    auto* self = new Export{{}, Loan(node.value.buffer), node.shape, node.value.layout.strides};
    const auto [type, index] = code_of(node.device);
    const int bytes = size_of(node.dtype);
    self->managed.dl_tensor = {node.value.buffer->data + node.value.layout.offset * bytes,
                               {static_cast<DLDeviceType>(type), index},
                               static_cast<int32_t>(node.rank()),
                               {code_of(node.dtype), static_cast<uint8_t>(8 * bytes), 1},
                               self->shape.data(),
                               self->strides.data(),
                               0};
    self->managed.manager_ctx = self;
    self->managed.deleter = release;
    if constexpr (std::is_same_v<Managed, Versioned>) {
      self->managed.version = kVersion;
      self->managed.flags = flags;
    }
    return py::capsule(&self->managed, kCapsule<Managed>, [](PyObject* capsule) {
      if (PyCapsule_IsValid(capsule, kCapsule<Managed>) == 0) return;
      release(static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsule<Managed>)));
    });
  }
};

py::capsule to_capsule(Var& var, std::optional<intptr_t> stream,
                       std::optional<DeviceCode> max_version, std::optional<DeviceCode> device,
                       std::optional<bool> wants_copy) {
  const bool versioned = max_version && max_version->first >= 1;
  Expr node = var.expr();  // another thread may rebind `var` while kernels compile
  evaluate_for_reader(node);
  const Device wanted = device ? device_from(*device) : node->device;
  const bool is_moved = wanted != node->device;
  const bool copied =
      is_moved || wants_copy == true || (node->value.buffer->read_only && !versioned) ||
      (!can_be_lent(*node) && (node->value.buffer->borrowed || wants_copy == false));
  if (copied && wants_copy == false)
    fail(ErrorKind::Buffer, "__dlpack__: this Var cannot be exported without a copy");
  if (is_moved) evaluate(node = to_device(detach(node), wanted));
  if (!copied) {
    node = own_memory(var, std::move(node));
  } else if (!is_moved || !can_be_lent(*node)) {
    node = evaluated_copy(node);
  }

  if (node->device.is_cuda()) {
    constexpr intptr_t kNoOrdering = -1, kLegacyStream = 1;
    const intptr_t consumer = stream.value_or(kLegacyStream);
    if (consumer == 0 || consumer < kNoOrdering) {
      fail(ErrorKind::Value, "__dlpack__: stream must be -1, 1, 2 or a stream's handle, got {}",
           consumer);
    }
    if (consumer != kNoOrdering) backend_for(node->device).hand_over(consumer);
  } else if (stream && *stream != -1) {
    fail(ErrorKind::Value, "__dlpack__: the CPU has no streams, got {}", *stream);
  }
  const Buffer& buffer = *node->value.buffer;
  uint64_t flags = 0;
  if (buffer.read_only) flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
  if (copied) flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return versioned ? Export<Versioned>::of(*node, flags) : Export<Legacy>::of(*node, flags);
}

template <class Managed>
Expr borrow(py::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kCapsule<Managed>));
  bool read_only = false;
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->version.major != 1)
      fail(ErrorKind::Buffer, "from_dlpack: version {} is not supported", managed->version.major);
    read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  }
  const DLTensor& tensor = managed->dl_tensor;
  const DType dtype = dtype_from(tensor.dtype);
  const Device device = device_from({tensor.device.device_type, tensor.device.device_id});
  Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  check_shape("from_dlpack", shape);
  char* address = static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (reinterpret_cast<uintptr_t>(address) % size_of(dtype) != 0) {
    fail(ErrorKind::Buffer, "from_dlpack: the memory is not aligned for {}; use asarray",
         name_of(dtype));
  }
  const Dims strides = tensor.strides != nullptr
                           ? Dims(tensor.strides, tensor.strides + tensor.ndim)
                           : row_major_strides(shape);
  PyCapsule_SetName(capsule.ptr(), kUsedCapsule<Managed>);
  std::shared_ptr<Managed> owner(managed, [](Managed* used) {
    if (used->deleter != nullptr) used->deleter(used);
  });
  return borrow_memory(dtype, std::move(shape), device, address, strides, read_only,
                       std::move(owner));
}

Var from_dlpack(py::handle x) {
  if (!py::hasattr(x, "__dlpack__")) {
    fail(ErrorKind::Type, "from_dlpack: needs an array with a __dlpack__ method, got {}",
         type_name(x));
  }
  const Device device = device_from(x.attr("__dlpack_device__")().cast<DeviceCode>());
  const py::object stream =
      device.is_cuda() ? py::object(py::int_(backend_for(device).stream())) : py::none();
  py::object capsule;
  try {
    capsule = x.attr("__dlpack__")("stream"_a = stream,
                                   "max_version"_a = DeviceCode{kVersion.major, kVersion.minor});
  } catch (const py::error_already_set& error) {  // the protocol's way to meet an older producer
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = x.attr("__dlpack__")("stream"_a = stream);
  }
  if (PyCapsule_IsValid(capsule.ptr(), kCapsule<Versioned>) != 0)
    return to_var(borrow<Versioned>(capsule));
  if (PyCapsule_IsValid(capsule.ptr(), kCapsule<Legacy>) != 0)
    return to_var(borrow<Legacy>(capsule));
  fail(ErrorKind::Buffer, "from_dlpack: {}.__dlpack__ gave no unused DLPack capsule", type_name(x));
}

}  // namespace

void bind_dlpack(py::module_& m, VarClass& var) {
  var.def("__dlpack__", to_capsule, py::kw_only(), "stream"_a = py::none(),
          "max_version"_a = py::none(), "dl_device"_a = py::none(), "copy"_a = py::none());
  var.def("__dlpack_device__", [](const Var& x) { return code_of(x->device); });
  m.def("_snapshot", [](const Var& x) { return to_var(snapshot(x.expr())); });
  m.def("_from_dlpack", from_dlpack);
}

}  // namespace vj
