// A structure is None for an array, Ellipsis for a float, False for an object, (type, value) for
// any other leaf, and (type, keys, children, attributes) for a container. Only a dict's keys are
// not None, and a key that is a string is its own structure.
//
// Under jit, an instance of a container's subclass is taken apart and put together by the methods
// of its base, since its own may take other arguments. Its attributes are then the structure of a
// dict, or True if it is its own __dict__. They are None for any other container.
#include "bindings/trees.h"

namespace vj {
namespace {

constexpr int kMaxTreeDepth = 100;

py::handle as_object(PyTypeObject& type) { return reinterpret_cast<PyObject*>(&type); }

py::handle native_base(py::handle type) {
  while (is_python_class(type))
    type = as_object(*reinterpret_cast<PyTypeObject*>(type.ptr())->tp_base);
  return type;
}

bool is_subclassed(py::handle container) {
  PyObject* raw = container.ptr();
  if (PyTuple_CheckExact(raw) || PyList_CheckExact(raw) || PyDict_CheckExact(raw)) return false;
  return PyDict_Check(raw) || is_python_class(py::type::handle_of(container));
}

bool is_own_dict(py::handle container) {
  if (!PyDict_Check(container.ptr()) || Py_TYPE(container.ptr())->tp_dictoffset == 0) return false;
  return py::reinterpret_steal<py::object>(PyObject_GenericGetDict(container.ptr(), nullptr))
      .is(container);
}

// Those of its dict and its slots.
py::dict attributes_of(py::handle container, py::handle base) {
  py::dict attributes;
  const py::object state = as_object(PyBaseObject_Type).attr("__getstate__")(container);
  for (const py::handle part : py::isinstance<py::tuple>(state) ? state : py::make_tuple(state)) {
    if (!part.is_none()) attributes.attr("update")(part);
  }
  if (PyDict_Check(container.ptr()) && py::hasattr(base, "default_factory"))
    attributes["default_factory"] = container.attr("default_factory");
  return attributes;
}

struct Flattener {
  TreeUse use;
  py::handle whole;
  FlatTree flat = FlatTree();

  py::object visit(py::handle tree, int depth) {
    if (as_var(tree) != nullptr) return add(flat.arrays, tree, py::none());
    PyObject* raw = tree.ptr();
    if (PyFloat_CheckExact(raw)) return add(flat.floats, tree, py::ellipsis());
    if (tree.is_none() || PyBool_Check(raw) || PyLong_CheckExact(raw) ||
        PyUnicode_CheckExact(raw) || PyType_Check(raw))
      return leaf(tree);
    if (whole && whole.contains(reinterpret_cast<uintptr_t>(raw))) return add_object(tree);
    if (PyTuple_Check(raw) || PyList_Check(raw) || PyDict_Check(raw))
      return open(tree, depth, tree);
    if (const py::object parts = parts_of(tree)) return open(parts, depth, tree);
    const py::module_ numpy = py::module_::import("numpy");
    if (is_live_float(tree) || py::isinstance(tree, numpy.attr("floating")))
      return add(flat.floats, tree, py::ellipsis());
    if (use == TreeUse::Arguments && py::hasattr(py::type::handle_of(tree), "__dlpack__") &&
        !py::isinstance(tree, numpy.attr("generic")))
      return add(flat.arrays, tree, py::none());
    return add_object(tree);
  }

  static py::object leaf(py::handle value) {
    return py::make_tuple(py::type::handle_of(value), value);
  }

  static py::object add(py::list& leaves, py::handle value, py::object structure) {
    leaves.append(value);
    return structure;
  }

  py::object add_object(py::handle object) {
    return use == TreeUse::Vars ? leaf(object) : add(flat.objects, object, py::bool_(false));
  }

  py::object visit_key(py::handle key, int depth) {
    if (PyUnicode_CheckExact(key.ptr())) return py::reinterpret_borrow<py::object>(key);
    return use == TreeUse::Vars ? leaf(key) : visit(key, depth);
  }

  py::object open(py::handle container, int depth, py::handle owner) {
    if (depth > kMaxTreeDepth)
      fail(ErrorKind::Value, "jit: containers nest more than {} deep", kMaxTreeDepth);
    const bool is_dict = PyDict_Check(container.ptr());
    const bool by_base = use != TreeUse::Vars && container.is(owner) && is_subclassed(owner);
    const py::handle base = by_base ? native_base(py::type::handle_of(owner)) : py::handle();
    const py::tuple items(by_base ? base.attr("__iter__")(container)  // a dict's keys
                                  : py::reinterpret_borrow<py::object>(container));
    const py::tuple keys(is_dict ? items.size() : 0), children(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      py::object item = items[i];
      if (is_dict) {
        keys[i] = visit_key(item, depth + 1);
        item = by_base ? base.attr("__getitem__")(container, item) : py::object(container[item]);
      }
      children[i] = visit(item, depth + 1);
    }
    py::object attributes = py::none();
    if (by_base)
      attributes =
          is_own_dict(owner) ? py::bool_(true) : visit(attributes_of(owner, base), depth + 1);
    return py::make_tuple(py::type::handle_of(owner), is_dict ? py::object(keys) : py::none(),
                          children, attributes);
  }
};

struct Unflattener {
  const py::list &arrays, &floats, &objects;
  size_t next_array = 0, next_float = 0, next_object = 0;

  py::object build(py::handle structure) {
    if (structure.is_none()) return arrays[next_array++];
    if (structure.ptr() == Py_Ellipsis) return floats[next_float++];
    if (structure.ptr() == Py_False) return objects[next_object++];
    if (PyUnicode_CheckExact(structure.ptr())) return py::reinterpret_borrow<py::object>(structure);
    const auto parts = structure.cast<py::tuple>();
    if (parts.size() == 2) return parts[1];
    if (!parts[3].is_none()) return build_by_base(parts);
    const py::object type = parts[0];
    if (!parts[1].is_none()) {
      py::object dict = type();
      build_entries(parts,
                    [&](const py::object& key, const py::object& value) { dict[key] = value; });
      return dict;
    }
    py::list items = build_items(parts);
    if (type.is(as_object(PyList_Type))) return items;
    if (type.is(as_object(PyTuple_Type))) return py::tuple(items);
    return py::getattr(type, "_make", type)(items);
  }

  py::list build_items(const py::tuple& parts) {
    py::list items;
    for (const py::handle child : parts[2]) items.append(build(child));
    return items;
  }

  template <class Put>
  void build_entries(const py::tuple& parts, Put put) {
    const py::tuple keys = parts[1], children = parts[2];
    for (size_t i = 0; i < keys.size(); ++i) {
      const py::object key = build(keys[i]);
      put(key, build(children[i]));
    }
  }

  py::object build_by_base(const py::tuple& parts) {
    const py::object type = parts[0];
    const py::handle base = native_base(type);
    py::object made = base.is(as_object(PyTuple_Type))
                          ? base.attr("__new__")(type, build_items(parts))
                          : base.attr("__new__")(type);
    if (PyList_Check(made.ptr())) base.attr("extend")(made, build_items(parts));
    if (PyDict_Check(made.ptr())) {
      build_entries(parts, [&](const py::object& key, const py::object& value) {
        base.attr("__setitem__")(made, key, value);
      });
    }
    const py::dict attributes = parts[3].ptr() == Py_True ? py::dict(py::arg("__dict__") = made)
                                                          : py::dict(build(parts[3]));
    for (const auto [name, value] : attributes) {
      if (PyObject_GenericSetAttr(made.ptr(), name.ptr(), value.ptr()) != 0)
        throw py::error_already_set();
    }
    return made;
  }
};

}  // namespace

bool is_python_class(py::handle type) {
  const auto traverse = [](py::handle cls) {
    return reinterpret_cast<PyTypeObject*>(cls.ptr())->tp_traverse;
  };
  static const traverseproc kOfAnyClass =
      traverse(as_object(PyType_Type)("Sample", py::tuple(), py::dict()));
  return PyType_Check(type.ptr()) && traverse(type) == kOfAnyClass;
}

py::object parts_of(py::handle object) {
  const py::object parts = py::getattr(py::type::handle_of(object), "__varjit_parts__", py::none());
  return parts.is_none() ? py::object() : parts(object);
}

FlatTree flatten_tree(py::handle tree, TreeUse use, py::handle whole) {
  Flattener flattener{use, whole};
  flattener.flat.structure = flattener.visit(tree, 1);
  return std::move(flattener.flat);
}

py::object unflatten_tree(py::handle structure, const py::list& arrays, const py::list& floats,
                          const py::list& objects) {
  return Unflattener{arrays, floats, objects}.build(structure);
}

}  // namespace vj
