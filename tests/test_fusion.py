"""Which ops share a kernel, and that sharing changes no result."""

import unittest

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import varjit as vj
from support import DeviceTest, evaluate, seeded


def rms_by_hand(x, w):
    y = x.astype("float32")
    return (y * vj.rsqrt((y * y).mean(-1, keepdims=True) + 1e-5) * w).astype(x.dtype)


def softmax_by_hand(x, axis=-1):
    e = vj.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def add_rms_fp8(x, w):
    h = x + x[::-1]
    y = rms_by_hand(h, w).astype("float32")
    scale = y.absmax(-1, keepdims=True) / 448
    return h, scale, (y / scale).astype("float8_e4m3fn")


# For x of shape (rows, columns) and w of shape (columns,): the launches.
COUNTS = {
    "elementwise": (1, lambda x, w: vj.tanh(x * w + 1).T.reshape(-1)[::2] * 2),
    "rms_norm": (1, vj.rms_norm),
    "rms_by_hand": (1, rms_by_hand),
    "softmax": (1, lambda x, w: vj.softmax(x)),
    "softmax_by_hand": (1, lambda x, w: softmax_by_hand(x + w)),
    "softmax_down_columns": (1, lambda x, w: softmax_by_hand(x, 0)),
    "softmax_cumsum": (1, lambda x, w: (p := vj.softmax(x)) * (1 - vj.cumsum(p, 1))),
    "layer_norm_by_hand": (1, lambda x, w: (x - x.mean(1, True)) / x.std(1, True) * w),
    "add_rms_fp8": (1, add_rms_fp8),
    "sibling_reductions": (1, lambda x, w: (x.sum(1), x.max(1), x.argmax(1), x * 2)),
    "softmax_gradient": (1, lambda x, w: vj.grad(vj.softmax(x), x, x)),
    "rms_norm_gradients": (2, lambda x, w: vj.grad(vj.rms_norm(x, w), [x, w], x)),
    "take_and_reduce": (1, lambda x, w: x[[3, 1]].sum(1)),
    "sinkhorn": (1, lambda x, w: vj.sinkhorn(x.reshape(-1, 4, 4))),
}


class KernelCounts(unittest.TestCase):
    def test_counts(self):
        for shape in ((64, 256), (100, 1000), (20, 4099 * 4)):
            x, w = (vj.asarray(np.ones(s, np.float16), device="cpu") for s in (shape, shape[1:]))
            for name, (count, f) in COUNTS.items():
                for target in ("cpu", "sm_90"):
                    with self.subTest(name=name, shape=shape, target=target):
                        plan = vj.explain(f(x, w), target=target)
                        self.assertEqual(len(plan.kernels), count, plan)

    def test_without_fusion_each_op_is_a_kernel(self):
        y = vj.exp(vj.asarray([1.0, 2], device="cpu") * 2).sum()
        with vj.flag_scope(fuse=False):
            self.assertEqual(
                [k.ops for k in vj.explain(y).kernels], [("multiply",), ("exp",), ("sum",)]
            )

    def test_a_plan_says_what_it_runs(self):
        plan = vj.explain(vj.rms_norm(vj.asarray(np.ones((8, 64), np.float32))), target="sm_90")
        (kernel,) = plan.kernels
        self.assertEqual((kernel.template, kernel.bytes), ("row", 2 * 8 * 64 * 4))
        self.assertIn("rms_norm", kernel.name)
        self.assertIn("// rsqrt", kernel.source)
        self.assertRegex(str(plan), f"1 kernel for sm_90\n +0 +{kernel.name} +4,096 bytes")

    def test_sizes_and_scalars_are_arguments(self):
        def source(rows, eps, target):
            x = vj.asarray(np.ones((rows, 512), np.float32))
            return vj.explain(vj.rms_norm(x, eps=eps) * rows, target=target).kernels[0].source

        for target in ("cpu", "sm_90"):
            self.assertEqual(source(300, 1e-5, target), source(777, 1e-3, target))


def reshaped(x, k):
    sizes = [n for n in (2, 3, 4, 5, 8) if x.size % n == 0] or [1]
    return x.reshape(sizes[k % len(sizes)], -1)


def sliced(x, axis, k):
    cut = [slice(1, None), slice(None, None, -1), slice(None, None, 2), slice(0, 1)][k % 4]
    return x[(slice(None),) * axis + (cut,)] if x.shape[axis] > 1 else x


def fits(x, y):
    return x.ndim == y.ndim and all(n in (1, m) for m, n in zip(x.shape, y.shape, strict=True))


# Each takes the library, a value, an earlier one that broadcasts against it, an axis and a number.
STEPS = [
    lambda lib, x, y, axis, k: x + y,
    lambda lib, x, y, axis, k: x * y - k,
    lambda lib, x, y, axis, k: lib.where(x > y, x, -y),
    lambda lib, x, y, axis, k: x.sum(axis, keepdims=True),
    lambda lib, x, y, axis, k: x - x.max(axis, keepdims=True),
    lambda lib, x, y, axis, k: y + x.sum((axis, -1) if axis < x.ndim - 1 else None, keepdims=True),
    lambda lib, x, y, axis, k: x.min(axis) if x.ndim > 1 else x[None],
    lambda lib, x, y, axis, k: x.cumsum(axis),
    lambda lib, x, y, axis, k: x.swapaxes(axis, k % x.ndim),
    lambda lib, x, y, axis, k: reshaped(x, k),
    lambda lib, x, y, axis, k: sliced(x, axis, k),
    lambda lib, x, y, axis, k: lib.concat([x, sliced(x, axis, k)], axis),
    lambda lib, x, y, axis, k: lib.take(x, np.arange(k + 1) * 7 % x.shape[axis], axis),
    lambda lib, x, y, axis, k: lib.broadcast_to(x, (2, *x.shape)) if x.ndim < 4 else x,
]
NUMBER = st.integers(0, 7)
PROGRAMS = st.tuples(
    st.lists(
        st.sampled_from([1, 2, 3, 4, 8, 12, 33, 64, 1100, 5000]), min_size=1, max_size=3
    ).filter(lambda shape: np.prod(shape) < 400_000),
    st.lists(
        st.tuples(st.integers(0, len(STEPS) - 1), NUMBER, NUMBER, NUMBER), min_size=3, max_size=9
    ),
)


def run(lib, first, steps):
    values = [first]
    for step, other, axis, k in steps:
        x = values[-1 if other < 6 else other % len(values)]
        partners = [y for y in values if fits(x, y)]
        values.append(STEPS[step](lib, x, partners[other % len(partners)], axis % x.ndim, k))
    return values[::-3]


class RandomPrograms(DeviceTest):
    # Integers wrap alike in any order, so results must be exact.
    @seeded(60)
    @given(PROGRAMS)
    def test_against_numpy(self, program):
        shape, steps = program
        host = np.random.default_rng(0).integers(-9, 9, shape)
        results = run(vj, vj.asarray(host.astype(np.int32)).astype("int64"), steps)
        evaluate(results)
        for result, expected in zip(results, run(np, host, steps), strict=True):
            self.assert_equal(result, expected)

    @seeded(8)
    @given(PROGRAMS)
    def test_gradients_fused_and_not(self, program):
        shape, steps = program
        host = np.random.default_rng(0).integers(-2, 3, np.minimum(shape, 12)).astype(np.float64)

        def gradient():
            x = vj.asarray(host)
            return vj.grad(sum(y.sum() for y in run(vj, x, steps)), x)

        with vj.flag_scope(fuse=False):
            expected = gradient().numpy()
        self.assert_close(gradient(), expected, atol=1e-12 * max(abs(expected).max(), 1))
