#include "bindings/frames.h"

#include <cstdint>
#include <utility>

#if VJ_KNOWS_FRAMES
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif
#undef Py_BUILD_CORE
#endif

namespace vj {

#if !VJ_KNOWS_FRAMES

PyObject* frame_function(PyFrameObject* /*frame*/) { return nullptr; }
PyObject* frame_slot(PyFrameObject* /*frame*/, int /*slot*/) { return nullptr; }
void set_frame_slot(PyFrameObject* /*frame*/, int /*slot*/, PyObject* /*value*/) {}

#elif PY_VERSION_HEX >= 0x030E0000

namespace {

// A slot is a tagged pointer. Its lowest bit says that it holds no count, and both low bits that it
// is a small integer.
constexpr uintptr_t kUncounted = 1, kInteger = 3;

PyObject* untagged(_PyStackRef slot) {
  if ((slot.bits & kInteger) == kInteger) return nullptr;
  return reinterpret_cast<PyObject*>(slot.bits & ~kUncounted);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

PyObject* frame_function(PyFrameObject* frame) { return untagged(frame->f_frame->f_funcobj); }

PyObject* frame_slot(PyFrameObject* frame, int slot) {
  const _PyStackRef* slots = frame->f_frame->localsplus;
  return untagged(slots[slot]);
}

void set_frame_slot(PyFrameObject* frame, int slot, PyObject* value) {
  _PyStackRef* slots = frame->f_frame->localsplus;
  const uintptr_t tag = PyUnstable_IsImmortal(value) != 0 ? kUncounted : 0;
  const _PyStackRef old =
      std::exchange(slots[slot], {reinterpret_cast<uintptr_t>(Py_NewRef(value)) | tag});
  if ((old.bits & kUncounted) == 0) Py_DECREF(untagged(old));
}

#else

PyObject* frame_function(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030C0000
  return frame->f_frame->f_funcobj;
#else
  return reinterpret_cast<PyObject*>(frame->f_frame->f_func);
#endif
}

PyObject* frame_slot(PyFrameObject* frame, int slot) {
  PyObject** slots = frame->f_frame->localsplus;
  return slots[slot];
}

void set_frame_slot(PyFrameObject* frame, int slot, PyObject* value) {
  PyObject** slots = frame->f_frame->localsplus;
  Py_DECREF(std::exchange(slots[slot], Py_NewRef(value)));
}

#endif

}  // namespace vj
