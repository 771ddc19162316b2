// The TypeError for a call that does not fit a bound function's signature. pybind11's own message
// holds the repr of each argument, which evaluates Vars.
//
// pybind11 has no hook for that message, but a function that is marked as an operator returns
// NotImplemented instead of raising it. So each one is marked, and called through a check for that.
#include <cstring>

#include "bindings/bindings.h"
#include "bindings/errors.h"

namespace vj {
namespace {

using FunctionRecord = py::detail::function_record;

constexpr size_t kMostArgumentsShown = 8, kLongestKeywordShown = 40;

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

// Python reads a built-in function's signature from the start of its docstring.
void give_signature(FunctionRecord& record) {
  const bool is_unnamed = record.args.empty() && record.nargs > (record.is_method ? 1 : 0);
  if (is_unnamed || record.has_args || record.has_kwargs || record.next != nullptr) return;
  const std::string parameters = !record.args.empty() ? parameters_of(record)
                                 : record.is_method   ? "(self)"
                                                      : "()";
  const std::string doc =
      strf("{}{}\n--\n\n{}", record.name, parameters, record.doc != nullptr ? record.doc : "");
  std::free(const_cast<char*>(std::exchange(record.def->ml_doc, strdup(doc.c_str()))));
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
    const FunctionRecord& record = *py::detail::function_record_ptr_from_PyObject(self);
    const std::string& name = function_names.at(&record);
    const size_t unnamed = arguments.size() - (keywords ? py::len(keywords) : 0);
    if (arguments.size() == 2 && unnamed == 2 && is_binary_operator(name)) return not_implemented();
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

PyObject* checked_call(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                       PyObject* keywords) {
  PyObject* result = reinterpret_cast<decltype(&checked_call)>(pybind_dispatcher)(self, arguments,
                                                                                  count, keywords);
  if (result != Py_NotImplemented) return result;
  const Py_ssize_t named = keywords == nullptr ? 0 : PyTuple_GET_SIZE(keywords);
  return refuse_call(self, std::span(arguments, count + named), keywords);
}

void watch_function(const std::string& name, py::handle member) {
  PyObject* function = py::detail::get_function(member).ptr();
  if (!PyCFunction_Check(function) || PyCFunction_GET_SELF(function) == nullptr) return;
  FunctionRecord* record =
      py::detail::function_record_ptr_from_PyObject(PyCFunction_GET_SELF(function));
  if (record == nullptr || !function_names.try_emplace(record, name).second) return;
  record->is_operator = true;
  give_signature(*record);
  ensure((record->def->ml_flags & METH_FASTCALL) != 0, "pybind11 to pass arguments as a vector");
  using Any = void (*)();
  pybind_dispatcher = reinterpret_cast<Any>(record->def->ml_meth);
  record->def->ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<Any>(checked_call));
}

}  // namespace

void describe_wrong_calls(py::handle owner) {
  for (const auto& [key, member] : py::dict(owner.attr("__dict__"))) {
    const auto name = key.cast<std::string>();
    if (PyType_Check(member.ptr())) {
      if (PyModule_Check(owner.ptr())) describe_wrong_calls(member);
    } else if (PyObject_TypeCheck(member.ptr(), &PyProperty_Type)) {
      for (const char* part : {"fget", "fset"}) watch_function(name, member.attr(part));
    } else if (!name.starts_with("_pybind11")) {
      watch_function(name, member);
    }
  }
}

}  // namespace vj
