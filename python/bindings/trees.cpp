// A structure is None for an array, Ellipsis for a float, False for an object, (type, value) for
// any other leaf, and (type, keys, children, attributes) for a container. Only a dict's keys are
// not None, and a key that is a string is its own structure. The attributes are the structure of a
// dict for a subclass that has some, and otherwise None.
#include "bindings/trees.h"

namespace vj {
namespace {

constexpr int kMaxTreeDepth = 100;

bool is_builtin_container(PyObject* object) {
  return PyTuple_CheckExact(object) || PyList_CheckExact(object) || PyDict_CheckExact(object);
}

// What an instance of a container's subclass holds beside its items.
py::dict attributes_of(py::handle container) {
  py::dict attributes;
  if (Py_TYPE(container.ptr())->tp_dictoffset != 0) {
    const auto own =
        py::reinterpret_steal<py::object>(PyObject_GenericGetDict(container.ptr(), nullptr));
    if (!own) throw py::error_already_set();
    if (!own.is(container)) attributes = own.attr("copy")();
  }
  if (py::isinstance(container, py::module_::import("collections").attr("defaultdict")))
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
    const py::tuple items(py::reinterpret_borrow<py::object>(container));  // a dict's keys
    const py::tuple keys(is_dict ? items.size() : 0), children(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      const py::object item = items[i];
      if (is_dict) keys[i] = visit_key(item, depth + 1);
      children[i] = visit(is_dict ? container[item] : item, depth + 1);
    }
    py::object attributes = py::none();
    if (use != TreeUse::Vars && container.is(owner) && !is_builtin_container(owner.ptr())) {
      if (const py::dict own = attributes_of(owner); !own.empty())
        attributes = visit(own, depth + 1);
    }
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
    py::object container = parts[1].is_none() ? build_sequence(parts) : build_dict(parts);
    if (parts[3].is_none()) return container;
    for (const auto [name, value] : py::dict(build(parts[3]))) {
      if (PyObject_GenericSetAttr(container.ptr(), name.ptr(), value.ptr()) != 0)
        throw py::error_already_set();
    }
    return container;
  }

  py::object build_sequence(const py::tuple& parts) {
    const py::object type = parts[0];
    py::list items;
    for (const py::handle child : parts[2]) items.append(build(child));
    if (type.ptr() == reinterpret_cast<PyObject*>(&PyList_Type)) return items;
    if (type.ptr() == reinterpret_cast<PyObject*>(&PyTuple_Type)) return py::tuple(items);
    return py::getattr(type, "_make", type)(items);
  }

  py::object build_dict(const py::tuple& parts) {
    py::object dict = parts[0]();
    const py::tuple keys = parts[1], children = parts[2];
    for (size_t i = 0; i < keys.size(); ++i) {
      const py::object key = build(keys[i]);
      dict[key] = build(children[i]);
    }
    return dict;
  }
};

}  // namespace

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
