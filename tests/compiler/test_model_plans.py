"""What the scheduler makes of the work in real models."""

import numpy as np

import varjit as vj
from tests.support import FLOATS, DeviceTest, bfloat16, eps, wide
from varjit import nn


def moved(*results):
    return sum(kernel.bytes for kernel in vj.explain(*results).kernels)


class Products(DeviceTest):
    def test_batched_and_transposed_operands_are_not_copied(self):
        # The CPU's library has no 16-bit products.
        for dtype in FLOATS[:3] if self.device == "cuda" else (np.float32,):
            a, b = self.normal(2, 3, 16, 8, dtype=dtype), self.normal(2, 3, 24, 8, dtype=dtype)
            for product in (
                lambda a, b: a @ b.mT,
                lambda a, b: a.mT @ b[..., :16, :],
                lambda a, b: a @ b[0, 0].T,
                lambda a, b: b[0, 0] @ a.mT,
                lambda a, b: a[0].swapaxes(0, 1) @ b[0, :, :16].transpose(1, 2, 0),
            ):
                y = product(vj.asarray(a), vj.asarray(b))
                self.assertEqual([k.template for k in vj.explain(y).kernels], ["blas"])
                self.assert_close(y, product(wide(a), wide(b)), eps(dtype), 4e-6)

    def test_a_gradient_lies_as_its_operand_does(self):
        x, w, seed = (vj.asarray(self.normal(*shape)) for shape in ((5, 8), (6, 8), (5, 6)))
        gradient = vj.grad(x @ w.T, w, seed)
        self.assert_close(gradient, wide(seed).T @ wide(x), 1e-5, 1e-6)
        self.assertEqual(np.from_dlpack(gradient.to_device("cpu")).strides, (32, 4))

    def test_heads_are_copied_once_for_a_product_and_its_gradients(self):
        x = vj.asarray(self.normal(2, 5, 3, 4))
        heads = x.swapaxes(1, 2)
        y = heads @ heads.mT
        templates = [k.template for k in vj.explain(y, vj.grad(y, x, y)).kernels]
        self.assertEqual(templates, ["pointwise", "blas", "blas", "blas", "pointwise"])

    def test_attention_saves_its_weights_and_no_scores(self):
        q = vj.asarray(self.normal(1, 256, 2), requires_grad=True)
        before = vj.stats()["live_bytes"]
        vj.eval(y := nn.attention(q, q, q, causal=True))
        self.assertLess(vj.stats()["live_bytes"] - before, 1.1 * 256 * 256 * 4)
        templates = [k.template for k in vj.explain(vj.grad(y, q, y)).kernels]
        self.assertEqual(templates.count("blas"), 4)

    def test_a_vector_on_either_side(self):
        for dtype in (np.float32, np.complex128):
            a = (self.normal(2, 7, 9) * (1 + 1j if dtype == np.complex128 else 1)).astype(dtype)
            for product in (
                lambda a: a[:, :1] @ a.mT,
                lambda a: a[:, None, :, 2] @ a,
                lambda a: a @ a[:, 3, :, None],
                lambda a: a.mT @ a[..., 4:5],
                lambda a: a[0, :, 1] @ a[1, :, 2],
            ):
                self.assert_close(product(vj.asarray(a)), product(wide(a)), 1e-5, 1e-5)


class Fusion(DeviceTest):
    def test_short_reductions_across_wide_rows(self):
        x, w = self.normal(3, 2, 3, 130), self.normal(3, 2, 3, 1)
        x[1, 1, 1, 7] = np.nan
        for name in ("sum", "max", "min", "prod", "argmax"):
            for axes in (2, 0) if name == "argmax" else ((1, 2), (0, 1)):
                found = getattr(vj.asarray(x) * w, name)(axes)
                self.assert_close(found, getattr(wide(x) * w, name)(axes), 1e-6, 1e-6)
        self.assertFalse(np.signbit(vj.asarray(np.full((2, 128), -0.0)).sum(0).numpy()).any())

    def test_a_mix_of_streams_shares_a_kernel_with_its_norm(self):
        x, mix = self.normal(6, 4, 256), self.normal(6, 4, 4)
        y = vj.rms_norm((vj.asarray(mix)[..., None] * vj.asarray(x)[:, None]).sum(2))
        self.assert_kernels(1, y)
        mixed = wide(mix) @ x
        self.assert_close(y, mixed / np.sqrt((mixed**2).mean(-1, keepdims=True) + 1e-5), 1e-5, 1e-6)

    def test_an_activation_stores_nothing_for_its_gradient(self):
        for dtype in (bfloat16, np.float32):
            x = vj.asarray(self.normal(64, 64, dtype=dtype))
            y = nn.gelu(x, "tanh")
            gradient = vj.grad(y, x, vj.sort(y))  # the sort keeps them apart
            kernels = [k for k in vj.explain(gradient).kernels if k.template == "pointwise"]
            size = x.size * x.dtype.itemsize
            self.assertEqual([k.bytes for k in kernels], [2 * size, 3 * size])

    def test_a_residual_stream_from_a_table_is_not_added_up_again(self):
        table, w = vj.asarray(self.normal(100, 8)), vj.asarray(self.normal(8, 8))
        x = table[vj.asarray([3])]
        for _ in range(12):
            x = x + vj.rms_norm(x) @ w
        self.assertLessEqual(len({k.source for k in vj.explain(x).kernels}), 6)

    def test_each_norm_of_a_deep_model_has_one_kernel_for_both_gradients(self):
        model = nn.Sequential(
            *(f for _ in range(60) for f in (nn.RMSNorm(256), nn.Linear(256, 256)))
        )
        vj.eval(model.parameters())
        x = vj.asarray(self.normal(1024, 256))
        plan = vj.explain(vj.grad(model(x).sum(), [x, *model.parameters()]), target="sm_90")
        self.assertEqual([k.template for k in plan.kernels].count("rows"), 60)

    def test_a_small_tall_sum_is_shared_between_blocks(self):
        x = self.normal(4096, 24)
        total = vj.asarray(x).sum(0)
        self.assertEqual(vj.explain(total, target="sm_90").kernels[0].schedule["strategy"], "split")
        self.assert_close(total, wide(x).sum(0), 1e-5, 1e-4)

    def test_the_gradient_of_a_flip_is_a_view(self):
        x, seed = vj.asarray(self.normal(4, 6)), self.normal(4, 6)
        gradient = vj.grad(x[::-1, ::-1], x, seed)
        self.assertEqual(moved(gradient), 0)
        self.assert_equal(gradient, seed[::-1, ::-1])
