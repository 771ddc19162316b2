"""Forward derivatives, and value_and_grad."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, eps, wide
from tests.support.matrices import COO, numbers, scattered


def wave(x):
    return vj.sin(x) * x


def slope_of_wave(x):
    return np.cos(wide(x)) * wide(x) + np.sin(wide(x))


class Jvp(DeviceTest):
    def test_is_lazy_and_as_short_as_the_formula(self):
        x, t = self.normal(6), self.normal(6)
        before = vj.stats()["launches"]
        y, dy = vj.jvp(wave, [vj.asarray(x)], [t])
        self.assertEqual(vj.stats()["launches"], before)
        self.assertEqual([kernel.bytes for kernel in vj.explain(y, dy).kernels], [4 * x.nbytes])
        vj.eval(y, dy)
        self.assert_close(y, np.sin(wide(x)) * x, 1e-6)
        self.assert_close(dy, slope_of_wave(x) * t, 1e-5)

    def test_a_product_takes_one_more(self):
        a, w, t = self.normal(4, 5), self.normal(5, 3), self.normal(4, 5)
        _, dy = vj.jvp(lambda a: a @ w, vj.asarray(a), t)
        self.assert_kernels(1, dy)
        self.assert_close(dy, wide(t) @ w, atol=1e-5)

    def test_trees_constants_and_outputs_with_no_derivative(self):
        def f(p, unused, k, held):
            y = p["a"] * p["b"][0] * k + held
            return {"y": y, "more": (p["a"], y, y > 0, held, None, "text")}

        a, b = vj.asarray([1.0, 2]), vj.asarray([3.0, 4])
        tangents = {"b": [[1, 0]], "a": vj.asarray([10.0, 20])}, [7, 7], None, None
        out, found = vj.jvp(f, ({"a": a, "b": [b]}, a, 2, b), tangents)
        vj.eval(out["y"], found["y"])
        self.assert_equal(out["y"], [9, 20])
        self.assert_equal(found["y"], [62, 160])
        more = [t if t is None else t.tolist() for t in found["more"]]
        self.assertEqual(more, [[10, 20], [62, 160], None, [0, 0], None, None])

    def test_complex(self):
        z, dz = numbers(self.rng, (2, 4), np.complex128)
        x, dx = self.normal(2, 4, dtype=np.float64)
        _, found = vj.jvp(
            lambda z, x: (z * z.conj() * z * x, abs(z)), [vj.asarray(z), vj.asarray(x)], [dz, dx]
        )
        vj.eval(found)
        along = (z.conj() * dz).real
        self.assert_close(found[0], 2 * along * z * x + abs(z) ** 2 * (dz * x + z * dx), 1e-12)
        self.assert_close(found[1], along / abs(z), 1e-12)

    def test_16_bits_add_up_in_float32(self):
        for dtype in (np.float16, bfloat16):
            x, t = (self.rng.uniform(1, 2, 3000).astype(dtype) for _ in range(2))
            _, found = vj.jvp(lambda x: (x * x).sum(), vj.asarray(x), t)
            self.assertEqual(found.dtype, dtype)
            self.assert_close(found, 2 * wide(x) @ wide(t), eps(dtype))

    def test_can_be_differentiated_either_way(self):
        host, t = self.normal(6), self.normal(6)
        curvature = 2 * np.cos(wide(host)) - np.sin(wide(host)) * host
        x, tangent = vj.asarray(host), vj.asarray(t)
        found = [
            *vj.grad(vj.jvp(wave, x, tangent)[1].sum(), [x, tangent]),
            vj.jvp(lambda x: vj.jvp(wave, x, t)[1], x, t)[1],
            vj.jvp(lambda x: vj.grad(wave(x).sum(), x), x, t)[1],
        ]
        vj.eval(found)
        expected = curvature * t, slope_of_wave(host), curvature * t * t, curvature * t
        for actual, value in zip(found, expected, strict=True):
            self.assert_close(actual, value, atol=1e-5)

    def test_under_jit_and_no_grad(self):
        f = self.counted(lambda x, t: vj.jvp(wave, x, t))
        for call in (f, f, vj.no_grad()(f.__wrapped__), lambda x, t: vj.jvp(vj.jit(wave), x, t)):
            x, t = self.normal(6), self.normal(6)
            vj.eval(both := call(vj.asarray(x), vj.asarray(t)))
            self.assert_close(both[1], slope_of_wave(x) * t, 1e-5)
        self.assertEqual(self.runs, 1)

    def test_f_may_read_and_update_its_argument(self):
        def f(x):
            x *= x
            self.assertEqual(x.tolist(), [9])
            return x

        x = vj.asarray([3.0])
        self.assert_equal(vj.jvp(f, x, [1])[1], [6])
        self.assert_equal(x, [3])

    def test_rules_that_are_kernels_of_their_own(self):
        x = np.float64([[2, 0, 3], [0.5, -1, 1]])
        t = self.normal(2, 3, dtype=np.float64)
        for f in (lambda x: x.cumprod(1), lambda x: vj.sinkhorn(x, 1), lambda x: x[:, [2, 0, 2]]):
            high, low = (f(vj.asarray(x + step * t)).numpy() for step in (1e-6, -1e-6))
            self.assert_close(vj.jvp(f, vj.asarray(x), t)[1], (high - low) / 2e-6, atol=1e-8)

    def test_a_sparse_output(self):
        entries = scattered(self.rng, COO, (4, 5), 9)
        t = self.normal(9)
        _, found = vj.jvp(lambda data: -entries.matrix(data), vj.asarray(entries.data), t)
        self.assertIsInstance(found, COO)
        self.assert_equal(found.data, -t)

    def test_errors(self):
        x = vj.ones(2)
        for args, tangents, error, text in (
            ([x], [x, x], ValueError, r"tangents needs 1 item\(s\), got 2"),
            ([{"a": x}], [{"b": x}], ValueError, r"tangents\[0\] needs the keys \['a'\]"),
            ([x], [vj.ones(3)], ValueError, r"tangents\[0\] has shape \(3,\) .* has \(2,\)"),
            ([x], [x * 1j], TypeError, r"tangents\[0\] is complex64, but args\[0\] is float32"),
            ([x], ["up"], TypeError, r"tangents\[0\] must be an array"),
            ([x > 0], [x], TypeError, r"args\[0\] must have a float or complex dtype, got bool"),
            (2.0, 1.0, TypeError, "args must be a list, a tuple or a Var, got float"),
        ):
            self.assertRaisesRegex(error, f"jvp: {text}", vj.jvp, wave, args, tangents)
        self.assertRaisesRegex(TypeError, "jvp: the output must", vj.jvp, lambda x: {x}, x, x)


class ValueAndGrad(DeviceTest):
    def test_aux_and_several_arguments(self):
        def f(x, k, y, *, shift):
            return x * y * k + shift, {"x": x, "k": k}

        both = vj.value_and_grad(f, (-1, 0), has_aux=True)
        for call in (both, vj.jit(both)):
            (loss, aux), gradients = call(vj.asarray(2.0), 5, vj.asarray(3.0), shift=1)
            vj.eval(loss, gradients)
            self.assertEqual([x.item() for x in (loss, aux["x"], *gradients)], [31, 2, 10, 15])
            self.assertEqual(aux["k"], 5)

    def test_errors(self):
        x = vj.ones(2)
        for f, options, error, text in (
            (lambda a, b: a, {}, ValueError, r"the loss must be a scalar, got shape \(2,\)"),
            (lambda a, b: a.argmax(), {}, TypeError, "real float Var, got int64"),
            (lambda a, b: (a.sum(), b), {}, TypeError, "got tuple. Pass has_aux=True"),
            (lambda a, b: a.sum(), {"has_aux": True}, TypeError, r"must return \(loss, aux\)"),
            (lambda a, b: a.sum(), {"argnums": 1}, vj.GradError, r"reaches args\[1\]"),
            (lambda a, b: a.sum(), {"argnums": 2}, IndexError, "argnums is 2, with 2"),
            (lambda a, b: a.sum(), {"argnums": [0, -2]}, ValueError, "twice"),
        ):
            with self.assertRaisesRegex(error, f"value_and_grad: .*{text}"):
                vj.value_and_grad(f, **options)(x, x)
