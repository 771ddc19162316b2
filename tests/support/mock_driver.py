"""Runs programs with a mock in the place of the CUDA driver and cuBLASLt."""

import os
import re
import tempfile
import textwrap
import unittest
from pathlib import Path

import varjit as vj
from tests.support import ROOT, python, shim

START = """
import os, sys
import varjit as vj
import varjit._libraries as libraries

locate = libraries.locate
libraries.locate = lambda name: "libcuda.so.1" if name == "cublasLt" else locate(name)

def failure(f):
    try:
        f()
    except vj.DeviceError as error:
        return str(error)
"""


def build_driver(folder):
    """Each function that varjit loads and the mock does not define succeeds, in every version."""
    files = "driver.h", "conditionals.cpp"
    header = "".join((ROOT / "src/backend/cuda" / name).read_text() for name in files)
    defined = re.findall(
        r"int (cu\w+)\(", (ROOT / "tests/support/shims/mock_driver.cpp").read_text()
    )
    aliases = [
        f"-Wl,--defsym={name}{version}={name if name in defined else 'succeed'}"
        for name in re.findall(r"VJ_DRIVER_CALL\((cu\w+)\)", header)
        for version in ("", "_v2", "_v3", "_v4", "WithFlags")
        if name + version not in defined
    ]
    blas = re.findall(r"VJ_SYMBOL\((\w+)\)", (ROOT / "src/backend/cuda/blas.cpp").read_text())
    aliases += [f"-Wl,--defsym={name}=succeed" for name in blas if name not in defined]
    shim("mock_driver", folder, "-Wl,-soname,libcuda.so.1", *aliases).rename(
        folder / "libcuda.so.1"
    )


def is_built_with_cuda():
    try:
        return bool(vj._core._describe_compiler("sm_90"))
    except vj.DeviceError as error:
        return "built without" not in str(error)


class MockDriver(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        build_driver(folder)
        cls.is_built_with_cuda = is_built_with_cuda()
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
        cls.variables = {"LD_LIBRARY_PATH": path, "VARJIT_DEVICE": "", "CUDA_VISIBLE_DEVICES": "0"}

    def needs_cuda_build(self):
        if not self.is_built_with_cuda:
            self.skipTest("built without the CUDA toolkit")

    def printed(self, code, **variables):
        done = python(START + textwrap.dedent(code), **self.variables | variables)
        self.assertEqual(done.stderr, "")
        return done.stdout
