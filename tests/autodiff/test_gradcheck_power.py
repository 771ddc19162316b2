"""What gradcheck catches, and what it lets pass.

Factors are arrays rather than numbers, so that the right and wrong functions share their kernels.
"""

import re
import threading

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, wide
from tests.support.matrices import FORMATS, numbers, scattered
from varjit._autodiff.precision import is_widening, note_narrow

SMALL, LARGE = 12, 30_000


def skewed(x, factor):
    """`x`, with `factor` times the gradient."""
    factor = vj.asarray(np.broadcast_to(np.float64(factor), x.shape))
    return x.detach() + (x - x.detach()) * factor


def wave(x, factor=1.0, scale=1.0):
    return vj.sin(skewed(x, factor)) * vj.asarray(np.float64(scale))


def rounded(x, dtype):
    """As a kernel of that dtype would give it."""
    note_narrow(getattr(vj, np.dtype(dtype).name))
    return x - x.detach() + vj.asarray(wide(x.numpy().astype(dtype)))


def narrow_wave(x, factor, dtype=np.float32):
    return rounded(wave(rounded(x, dtype), factor), dtype)


class Power(DeviceTest):
    def values(self, size):
        return self.normal(size, dtype=np.float64)

    def failure(self, f, args, *order, **options):
        with self.assertRaises(vj.GradcheckError) as caught:
            vj.gradcheck(f, args, *order, **options)
        return str(caught.exception)

    def assert_tells(self, f, x, wrong=1.01, order=1):
        """f(x, 1.0) passes, and f(x, wrong) fails. Returns the message."""
        self.assertEqual(vj.gradcheck(f, [x, 1.0], order).undecided, 0)
        return self.failure(lambda x: f(x, wrong), [x], order)


class OnePercent(Power):
    def test_at_any_size_and_scale(self):
        for size in (SMALL, LARGE):
            for scale in (1, 1e-8, 1e-200, 1e12, 1e200):
                with self.subTest(size=size, scale=scale):
                    text = self.assert_tells(lambda x, k, s=scale: wave(x, k, s), self.values(size))
                    given, found = re.search(r"is (\S+), but .* give (\S+)", text).groups()
                    self.assertAlmostEqual(float(given) / float(found), 1.01, 5)

    def test_of_tiny_and_huge_arguments(self):
        for scale in (1e-9, 1e9):
            for size in (SMALL, LARGE):
                x = self.rng.uniform(1, 2, size) * scale
                self.assert_tells(lambda x, k: vj.log(skewed(x, k)), x)

    def test_beside_a_large_constant(self):
        self.assert_tells(lambda x, k: wave(x, k) + 1e9, self.values(SMALL))

    def test_a_missing_gradient_that_short_steps_cannot_see(self):
        self.assert_tells(lambda x, k: skewed(x, k) + 1e7, self.values(SMALL), wrong=0.0)

    def test_in_an_output_beside_a_large_one(self):
        for size in (SMALL, LARGE):
            text = self.assert_tells(lambda x, k: (1e8 * x, wave(x, k), x * 0), self.values(size))
            self.assertIn("for a random weighting of the outputs", text)

    def test_in_one_element_of_many(self):
        x = self.rng.uniform(-1, 1, (300, 100))
        factor = np.ones(x.shape)
        factor[217, 33] = 1.01
        for f in (wave, lambda x, k: wave(x, k).sum()):
            text = self.assert_tells(f, x, factor)
            self.assertIn("at order 1, argument 0, element (217, 33): the gradient is", text)
        found = [float(number) for number in re.findall(r"\d\.\d+", text)]
        np.testing.assert_allclose(found, np.cos(x[217, 33]) * np.array([1.01, 1]), 1e-5)

    def test_in_the_small_part_of_a_gradient(self):
        scale = np.where(np.arange(LARGE) % 2, 1, 1e-12)
        factor = np.where(np.arange(LARGE) % 2, 1, 1.01)
        self.assert_tells(lambda x, k: wave(x, k, scale), self.values(LARGE), factor)

    def test_of_16_bit_and_complex_arguments(self):
        for size in (SMALL, LARGE):
            for dtype in (np.float16, bfloat16, np.complex64):
                text = self.assert_tells(wave, vj.asarray(numbers(self.rng, size, dtype)))
            self.assertRegex(text, r"element \(\d+,\), (real|imaginary) part")

    def test_in_an_imaginary_part_alone(self):
        def f(z, k):
            return z.real * skewed(z.imag, k)

        text = self.assert_tells(f, numbers(self.rng, SMALL, np.complex128))
        self.assertIn("imaginary part", text)

    def test_at_order_2(self):
        def square(x, k):
            """Only its second derivative is skewed."""
            still = x.detach()
            return still * (2 * x - still) + (x - still) * skewed(x - still, k)

        for size in (SMALL, LARGE):
            self.assertIn("at order 2", self.assert_tells(square, self.values(size), order=2))

    def test_in_sparse_values_and_their_padding(self):
        for kind, count in zip(FORMATS, (SMALL, 1000, SMALL), strict=True):
            entries = scattered(self.rng, kind, (40, 50), count, np.float16, padding=2)
            a = entries.matrix()

            def doubled(a, k):
                return {"a": a.with_data(skewed(a.data, k) * 2)}

            text = self.assert_tells(doubled, entries.matrix(entries.padded(entries.values)))
            self.assertIn("argument 0.data, element", text)
            self.assertEqual(vj.gradcheck(lambda a: -a, a).elements, count + 2)

        def leaks(a):
            return a.with_data(a.data + (a.data - a.data.detach())[-1])

        text = self.failure(leaks, entries.matrix(entries.padded(entries.values)))
        self.assertIn(f"element ({count + 1},)", text)

    def test_in_any_argument_and_output_of_a_tree(self):
        def f(name, p, k):
            a, (b, count) = p["a"], p["more"]
            return {name: wave(a), "rest": [count, None, (wave(b, k),)]}

        p = {"a": self.values(SMALL), "more": [vj.asarray(self.values(SMALL)), vj.arange(3)]}
        self.assertEqual(vj.gradcheck(f, ["y", p, 1.0]).elements, 2 * SMALL)
        self.assertIn("argument 1['more'][0], element", self.failure(f, ["y", p, 1.01]))


class Cost(Power):
    def test_calls_do_not_grow_with_the_size(self):
        def calls(size, factor):
            seen = []

            def f(x):
                seen.append(None)
                return wave(x, factor)

            (vj.gradcheck if factor == 1 else self.failure)(f, [self.values(size)])
            return len(seen)

        self.assertEqual(calls(SMALL, 1), 2 + 2 * SMALL)
        self.assertEqual([calls(size, 1) for size in (200, 200_000)], [13, 13])
        self.assertLess(calls(LARGE, 1.01), 200)

    def test_the_report(self):
        report = vj.gradcheck(lambda x, y: [wave(x), wave(y)], [self.values(SMALL), np.ones(LARGE)])
        self.assertEqual((report.elements, report.projected), (SMALL + LARGE, LARGE))
        self.assertIn(f"{LARGE} of them by random projections", str(report))


class Kinks(Power):
    def pooled(self, x, k):
        return abs(skewed(x, k)).reshape(-1, 4).max(1) + vj.relu(skewed(x, k)[::4])

    def test_that_projections_cross(self):
        x = self.values(LARGE)
        x[::50] *= 1e-6
        x[1::100] = x[2::100] + self.values(LARGE // 100) * 1e-7
        self.assert_tells(self.pooled, x)

    def test_at_the_point_itself(self):
        x = self.rng.integers(-2, 3, LARGE).astype(np.float64)
        for size in (SMALL, LARGE):
            self.assertTrue(vj.gradcheck(self.pooled, [x[:size], 1.0]))
        self.failure(self.pooled, [x + (self.rng.random(LARGE) < 0.5) * self.values(LARGE), 1.01])

        def relu(x, k):
            return vj.relu(x) + skewed(x, k) - x

        self.assertIn("3 comparison(s) undecided", str(vj.gradcheck(relu, [np.zeros(3), 1.0])))
        self.failure(relu, [np.zeros(3), 3.0])

    def test_that_are_jumps_at_order_2(self):
        x = self.values(LARGE)
        x[::50] *= 1e-6
        self.assertTrue(vj.gradcheck(lambda x: vj.relu(x) * vj.exp(x), [x], 2))

    def test_a_constant_that_is_only_rounding_noise(self):
        for size in (100, 100, 100, LARGE):
            x = self.values(size)
            self.assertTrue(vj.gradcheck(lambda x: vj.sin(x) ** 2 + vj.cos(x) ** 2 - 1, [x]))

    def test_noise_does_not_excuse_a_function_that_varies(self):
        text = self.failure(lambda x: wave(x, 2, self.rng.random()), [self.values(SMALL)])
        self.assertIn("two results for the same arguments", text)


class Narrow(Power):
    def test_float32_still_shows_one_percent(self):
        for size in (SMALL, LARGE):
            text = self.assert_tells(narrow_wave, self.values(size))
            self.assertIn("f rounds to float32", text)
        report = vj.gradcheck(narrow_wave, [self.values(SMALL), 1.0])
        self.assertEqual((report.dtype, report.step, report.rtol), (vj.float32, 3e-3, 1e-3))
        self.assertIn("f rounds to float32, and was checked with step 0.003", str(report))

    def test_float32_with_kinks(self):
        self.assert_tells(lambda x, k: abs(narrow_wave(x, k)), self.values(LARGE))

    def test_float32_near_a_pole(self):
        def f(x, k):
            return rounded(vj.log(skewed(rounded(x, np.float32), k)), np.float32)

        self.assert_tells(f, abs(self.values(LARGE)))

    def test_a_float32_sum_too_long_to_show_one_element(self):
        def f(x, k):
            return rounded((narrow_wave(x, k) + 10).sum(), np.float32)

        x = self.values(LARGE)
        self.assertTrue(vj.gradcheck(f, [x, 1.0]))
        self.assertIn("summed over all elements (the steepest is", self.failure(f, [x, 1.01]))

    def test_the_coarsest_dtype_decides(self):
        for dtype, wrong in ((np.float16, 1.2), (bfloat16, 2.0)):

            def f(x, k, dtype=dtype):
                return narrow_wave(rounded(x, np.float32), k, dtype)

            x = self.values(100)
            self.assertEqual(vj.gradcheck(f, [x, 1.0]).dtype, dtype)
            self.failure(f, [x, wrong])

    def test_a_narrow_output_counts(self):
        constant = vj.asarray(np.ones(2, np.complex64))
        report = vj.gradcheck(lambda x: [wave(x), constant], [self.values(SMALL)])
        self.assertEqual(report.dtype, vj.float32)

    def test_the_users_settings_win(self):
        x = self.values(SMALL)
        report = vj.gradcheck(narrow_wave, [x, 1.01], step=1e-2, rtol=0.02, atol=1e-4)
        self.assertEqual((report.step, report.rtol, report.atol), (1e-2, 0.02, 1e-4))
        self.assertTrue(vj.gradcheck(wave, [self.values(LARGE), 1.01], rtol=0.02))
        self.assertTrue(vj.gradcheck(wave, [x, 1.01], atol=0.02))
        self.assertTrue(vj.gradcheck(wave, [x, 1 + 1e-6]))
        self.failure(wave, [x, 1 + 1e-6], rtol=1e-8)

    def test_no_step_is_longer_than_the_one_given(self):
        x, moves = self.values(SMALL), []

        def f(y):
            moves.append(abs(y.numpy() - x).max())
            return wave(y, 1.01)

        self.failure(f, [x], step=1e-4)
        self.assertAlmostEqual(max(moves), 1e-4, 12)

    def test_the_mode_belongs_to_one_call_and_thread(self):
        seen = set()

        def other():
            seen.add(("other", is_widening()))
            note_narrow(vj.float16)

        def f(x):
            seen.add(("own", is_widening()))
            thread = threading.Thread(target=other)
            thread.start()
            thread.join()
            return wave(x)

        note_narrow(vj.float16)
        self.assertEqual(vj.gradcheck(f, [self.values(SMALL)]).dtype, vj.float64)
        self.assertEqual(seen, {("own", True), ("other", False)})
        self.failure(wave, [self.values(SMALL), 2.0])
        self.assertFalse(is_widening())

    def test_errors(self):
        for f, args, options, error, text in (
            (wave, [vj.arange(3)], {}, TypeError, "args must hold a float Var"),
            (vj.argmax, [np.ones(3)], {}, TypeError, "f must return a float Var.* got int64"),
            (wave, [np.ones(3)], {"order": 4}, ValueError, "order must be 1, 2 or 3, got 4"),
            (wave, [np.ones(3)], {"step": 0}, ValueError, "step must be above 0"),
            (wave, [np.ones(3)], {"rtol": -1}, ValueError, "rtol must be at least 0"),
        ):
            self.assertRaisesRegex(error, f"gradcheck: {text}", vj.gradcheck, f, args, **options)
