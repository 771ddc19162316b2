"""Composites that the package defines in Python."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest
from varjit import _core


def doubled_gradient(seed, output, x, _constant):
    """Twice that of exp(x), so that it shows whether this rule was used."""
    return [2 * seed * output]


_exp = _core._composite("odd_exp", doubled_gradient)


def odd_exp(x):
    return _exp(lambda: vj.exp(x), x, x > 0)


class Composite(DeviceTest):
    def setUp(self):
        super().setUp()
        self.host = self.normal(5)
        self.x = vj.asarray(self.host, requires_grad=True)
        self.expected = np.exp(self.host.astype(np.float64))

    def test_the_rule_gives_each_order_of_gradient_and_the_derivative(self):
        y = odd_exp(self.x)
        first = vj.grad(y.sum(), self.x)
        second = vj.grad(first.sum(), self.x)
        _, forward = vj.jvp(odd_exp, self.x, vj.ones(5))
        self.assert_kernels(1, y, first, second, forward)
        results = vj.stack([y, first, second, forward])
        self.assert_close(results, np.outer([1, 2, 4, 2], self.expected), rtol=1e-6)

    def test_an_evaluated_value_keeps_its_rule(self):
        vj.eval(y := odd_exp(self.x))
        self.assert_close(vj.grad(y.sum(), self.x), 2 * self.expected, rtol=1e-6)

    def test_a_gradient_of_a_replay_uses_the_rule(self):
        f = self.counted(odd_exp)
        for _ in range(3):
            self.assert_close(vj.grad(f(self.x).sum(), self.x), 2 * self.expected, rtol=1e-6)
        self.assertEqual(self.runs, 1)

    def test_a_replayed_gradient_runs_no_python(self):
        def loss(x):
            x = x.reshape(1, 5, 1)
            return vj.nn.cross_entropy(vj.nn.attention(x, x, x).reshape(1, 5), [2])

        gradient = self.counted(lambda x: vj.grad(loss(x), x))
        expected = vj.grad(loss(self.x), self.x).numpy()
        for _ in range(3):
            self.assert_equal(gradient(self.x), expected)
        self.assertEqual(self.runs, 1)
