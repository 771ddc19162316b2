"""flags.check_nan names the op that made a NaN or an infinity, and its line."""

import numpy as np

import varjit as vj
from tests.support import FLOATS, DeviceTest, python


class CheckNan(DeviceTest):
    def setUp(self):
        super().setUp()
        self.enterContext(vj.flag_scope(check_nan=True))
        self.x = vj.asarray([4.0, 0, -1], requires_grad=True)

    def assert_blames(self, result, message, line):
        with self.assertRaisesRegex(FloatingPointError, f"^check_nan: {message}") as caught:
            vj.eval(result)
        _, place, text, *_ = str(caught.exception).splitlines()
        self.assertIn(f'File "{__file__}", line ', place)
        self.assertEqual(text.strip(), line)

    def test_the_first_op_of_a_fused_kernel(self):
        shifted = self.x + 0.5
        logs = vj.log(shifted)
        total = vj.sqrt(logs * 2).sum()
        self.assert_kernels(1, total)
        message = r"log made a NaN in float32 of shape \(3,\), first at \(2,\): log\(-0.5\) = nan"
        self.assert_blames(total, message, "logs = vj.log(shifted)")

    def test_the_same_op_is_named_without_fusion_or_laziness(self):
        for flags in ({"fuse": False}, {"lazy": False}):
            with (
                vj.flag_scope(**flags),
                self.assertRaisesRegex(FloatingPointError, "divide made an"),
            ):
                vj.eval(vj.tanh(1 / self.x))

    def test_one_that_never_reaches_a_result(self):
        large = vj.exp(self.x * 100)
        self.assert_blames(large > 0, "exp made an infinity", "large = vj.exp(self.x * 100)")

    def test_a_gradient_is_blamed_on_the_line_of_its_op(self):
        roots = vj.sqrt(vj.abs(self.x))
        loss = roots.sum()
        self.assert_equal(loss, 3)
        message = r"the gradient of sqrt made an infinity .* first at \(1,\)"
        self.assert_blames(vj.grad(loss, self.x), message, "roots = vj.sqrt(vj.abs(self.x))")

    def test_reductions_scans_products_and_composites(self):
        big = vj.asarray(np.full((2, 2), 3e38, np.float32))
        sums = big.sum(1)
        self.assert_blames(sums, "sum made an infinity", "sums = big.sum(1)")
        totals = big.cumsum(0)
        self.assert_blames(totals, r"cumsum made an .* at \(1, 0\)", "totals = big.cumsum(0)")
        product = big @ big
        self.assert_blames(product, "matmul made an infinity", "product = big @ big")
        shares = vj.softmax(big - vj.inf)
        self.assert_blames(shares, "softmax made a NaN", "shares = vj.softmax(big - vj.inf)")

    def test_each_dtype(self):
        for dtype in (*FLOATS, np.complex64):
            zero = vj.asarray(np.zeros(2, dtype))
            with self.assertRaisesRegex(FloatingPointError, f"NaN in {np.dtype(dtype).name} "):
                vj.eval(zero / zero)
        half = (self.x * 1e5).astype("float16")
        self.assert_blames(half, "cast made an infinity", 'half = (self.x * 1e5).astype("float16")')

    def test_a_nan_in_the_data(self):
        data = vj.asarray([1, np.nan])
        doubled = data * 2
        message = r"multiply was given a NaN(?s:.*comes from.*)data = vj.asarray"
        self.assert_blames(doubled, message, "doubled = data * 2")

    def test_a_nan_in_the_data_is_blamed_on_the_first_op_that_is_no_view(self):
        data = vj.asarray([[1, np.nan], [1, 2]])
        self.assert_equal(data.T[1], [np.nan, 2])
        cases = {"sum": vj.sum, "max": vj.max, "matmul": lambda x: x @ x, "softmax": vj.softmax}
        for name, f in (cases | {"": vj.sort}).items():
            for result in (f(data.T), f(data.T) * 2):
                with self.assertRaisesRegex(FloatingPointError, f"{name} was given a NaN"):
                    vj.eval(result)

    def test_the_steps_of_a_library_function_are_excused_also_without_laziness(self):
        data = vj.asarray([1, np.nan, 3])
        with vj.flag_scope(lazy=False):
            self.assert_equal(vj.nanstd(data), 1)
            self.assert_equal(vj.isclose(vj.full(1, np.inf), np.inf), [True])
            with self.assertRaisesRegex(FloatingPointError, r"multiply \(in outer\) made an inf"):
                vj.outer(self.x * 1e30, self.x * 1e30).sum()

    def test_what_is_no_fault(self):
        masked = vj.softmax(vj.where(self.x >= 0, self.x * 0, -vj.inf))
        self.assert_equal(masked, [0.5, 0.5, 0])
        self.assert_equal(vj.nanmean(vj.asarray([np.nan, 2])), 2)
        self.assert_equal(vj.grad(vj.logsumexp(self.x * 1000), self.x), [1000, 0, 0])
        self.assert_equal(vj.grad(self.x.prod(), self.x), [0, -4, 0])
        self.assert_equal(vj.arange(3) // 0, [0, 0, 0])

    def test_results_are_those_without_it(self):
        def step():
            vj.random.seed(3)
            w = vj.random.normal((40, 30), requires_grad=True)
            return vj.grad(vj.rms_norm(w @ w.T).cumsum(1).var(), w).numpy()

        checked = step()
        with vj.flag_scope(check_nan=False):
            np.testing.assert_array_equal(checked, step())

    def test_under_jit(self):
        @vj.jit
        def f(x):
            return vj.sqrt(x) + 1

        self.assert_equal(f(self.x * self.x), [5, 1, 2])
        self.assert_blames(f(self.x * 1), "sqrt made a NaN", "return vj.sqrt(x) + 1")

    def test_an_op_is_checked_if_made_under_the_flag_and_can_then_be_read(self):
        roots = vj.sqrt(self.x)
        with vj.flag_scope(check_nan=False):
            self.assert_equal(vj.log(self.x)[1:], [-np.inf, np.nan])
            self.assert_blames(roots, "sqrt made a NaN", "roots = vj.sqrt(self.x)")
            self.assert_equal(roots, [2, 0, np.nan])

    def test_the_variable(self):
        program = "import varjit as vj; print(vj.log(vj.zeros(2)))"
        failed = python(program, False, VARJIT_CHECK_NAN=1, VARJIT_DEVICE=self.device)
        self.assertIn("FloatingPointError: check_nan: log made an infinity", failed.stderr)
