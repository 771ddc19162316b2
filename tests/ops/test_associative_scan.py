"""Scans with a user's function, against a loop."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, evaluate, wide


def then(left, right):
    return left[0] * right[0], right[0] * left[1] + right[1]


def matrices(n):
    """The product of two n × n matrices, each a tuple of its rows' elements."""
    return lambda x, y: tuple(
        sum(x[r * n + i] * y[i * n + c] for i in range(n)) for r in range(n) for c in range(n)
    )


def looped(combine, xs, axis, reverse=False):
    """In a logarithmic number of steps, which is exact for integers."""
    xs = [np.moveaxis(x, axis, 0)[:: -1 if reverse else 1].copy() for x in np.broadcast_arrays(*xs)]
    for bit in range((len(xs[0]) - 1).bit_length()):
        joined = combine([x[: -(2**bit)] for x in xs], [x[2**bit :] for x in xs])
        for x, part in zip(xs, [np.array(part) for part in joined], strict=True):
            x[2**bit :] = part
    return [np.moveaxis(x[:: -1 if reverse else 1], 0, axis) for x in xs]


class Order(DeviceTest):
    """Maps x -> a * x + b modulo 2^32 do not commute, and with odd a they forget nothing."""

    def check(self, shape, axis, reverse, dtype=np.uint32):
        a, b = self.rng.integers(0, np.iinfo(dtype).max, (2, *shape), dtype)
        a |= 1
        with self.subTest(shape=shape, axis=axis, reverse=reverse, dtype=dtype):
            found = vj.associative_scan(then, (vj.asarray(a), vj.asarray(b)), axis, reverse)
            evaluate(found)
            for y, expected in zip(found, looped(then, (a, b), axis, reverse), strict=True):
                self.assert_equal(y, expected)

    def both_ways(self, *cases):
        for number, (shape, axis) in enumerate(cases):
            for reverse in (False, True) if self.device == "cuda" else (number % 2 == 1,):
                self.check(shape, axis, reverse)

    def test_rows(self):
        self.both_ways(((7,), 0), ((3, 100), 1), ((40000, 8), 1), ((300, 1001), 1), ((70, 4096), 1))

    def test_long_rows(self):
        self.both_ways(((2200, 1030), 1), ((3, 300001), 1), ((2**20 + 4,), 0), ((50001,), 0))

    def test_columns(self):
        self.both_ways(((5, 3), 0), ((3, 1000, 20), 1), ((9, 300000), 0), ((2000, 515), 0))

    def test_long_columns(self):
        self.both_ways(((4, 1500, 256), 1), ((100000, 4), 0), ((70000, 33), 0))

    def test_enough_columns_to_fill_a_gpu(self):
        self.both_ways(((6, 301, 1000), 1))

    def test_other_widths(self):
        self.check((3000, 128), 0, False, np.uint16)
        self.check((600, 1000), 1, False, np.uint8)
        self.check((30000, 16), 0, True, np.uint64)

    def test_three_levels_of_looking_back(self):
        if self.device == "cpu":
            self.skipTest("only a GPU looks back")
        self.check((2**23,), 0, False)
        self.check((2**18 + 3, 32), 0, True)

    def test_fused_with_a_reduction_and_an_opposite_scan(self):
        shapes = [(9, 5), (9, 3000)] + [(3, 40000), (3, 200000)] * (self.device == "cuda")
        for shape in shapes:
            a, b = self.rng.integers(0, 2**32, (2, *shape), np.uint32) | 1
            x, y = vj.asarray(a), vj.asarray(b)
            h = vj.associative_scan(then, (x, y + x.max(1, keepdims=True)))[1]
            expected = looped(then, (a, b + a.max(1, keepdims=True)), 1)[1]
            h = vj.associative_scan(then, (x, h), reverse=True)[1]
            self.assert_equal(h, looped(then, (a, expected), 1, True)[1])

    def test_wide_states(self):
        """The last is past what the templates hold."""
        cases = [(2, np.uint32, (20000, 16), 0), (4, np.uint64, (2, 3), 1)]
        if self.device == "cuda":
            cases += [(3, np.uint64, (9000, 32), 0), (4, np.uint32, (2, 140000), 1)]
        for n, dtype, shape, axis in cases:
            xs = self.rng.integers(0, 2**31, (n, n, *shape), dtype) * 2
            xs = (xs + np.eye(n, dtype=dtype)[..., None, None]).reshape(-1, *shape)
            found = vj.associative_scan(matrices(n), tuple(map(vj.asarray, xs)), axis)
            self.assert_equal(vj.stack(found), np.stack(looped(matrices(n), xs, axis)))


class Semantics(DeviceTest):
    def test_a_linear_recurrence_and_its_gradient_are_a_kernel_each(self):
        a, b, seed = (vj.asarray(self.normal(2, 300, 1024)) for _ in range(3))
        h = vj.associative_scan(then, (a, b), 1)[1]
        for target in ("cpu", "sm_90"):
            for outputs, count in ((h, 1), ((h, vj.grad(h, [a, b], seed)), 2)):
                plan = vj.explain(outputs, target=target)
                self.assertEqual(
                    sum(kernel.name != "clear" for kernel in plan.kernels), count, plan
                )

    def test_one_array_and_numbers(self):
        x = self.rng.uniform(0, 0.1, (3, 50)).astype(np.float32)
        y = vj.associative_scan(lambda p, q: 1 - (1 - p) * (1 - q), vj.asarray(x))
        self.assert_close(y, 1 - np.cumprod(1 - wide(x), 1), atol=1e-6)
        self.assert_equal(vj.associative_scan(lambda p, q: p, vj.asarray(x), 0), x[[0, 0, 0]])

    def test_mixed_dtypes_broadcast_and_accumulate_widely(self):
        def restart(left, right):
            return left[0] | right[0], vj.where(right[0], right[1], left[1] + right[1])

        flags = vj.asarray(np.arange(1000) == 488)
        seen, sums = vj.associative_scan(restart, (flags, vj.ones((2, 1000), "bfloat16")))
        evaluate(seen, sums)
        self.assert_equal(seen, np.tile(np.arange(1000) >= 488, (2, 1)))
        self.assert_equal(sums, np.tile(np.r_[1:489, 1:513], (2, 1)).astype(bfloat16))

    def test_short_axes(self):
        for shape in ((2, 0), (0, 3), (2, 1)):
            x = vj.asarray(self.normal(*shape))
            y = vj.associative_scan(vj.add, x)
            self.assert_equal(vj.grad(y.sum(), x), np.ones(shape, np.float32))
            self.assert_equal(y, x.numpy())

    def test_floats_under_jit_and_eager_mode(self):
        f = self.counted(lambda x, c: vj.associative_scan(lambda p, q: p + q + c, x))
        for c in (0.5, 2.0, 4.0):
            x = vj.asarray([1.0, 2, 3])
            y = f(x, c)
            self.assert_equal(vj.grad(y.sum(), x), [3, 2, 1])
            self.assert_equal(y, [1, 3 + c, 6 + 2 * c])
        self.assertEqual(self.runs, 2)
        with vj.flag_scope(lazy=False):
            self.assert_equal(vj.associative_scan(lambda p, q: p + q, x), [1, 3, 6])

    def test_mistakes(self):
        x = vj.zeros((2, 3))
        for error, message, combine, xs in (
            (ValueError, "must be elementwise, but it uses sum", lambda p, q: p + q.sum(), x),
            (ValueError, "must be elementwise, but it uses slice", lambda p, q: p + q[::-1], x),
            (ValueError, "varies along axis 1", lambda p, q: p + q * x[0], x),
            (ValueError, "its shape", lambda p, q: p + vj.zeros((4, 2, 3)), x),
            (ValueError, r"must return 2 array\(s\), got 1", lambda p, q: p[0], (x, x)),
            (ValueError, "1 to 32 arrays", then, ()),
            (ValueError, "the limit is 2048", lambda p, q: sum([p] * 3000, q), x),
            (TypeError, "its dtype int32, got float32", lambda p, q: p / q, x.astype("int32")),
            (TypeError, "cannot read a value", lambda p, q: p if (p > q).any() else q, x),
            (TypeError, "an array or a number", lambda p, q: None, x),
            (TypeError, "must be a function", "add", x),
            (ZeroDivisionError, "", lambda p, q: 1 // 0, x),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                vj.associative_scan(combine, xs)
        self.assert_equal(x + 1, np.ones((2, 3), np.float32))


class Gradients(DeviceTest):
    def test_recurrence_to_second_order(self):
        def f(a, b):
            return vj.associative_scan(then, (a, b), reverse=True)

        a = self.normal(5)
        a[2] = 0
        self.assertTrue(vj.gradcheck(f, [a, self.normal(5)], 2))

    def test_no_slope_comes_from_joining_the_first_element_with_itself(self):
        def norms(x, power):
            return vj.associative_scan(lambda p, q: (p**power + q**power) ** (1 / power), x)

        x, power = vj.asarray([0.0, 3, 4]), vj.asarray(2.0)
        self.assert_close(vj.jvp(norms, (x, power), (vj.ones(3), None))[1], [1, 1, 1.4], 1e-6)
        by_power = 5 * ((9 * np.log(3) + 16 * np.log(4)) / 50 - np.log(25) / 4)
        self.assert_close(vj.grad(norms(x, power)[-1], power), by_power, 1e-5)

    def test_a_constant_decay(self):
        x = vj.asarray([4.0, 2, 1])
        h = vj.associative_scan(then, (0.5, x))[1]
        self.assert_equal(vj.stack([h, vj.grad(h.sum(), x)]), [[4, 4, 3], [1.75, 1.5, 1]])

    def test_complex(self):
        def f(a, b):
            return vj.associative_scan(then, (a, b), 0)[1]

        a, b = self.normal(2, 4, 2) + 1j * self.normal(2, 4, 2)
        self.assertTrue(vj.gradcheck(f, [a[0], b]))

    def test_coupled_fields(self):
        self.assertTrue(
            vj.gradcheck(
                lambda *xs: vj.associative_scan(matrices(2), xs)[1], list(self.normal(4, 4))
            )
        )

    def test_vars_closed_over_and_whole_numbers(self):
        def f(x, heat):
            def soft_max(left, right):
                return left[0] + right[0], vj.logaddexp(left[1] * heat, right[1] * heat) / heat

            count, peak = vj.associative_scan(soft_max, (vj.ones(1, "int32"), x), 0)
            return peak / count

        self.assertTrue(vj.gradcheck(f, [self.normal(4, 2), np.array([0.5, 2])]))

    def test_long_recurrences(self):
        cases = [((4, 3000, 32), (4, 3000, 32))]
        if self.device == "cuda":  # looped, chained, unaligned, and rows; some share their gates
            cases += [(shape, shape) for shape in ((6, 301, 1000), (1, 9001, 33), (70, 4100, 1))]
            cases += [((6, 301, 1), (6, 301, 1000)), ((2, 3001, 1), (2, 3001, 48))]
        for gates, shape in cases:
            a = self.rng.uniform(0.9, 1, gates).astype(np.float32)
            b, seed = self.normal(2, *shape)
            h = looped(then, (wide(a), wide(b)), 1)[1]
            total = looped(then, (np.roll(wide(a), -1, 1), wide(seed)), 1, True)[1]
            before = np.pad(h[:, :-1], [(0, 0), (1, 0), (0, 0)])
            x, y = vj.asarray(a).broadcast_to(shape), vj.asarray(b)
            by_a, by_b = vj.grad(vj.associative_scan(then, (x, y), 1)[1], [x, y], seed)
            evaluate(by_a, by_b)
            with self.subTest(gates=gates, shape=shape):
                self.assert_close(by_b, total, atol=2e-5)
                self.assert_close(by_a, total * before, atol=2e-4)

    def test_too_many_coupled_numbers(self):
        xs = tuple(vj.zeros(3) for _ in range(9))
        ys = vj.associative_scan(lambda p, q: tuple(sum(p) + x for x in q), xs)
        with self.assertRaisesRegex(vj.GradError, "couples 9 real numbers"):
            vj.grad(ys[0].sum(), xs[0])
