"""Runs docs/transforms.md, and checks what its examples compute."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.sparse.linalg import spsolve

import varjit as vj
from tests.support import DeviceTest, wide
from tests.support.pages import run


class TransformsPage(DeviceTest):
    def setUp(self):
        super().setUp()
        self.page = run("transforms.md", self.device)

    def test_per_sample_gradients(self):
        page = self.page
        self.assertIn("(32, 16, 8)", page.printed)
        for i in (0, 31):
            alone = page.gradients(page.xs[i], page.ys[i])
            for found, expected in zip(page.per_sample, alone, strict=True):
                self.assert_close(found[i], expected.numpy(), 1e-5, 1e-5)

    def test_the_ode(self):
        def slope(_, y):
            return y[1], -np.sin(y[0]) - 0.3 * y[1]

        exact = solve_ivp(slope, (0, 5), [1, 0], t_eval=np.linspace(0.05, 5, 100), rtol=1e-9)
        self.assert_close(self.page.observed, exact.y[0], atol=1e-5)
        self.assert_close(self.page.friction, 0.3, 1e-4)

    def test_conjugate_gradients(self):
        exact = spsolve(self.page.a.to_scipy().astype(np.float64), wide(self.page.b.numpy()))
        self.assert_close(self.page.solution, exact, 1e-4)
        self.assertIn("True", self.page.printed)

    def test_the_lstm(self):
        page = self.page
        state, steps = (vj.zeros((4, 16)), vj.zeros((4, 16))), []
        for x in vj.unstack(page.tokens):
            state, h = page.cell(state, x)
            steps.append(h)
        hidden = vj.stack(steps)
        expected = hidden, *vj.grad((hidden**2).mean(), page.gates.parameters())
        vj.eval(expected)
        for found, wanted in zip((page.hidden, page.d_weight, page.d_bias), expected, strict=True):
            self.assert_close(found, wanted.numpy(), 1e-4, 1e-6)

    def test_branches_and_derivatives(self):
        self.assert_equal(self.page.root_slope, -1)
        self.assert_equal(self.page.jacobian, [[2, 0], [2, 1]])
        self.assert_equal(self.page.hessian, [[4, 2], [2, 0]])

    def test_checkpointing(self):
        self.assertIn("0.0.weight", self.page.printed)
        self.assert_equal(self.page.d_deep[-1], [32] * 8)  # the last bias is added to 32 rows
