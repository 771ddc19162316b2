"""Every differentiable op against finite differences, and gradcheck against wrong gradients."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest
from tests.support.differentiable import (
    BINARY,
    ON_A_LIST,
    ON_ONE,
    ON_TWO,
    OTHERS,
    REDUCTIONS,
    SCANS,
    UNARY,
    WITH_OPTIONS,
)

WITHOUT_GRADIENT = """equal not_equal less less_equal greater greater_equal isnan isinf
    isfinite argmax argmin any all detach item numpy tolist tobytes signbit argsort
    searchsorted nonzero index""".split()
COVERED_ABOVE = """squeeze flatten ravel expand_dims swapaxes transpose asin acos atanh
    acosh conjugate scatter_min median roll flip dot trace norm diagonal fill broadcast""".split()
IN_TEST_REINDEX = ["reindex", "reindex_reduce"]


class EveryOp(DeviceTest):
    def values(self, *shape):
        return vj.asarray(self.rng.uniform(0.3, 1.3, shape), "float32")

    def test_no_op_is_left_out(self):
        methods = {name for name in dir(vj.Var) if callable(getattr(vj.Var, name))}
        methods = {name for name in methods if not name.startswith(("_", "bitwise", "logical"))}
        listed = {*UNARY, *BINARY, *REDUCTIONS, *OTHERS, *WITHOUT_GRADIENT, *COVERED_ABOVE}
        self.assertEqual(methods - listed, {*SCANS, *IN_TEST_REINDEX})

    # Several ops to a check, so that they share kernels. A wrong gradient still spoils the sum.
    def check_together(self, names, call, *args):
        for first in range(0, len(names), 5):
            ops = [getattr(vj, name) for name in names[first : first + 5]]
            with self.subTest(ops=names[first : first + 5]):
                self.assertTrue(
                    vj.gradcheck(lambda *xs, ops=ops: [call(op, *xs) for op in ops], args, 2)
                )

    def test_unary(self):
        self.check_together(UNARY, lambda op, x: op(x), self.values(4))
        self.check_together(
            ["abs", "relu", "cube", "erf", "tanh"], lambda op, x: op(x), -self.values(4)
        )

    def test_binary(self):
        self.check_together(BINARY, lambda op, x, y: op(x, y), self.values(2, 3), self.values(3))

    def test_reductions(self):
        self.check_together(REDUCTIONS, lambda op, x: op(x, (0, 2)), self.values(2, 2, 3) - 0.8)

    def test_functions_of_the_module(self):
        def squared(op, x, y):
            name = op.__name__
            given = [x] if name in ON_ONE else [[x, y]] if name in ON_A_LIST else [x, y]
            found = WITH_OPTIONS.get(name, op)(*given)
            return [part**2 for part in (found if isinstance(found, list | tuple) else [found])]

        names = [*ON_ONE, *ON_TWO, *ON_A_LIST, *WITH_OPTIONS]
        self.check_together(names, squared, self.values(3, 3), self.values(3, 3))

    def test_product_with_zeros(self):
        x = vj.asarray([[0.0, 2, 3], [0, 2, 0], [0, 0, 0]])
        self.assertTrue(vj.gradcheck(lambda x: x.prod(1), [x], 3))

    def check_other(self, name):
        self.assertTrue(vj.gradcheck(OTHERS[name], [self.values(3, 3), self.values(3, 3)], 2))


for _name in OTHERS:
    setattr(EveryOp, f"test_{_name}", lambda self, name=_name: self.check_other(name))


class Gradcheck(DeviceTest):
    def test_names_the_worst_element(self):
        x = vj.asarray([[1.0, 2], [5, 3]])
        pattern = r"argument 1, element \(1, 0\): the gradient is .*, but finite differences give"
        with self.assertRaisesRegex(vj.GradcheckError, pattern):
            vj.gradcheck(lambda k, x: (x * x.detach()).sum() * k, [2, x])

    def test_catches_small_errors_and_nan(self):
        for f in (lambda x: x + 1e-3 * x.detach(), lambda x: vj.where(x > 0, x, vj.sqrt(-x))):
            with self.assertRaises(vj.GradcheckError):
                vj.gradcheck(f, [np.ones(3)])

    def test_catches_a_wrong_second_derivative(self):
        def square(x):
            return 2 * x * x.detach() - x.detach() ** 2

        self.assertEqual(vj.gradcheck(square, [np.ones(3)]).elements, 3)
        with self.assertRaisesRegex(vj.GradcheckError, "at order 2"):
            vj.gradcheck(square, [np.ones(3)], order=2)

    def test_widens_arguments_and_repeats_random_numbers(self):
        report = vj.gradcheck(
            lambda x: x * vj.random.normal(3) * vj.ones(3, "float16"), [vj.ones(3, "bfloat16")]
        )
        self.assertLess(report.max_error, 1e-8)
        self.assertEqual(vj.ones(1).dtype, vj.float32)
