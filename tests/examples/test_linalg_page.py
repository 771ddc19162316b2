"""Runs docs/linalg.md, and checks what its examples compute."""

import numpy as np

from tests.support import DeviceTest
from tests.support.pages import run


class LinalgPage(DeviceTest):
    def test_its_examples(self):
        page = run("linalg.md", self.device)
        self.assertLess(abs(page.slope.item()), 1e-3)
        self.assertLess(page.value.item(), page.surprise(page.log_scale * 0).item())
        self.assertIn("solve: the matrix is singular", page.printed)
        self.assert_close(page.derivative, 3 * np.cos(3 * page.angles.numpy()), atol=1e-4)
