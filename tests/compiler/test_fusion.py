"""Which ops share a kernel, and that sharing changes no result."""

import unittest

import numpy as np

import varjit as vj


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


def sinkhorn_by_hand(x):
    m = vj.softmax(x) + 1e-6
    for axis in [-2] + [-1, -2] * 19:
        m = m / (m.sum(axis, keepdims=True) + 1e-6)
    return m


# For x of shape (rows, columns) and w of shape (columns,): the launches.
COUNTS = {
    "elementwise": (1, lambda x, w: vj.tanh(x * w + 1).T.reshape(-1)[::2] * 2),
    "rms_norm": (1, vj.rms_norm),
    "rms_by_hand": (1, rms_by_hand),
    "rms_norm_scaled": (1, lambda x, w: vj.rms_norm(x.astype("bfloat16").exp())),
    "layer_norm": (1, lambda x, w: vj.layer_norm(x.astype("float32").exp(), w, w)),
    "logsumexp_gradient": (1, lambda x, w: (y := x.logsumexp(1), vj.grad(y, x, y))),
    "log_softmax": (1, lambda x, w: vj.log_softmax(x)),
    "moments": (1, lambda x, w: [f(x.astype("float32").exp(), axis=1) for f in (vj.std, vj.mean)]),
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

    def test_whole_programs_in_one_kernel(self):
        def array(*shape, dtype="float32"):
            return vj.asarray(np.zeros(shape, dtype), device="cpu")

        x, w = array(512, 4096, dtype="float16"), array(4096, dtype="float16")
        programs = {
            "softmax_cumsum": COUNTS["softmax_cumsum"][1](array(64, 8192), None),
            "add_rms_fp8": add_rms_fp8(x, w),
            "sinkhorn_by_hand": sinkhorn_by_hand(array(1000, 4, 4)),
        }
        for name, results in programs.items():
            with self.subTest(name):
                plan = vj.explain(results, target="sm_90")
                self.assertEqual(len(plan.kernels), 1, plan)

    def test_an_index_that_many_kernels_share_is_checked_once(self):
        table, x = (vj.asarray(np.ones((n, 64), np.float32), device="cpu") for n in (9, 64))
        row = table[vj.asarray([3], device="cpu")]
        for _ in range(8):
            x = (x * row).T.cumsum(1)
        plan = vj.explain(x, target="sm_90")
        self.assertEqual(sum("check_index" in kernel.ops for kernel in plan.kernels), 1)

    def test_a_gpu_without_clusters_reads_a_long_row_again(self):
        y = vj.softmax(vj.asarray(np.zeros((200, 1 << 17), np.float16), device="cpu"))
        for target, strategy in (("sm_90", "persistent"), ("sm_80", "loop")):
            (kernel,) = vj.explain(y, target=target).kernels
            self.assertEqual(kernel.schedule["strategy"], strategy)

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
        self.assertIn("= rsqrt(", kernel.ir)
        self.assertRegex(str(plan), f"1 kernel for sm_90\n +0 +{kernel.name} +4,096 bytes")

    def test_sizes_and_scalars_are_arguments(self):
        def source(rows, eps, target):
            x = vj.asarray(np.ones((rows, 512), np.float32))
            return vj.explain(vj.rms_norm(x, eps=eps) * rows, target=target).kernels[0].source

        for target in ("cpu", "sm_90"):
            for rows, more in ((77, 300), (600, 7777)):  # below 2^18 elements, and above
                self.assertEqual(source(rows, 1e-5, target), source(more, 1e-3, target))
