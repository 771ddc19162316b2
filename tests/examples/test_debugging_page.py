"""docs/debugging.md shows what its programs print."""

import contextlib
import io
import re

from scipy.special import softmax

import varjit as vj
from tests.support import ROOT, DeviceTest, wide

PAGE = (ROOT / "docs" / "debugging.md").read_text()
SLOW, PROFILED, CHECKED = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


class DebuggingPage(DeviceTest):
    def run_as(self, name, text):
        (path := self.temporary_folder() / name).write_text(text)
        with vj.flag_scope(lines=True), contextlib.redirect_stdout(io.StringIO()):
            exec(compile(text, path, "exec"), names := {"vj": vj})
        return names, path

    def test_the_extra_kernel(self):
        names, _ = self.run_as("softmax.py", SLOW.replace("range(100)", "range(0)"))
        with vj.flag_scope(lines=True):
            plan = vj.explain(names["softmax"](names["scores"], 1.0), target="sm_90")
        self.assertIn(f"\n{plan}\n```", PAGE)

    def test_the_fix(self):
        small = SLOW.replace("16384", "64") + PROFILED
        for maximum, kernels in (("x.max()", 2), ("x.max(axis=1, keepdims=True)", 1)):
            self.assertIn(maximum, PAGE)
            names, _ = self.run_as("softmax.py", small.replace("x.max()", maximum))
            self.assertEqual(len(names["profile"].kernels), kernels)
            scores = names["scores"]
            self.assert_close(names["softmax"](scores, 2.0), softmax(wide(scores) / 2, 1), 1e-5)

    def test_the_infinity(self):
        names, path = self.run_as("roots.py", CHECKED)
        with self.assertRaises(FloatingPointError) as caught:
            names["dx"].numpy()
        self.assertIn(str(caught.exception).replace(str(path), path.name), PAGE)
