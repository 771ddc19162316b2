// A structure is None for an array, Ellipsis for a float, False for an object, (type, value) for
// any other leaf, and (type, keys, children, attributes) for a container. Only a dict's keys are
// not None, and a key that is a string is its own structure.
//
// Under jit, an instance of a container's subclass is put together by the methods
// of its base, since its own may take other arguments. Its attributes are then the structure of a
// dict, or True if it is its own __dict__. They are None for any other container.
#include "bindings/trees.h"

#include "bindings/bindings.h"
#include "bindings/errors.h"

namespace vj {
namespace {

constexpr int kMaxTreeDepth = 100;

py::handle as_object(PyTypeObject& type) { return reinterpret_cast<PyObject*>(&type); }

py::handle native_base(py::handle type) {
  while (is_python_class(type))
    type = as_object(*reinterpret_cast<PyTypeObject*>(type.ptr())->tp_base);
  return type;
}

bool is_container(py::handle tree) { return is_sequence(tree) || PyDict_Check(tree.ptr()); }

// What an object such as a sparse matrix is made of, as its type's `_make` takes it. Null for
// anything else.
py::object parts_of(py::handle object) {
  const py::object parts = py::getattr(py::type::handle_of(object), "__varjit_parts__", py::none());
  return parts.is_none() ? py::object() : parts(object);
}

// What a container holds, as it was when it was opened. No method of a subclass is run.
class Children {
 public:
  Children(py::handle container, int depth) {
    if (depth > kMaxTreeDepth) {
      fail(ErrorKind::Value, "containers nest more than {} deep, or hold themselves",
           kMaxTreeDepth);
    }
    PyObject* raw = container.ptr();
    if (PyTuple_Check(raw)) {
      values_ = borrowed(container);
    } else if (PyList_Check(raw)) {
      values_ = owned(PyList_AsTuple(raw));
    } else if (PyDict_CheckExact(raw)) {
      keys_ = owned(PyDict_Keys(raw));
      values_ = owned(PyDict_Values(raw));
    } else {  // an OrderedDict keeps its own order
      const py::handle base = native_base(py::type::handle_of(container));
      keys_ = py::list(base.attr("keys")(container));
      values_ = py::list(base.attr("values")(container));
    }
  }

  bool is_dict() const { return bool{keys_}; }
  std::span<PyObject* const> keys() const { return items_of(keys_.ptr()); }
  std::span<PyObject* const> values() const { return items_of(values_.ptr()); }
  size_t size() const { return values().size(); }

  py::object key(size_t i) const { return is_dict() ? borrowed(keys()[i]) : py::int_(i); }

 private:
  py::object keys_, values_;
};

// A list, a tuple, or an object that is made from its parts.
py::object make_sequence(py::handle type, const py::list& items) {
  if (type.is(as_object(PyList_Type))) return items;
  if (type.is(as_object(PyTuple_Type))) return py::tuple(items);
  return py::getattr(type, "_make", type)(items);
}

void find_vars(py::handle tree, int depth, SmallVector<Expr, 8>& found) {
  if (const Var* var = as_var(tree)) return found.push_back(var->expr());
  if (is_container(tree)) {
    const Children children(tree, depth);
    for (PyObject* child : children.values()) find_vars(child, depth + 1, found);
  } else if (!tree.is_none() && PyNumber_Check(tree.ptr()) == 0 && !PyUnicode_Check(tree.ptr())) {
    if (const py::object parts = parts_of(tree)) find_vars(parts, depth + 1, found);
  }
}

// Whether `other` has an item for each of the children, and no more.
bool has_form_of(const Children& children, py::handle other) {
  if (children.is_dict() ? !PyDict_Check(other.ptr()) : !is_sequence(other)) return false;
  const auto is_shared = [&](py::handle key) { return other.contains(key); };
  return py::len(other) == children.size() &&
         (!children.is_dict() || std::ranges::all_of(children.keys(), is_shared));
}

// Adds each leaf; or with a path (it, the leaf); or with `other` too (it, the leaf, other's part).
void find_leaves(py::handle tree, py::handle path, py::handle other, int depth, py::list& found) {
  if (is_container(tree)) {
    const Children children(tree, depth);
    if (!other || has_form_of(children, other)) {
      for (size_t i = 0; i < children.size(); ++i) {
        const py::object key = children.key(i);
        find_leaves(
            children.values()[i],
            path ? owned(PyUnicode_FromFormat("%S[%R]", path.ptr(), key.ptr())) : py::object(),
            other ? py::object(other[key]) : py::object(), depth + 1, found);
      }
      return;
    }
  }
  if (!path) return found.append(tree);
  if (!other) return found.append(py::make_tuple(path, tree));
  found.append(py::make_tuple(path, tree, other));
}

py::object with_leaves(py::handle tree, const py::list& leaves, size_t& next, int depth) {
  if (!is_container(tree)) return leaves[next++];
  const Children children(tree, depth);
  py::list items;
  for (PyObject* child : children.values())
    items.append(with_leaves(child, leaves, next, depth + 1));
  if (!children.is_dict()) return make_sequence(py::type::handle_of(tree), items);
  py::dict made;
  for (size_t i = 0; i < children.size(); ++i) made[children.key(i)] = items[i];
  return made;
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
py::dict attributes_of(py::handle container) {
  const py::handle base = native_base(py::type::handle_of(container));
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
    if (is_container(tree)) return open(tree, depth, tree);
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
    if (PyUnicode_CheckExact(key.ptr())) return borrowed(key);
    return use == TreeUse::Vars ? leaf(key) : visit(key, depth);
  }

  py::object open(py::handle container, int depth, py::handle owner) {
    const Children children(container, depth);
    const py::tuple keys(children.is_dict() ? children.size() : 0), structures(children.size());
    for (size_t i = 0; i < children.size(); ++i) {
      if (children.is_dict()) keys[i] = visit_key(children.keys()[i], depth + 1);
      structures[i] = visit(children.values()[i], depth + 1);
    }
    py::object attributes = py::none();
    if (use != TreeUse::Vars && container.is(owner) && is_subclassed(owner))
      attributes = is_own_dict(owner) ? py::bool_(true) : visit(attributes_of(owner), depth + 1);
    return py::make_tuple(py::type::handle_of(owner),
                          children.is_dict() ? py::object(keys) : py::none(), structures,
                          attributes);
  }
};

struct Unflattener {
  const py::list &arrays, &floats, &objects;
  size_t next_array = 0, next_float = 0, next_object = 0;

  py::object build(py::handle structure) {
    if (structure.is_none()) return arrays[next_array++];
    if (structure.ptr() == Py_Ellipsis) return floats[next_float++];
    if (structure.ptr() == Py_False) return objects[next_object++];
    if (PyUnicode_CheckExact(structure.ptr())) return borrowed(structure);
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
    return make_sequence(type, build_items(parts));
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

// (structure, arrays, floats[, objects]). It ends each replay, whose result may be NotImplemented.
PyObject* unflatten(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    ensure(count == 3 || count == 4, "the arguments of _unflatten");
    const auto list = [&](int i) {
      return i < count ? py::handle(arguments[i]).cast<py::list>() : py::list();
    };
    return Unflattener{list(1), list(2), list(3)}.build(arguments[0]);
  });
}

py::tuple to_tuple(const FlatTree& flat) {
  return py::make_tuple(flat.structure, flat.arrays, flat.floats, flat.objects);
}

}  // namespace

bool is_python_class(py::handle type) {
  const auto traverse = [](py::handle cls) {
    return reinterpret_cast<PyTypeObject*>(cls.ptr())->tp_traverse;
  };
  static const traverseproc kOfAnyClass =
      traverse(as_object(PyType_Type)("Sample", py::tuple(), py::dict()));
  return PyType_Check(type.ptr()) && traverse(type) == kOfAnyClass;
}

void add_vars_in(py::handle tree, SmallVector<Expr, 8>& found) { find_vars(tree, 1, found); }

SmallVector<Expr, 8> vars_in(py::handle tree) {
  SmallVector<Expr, 8> found;
  add_vars_in(tree, found);
  return found;
}

FlatTree flatten_tree(py::handle tree, TreeUse use, py::handle whole) {
  Flattener flattener{use, whole};
  flattener.flat.structure = flattener.visit(tree, 1);
  return std::move(flattener.flat);
}

void bind_trees(py::module_& m) {
  m.def("_flatten", [](py::handle tree) {
    const FlatTree flat = flatten_tree(tree, TreeUse::Vars);
    return py::make_tuple(flat.structure, flat.arrays, flat.floats);
  });
  m.def("_flatten_arguments",
        [](py::handle tree) { return to_tuple(flatten_tree(tree, TreeUse::Arguments)); });
  m.def("_flatten_results", [](py::handle tree, py::handle whole) {
    return to_tuple(flatten_tree(tree, TreeUse::Results, whole));
  });
  def_direct<unflatten>(m, "_unflatten");
  m.def("_find_leaves", [](py::handle tree, const py::args& path_and_other) {
    const auto given = [&](size_t i) {
      return i < path_and_other.size() ? py::object(path_and_other[i]) : py::object();
    };
    py::list found;
    find_leaves(tree, given(0), given(1), 1, found);
    return found;
  });
  m.def("_with_leaves", [](py::handle tree, const py::list& leaves) {
    size_t next = 0;
    return with_leaves(tree, leaves, next, 1);
  });
}

}  // namespace vj
