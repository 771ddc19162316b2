// pybind11 has no hook for that message, but a function that is marked as an operator returns
// NotImplemented instead of raising it. So each one is marked, and called through a check for that.
#include "bindings/wrong_calls.h"

#include <span>

#include "base/error.h"
#include "bindings/errors.h"

namespace vj {
namespace {

namespace py = pybind11;

using FunctionRecord = py::detail::function_record;

constexpr size_t kMostArgumentsShown = 8, kLongestKeywordShown = 40;

// Of the `self` that pybind11 gives a function. Null for another kind of function.
FunctionRecord* record_of(PyObject* self) {
#if PYBIND11_VERSION_MAJOR >= 3
  return py::detail::function_record_ptr_from_PyObject(self);
#else
  if (!PyCapsule_CheckExact(self)) return nullptr;
  return py::reinterpret_borrow<py::capsule>(self).get_pointer<FunctionRecord>();
#endif
}

// Its convention depends on pybind11's version.
void (*pybind_dispatcher)() = nullptr;

// A property's functions have no name of their own.
std::unordered_map<const FunctionRecord*, std::string> function_names;

std::string parameters_of(const FunctionRecord& record) {
  const std::string_view signature = record.signature;
  if (record.args.empty()) return std::string(signature.substr(0, signature.rfind(" -> ")));
  std::vector<std::string> parts;
  for (size_t i = 0; i < record.args.size(); ++i) {
    const auto& parameter = record.args[i];
    if (i == record.nargs_pos) parts.emplace_back("*");
    parts.push_back(parameter.value
                        ? strf("{}={}", parameter.name, std::string(py::repr(parameter.value)))
                        : parameter.name);
  }
  return strf("({})", join(parts, ", "));
}

// Whether NotImplemented may be the function's own answer.
bool is_binary_operator(const std::string& name) {
  return name.starts_with("__") &&
         (name.starts_with("__r") || py::hasattr(py::module_::import("operator"), name.c_str()));
}

// The last of the `arguments` are passed by the `keywords`.
PyObject* refuse_call(PyObject* self, std::span<PyObject* const> arguments, py::handle keywords) {
  Py_DECREF(Py_NotImplemented);
  PyErr_Clear();
  return guarded([&] {
    const FunctionRecord& record = *record_of(self);
    const std::string& name = function_names.at(&record);
    const size_t unnamed = arguments.size() - (keywords ? py::len(keywords) : 0);
    if (arguments.size() == 2 && unnamed == 2 && is_binary_operator(name))
      return py::reinterpret_borrow<py::object>(Py_NotImplemented);
    std::vector<std::string> given;
    for (size_t i = 0; i < std::min(arguments.size(), kMostArgumentsShown); ++i) {
      std::string keyword;
      if (i >= unnamed) keyword = py::str(keywords[py::int_(i - unnamed)]);
      given.push_back(strf("{}{}{}", keyword.substr(0, kLongestKeywordShown),
                           i >= unnamed ? "=" : "",
                           py::type::handle_of(arguments[i]).attr("__name__").cast<std::string>()));
    }
    if (arguments.size() > kMostArgumentsShown) given.emplace_back("...");
    fail(ErrorKind::Type, "{}: takes {}, got ({})", name, parameters_of(record), join(given, ", "));
  });
}

PyObject* call_with_vector(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                           PyObject* keywords) {
  PyObject* result = reinterpret_cast<decltype(&call_with_vector)>(pybind_dispatcher)(
      self, arguments, count, keywords);
  if (result != Py_NotImplemented) return result;
  const Py_ssize_t named = keywords == nullptr ? 0 : PyTuple_GET_SIZE(keywords);
  return refuse_call(self, std::span(arguments, count + named), keywords);
}

PyObject* call_with_tuple(PyObject* self, PyObject* unnamed, PyObject* named) {
  PyObject* result =
      reinterpret_cast<decltype(&call_with_tuple)>(pybind_dispatcher)(self, unnamed, named);
  if (result != Py_NotImplemented) return result;
  std::vector<PyObject*> arguments;
  for (const py::handle item : py::handle(unnamed)) arguments.push_back(item.ptr());
  if (named == nullptr) return refuse_call(self, arguments, {});
  const auto by_keyword = py::reinterpret_borrow<py::dict>(named);
  for (const auto& [keyword, item] : by_keyword) arguments.push_back(item.ptr());
  return refuse_call(self, arguments, py::tuple(by_keyword));
}

void watch_function(const std::string& name, py::handle member) {
  PyObject* function = py::detail::get_function(member).ptr();
  if (!PyCFunction_Check(function) || PyCFunction_GET_SELF(function) == nullptr) return;
  FunctionRecord* record = record_of(PyCFunction_GET_SELF(function));
  if (record == nullptr || !function_names.try_emplace(record, name).second) return;
  record->is_operator = true;
  using Any = void (*)();
  const Any checked = (record->def->ml_flags & METH_FASTCALL) != 0
                          ? reinterpret_cast<Any>(call_with_vector)
                          : reinterpret_cast<Any>(call_with_tuple);
  pybind_dispatcher = reinterpret_cast<Any>(record->def->ml_meth);
  record->def->ml_meth = reinterpret_cast<PyCFunction>(checked);
}

void watch_members(py::handle owner) {
  for (const auto& [key, member] : py::dict(owner.attr("__dict__"))) {
    const auto name = key.cast<std::string>();
    if (PyType_Check(member.ptr())) {
      if (PyModule_Check(owner.ptr())) watch_members(member);
    } else if (PyObject_TypeCheck(member.ptr(), &PyProperty_Type)) {
      for (const char* part : {"fget", "fset"}) watch_function(name, member.attr(part));
    } else if (!name.starts_with("_pybind11")) {
      watch_function(name, member);
    }
  }
}

}  // namespace

void describe_wrong_calls(const py::module_& m) { watch_members(m); }

}  // namespace vj
