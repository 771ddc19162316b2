// The memory behind __cuda_array_interface__. varjit/_interchange.py reads and writes the dicts.
#include <bit>
#include <list>

#include "backend/backend.h"
#include "bindings/bindings.h"
#include "bindings/loans.h"

namespace vj {
namespace {

Var adopt_pointer(py::object owner, uintptr_t address, bool read_only, py::handle dtype,
                  py::handle shape, py::handle byte_strides, std::optional<intptr_t> stream) {
  const OpName op = "__cuda_array_interface__";
  const DType type = to_dtype(op, dtype);
  const Shape sizes = to_shape(op, shape);
  const Device own = parse_device("cuda");
  Backend& first = backend_for(own);
  if (element_count(sizes) == 0) return to_var(full(sizes, false, type, own));

  Dims strides = row_major_strides(sizes);
  auto multiples = static_cast<int64_t>(address);
  if (!byte_strides.is_none()) {
    strides = to_dims(op, "strides", byte_strides);
    for (int64_t& stride : strides) multiples |= std::exchange(stride, stride / size_of(type));
  }
  if (strides.size() != sizes.size() || multiples % size_of(type) != 0) {
    fail(ErrorKind::Buffer, "{}: needs a stride for each axis, and memory that is aligned for {}",
         op, name_of(type));
  }
  if (stream && *stream <= 0)
    fail(ErrorKind::Value, "{}: stream must be 1, 2 or a stream's handle, got {}", op, *stream);

  void* pointer = std::bit_cast<void*>(address);
  const Device device = first.device_of(pointer);
  if (stream) backend_for(device).take_over(*stream);
  return to_var(borrow_memory(type, sizes, device, pointer, std::move(strides), read_only,
                              std::make_shared<py::object>(std::move(owner))));
}

// A consumer keeps only the Var alive, and in-place syntax may rebind that. So the Var keeps each
// buffer that it has handed out.
void keep_while_alive(py::handle var, const std::shared_ptr<Buffer>& buffer) {
  static auto& kept = *new std::unordered_map<PyObject*, std::list<Loan>>;
  const auto [at, is_new] = kept.try_emplace(var.ptr());
  if (at->second.empty() || at->second.back().buffer != buffer) at->second.emplace_back(buffer);
  if (!is_new) return;
  py::weakref(var, py::cpp_function([key = var.ptr()](py::handle reference) {
                const auto released = kept.extract(key);
                reference.dec_ref();
              }))
      .release();
}

// Waits for the value, since some consumers ignore the interface's stream.
py::tuple lend_pointer(py::handle self) {
  Var& var = to_self(self);
  Expr node = var.expr();
  evaluate_for_reader(node);
  const bool copied = node->value.buffer->borrowed && !can_be_lent(*node);
  node = copied ? evaluated_copy(node) : own_memory(var, std::move(node));
  const auto& [buffer, layout] = node->value;
  keep_while_alive(self, buffer);
  backend_for(node->device).wait();
  Dims strides = layout.strides;
  for (int64_t& stride : strides) stride *= size_of(node->dtype);
  const char* first = node->size() == 0 ? nullptr : node->first_element();
  return py::make_tuple(
      std::bit_cast<uintptr_t>(first), buffer->read_only,
      is_row_major(node->shape, layout.strides) ? py::object(py::none()) : from_dims(strides));
}

}  // namespace

void bind_cuda_interface(py::module_& m) {
  m.def("_adopt_pointer", adopt_pointer);
  m.def("_lend_pointer", lend_pointer);
}

}  // namespace vj
