"""jacobian, hessian, and the gradient for a Module."""

import numpy as np

import varjit as vj
from tests.support import cases
from tests.support.mapping import MappingTest
from varjit import nn


def by_differences(f, x, step=1e-6):
    moves = np.eye(x.size).reshape(-1, *x.shape) * step
    columns = np.stack([(f(x + move) - f(x - move)) / (2 * step) for move in moves], -1)
    return columns.reshape(columns.shape[:-1] + x.shape)


class Jacobian(MappingTest):
    def test_either_side_may_be_larger(self):
        for k in range(cases(8)):
            rows, columns = self.rng.integers(2, 4), (2, 5)[k % 2]
            x, w = self.rng.normal(size=(rows, 3)), self.rng.normal(size=(3, columns))
            found = vj.jacobian(lambda x, w=w: vj.sin(x @ w).cumsum(0))(vj.asarray(x))
            expected = by_differences(lambda x, w=w: np.sin(x @ w).cumsum(0), x)
            self.assert_close(found, expected, atol=1e-8)

    def test_trees(self):
        def f(p, scale, x):
            return {"y": [p["w"] * x * scale], "z": p["b"].sum()}

        p, x = {"w": vj.asarray([2.0, 3]), "b": vj.ones(1)}, vj.asarray(4.0)
        found = vj.jacobian(f, (0, -1))(p, 2, x)
        (by_p, by_x), (z_by_p, z_by_x) = found["y"][0], found["z"]
        self.assert_all_close(
            [by_p["w"], by_p["b"], by_x, z_by_p["w"], z_by_p["b"], z_by_x],
            [np.eye(2) * 8, np.zeros((2, 1)), np.array([4, 6]), np.zeros(2), np.ones(1), 0],
        )

    def test_it_has_one_dtype_in_both_modes(self):
        for count in (1, 4):
            found = vj.jacobian(lambda x, n=count: x.sum() * vj.ones(n))(vj.ones(2, "float16"))
            self.assert_equal(found, np.ones((count, 2), np.float32))

    def test_nothing_to_vary(self):
        self.assert_equal(
            vj.jacobian(lambda x: x.sum() + vj.ones(2))(vj.ones(0)), np.ones((2, 0)), "float32"
        )

    def test_the_cheaper_mode_is_taken(self):
        for shape, f in [((), lambda x: x * vj.ones(1 << 20)), ((1 << 20,), vj.sum)]:
            self.assert_equal(vj.jacobian(f)(vj.ones(shape)), np.ones(1 << 20, np.float32))

    def test_a_rule_that_is_not_linear_is_used_in_reverse(self):
        class Clipped(vj.Function):
            def forward(self, x):
                return x

            def backward(self, seed):
                return seed.clip(-1, 1)

        def f(x):
            return vj.vmap(Clipped.apply)(x) * vj.asarray([0.5, 3])

        self.assert_equal(vj.jacobian(f)(vj.ones(1)), [[0.5], [1]])

    def test_hessian(self):
        x = self.rng.normal(size=4)
        p = np.exp(x) / np.exp(x).sum()
        expected = np.diag(p) - np.outer(p, p)
        hessian = vj.hessian(vj.logsumexp)
        self.assert_close(hessian(vj.asarray(x)), expected, atol=1e-14)
        batch = self.counted(vj.vmap(hessian))
        for _ in range(2):
            self.assert_close(batch(vj.asarray([x, x + 1])), [expected] * 2, atol=1e-14)
        self.assertEqual(self.runs, 1)

    def test_hessian_for_two_arguments(self):
        found = vj.hessian(lambda x, y: x**2 * y, (0, 1))(vj.asarray(3.0), vj.asarray(5.0))
        self.assert_all_close(found, [[10, 6], [6, 0]])

    def test_it_can_be_differentiated(self):
        f = vj.jacobian(lambda x: x.softmax()[:2] * x[0])
        self.assertTrue(vj.gradcheck(f, [self.values(3)], 2))

    def test_mistakes(self):
        x = vj.ones(2)
        with self.assertRaisesRegex(TypeError, r"jacobian: result\[1\] must be .*, got int64"):
            vj.jacobian(lambda x: (x, x.argmax()))(x)
        with self.assertRaisesRegex(TypeError, r"hessian: args\[0\]\['z'\] .*, got complex64"):
            vj.hessian(lambda p: p["z"].real)({"z": x * 1j})
        with self.assertRaisesRegex(IndexError, "jacobian: argnums is 1, with 1 argument"):
            vj.jacobian(vj.exp, 1)(x)


class Modules(MappingTest):
    def test_value_and_grad_gives_a_dict_by_name(self):
        layer, x = nn.Linear(2, 1), vj.asarray([3.0, 4])
        f = vj.value_and_grad(lambda pair, x: pair[0](x).sum() * pair[1])
        by_name, by_scale = f((layer, vj.asarray(2.0)), x)[1]
        self.assertEqual(list(by_name), ["weight", "bias"])
        self.assert_all_close([by_name, by_scale], [np.array([[6, 8]]), np.array([2]), layer(x)[0]])
        self.assertEqual(len(layer.parameters()), 2)

    def test_no_gradient_passes_through_another_argument(self):
        layer = nn.Linear(2, 2)
        x = layer(vj.ones(2))
        f = vj.value_and_grad(lambda layer, x: layer(x).sum())
        jitted = self.counted(f)
        for both in (f, jitted, jitted):
            self.assert_all_close(both(layer, x)[1], [np.stack([x.numpy()] * 2), np.ones(2)])
        self.assertEqual(self.runs, 1)
        self.assert_equal(vj.jacobian(lambda layer: layer(x))(layer)["bias"], np.eye(2), "float32")
        self.assert_equal(vj.grad(x.sum(), layer.bias), [1, 1])

    def test_an_unused_parameter_is_named(self):
        with self.assertRaisesRegex(vj.GradError, r"reaches args\[0\]\['bias'\]"):
            vj.value_and_grad(lambda layer: layer.weight.sum())(nn.Linear(2, 1))

    def test_hessian(self):
        x = np.float32([3, 4])
        found = vj.hessian(lambda layer: layer(vj.asarray(x))[0] ** 2)(nn.Linear(2, 1))
        self.assert_close(found["weight"]["weight"], 2 * np.outer(x, x).reshape(1, 2, 1, 2))
        self.assert_close(found["bias"]["weight"], 2 * x.reshape(1, 1, 2))
