import re
import tempfile
from pathlib import Path

from support import DeviceTest, python

ROOT = Path(__file__).parent.parent


class Demo(DeviceTest):
    def test_learns_and_then_compiles_nothing(self):
        with tempfile.TemporaryDirectory() as folder:
            variables = {"VARJIT_CACHE_DIR": folder, "VARJIT_DEVICE": self.device}
            first, second = (
                python([ROOT / "examples/digits.py"], **variables).stdout for _ in range(2)
            )
        self.assertGreaterEqual(float(re.search(r"held-out accuracy: ([\d.]+)%", first)[1]), 95)
        self.assertIn("match finite differences", first)
        self.assertNotIn("kernels: 0 compiled", first)
        self.assertIn("kernels: 0 compiled", second)
        self.assertEqual(first.partition("kernels:")[0], second.partition("kernels:")[0])

    def test_the_readme_example_runs(self):
        code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
        self.assertIn("kernels for", python(code, VARJIT_DEVICE=self.device).stdout)
