// Lets Python's cycle collector see the references that a bound class holds.
#pragma once

#include <pybind11/pybind11.h>

namespace vj {

// An option of py::class_. T::traverse(visit, arg) does what tp_traverse would. Such a cycle must
// also pass through an ordinary object, since only that one is cleared.
template <class T>
pybind11::custom_type_setup shown_to_collector() {
  return pybind11::custom_type_setup([](PyHeapTypeObject* heap_type) {
    heap_type->ht_type.tp_flags |= Py_TPFLAGS_HAVE_GC;
    heap_type->ht_type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
      Py_VISIT(Py_TYPE(self));
      const auto* instance = reinterpret_cast<pybind11::detail::instance*>(self);
      if (!instance->simple_layout || !instance->simple_holder_constructed) return 0;
      return static_cast<const T*>(instance->simple_value_holder[0])->traverse(visit, arg);
    };
  });
}

}  // namespace vj
