"""Other libraries' views of a Var."""

import ctypes
import importlib.util
import os
from unittest import mock


def address_of(x):
    """Of a Var's first element, as DLPack gives it."""
    capsule = x.__dlpack__()
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_void_p.from_address(get(capsule, b"dltensor")).value


def peer(test, name):
    if test.device == "cpu" or not importlib.util.find_spec(name):
        test.skipTest(f"needs {name} and a GPU")
    test.enterContext(mock.patch.dict(os.environ, XLA_PYTHON_CLIENT_PREALLOCATE="false"))
    return importlib.import_module(name)
