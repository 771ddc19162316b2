#include "bindings/errors.h"

#include "base/error.h"

namespace vj {
namespace {

PyObject* exception_for(ErrorKind kind) {
  // The module keeps its own alive.
  const auto own = [](const char* name) {
    return pybind11::module_::import("varjit._errors").attr(name).ptr();
  };
  switch (kind) {
    case ErrorKind::Value:
      return PyExc_ValueError;
    case ErrorKind::Type:
      return PyExc_TypeError;
    case ErrorKind::Index:
      return PyExc_IndexError;
    case ErrorKind::Memory:
      return PyExc_MemoryError;
    case ErrorKind::Buffer:
      return PyExc_BufferError;
    case ErrorKind::Nan:
      return PyExc_FloatingPointError;
    case ErrorKind::LinAlg:
      return pybind11::module_::import("numpy.linalg").attr("LinAlgError").ptr();
    case ErrorKind::Grad:
      return own("GradError");
    case ErrorKind::Compile:
      return own("CompileError");
    case ErrorKind::Device:
      return own("DeviceError");
    case ErrorKind::Jit:
      return own("JitError");
    default:
      return PyExc_RuntimeError;
  }
}

}  // namespace

pybind11::object printable(const std::string& text) {
  pybind11::object decoded = pybind11::bytes(text).attr("decode")("utf-8", "replace");
  if (decoded.attr("isprintable")().cast<bool>()) return decoded;
  return pybind11::module_::import("varjit._text").attr("printable_lines")(decoded);
}

std::string brief(pybind11::handle object) {
  return pybind11::module_::import("varjit._text").attr("brief")(object).cast<std::string>();
}

void set_python_error(const std::exception& error) {
  if (const auto* builtin = dynamic_cast<const pybind11::builtin_exception*>(&error))
    return builtin->set_error();
  PyObject* type = PyExc_RuntimeError;
  if (const auto* own = dynamic_cast<const Error*>(&error)) type = exception_for(own->kind());
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) type = PyExc_MemoryError;
  try {
    PyErr_SetObject(type, printable(error.what()).ptr());
  } catch (pybind11::error_already_set& other) {  // such as Ctrl-C, since that runs Python
    other.restore();
  }
}

}  // namespace vj
