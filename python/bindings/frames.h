// A running Python function's variables and value stack. No public API shows the stack, so this is
// the one place that knows how CPython lays out a frame.
#pragma once

#include <Python.h>

namespace vj {

// False for a CPython whose layout is not known. Nothing below may then be called.
#if PY_VERSION_HEX < 0x030F0000 && !defined(Py_GIL_DISABLED)
#define VJ_KNOWS_FRAMES 1
#else
#define VJ_KNOWS_FRAMES 0
#endif

// These return borrowed references.
PyObject* frame_function(PyFrameObject* frame);
// Slots are numbered with the variables first, and then the stack from its bottom. Null for a slot
// that holds no object.
PyObject* frame_slot(PyFrameObject* frame, int slot);

// For a slot that holds an object.
void set_frame_slot(PyFrameObject* frame, int slot, PyObject* value);

}  // namespace vj
