"""Gradients through sparse matrices."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, eps, wide
from tests.support.matrices import CSR, FORMATS, numbers, scattered

sddmm = vj.sparse.sddmm

# Functions of a sparse (4, 5), x of (5, 3) and y of (4, 3).
LINEAR = {
    "matvec": lambda a, x, y: a @ x[:, 0],
    "matmat": lambda a, x, y: a @ x,
    "transposed": lambda a, x, y: a.T @ y,
    "on the left": lambda a, x, y: y.T @ a,
    "sddmm": lambda a, x, y: sddmm(a, y, x.T).data,
    "todense": lambda a, x, y: a.todense(),
    "sums": lambda a, x, y: vj.concat([a.sum(0), a.sum(1), a.sum()[None]]),
    "scaled": lambda a, x, y: (a * x[:, 0] * y[:, :1] / (9 + y @ x.T)).todense(),
    "conversions": lambda a, x, y: a.tocsc().tocoo().tocsr() @ x,
    "fromdense": lambda a, x, y: type(a).fromdense(y @ x.T * np.tri(4, 5), nnz=13) @ x,
}
REAL = {
    "softmax": lambda a, x, y: a.softmax().data + a.softmax(0).data,
    "attention": lambda a, x, y: sddmm(a, y, x.T).softmax() @ x,
}


class Gradcheck(DeviceTest):
    def check(self, kind, cases, dtype, order):
        entries = scattered(self.rng, kind, (4, 5), 9, dtype, padding=2)
        arguments = [numbers(self.rng, shape, dtype) for shape in (11, (5, 3), (4, 3))]
        for name, f in cases.items():
            with self.subTest(name, kind=kind):

                def squared(data, x, y, f=f):
                    return f(entries.matrix(data), x, y) ** 2

                self.assertTrue(vj.gradcheck(squared, arguments, order))

    def test_second_order(self):
        for kind in FORMATS:
            self.check(kind, LINEAR | REAL, np.float64, 2)

    def test_complex(self):
        self.check(CSR, LINEAR, np.complex128, 2)


class Values(DeviceTest):
    def test_against_the_formula(self):
        for kind, dtype, width in zip(
            FORMATS, (np.float32, bfloat16, np.float16), (64, 8, 1), strict=True
        ):
            entries = scattered(self.rng, kind, (300, 200), 9000, dtype, padding=3)
            x, seed = numbers(self.rng, (200, width), dtype), numbers(self.rng, (300, width), dtype)
            a, dense = entries.matrix(), vj.asarray(x)
            d_data, d_x = vj.grad(a @ dense, [a.data, dense], seed=vj.asarray(seed))
            self.assertEqual((d_data.dtype, d_x.dtype), (dtype, dtype))
            sampled = (wide(seed) @ wide(x).T)[entries.row, entries.col]
            self.assert_close(d_data, entries.padded(sampled), eps(dtype) / 2, 1e-4)
            self.assert_close(d_x, entries.scipy.T @ wide(seed), eps(dtype) / 2, 1e-4)

    def test_a_nan_in_padding_reaches_no_gradient(self):
        for kind in FORMATS:
            entries = scattered(self.rng, kind, (4, 5), 9, padding=2)
            for name, f in (LINEAR | REAL).items():
                with self.subTest(name, kind=kind):
                    results = []
                    for data in (entries.data, entries.padded(entries.values)):
                        targets = [vj.asarray(data), vj.full((5, 3), 0.5), vj.full((4, 3), 2.0)]
                        loss = (f(entries.matrix(targets[0]), *targets[1:]) ** 2).sum()
                        loss += sum(0 * vj.where(False, x, 0).sum() for x in targets)
                        results.append(vj.grad(loss, targets))
                    self.assert_equal(results[0][0][9:], [0, 0])
                    for with_nan, with_zero in zip(*results, strict=True):
                        self.assertTrue(vj.isfinite(with_nan).all())
                        self.assert_close(with_nan, with_zero.numpy(), rtol=1e-6)

    def test_what_is_not_stored_meets_no_infinity(self):
        data, v = vj.asarray([3, np.nan, 7]), vj.asarray([np.inf, 2])
        y = CSR((data, [1, 0, 99], [0, 1, 1]), shape=(2, 2)) @ v
        d_data, d_v = vj.grad(y.sum(), [data, v])
        self.assert_equal(d_data, [2, 0, 0])
        self.assert_equal(d_v, [0, 3])

    def test_marked_values_outlive_evaluation(self):
        for kind in FORMATS:
            a = kind.fromdense([[0.0, 2], [5, 0]])
            a.data.requires_grad = True
            for expected in ([[0, 1], [-5, 0]], [[0, 0], [-15, 0]]):
                loss = ([1.0, 10] @ a).sum()
                vj.eval(loss)
                step = vj.grad(loss, a.data)
                with vj.no_grad():
                    a.data -= step
                self.assert_equal(a.todense(), expected)

    def test_values_that_were_marked_stay_so(self):
        marked = vj.asarray([2.0, 5], requires_grad=True)
        a = CSR((marked, [1, 0], [0, 1, 2]), (2, 2))
        for b in (a, a.with_data(marked)):
            vj.eval(loss := ((b @ [1.0, 10]) ** 2).sum())
            for gradient in vj.grad(loss, [b.data, marked]):
                self.assert_equal(gradient, [400, 10])

    def test_no_entries(self):
        a, v = CSR(([], [], [0, 0, 0]), (2, 3)), vj.ones(3)
        d_data, d_v = vj.grad((a @ v).sum(), [a.data, v])
        self.assert_equal(d_data, np.zeros(0, np.float32))
        self.assert_equal(d_v, np.zeros(3, np.float32))

    def test_a_million_rows_need_memory_for_their_entries_alone(self):
        size, count = 10**6, 10**7
        columns = self.rng.integers(0, size, count, np.int32)
        x, seed = self.normal(size, 16), self.normal(size, 16)
        start = vj.stats()["live_bytes"]
        vj.reset_peak_bytes()
        a = CSR((vj.ones(count).copy(), columns, np.arange(0, count + 1, 10)), (size, size))
        vj.eval(gradient := vj.grad(((a @ x) * seed).sum(), a.data))
        self.assertLess(vj.stats()["peak_bytes"] - start, 10**9)
        some = np.arange(0, count, 9973)
        expected = (wide(seed[some // 10]) * x[columns[some]]).sum(1)
        self.assert_close(gradient[some], expected, atol=1e-4)
