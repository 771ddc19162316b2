"""examples/transport.py, and the examples of docs/transport.md."""

import contextlib
import io
import re
import runpy
from unittest import mock

import numpy as np

from tests.support import ROOT, DeviceTest
from tests.support.pages import run


class Transport(DeviceTest):
    def test_the_cloud_reaches_the_ring_and_is_plotted(self):
        plot = self.temporary_folder() / "plot.png"
        arguments = ["transport.py", "--points", "100", "--steps", "6", "--plot", str(plot)]
        with (
            mock.patch("sys.argv", arguments),
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            runpy.run_path(str(ROOT / "examples/transport.py"), run_name="__main__")
        first, *_, last = map(float, re.findall(r"divergence (\S+)", printed.getvalue()))
        self.assertLess(abs(last), first / 50)
        self.assertEqual(plot.read_bytes()[:4], b"\x89PNG")

    def test_the_manual(self):
        page = run("transport.md", self.device)
        # Moving every point by t adds 2 t (mean x - mean y) to the cost, whatever the plan.
        shift = 2 * (page.x.numpy().mean(0) - page.y.numpy().mean(0))
        self.assert_close(page.pull.sum(0), shift, atol=1e-3)
        self.assert_close(page.moved, np.array([[0.5, 0], [0, 0], [0.25, 0.25]]), atol=1e-4)
