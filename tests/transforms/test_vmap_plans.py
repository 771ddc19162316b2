"""That mapped code gets the kernels of code that was batched by hand."""

import unittest

import varjit as vj
from tests.support import DeviceTest, has_nvrtc
from tests.support.mock_plans import MockPlans
from varjit import nn


def summary(*results):
    return sorted((kernel.template, kernel.bytes) for kernel in vj.explain(*results).kernels)


class Product(vj.Function):
    def forward(self, x, w):
        self.x, self.w = x, w
        return x @ w.T

    def backward(self, seed):
        return seed @ self.w, seed.T @ self.x


class Plans(DeviceTest):
    def given(self, *shape):
        return vj.asarray(self.normal(*shape))

    def assert_same_kernels(self, mapped, by_hand, *args):
        seed = self.given(*by_hand(*args).shape)
        found, expected = (
            summary(y, vj.grad(y, args, seed)) for y in (mapped(*args), by_hand(*args))
        )
        self.assertEqual(found, expected)

    def test_a_shared_matrix_makes_one_product(self):
        for f, shape in [
            (lambda x, w: w @ x, (512, 96)),
            (lambda x, w: x @ w.T, (8, 64, 96)),
            (Product.apply, (8, 64, 96)),
        ]:
            with self.subTest(shape=shape):
                args = self.given(*shape), self.given(128, 96)
                self.assert_same_kernels(vj.vmap(f, (0, None)), lambda x, w: x @ w.T, *args)

    def test_shared_filters_make_one_convolution(self):
        mapped = vj.vmap(lambda x, w: nn.conv2d(x[None], w)[0], (0, None))
        self.assert_same_kernels(
            mapped, nn.conv2d, self.given(8, 16, 9, 9), self.given(8, 16, 3, 3)
        )

    def test_shared_work_is_done_once(self):
        x, w = self.given(32, 64), self.given(64, 64)
        found = vj.vmap(lambda x: x * vj.sort(w @ w)[0])(x)
        self.assertEqual(summary(found), summary(x * vj.sort(w @ w)[0]))

    def test_per_sample_gradients_take_no_more_launches_than_their_sum(self):
        dense = nn.Sequential(nn.Linear(96, 64), vj.relu, nn.Linear(64, 10))
        convolved = nn.Sequential(
            nn.Conv2d(3, 16, 3), vj.relu, nn.Conv2d(16, 10, 3), lambda x: x.mean((2, 3))
        )
        both = vj.value_and_grad(lambda model, x, labels: nn.cross_entropy(model(x), labels))
        labels = vj.asarray(self.rng.integers(0, 10, 128))
        for model, x in [(dense, self.given(128, 96)), (convolved, self.given(128, 3, 8, 8))]:
            each = vj.vmap(both, (None, 0, 0))(model, x[:, None], labels[:, None])
            self.assertLessEqual(len(summary(each)), len(summary(both(model, x, labels))))


@unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
class Streams(MockPlans):
    def test_mapped_attention_stores_no_scores(self):
        program = """
            def attend(q, k, v):
                return vj.nn.attention(q, k, v, causal=True)

            def with_gradients(f):
                return lambda seed, *args: (y := f(*args), vj.grad(y, args, seed))

            found, item, seed = [], (8, 2048, 64), blank((4, 8, 2048, 64))
            for axes in [(0, 0, 0), (0, None, None), (None, 0, 0), (0, 0, None)]:
                args = [blank(item if axis is None else (4, *item)) for axis in axes]
                outside = with_gradients(vj.vmap(attend, axes))(seed, *args)
                inside = vj.vmap(with_gradients(attend), (0, *axes))(seed, *args)
                found += [max(k.bytes for k in plan(results)) for results in (outside, inside)]
        """
        self.assertLess(max(self.found(program)), 4 * 8 * 2048**2)
