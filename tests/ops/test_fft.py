"""vj.fft, against array-api-strict and NumPy."""

import array_api_strict as xp
import numpy as np

import varjit as vj
from tests.support import bfloat16
from tests.support.linalg import StandardTest

LENGTHS = (1, 2, 5, 8, 12, 17, 64, 131)
NORMS = ("backward", "ortho", "forward")


def dtype_for(name, dtype):
    is_real = name in ("rfft", "rfftn", "ihfft")
    return np.finfo(dtype).dtype if is_real else np.result_type(dtype, np.complex64)


class Fourier(StandardTest):
    def test_it_has_the_standards_names(self):
        self.assertLessEqual(set(xp.fft.__all__), set(vj.fft.__all__))

    def test_along_one_axis(self):
        for _, dtype in self.draws(8):
            for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
                shape = [self.pick(LENGTHS[1:]) for _ in range(self.pick((1, 2, 3)))]
                options = {"n": self.pick((None, None, *LENGTHS)), "norm": self.pick(NORMS)}
                options["axis"] = int(self.rng.integers(-len(shape), len(shape)))
                x = self.values(shape, dtype_for(name, dtype))
                self.conforms("fft", name, x, ulps=16, **options)

    def test_along_several_axes(self):
        for number, dtype in self.draws(8):
            for name in ("fftn", "ifftn", "rfftn", "irfftn"):
                shape = [
                    self.pick(LENGTHS[1:5])
                    for _ in range(5 if number == 0 else self.pick((2, 3, 4)))
                ]
                axes = self.rng.permutation(len(shape))[
                    : 5 if number == 0 else self.pick((1, 2, 3))
                ]
                s = self.pick((None, [self.pick((-1, *LENGTHS[:5])) for _ in axes]))
                x = self.values(shape, dtype_for(name, dtype))
                self.conforms(
                    "fft", name, x, ulps=16, s=s, axes=axes.tolist(), norm=self.pick(NORMS)
                )

    def test_real_integer_and_narrow_inputs(self):
        host = np.arange(12).reshape(2, 6)
        for dtype in (np.int32, np.float32, bfloat16):
            y = vj.fft.fft2(vj.asarray(host.astype(dtype)))
            self.assertEqual(y.dtype, np.complex64)
            self.assert_near(y, np.fft.fft2(host), 8)

    def test_a_misaligned_input_is_read_and_left_as_it_is(self):
        host = self.normal(35)
        vj.eval(x := vj.asarray(host), half := vj.asarray(host[:9] + 1j))
        self.assert_near(vj.fft.rfft(x[1:33]), np.fft.rfft(host[1:33].astype(float)), 8)
        self.assert_near(vj.fft.irfft(half), np.fft.irfft(host[:9].astype(float) + 1j), 8)
        self.assert_equal(half, host[:9] + 1j)

    def test_lengths_in_an_array(self):
        self.assertEqual(vj.fft.rfftn(vj.ones((2, 3)), s=np.array([3, 4])).shape, (3, 3))

    def test_an_empty_batch(self):
        self.assert_equal(vj.fft.rfft(vj.zeros((0, 8))), np.zeros((0, 5), np.complex64))

    def test_frequencies_and_shifts(self):
        host = self.normal(4, 5)
        for name in ("fftfreq", "rfftfreq"):
            for n in (1, 6, 7):
                self.assert_near(getattr(vj.fft, name)(n, d=0.3), getattr(np.fft, name)(n, 0.3), 1)
        for name in ("fftshift", "ifftshift"):
            for axes in (None, 1):
                expected = getattr(np.fft, name)(host, axes)
                self.assert_equal(getattr(vj.fft, name)(host, axes=axes), expected)

    def test_gradients(self):
        real, complex_ = self.values((2, 4), np.float64), self.values((2, 3), np.complex128)
        for f, x in (
            (lambda x: vj.fft.ifft(vj.fft.fft(x, 4, norm="ortho") ** 2), complex_),
            (lambda x: vj.fft.rfft(x) * vj.fft.ihfft(x, 5), real),
            (lambda x: vj.fft.rfft2(x) ** 2, real),
            (lambda x: vj.fft.irfft2(x) * vj.fft.hfft(x, 5)[:, :4], complex_),
        ):
            vj.gradcheck(f, [x], order=2)

    def test_mapped_and_in_a_loop(self):
        host = self.normal(3, 16)

        def smoothed(fft, x):
            return fft.irfft(fft.rfft(x) * np.float32(0.8) ** np.arange(9, dtype=np.float32))

        expected = smoothed(np.fft, smoothed(np.fft, host.astype(float)))

        @vj.jit
        def twice(x):
            step = lambda s: (s[0] + 1, vj.vmap(lambda y: smoothed(vj.fft, y))(s[1]))  # noqa: E731
            return vj.while_loop(lambda s: s[0] < 2, step, (vj.asarray(0), x))[1]

        for _ in range(4):
            self.assert_near(twice(vj.asarray(host)), expected, 16)

    def test_mistakes(self):
        x = vj.ones((2, 3))
        for error, pattern, call in (
            (ValueError, "fft: norm must be", lambda: vj.fft.fft(x, norm="half")),
            (ValueError, "at least 1, got -1", lambda: vj.fft.fft(x, n=-1)),
            (ValueError, "at least 1, got 0", lambda: vj.fft.irfft(x[:, :1])),
            (ValueError, "1 lengths, for 2 axes", lambda: vj.fft.fftn(x, s=[2], axes=[0, 1])),
            (TypeError, "rfft: needs real", lambda: vj.fft.rfft(x * 1j)),
            (TypeError, "dtype must be a real float", lambda: vj.fft.fftfreq(4, dtype="int32")),
        ):
            self.assertRaisesRegex(error, pattern, call)
