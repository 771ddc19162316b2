#include "bindings/var_type.h"

#include <structmember.h>

namespace vj {
namespace {

struct VarObject {
  PyObject head;
  PyObject* weak_references;
  Var var;
  std::shared_ptr<VarScope::Made> origin;  // of the scope that it was made in, if any
};

PyTypeObject* var_type = nullptr;

int open_scopes = 0;  // in all threads, which is quicker to test than the next
thread_local VarScope* current_scope = nullptr;

void deallocate(PyObject* object) {
  auto* self = reinterpret_cast<VarObject*>(object);
  if (self->origin) self->origin->erase(object);
  if (self->weak_references != nullptr) PyObject_ClearWeakRefs(object);
  std::destroy_at(&self->var);
  std::destroy_at(&self->origin);
  PyObject_Free(object);
  Py_DECREF(var_type);
}

}  // namespace

VarScope* VarScope::current() { return open_scopes == 0 ? nullptr : current_scope; }

void VarScope::enter() {
  current_scope = this;
  ++open_scopes;
}

void VarScope::leave() {
  current_scope = nullptr;
  --open_scopes;
}

Var* as_var(py::handle object) {
  if (!object || Py_TYPE(object.ptr()) != var_type) return nullptr;
  auto* self = reinterpret_cast<VarObject*>(object.ptr());
  VarScope* scope = VarScope::current();
  if (scope == nullptr || self->origin == scope->made_) return &self->var;
  return &scope->shadow(object, self->var);
}

py::object to_python(Var&& var) {
  VarObject* self = PyObject_New(VarObject, var_type);
  if (self == nullptr) throw py::error_already_set();
  self->weak_references = nullptr;
  std::construct_at(&self->var, std::move(var));
  std::construct_at(&self->origin);
  auto object = py::reinterpret_steal<py::object>(&self->head);
  if (const VarScope* scope = VarScope::current())
    (self->origin = scope->made_)->insert(object.ptr());
  return object;
}

VarClass::VarClass(py::module_& m, std::vector<PyType_Slot> slots) {
  static std::array<PyMemberDef, 2> members{
      {{"__weaklistoffset__", T_PYSSIZET, offsetof(VarObject, weak_references), READONLY}}};
  const char* doc = "A lazy array. Ops on it build a graph; reading it runs kernels.";
  slots.insert(slots.end(), {{Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                             {Py_tp_members, members.data()},
                             {Py_tp_doc, const_cast<char*>(doc)},
                             {0, nullptr}});
  PyType_Spec spec{"varjit._core.Var", sizeof(VarObject), 0, Py_TPFLAGS_DEFAULT, slots.data()};
  m_ptr = PyType_FromSpec(&spec);
  if (m_ptr == nullptr) throw py::error_already_set();
  var_type = reinterpret_cast<PyTypeObject*>(inc_ref().ptr());
  m.attr("Var") = *this;
}

VarClass& VarClass::add_property(const char* name, const py::object& get, const py::object& set,
                                 const char* doc) {
  attr(name) = py::handle(reinterpret_cast<PyObject*>(&PyProperty_Type))(get, set, py::none(), doc);
  return *this;
}

}  // namespace vj
