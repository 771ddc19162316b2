"""The mixture of experts in examples/moe.py."""

import contextlib
import io
import re
import runpy
from unittest import mock

import numpy as np
from scipy.special import expit, softmax

import varjit as vj
from tests.support import ROOT, DeviceTest, wide


def feed_forward(x, up, down):
    return (x @ up * expit(x @ up)) @ down


class MixtureOfExperts(DeviceTest):
    def setUp(self):
        super().setUp()
        self.example = runpy.run_path(str(ROOT / "examples/moe.py"))

    def test_each_token_gets_its_best_experts(self):
        vj.random.seed(0)
        model, x = self.example["MixtureOfExperts"](16, 24, experts=5, k=2), self.normal(37, 16)
        w = {name: wide(value.numpy()) for name, value in model.state_dict().items()}
        scores = x @ w["router"]
        gates = softmax(np.where(scores >= np.sort(scores)[:, -2:-1], scores, -np.inf), 1)
        routed = np.einsum("te,etw->tw", gates, feed_forward(x, w["up"], w["down"]))
        self.assert_close(model.routed(vj.asarray(x)), routed, atol=1e-5)
        shared = feed_forward(x, w["shared_up"], w["shared_down"])
        error = model(vj.asarray(x)).numpy() - routed - shared
        self.assertLess(np.linalg.norm(error), np.linalg.norm(shared) / 8)  # fp8's last place

    def test_scales_are_the_least_powers_of_two_that_fit(self):
        x = vj.asarray(np.float32([[448, -1], [3, -449], [0, 0]]))
        self.assert_equal(self.example["quantized"](x, 1)[1], np.float32([[1], [2], [2**-100]]))

    def test_a_jitted_step_learns(self):
        """jit refuses a function that reads a Var to the host."""
        with (
            mock.patch("sys.argv", ["moe.py", "--steps", "100"]),
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            self.example["main"]()
        first, *_, last = map(float, re.findall(r"loss ([\d.]+)", printed.getvalue()))
        self.assertLess(last, first / 10)
