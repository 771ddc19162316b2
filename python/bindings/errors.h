// From C++ exceptions to Python's.
#pragma once

#include <pybind11/pybind11.h>

namespace vj {

// As a str that a terminal shows and does not obey. It may quote users' text, in any encoding.
pybind11::object printable(const std::string& text);

// A short repr for a message. It reads no array.
std::string brief(pybind11::handle object);

void set_python_error(const std::exception& error);

// An error counts as no value, unless it is one like KeyboardInterrupt.
inline void forget_error() {
  if (PyErr_Occurred() == nullptr) return;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw pybind11::error_already_set();
  PyErr_Clear();
}

// For functions that the interpreter calls directly: a new reference to the object that `body`
// returns, or null with the error set.
template <class Body>
PyObject* guarded(Body body) {
  try {
    return body().release().ptr();
  } catch (pybind11::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    set_python_error(error);
  }
  return nullptr;
}

// Defines a function that takes its arguments straight from the interpreter, by position.
using DirectFunction = PyObject* (*)(PyObject* module, PyObject* const* arguments,
                                     Py_ssize_t count);

template <DirectFunction f>
void def_direct(pybind11::module_& m, const char* name, const char* doc = nullptr) {
  static std::array<PyMethodDef, 2> table{
      {{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(f)), METH_FASTCALL, doc}}};
  if (PyModule_AddFunctions(m.ptr(), table.data()) != 0) throw pybind11::error_already_set();
}

}  // namespace vj
