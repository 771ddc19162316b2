// A structure is None for an array, Ellipsis for a float, (type, value) for any other leaf, and
// (type, keys, children) for a container. Only a dict's keys are not None. An argument that equals
// only itself, such as a method's `self`, is a weak reference, so a signature does not keep it
// alive.
#include "bindings/trees.h"

namespace vj {
namespace {

constexpr int kMaxTreeDepth = 100;

bool is_known_by_identity(py::handle object) {
  PyTypeObject* type = Py_TYPE(object.ptr());
  return type->tp_hash == PyBaseObject_Type.tp_hash && PyType_SUPPORTS_WEAKREFS(type) != 0;
}

struct Flattener {
  bool are_arguments;
  py::list arrays = py::list(), floats = py::list();

  py::object visit(py::handle tree, int depth) {
    if (as_var(tree) != nullptr) return add_array(tree);
    PyObject* raw = tree.ptr();
    if (PyFloat_Check(raw)) return add_float(tree);
    if (PyTuple_Check(raw) || PyList_Check(raw) || PyDict_Check(raw))
      return open(tree, depth, tree);
    if (!tree.is_none() && !PyLong_Check(raw) && !PyUnicode_Check(raw) && !PyType_Check(raw)) {
      if (const py::object parts = parts_of(tree)) return open(parts, depth, tree);
      const py::module_ numpy = py::module_::import("numpy");
      if (acts_as_float(tree) || py::isinstance(tree, numpy.attr("floating")))
        return add_float(tree);
      if (are_arguments && py::hasattr(tree, "__dlpack__") &&
          !py::isinstance(tree, numpy.attr("generic")))
        return add_array(tree);
      if (are_arguments && is_known_by_identity(tree)) return py::weakref(tree);
    }
    return py::make_tuple(py::type::handle_of(tree), tree);
  }

  py::object add_array(py::handle array) {
    arrays.append(array);
    return py::none();
  }

  py::object add_float(py::handle number) {
    floats.append(number);
    return py::ellipsis();
  }

  py::object open(py::handle container, int depth, py::handle whole) {
    if (depth > kMaxTreeDepth)
      fail(ErrorKind::Value, "jit: containers nest more than {} deep", kMaxTreeDepth);
    const bool is_dict = PyDict_Check(container.ptr());
    const py::tuple items(py::reinterpret_borrow<py::object>(container));  // a dict's keys
    const py::tuple children(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      const py::object item = items[i];
      children[i] = visit(is_dict ? container[item] : item, depth + 1);
    }
    return py::make_tuple(py::type::handle_of(whole), is_dict ? py::object(items) : py::none(),
                          children);
  }
};

struct Unflattener {
  const py::list &arrays, &floats;
  size_t next_array = 0, next_float = 0;

  py::object build(py::handle structure) {
    if (structure.is_none()) return arrays[next_array++];
    if (structure.ptr() == Py_Ellipsis) return floats[next_float++];
    if (PyWeakref_CheckRefExact(structure.ptr())) return structure();
    const auto parts = structure.cast<py::tuple>();
    if (parts.size() == 2) return parts[1];
    const py::object type = parts[0], keys = parts[1];
    py::list items;
    for (const py::handle child : parts[2]) items.append(build(child));
    if (keys.is_none()) {
      if (type.ptr() == reinterpret_cast<PyObject*>(&PyTuple_Type)) return py::tuple(items);
      return py::getattr(type, "_make", type)(items);
    }
    py::object dict = type();
    size_t i = 0;
    for (const py::handle key : keys) dict[key] = items[i++];
    return dict;
  }
};

}  // namespace

py::object parts_of(py::handle object) {
  const py::object parts = py::getattr(py::type::handle_of(object), "__varjit_parts__", py::none());
  return parts.is_none() ? py::object() : parts(object);
}

py::tuple flatten_tree(py::handle tree, bool are_arguments) {
  Flattener flattener{are_arguments};
  const py::object structure = flattener.visit(tree, 1);
  return py::make_tuple(structure, flattener.arrays, flattener.floats);
}

py::object unflatten_tree(py::handle structure, const py::list& arrays, const py::list& floats) {
  return Unflattener{arrays, floats}.build(structure);
}

}  // namespace vj
