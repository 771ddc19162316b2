// What the core needs from Python: its lock, its libraries, SHA-256, an FFT, its signals and the
// user's lines.
#include "base/host.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include "base/routines.h"
#include "bindings/bindings.h"
#include "bindings/errors.h"

namespace vj {
namespace {

// At exit, Python ends a daemon thread that asks for the lock by unwinding its stack. That would
// abort the process in ~Unlocked, so the thread sleeps until the process is gone.
void relock(void* state) {
  try {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  } catch (...) {
    while (true) pause();
  }
}

py::handle new_sha256;  // hashlib's

std::string hash_with_hashlib(std::string_view data) {
  constexpr size_t kPiece = 2047;  // for more, hashlib would let other threads in
  const py::object hash = new_sha256(), update = hash.attr("update");
  for (size_t at = 0; at < data.size(); at += kPiece) update(py::bytes(data.substr(at, kPiece)));
  return hash.attr("hexdigest")().cast<std::string>();
}

std::string locate(const std::string& name) {
  try {
    return py::module_::import("varjit._libraries").attr("locate")(name).cast<std::string>();
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    fail(ErrorKind::Device, "cannot find {}: {}", name, py::str(error.value()).cast<std::string>());
  }
}

// A file's name may hold any bytes.
std::string bytes_in(PyObject* text) {
  for (const char* errors : {"surrogateescape", "backslashreplace"}) {
    if (PyObject* encoded = PyUnicode_AsEncodedString(text, "utf-8", errors))
      return py::reinterpret_steal<py::bytes>(encoded);
    PyErr_Clear();
  }
  return {};
}

// By the module's name, which also covers decorators such as flag_scope and no_grad.
bool is_library(PyFrameObject* frame) {
  const auto globals = py::reinterpret_steal<py::object>(PyFrame_GetGlobals(frame));
  PyObject* name = PyDict_GetItemString(globals.ptr(), "__name__");
  if (name == nullptr || !PyUnicode_Check(name)) return false;
  const std::string module = bytes_in(name);
  return module == "varjit" || module.starts_with("varjit.") || module == "contextlib";
}

// The nearest frame outside varjit. Asking for frames allocates them, so the collector is paused:
// it could run any code, in the middle of an op.
Line calling_line() {
  const bool was_enabled = PyGC_Disable() != 0;
  const ScopeExit resume([=] {
    if (was_enabled) PyGC_Enable();
  });
  const auto own = [](auto* object) {
    return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(object));
  };
  std::string call;
  for (py::object held = own(PyThreadState_GetFrame(PyThreadState_Get())); held;) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const py::object held_code = own(PyFrame_GetCode(frame));
    const auto* code = reinterpret_cast<PyCodeObject*>(held_code.ptr());
    if (!is_library(frame))
      return {bytes_in(code->co_filename), PyFrame_GetLineNumber(frame), bytes_in(code->co_name),
              call};
    call = bytes_in(code->co_name);
    held = own(PyFrame_GetBack(frame));
  }
  return {};
}

std::string quote_line(const Line& line) {
  const py::object text =
      py::module_::import("linecache").attr("getline")(from_text(line.file), line.number);
  return bytes_in(text.attr("strip")().ptr());
}

void transform_with_numpy(const FourierTransform& transform, void* from, void* to) {
  const auto array = [&](void* data, DType dtype) {
    Shape shape = is_complex(dtype) ? transform.spectrum() : transform.sizes;
    shape.insert(shape.begin(), transform.batch);
    return py::array(py::dtype(std::string(name_of(dtype))),
                     std::vector(shape.begin(), shape.end()), data, py::none());
  };
  const py::module_ numpy = py::module_::import("numpy");
  const py::object quiet = numpy.attr("errstate")(py::arg("all") = "ignore");
  const py::object function = numpy.attr("fft").attr(strf("{}n", name_of(transform.kind)).c_str());
  const auto rank = std::ssize(transform.sizes);
  quiet(function)(array(from, transform.input_type()),
                  std::vector(transform.sizes.begin(), transform.sizes.end()),
                  py::module_::import("builtins").attr("range")(1, rank + 1),
                  transform.is_forward() ? "backward" : "forward",
                  array(to, transform.output_type()));
}

}  // namespace

void install_host() {
  host.unlock = []() -> void* { return PyEval_SaveThread(); };
  host.relock = relock;
  new_sha256 = py::object(py::module_::import("hashlib").attr("sha256")).release();
  host.sha256 = hash_with_hashlib;
  host.caller = calling_line;
  host.locate = locate;
  host.poll = [] {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  };
  host.log = [](const std::string& message) {
    PySys_FormatStderr("varjit: %U\n", printable(message).ptr());
  };
  host.warn = [](const std::string& message) {
    if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) != 0) throw py::error_already_set();
  };
  host.fft = transform_with_numpy;
  host.quote = quote_line;
  Py_AtExit(wait_for_busy_threads);
}

}  // namespace vj
