"""What the tests share. A subclass of DeviceTest runs once for each device."""

import fcntl
import functools
import math
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import ml_dtypes
import numpy as np
from hypothesis import HealthCheck, settings

import varjit as vj

ROOT = Path(__file__).parents[2]
DATA = Path(__file__).parent / "data"

bfloat16 = ml_dtypes.bfloat16
FLOATS = (np.float16, bfloat16, np.float32, np.float64)
DTYPES = (np.bool_, np.int32, np.int64, *FLOATS)

# Set to an architecture such as sm_90 to also compile, with no GPU, all that `evaluate` runs.
ALSO_COMPILE_FOR = os.environ.get("VARJIT_TEST_TARGET")
# Multiplies the number of random cases, for a longer hunt or a quicker run.
EFFORT = float(os.environ.get("VARJIT_TEST_EFFORT", "1"))
FIRST_SEED = int(os.environ.get("VARJIT_TEST_SEED", "0")) * 1_000_000


def cases(usual):
    return math.ceil(usual * EFFORT)


def seeded(examples):
    """Hypothesis settings."""
    return settings(
        max_examples=cases(examples),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def evaluate(*vars):
    if ALSO_COMPILE_FOR:
        vj.explain(*vars, target=ALSO_COMPILE_FOR).compile()
    vj.eval(*vars)


def eps(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def wide(x):
    x = np.asarray(x)
    return x.astype(np.complex128 if np.iscomplexobj(x) else np.float64)


def python(code, check=True, **variables):
    """Runs `code`, or with a list those arguments, in a new interpreter."""
    arguments = ["-c", code] if isinstance(code, str) else code
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )
    if check and done.returncode != 0:
        raise AssertionError(f"exit status {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done


def has_nvrtc():
    try:
        return bool(vj._core._describe_compiler("sm_90"))
    except vj.DeviceError:
        return False


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def shim(name, folder, *flags):
    """Builds a library from tests/support/shims."""
    source, library = Path(__file__).parent / "shims" / f"{name}.cpp", folder / f"{name}.so"
    subprocess.run(["c++", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
    return library


@functools.cache
def take_workspace():
    """A GPU's matrix library takes its own at the first product, which no test should count."""
    x = vj.ones((64, 64), device="cuda")
    vj.eval(x @ x[:, :32])


class DeviceTest(unittest.TestCase):
    device = "cpu"

    def __init_subclass__(cls):
        if "device" not in vars(cls):
            twin = type(f"{cls.__name__}Cuda", (cls,), {"device": "cuda"})
            twin.__module__ = cls.__module__
            setattr(sys.modules[cls.__module__], twin.__name__, twin)

    def setUp(self):
        if self.device == "cuda" and not vj.has_cuda():
            self.skipTest("no GPU")
        if self.device == "cuda":
            take_workspace()
        self.enterContext(vj.flag_scope(device=self.device))
        self.enterContext(np.errstate(all="ignore"))
        self.rng = np.random.default_rng(0)

    def only_on(self, device):
        if self.device != device:
            self.skipTest(f"for {device}")

    def temporary_folder(self):
        return Path(self.enterContext(tempfile.TemporaryDirectory()))

    def take_much_memory(self):
        """Such tests take turns on the GPU, and give its memory back to the other processes."""
        fcntl.flock(self.enterContext(Path(__file__).open()), fcntl.LOCK_EX)
        self.addCleanup(vj.release_memory)

    def normal(self, *shape, dtype=np.float32):
        return self.rng.standard_normal(shape).astype(dtype)

    def counted(self, f):
        """jit(f), with the times that f's Python runs counted in self.runs."""
        self.jitted = vj.jit(f)
        return self.jitted

    @property
    def runs(self):
        info = self.jitted.info()
        return info.recordings + info.plain_calls

    def read(self, x, like):
        evaluate(x)
        self.assertEqual(x.shape, np.shape(like))
        return x.numpy()

    def assert_equal(self, x, expected, dtype=None):
        """The same shape and values; and dtype, if that is given or `expected` is NumPy's."""
        actual = self.read(x, expected)
        if dtype := dtype or getattr(expected, "dtype", None):
            self.assertEqual(x.dtype, dtype)
        if x.dtype.is_float:
            actual, expected = wide(actual), wide(expected)
        np.testing.assert_array_equal(actual, expected)

    def assert_close(self, x, expected, rtol=0.0, atol=0.0):
        np.testing.assert_allclose(wide(self.read(x, expected)), wide(expected), rtol, atol)

    def assert_kernels(self, count, *vars):
        plan = vj.explain(*vars)
        self.assertEqual(len(plan.kernels), count, plan)
