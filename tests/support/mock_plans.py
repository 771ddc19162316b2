"""Tests of the plans that a GPU's Vars get, on a mock of one."""

import json
import re
import subprocess
import textwrap

from tests.support import ROOT
from tests.support.mock_driver import MockDriver

START = f"""
import json
sys.path.insert(0, {str(ROOT)!r})
from tests.support.products import *
from tests.support.schedules import first_match

def blank(shape, dtype=BF16):
    x = vj.code({{}}, {{"y": (shape, dtype)}}, cpu=";", cuda=";")
    vj.eval(x)
    return x

def plan(*results):
    return vj.explain(results, target="sm_90").kernels

def templates(*results):
    return [kernel.template for kernel in plan(*results)]
"""


class MockPlans(MockDriver):
    start = START

    def found(self, program):
        """What the program sets `found` to."""
        code = self.start + textwrap.dedent(program) + "\nprint(json.dumps(found))"
        return json.loads(self.printed(code).splitlines()[-1])

    def assert_whole_pipeline(self, ptx, folder):
        """ptxas has a note for each wgmma that it serialises or waits for."""
        self.assertIn("wgmma.mma_async", ptx)
        self.assertNotIn("call.uni", ptx)
        (folder / "kernel.ptx").write_text(ptx)
        command = ["ptxas", "-v", "-arch=sm_90a", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        self.assertEqual(re.findall(r".*C75\d\d.*", done.stdout + done.stderr), [])
