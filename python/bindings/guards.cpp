// Checks that the Python state that a recording read is as it was. varjit/_jit/guards.py writes the
// list of guards, and explains it.
#include <pybind11/stl.h>

#include <bit>

#include "bindings/bindings.h"
#include "bindings/cycles.h"
#include "bindings/errors.h"
#include "bindings/trees.h"

namespace vj {
namespace {

// How a guard gets a value from its source and its key.
enum class Read : uint8_t {
  Itself,
  Input,           // number `key` of the call's Vars and objects
  Dict,            // an object's own attributes
  Item,            // of a dict
  Index,           // of a list or tuple
  ClassAttribute,  // as it stands in the class or a base, with no descriptor applied
  Descriptor,      // key.__get__(source)
  Call,            // key(source)
};

// What it requires of that value.
enum class Expect : uint8_t {
  Nothing,    // that there is none
  Same,       // as the value in a register
  Alike,      // see are_alike
  Object,     // of a type, and not in any register so far; it goes into one
  Temporary,  // of a type; it goes into a register
  Elements,   // a list or tuple whose items are alike to a tuple's
  Bytes,      // a buffer with this shape and these contents
  Referent,   // of a weak reference
  Class,      // with these bases and special methods
};

PyTypeObject* as_type(PyObject* object) { return reinterpret_cast<PyTypeObject*>(object); }

// A new reference, or null if there is no value.
PyObject* perform(Read how, PyObject* source, PyObject* key) {
  switch (how) {
    case Read::Itself:
      return Py_NewRef(source);
    case Read::Dict:
      return PyObject_GenericGetDict(source, nullptr);
    case Read::Item:
      return PyDict_Check(source) ? Py_XNewRef(PyDict_GetItemWithError(source, key)) : nullptr;
    case Read::Input:
    case Read::Index: {
      const auto items = items_of(source);
      Py_ssize_t index = PyLong_AsSsize_t(key);
      if (index == -1 && PyErr_Occurred() != nullptr) return nullptr;
      if (index < 0) index += std::ssize(items);
      return index >= 0 && index < std::ssize(items) ? Py_NewRef(items[index]) : nullptr;
    }
    case Read::ClassAttribute:
      return PyType_Check(source) ? Py_XNewRef(_PyType_Lookup(as_type(source), key)) : nullptr;
    case Read::Descriptor:
      return Py_TYPE(key)->tp_descr_get(key, source, reinterpret_cast<PyObject*>(Py_TYPE(source)));
    case Read::Call:
      return PyObject_CallOneArg(key, source);
  }
  return nullptr;
}

py::object read_value(Read how, PyObject* source, PyObject* key) {
  PyObject* value = perform(how, source, key);
  if (value == nullptr) forget_error();
  return py::reinterpret_steal<py::object>(value);
}

// (how, source, key, what to give if there is no value). A pybind11 function could not return
// NotImplemented: see bindings/wrong_calls.cpp.
PyObject* read_for_python(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    ensure(count == 4, "the four arguments of _read");
    py::object value =
        read_value(py::handle(arguments[0]).cast<Read>(), arguments[1], arguments[2]);
    return value ? std::move(value) : borrowed(arguments[3]);
  });
}

// Any object's elements, in row-major order. Asking for no format admits ml_dtypes' too.
class Elements : NonCopyable {
 public:
  explicit Elements(PyObject* object)
      : is_open_(PyObject_CheckBuffer(object) != 0 &&
                 PyObject_GetBuffer(object, &view_, PyBUF_STRIDES) == 0) {
    forget_error();
  }
  ~Elements() {
    if (is_open_) PyBuffer_Release(&view_);
  }

  bool is_open() const { return is_open_; }

  std::string_view shape() const {
    const size_t rank = view_.shape == nullptr ? 0 : view_.ndim;
    return {reinterpret_cast<const char*>(view_.shape), rank * sizeof(Py_ssize_t)};
  }

  std::string_view bytes() {
    if (view_.ndim == 0 || PyBuffer_IsContiguous(&view_, 'C') != 0)
      return {static_cast<const char*>(view_.buf), static_cast<size_t>(view_.len)};
    packed_.resize(view_.len);
    if (PyBuffer_ToContiguous(packed_.data(), &view_, view_.len, 'C') != 0)
      throw py::error_already_set();
    return packed_;
  }

 private:
  Py_buffer view_{};
  bool is_open_;
  std::string packed_;
};

py::object contents_of(py::handle object) {
  Elements elements(object.ptr());
  if (!elements.is_open()) return py::none();
  return py::make_tuple(py::bytes(elements.shape()), py::bytes(elements.bytes()));
}

bool has_contents(PyObject* object, PyObject* contents) {
  const auto part = [&](int i) {
    return std::string_view(py::reinterpret_borrow<py::bytes>(PyTuple_GET_ITEM(contents, i)));
  };
  Elements elements(object);
  return elements.is_open() && elements.shape() == part(0) && elements.bytes() == part(1);
}

// Equal, and not to be told apart either: 2 and 2.0 differ, as do 0.0 and -0.0, and NaN is NaN.
bool are_alike(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  const auto bits = [](double number) { return std::bit_cast<uint64_t>(number); };
  if (PyFloat_Check(a)) return bits(PyFloat_AS_DOUBLE(a)) == bits(PyFloat_AS_DOUBLE(b));
  if (PyComplex_Check(a)) {
    return bits(PyComplex_RealAsDouble(a)) == bits(PyComplex_RealAsDouble(b)) &&
           bits(PyComplex_ImagAsDouble(a)) == bits(PyComplex_ImagAsDouble(b));
  }
  if (PyTuple_Check(a)) return std::ranges::equal(items_of(a), items_of(b), are_alike);
  if (Elements left(a); left.is_open()) return left.bytes() == Elements(b).bytes();
  const int equal = PyObject_RichCompareBool(a, b, Py_EQ);
  forget_error();
  return equal == 1;
}

// Whether an address is new, by open addressing.
class AddressSet {
 public:
  explicit AddressSet(size_t most) { table_.resize(std::bit_ceil(2 * most + 1)); }

  bool insert(const PyObject* object) {
    constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
    const size_t mask = table_.size() - 1;
    size_t at = (reinterpret_cast<uintptr_t>(object) * kGolden >> 32) & mask;
    while (table_[at] != nullptr && table_[at] != object) at = (at + 1) & mask;
    return std::exchange(table_[at], object) == nullptr;
  }

 private:
  SmallVector<const PyObject*, 64> table_;
};

class Guards {
 public:
  // A register that a guard fills, or one that always holds `value`.
  int add_register() {
    registers_.push_back(nullptr);
    return static_cast<int>(registers_.size()) - 1;
  }
  int add_constant(py::handle value) {
    registers_.push_back(keep(value));
    return static_cast<int>(registers_.size()) - 1;
  }

  void add(Read read, int source, py::handle key, Expect expect, py::handle expected, int other) {
    guards_.push_back({read, expect, source, other, keep(key), keep(expected)});
    distinct_count_ += expect == Expect::Object ? 1 : 0;
  }

  void select(std::vector<int> registers) { selected_ = std::move(registers); }

  // What the selected registers hold, or else the number of the first guard that fails.
  py::object check(const py::list& inputs) {
    SmallVector<PyObject*, 64> registers(registers_.begin(), registers_.end());
    SmallVector<py::object, 32> held;
    AddressSet distinct(distinct_count_);
    for (Guard& guard : guards_) {
      PyObject* source = guard.read == Read::Input ? inputs.ptr() : registers[guard.source];
      py::object value = read_value(guard.read, source, guard.key);
      const bool holds =
          value ? passes(guard, value.ptr(), registers, distinct) : guard.expect == Expect::Nothing;
      if (!holds) return py::int_(&guard - guards_.data());
      if (guard.expect != Expect::Object && guard.expect != Expect::Temporary) continue;
      registers[guard.other] = value.ptr();
      held.push_back(std::move(value));
    }
    py::list found(selected_.size());
    for (size_t i = 0; i < selected_.size(); ++i)
      PyList_SET_ITEM(found.ptr(), i, Py_NewRef(registers[selected_[i]]));
    return found;
  }

  // A module's globals hold its jitted functions, and are among their guards' constants.
  int traverse(visitproc visit, void* arg) const { return visit(kept_.ptr(), arg); }

 private:
  struct Guard {
    Read read;
    Expect expect;
    int source, other;  // registers
    PyObject *key, *expected;
    unsigned int version = 0;  // of the class when it last passed
  };

  PyObject* keep(py::handle object) {
    kept_.append(object);
    return object.ptr();
  }

  // `expected` is (the MRO, the special names, what each stood for or Ellipsis). CPython gives a
  // class another version whenever it or a base changes.
  static bool is_same_class(Guard& guard, PyTypeObject* type) {
    if (guard.version != 0 && guard.version == type->tp_version_tag) return true;
    const auto expected = items_of(guard.expected);
    const auto stands_for = [&](PyObject* name, PyObject* method) {
      PyObject* found = _PyType_Lookup(type, name);
      return found == nullptr ? method == Py_Ellipsis : found == method;
    };
    if (type->tp_mro != expected[0] ||
        !std::ranges::equal(items_of(expected[1]), items_of(expected[2]), stands_for))
      return false;
    guard.version = type->tp_version_tag;
    return true;
  }

  static bool passes(Guard& guard, PyObject* value, std::span<PyObject* const> registers,
                     AddressSet& distinct) {
    switch (guard.expect) {
      case Expect::Nothing:
        return false;
      case Expect::Same:
        return value == registers[guard.other];
      case Expect::Alike:
        return are_alike(value, guard.expected);
      case Expect::Object:
        return Py_TYPE(value) == as_type(guard.expected) && distinct.insert(value);
      case Expect::Temporary:
        return Py_TYPE(value) == as_type(guard.expected);
      case Expect::Elements:
        return std::ranges::equal(items_of(value), items_of(guard.expected), are_alike);
      case Expect::Bytes:
        return has_contents(value, guard.expected);
      case Expect::Referent:
        return borrowed(guard.expected)().ptr() == value;
      case Expect::Class:
        return is_same_class(guard, as_type(value));
    }
    return false;
  }

  py::list kept_;  // which owns what the members below point to
  std::vector<PyObject*> registers_;
  std::vector<Guard> guards_;
  std::vector<int> selected_;
  size_t distinct_count_ = 0;
};

}  // namespace

void bind_guards(py::module_& m) {
  py::enum_<Read>(m, "_Read")
      .value("ITSELF", Read::Itself)
      .value("INPUT", Read::Input)
      .value("DICT", Read::Dict)
      .value("ITEM", Read::Item)
      .value("INDEX", Read::Index)
      .value("CLASS_ATTRIBUTE", Read::ClassAttribute)
      .value("DESCRIPTOR", Read::Descriptor)
      .value("CALL", Read::Call);
  py::enum_<Expect>(m, "_Expect")
      .value("NOTHING", Expect::Nothing)
      .value("SAME", Expect::Same)
      .value("ALIKE", Expect::Alike)
      .value("OBJECT", Expect::Object)
      .value("TEMPORARY", Expect::Temporary)
      .value("ELEMENTS", Expect::Elements)
      .value("BYTES", Expect::Bytes)
      .value("REFERENT", Expect::Referent)
      .value("CLASS", Expect::Class);
  py::class_<Guards>(m, "_Guards", shown_to_collector<Guards>())
      .def(py::init())
      .def("add_register", &Guards::add_register)
      .def("add_constant", &Guards::add_constant)
      .def("add", &Guards::add)
      .def("select", &Guards::select)
      .def("check", &Guards::check);
  def_direct<read_for_python>(m, "_read");
  m.def("_contents_of", contents_of);
  m.def("_is_python_class", is_python_class);
}

}  // namespace vj
