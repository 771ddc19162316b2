// Shows an observer the operands of the instructions that one thread's Python executes.
// varjit/_jit/tracing.py starts it, and varjit/_jit/bytecode.py says which instructions matter.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <map>
#include <unordered_map>

#include "bindings/bindings.h"
#include "bindings/errors.h"
#include "bindings/frames.h"

namespace vj {
namespace {

// An instruction that the observer is shown, before it is executed. Its handler returns None, a
// tuple of operands to use instead, or a function that is shown the result and may replace it.
struct Site {
  py::object handler;  // the name of the observer's method
  py::object argument;
  int first, count;  // the frame's slots that hold the operands
  bool always;       // or else only if an operand is pending
  int offset, next;  // its own, and that of the instruction that gets its result
  int result;        // the slot that then holds it
};

using Sites = std::multimap<int, Site>;  // by offset, and then in the order given

// Wrapped, so that pybind11 does not convert it.
struct CodeSites {
  Sites sites;
};

CodeSites make_sites(const py::list& rows) {
  CodeSites made;
  for (const py::handle row : rows) {
    const auto [offset, handler, argument, first, count, always, next, result] =
        row.cast<std::tuple<int, py::object, py::object, int, int, bool, int, int>>();
    made.sites.emplace(offset, Site{handler, argument, first, count, always, offset, next, result});
  }
  return made;
}

class Tracer {
 public:
  Tracer(py::object observer, py::set pending)
      : observer_(std::move(observer)), pending_(std::move(pending)) {
    // pybind11's first use of NumPy runs Python that changes globals, which must not be traced.
    py::dtype::of<float>();
  }

  void start();
  // The class and message of what ended the observer's work early, or None.
  py::object stop();

  // Any Exception in the observer ends the tracing, and never reaches the traced code.
  void on_instruction(PyFrameObject* frame, PyObject* code, int offset) {
    if (!error_.is_none() || is_collecting) return;
    try {
      if (!awaited_.empty()) show_result(frame, offset);
      const auto [begin, end] = sites_of(frame, code).equal_range(offset);
      for (auto at = begin; at != end; ++at) show(frame, at->second);
    } catch (const py::error_already_set& error) {
      error_ = py::make_tuple(error.type(), py::str(error.value()));  // no traceback keeps frames
      if (!error.matches(PyExc_Exception)) throw;
    }
  }

  static inline thread_local Tracer* current = nullptr;
  bool is_collecting = false;  // garbage, whose finalisers are no part of the traced function

 private:
  struct Code {
    py::object code, owner;
    const Sites* sites;
  };
  struct Awaited {
    py::object frame, function;
    const Site* site;
  };

  const Sites& sites_of(PyFrameObject* frame, PyObject* code) {
    auto at = codes_.find(code);
    if (at == codes_.end()) {
      const py::object owner = observer_.attr("sites_of")(py::handle(frame_function(frame)));
      const Sites* sites = &owner.cast<const CodeSites&>().sites;
      at = codes_.emplace(code, Code{borrowed(code), owner, sites}).first;
    }
    return *at->second.sites;
  }

  bool is_pending(PyObject* object) const {
    return pending_.contains(py::int_(reinterpret_cast<uintptr_t>(object)));
  }

  void show(PyFrameObject* frame, const Site& site) {
    SmallVector<PyObject*, 12> arguments{observer_.ptr(), frame_function(frame),
                                         site.argument.ptr()};
    bool matters = site.always;
    for (int slot = site.first; slot < site.first + site.count; ++slot) {
      PyObject* operand = frame_slot(frame, slot);
      if (operand == nullptr) continue;
      arguments.push_back(operand);
      matters = matters || is_pending(operand);
    }
    if (!matters) return;
    py::object awaits = owned(
        PyObject_VectorcallMethod(site.handler.ptr(), arguments.data(), arguments.size(), nullptr));
    if (awaits.is_none()) return;
    if (py::isinstance<py::tuple>(awaits)) return replace_operands(frame, site, awaits);
    awaited_.push_back({borrowed(reinterpret_cast<PyObject*>(frame)), std::move(awaits), &site});
  }

  static void replace_operands(PyFrameObject* frame, const Site& site, const py::tuple& operands) {
    size_t next = 0;
    for (int slot = site.first; slot < site.first + site.count; ++slot) {
      if (frame_slot(frame, slot) != nullptr) set_frame_slot(frame, slot, operands[next++].ptr());
    }
  }

  // If the instruction raised, the frame goes on elsewhere or not at all.
  void show_result(PyFrameObject* frame, int offset) {
    const auto at = std::ranges::find_if(awaited_, [&](const Awaited& awaited) {
      return awaited.frame.ptr() == reinterpret_cast<PyObject*>(frame);
    });
    if (at == awaited_.end() || (at->site->offset < offset && offset < at->site->next)) return;
    const Awaited awaited = std::move(*at);
    awaited_.erase(at);
    if (offset != awaited.site->next) return;
    const py::handle result = frame_slot(frame, awaited.site->result);
    if (!result) return;
    const py::object replacement = awaited.function(result);
    if (!replacement.is(result)) set_frame_slot(frame, awaited.site->result, replacement.ptr());
  }

#if PY_VERSION_HEX < 0x030C0000
  // Before sys.monitoring, a thread has one trace function. A debugger's goes on getting its
  // events.
  static int trace(PyObject* /*self*/, PyFrameObject* frame, int event, PyObject* value);
  Py_tracefunc other_trace_ = nullptr;
  py::object other_argument_;
#endif

  py::object observer_;
  py::set pending_;  // the ids of objects
  py::object error_ = py::none();
  std::unordered_map<PyObject*, Code> codes_;
  std::vector<Awaited> awaited_;
};

#if PY_VERSION_HEX < 0x030C0000
int Tracer::trace(PyObject* /*self*/, PyFrameObject* frame, int event, PyObject* value) {
  Tracer& self = *current;
  if (event != PyTrace_OPCODE && event != PyTrace_CALL && self.other_trace_ == nullptr) return 0;
  const auto done = py::reinterpret_steal<py::object>(guarded([&] {
    if (event == PyTrace_OPCODE) {
      const auto code = owned(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
      self.on_instruction(frame, code.ptr(), PyFrame_GetLasti(frame));
    } else if (event == PyTrace_CALL) {
      py::handle(reinterpret_cast<PyObject*>(frame)).attr("f_trace_opcodes") = true;
    }
    return py::none();
  }));
  if (!done) return -1;
  if (event == PyTrace_OPCODE || self.other_trace_ == nullptr) return 0;
  return self.other_trace_(self.other_argument_.ptr(), frame, event, value);
}
#endif

void Tracer::start() {
  ensure(VJ_KNOWS_FRAMES != 0 && current == nullptr, "one tracer in a thread, on a known Python");
  current = this;
#if PY_VERSION_HEX < 0x030C0000
  const PyThreadState* thread = PyThreadState_Get();
  other_trace_ = thread->c_tracefunc;
  other_argument_ = borrowed(thread->c_traceobj);
  PyEval_SetTrace(trace, other_argument_.ptr());
#endif
}

py::object Tracer::stop() {
  if (current != this) return error_;
  current = nullptr;
#if PY_VERSION_HEX < 0x030C0000
  if (PyThreadState_Get()->c_tracefunc == trace) {
    PyEval_SetTrace(other_trace_, other_argument_.ptr());
  } else if (error_.is_none()) {
    error_ = py::make_tuple(py::handle(PyExc_RuntimeError), "another trace function was set");
  }
#endif
  awaited_.clear();
  observer_ = py::none();
  return error_;
}

// sys.monitoring calls it in every thread, with a code object and an offset.
PyObject* on_instruction(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    if (Tracer::current != nullptr && count == 2) {
      Tracer::current->on_instruction(PyEval_GetFrame(), arguments[0],
                                      py::handle(arguments[1]).cast<int>());
    }
    return py::none();
  });
}

// The first and the last of gc.callbacks, so that those between them are not traced either.
void before_gc_callbacks(py::handle /*phase*/, py::handle /*info*/) {
  if (Tracer::current != nullptr) Tracer::current->is_collecting = true;
}

void after_gc_callbacks(const std::string& phase, py::handle /*info*/) {
  if (Tracer::current != nullptr) Tracer::current->is_collecting = phase == "start";
}

}  // namespace

void bind_tracer(py::module_& m) {
  def_direct<on_instruction>(m, "_on_instruction");
  m.def("_before_gc_callbacks", &before_gc_callbacks);
  m.def("_after_gc_callbacks", &after_gc_callbacks);
  m.attr("_can_trace") = VJ_KNOWS_FRAMES != 0;
  m.def("_count_variables", [](py::handle code) {
    ensure(PyCode_Check(code.ptr()), "a code object");
    return reinterpret_cast<PyCodeObject*>(code.ptr())->co_nlocalsplus;
  });
  m.def("_is_tracing", [] { return Tracer::current != nullptr; });
  py::class_<CodeSites>(m, "_Sites").def(py::init(&make_sites));
  py::class_<Tracer>(m, "_Tracer")
      .def(py::init<py::object, py::set>())
      .def("start", &Tracer::start)
      .def("stop", &Tracer::stop);
}

}  // namespace vj
