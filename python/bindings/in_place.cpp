// A method that tells when its object is a temporary, as x[0] is in `x[0][1] = 5`.
//
// The interpreter passes it the object with no further reference, which is so neither for a Python
// function nor for one of pybind11's. It is made of two functions: the one to call as a rule,
// and the one for a temporary.
#include "bindings/bindings.h"

// It needs Python.h first.
#include <structmember.h>

namespace vj {
namespace {

struct InPlace {
  PyObject head;
  vectorcallfunc vectorcall;
  PyObject* attributes;
  PyObject* method;
  PyObject* on_temporary;
};

InPlace& as_in_place(PyObject* object) { return *reinterpret_cast<InPlace*>(object); }

bool is_temporary(PyObject* object) {
#if PY_VERSION_HEX >= 0x030E0000  // whose stack may borrow a variable's reference
  return PyUnstable_Object_IsUniqueReferencedTemporary(object) != 0;
#else
  return Py_REFCNT(object) == 1;
#endif
}

PyObject* call_in_place(PyObject* self, PyObject* const* arguments, size_t count, PyObject* names) {
  const bool is_lost = PyVectorcall_NARGS(count) > 0 && is_temporary(arguments[0]);
  const InPlace& own = as_in_place(self);
  return PyObject_Vectorcall(is_lost ? own.on_temporary : own.method, arguments, count, names);
}

PyObject* new_in_place(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  PyObject *method = nullptr, *on_temporary = nullptr;
  if (PyArg_UnpackTuple(arguments, "_InPlace", 2, 2, &method, &on_temporary) == 0) return nullptr;
  PyObject* self = type->tp_alloc(type, 0);
  if (self == nullptr) return nullptr;
  as_in_place(self).vectorcall = call_in_place;
  as_in_place(self).method = Py_NewRef(method);
  as_in_place(self).on_temporary = Py_NewRef(on_temporary);
  return self;
}

void free_in_place(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  const InPlace& own = as_in_place(self);
  for (PyObject* member : {own.attributes, own.method, own.on_temporary}) Py_XDECREF(member);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* bind_to(PyObject* self, PyObject* object, PyObject* /*type*/) {
  return object == nullptr || object == Py_None ? Py_NewRef(self) : PyMethod_New(self, object);
}

}  // namespace

void bind_in_place(py::module_& m) {
  static std::array<PyMemberDef, 3> members{
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(InPlace, vectorcall), READONLY},
       {"__dictoffset__", T_PYSSIZET, offsetof(InPlace, attributes), READONLY}}};
  static std::array<PyGetSetDef, 2> properties{{{"__dict__", PyObject_GenericGetDict}}};
  std::array<PyType_Slot, 7> slots{{{Py_tp_new, reinterpret_cast<void*>(new_in_place)},
                                    {Py_tp_dealloc, reinterpret_cast<void*>(free_in_place)},
                                    {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                    {Py_tp_descr_get, reinterpret_cast<void*>(bind_to)},
                                    {Py_tp_members, members.data()},
                                    {Py_tp_getset, properties.data()}}};
  PyType_Spec spec{"varjit._core._InPlace", sizeof(InPlace), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_HAVE_VECTORCALL |
                       Py_TPFLAGS_METHOD_DESCRIPTOR,
                   slots.data()};
  m.attr("_InPlace") = owned(PyType_FromSpec(&spec));
}

}  // namespace vj
