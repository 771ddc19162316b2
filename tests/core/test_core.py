"""Runs the core's own tests, which `make` builds with GoogleTest."""

import subprocess
import unittest
import warnings

from tests.support import ROOT

PROGRAM = ROOT / "build" / "cmake" / "core_test"


class Core(unittest.TestCase):
    def test_the_program_passes(self):
        if not PROGRAM.exists():
            reason = "the core's C++ tests did not run: install GoogleTest, then `make clean test`"
            warnings.warn(reason, stacklevel=1)  # a skip alone is lost among those for the GPU
            self.skipTest(reason)
        done = subprocess.run([PROGRAM, "--gtest_brief=1"], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
