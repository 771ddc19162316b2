// Python's Var type. Every op makes one and takes others, so it is a plain extension type with the
// handle inside it: a pybind11 class would add an allocation and two table lookups to each.
#pragma once

#include <pybind11/pybind11.h>

#include <unordered_set>

#include "graph/var.h"

namespace vj {

namespace py = pybind11;

// Null if `object` is not a Var.
Var* as_var(py::handle object);

py::object to_python(Var&& var);

// While a thread is in a scope, as_var gives it a shadow in the place of each Var from outside.
class VarScope : NonCopyable {
 public:
  virtual ~VarScope() = default;

  static VarScope* current();

  // The Vars that were made in this scope and are alive.
  using Made = std::unordered_set<PyObject*>;
  const Made& survivors() const { return *made_; }

 protected:
  void enter();
  static void leave();

 private:
  friend Var* as_var(py::handle object);
  friend py::object to_python(Var&& var);

  virtual Var& shadow(py::handle object, const Var& var) = 0;

  std::shared_ptr<Made> made_ = std::make_shared<Made>();
};

// Makes the type, and adds to it as py::class_ would.
class VarClass : public py::object {
 public:
  VarClass(py::module_& m, std::vector<PyType_Slot> slots);

  template <class F, class... Extra>
  VarClass& def(const char* name, F f, const Extra&... extra) {
    attr(name) = py::cpp_function(f, py::name(name), py::is_method(*this), extra...);
    return *this;
  }

  template <class Get>
  VarClass& def_property_readonly(const char* name, Get get, const char* doc = "") {
    return add_property(name, py::cpp_function(get), py::none(), doc);
  }

  template <class Get, class Set>
  VarClass& def_property(const char* name, Get get, Set set, const char* doc) {
    return add_property(name, py::cpp_function(get), py::cpp_function(set), doc);
  }

 private:
  VarClass& add_property(const char* name, const py::object& get, const py::object& set,
                         const char* doc);
};

}  // namespace vj

template <>
class pybind11::detail::type_caster<vj::Var> {
 public:
  static constexpr auto name = const_name("Var");
  template <class T>
  using cast_op_type = vj::Var&;

  bool load(handle object, bool /*convert*/) {
    var_ = vj::as_var(object);
    return var_ != nullptr;
  }

  static handle cast(vj::Var&& var, return_value_policy /*policy*/, handle /*parent*/) {
    return vj::to_python(std::move(var)).release();
  }

  operator vj::Var&() { return *var_; }

 private:
  vj::Var* var_ = nullptr;
};
