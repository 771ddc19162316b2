"""The layers of transformers, against NumPy and SciPy in float64."""

import numpy as np
from scipy import special

import varjit as vj
from tests.support import DeviceTest, bfloat16, definitions, eps, wide
from varjit import nn


def attention(q, k, v, bias=0.0):
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / np.sqrt(q.shape[-1]) + bias
    return np.nan_to_num(special.softmax(scores, -1)) @ v


def causal(queries, keys):
    return np.where(np.tri(queries, keys, keys - queries), 0, -np.inf)


def rotated(x, positions, base=10000.0):
    half = x.shape[-1] // 2
    angles = positions[:, None] * base ** (-np.arange(half) / half)
    z = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([z.real, z.imag], -1)


def hyper_connection(layer, x, branch):
    """Equations 3, 7 and 8 of the paper."""
    n, (weight, gain, bias) = x.shape[-2], map(wide, (layer.weight, layer.gain, layer.bias))
    flat = x.reshape(*x.shape[:-2], -1)
    raw = flat / np.sqrt((flat**2).mean(-1, keepdims=True) + 1e-5) @ weight.T
    pre, post, res = np.split(raw * np.repeat(gain, [n, n, n * n]) + bias, [n, 2 * n], -1)
    mix = definitions.sinkhorn(res.reshape(*x.shape[:-2], n, n))
    y = branch(special.expit(pre)[..., None, :] @ x)
    return mix @ x + 2 * special.expit(post)[..., None] * y


class Layers(DeviceTest):
    def test_activations(self):
        x = np.linspace(-30, 30, 241)
        cubic = np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)
        layers, expected = zip(
            (nn.GELU(), x * special.ndtr(x)),
            (nn.GELU("tanh"), x * (1 + np.tanh(cubic)) / 2),
            (nn.SiLU(), x * special.expit(x)),
            (nn.LeakyReLU(0.2), np.maximum(x, 0.2 * x)),
            (nn.ELU(2.0), np.where(x > 0, x, 2 * np.expm1(x))),
            (nn.Softplus(), np.logaddexp(x, 0)),
            (nn.ReLU(), np.maximum(x, 0)),
            (nn.Sigmoid(), special.expit(x)),
            (nn.Tanh(), np.tanh(x)),
            (nn.Softmax(), special.softmax(x)),
            strict=True,
        )
        for dtype, rtol in ((np.float32, 4 * eps(np.float32)), (bfloat16, eps(bfloat16) / 2)):
            found = vj.stack([layer(vj.asarray(x, dtype)) for layer in layers])
            self.assertEqual(found.dtype, dtype)
            self.assert_close(found, np.stack(expected), rtol, 2e-7)
        vj.gradcheck(lambda x: sum(layer(x) for layer in layers), [x[::20] / 8 + 0.1])

    def test_linear_embedding_and_norms(self):
        layers = table, norm, linear, last = (
            nn.Embedding(9, 6),
            nn.RMSNorm(6),
            nn.Linear(6, 5),
            nn.LayerNorm(5),
        )
        for p in (norm.weight, last.weight, last.bias):
            p.assign(self.normal(*p.shape))
        ids = self.rng.integers(0, 9, (2, 3))
        x = wide(table.weight)[ids]
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * wide(norm.weight)
        x = x @ wide(linear.weight).T + wide(linear.bias)
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        expected = (x * wide(last.weight) + wide(last.bias)).reshape(2, 15)
        self.assert_close(nn.Sequential(*layers, nn.Flatten())(ids), expected, 1e-5, 1e-6)

    def test_attention(self):
        q, k, v = self.normal(2, 6, 5, 4), self.normal(2, 2, 7, 4), self.normal(2, 2, 7, 3)
        seen = self.rng.random((2, 1, 5, 7)) < 0.6
        seen[0, 0, 1] = False  # a query that sees nothing
        hidden = np.where(seen, 0, -np.inf)
        added = (self.normal(6, 1, 7) + hidden).astype(np.float32)
        for options, bias in (
            ({}, 0),
            ({"causal": True}, causal(5, 7)),
            ({"causal": True, "mask": seen}, causal(5, 7) + hidden),
            ({"mask": added}, added),
        ):
            with self.subTest(list(options)):
                expected = attention(*map(wide, (q, k, v)), bias)
                self.assert_close(nn.attention(q, k, v, **options), expected, 1e-5, 1e-6)
        few = k[..., :3, :], v[..., :3, :]
        expected = attention(*map(wide, (q, *few)), causal(5, 3))
        self.assert_close(nn.attention(q, *few, causal=True), expected, 1e-5, 1e-6)
        vj.gradcheck(lambda *x: nn.attention(*x, seen, causal=True), [q, k, v])

    def test_self_attention_with_rotary_embedding(self):
        rotary = nn.RotaryEmbedding(4, 9, 100.0)
        layer, x = nn.SelfAttention(16, 4, 2, causal=True, rotary=rotary), self.normal(2, 5, 16)
        q, k, v = (
            (x @ wide(f.weight).T).reshape(2, 5, -1, 4).swapaxes(1, 2)
            for f in (layer.q_proj, layer.k_proj, layer.v_proj)
        )
        positions = np.arange(3, 8)
        mixed = attention(*(rotated(y, positions, 100.0) for y in (q, k)), v, causal(5, 5))
        expected = mixed.swapaxes(1, 2).reshape(2, 5, 16) @ wide(layer.o_proj.weight).T
        for given in (3, np.int64(3), vj.asarray(3), vj.asarray(positions)):
            self.assert_close(layer(vj.asarray(x), positions=given), expected, 1e-5, 1e-6)
        self.assert_close(rotary(x[..., :4], 3), rotated(x[..., :4], positions, 100.0), 0, 1e-6)

    def test_a_mask_and_positions_for_each_sample(self):
        layer = nn.SelfAttention(8, 2, rotary=nn.RotaryEmbedding(4, 9))
        x, mask = vj.asarray(self.normal(2, 3, 8)), self.rng.random((2, 3, 3)) < 0.7
        positions = np.array([[0, 1, 2], [8, 2, 5]])
        each = [layer(x[i], mask[i], positions[i]).numpy() for i in range(2)]
        self.assert_close(layer(x, mask, positions), np.stack(each), 1e-5, 1e-6)

    def test_a_very_low_mask_neither_overflows_nor_shows_the_future(self):
        q, v = np.zeros((1, 3, 2), np.float16), np.float16([[[1], [2], [4]]])
        low = np.float32([np.finfo(np.float32).min, 0, 0])
        self.assert_equal(nn.attention(q, q, v, low, causal=True), np.float16([[[1], [2], [3]]]))

    def test_cross_entropy(self):
        logits, targets = self.normal(2, 3, 11) * 30, np.array([[0, -100, 10], [4, 4, -100]])
        logits[0, 0, 5] = -np.inf
        hot = targets[..., None] == np.arange(11)
        losses = -np.where(hot, special.log_softmax(wide(logits), -1), 0).sum(-1)
        x = vj.asarray(logits)
        loss = nn.cross_entropy(x, targets)
        slope = (special.softmax(wide(logits), -1) - hot) * (targets[..., None] >= 0) / 4
        self.assert_close(vj.grad(loss, x), slope, 0, 1e-6)
        self.assert_close(loss, losses.sum() / 4, 1e-6)
        self.assert_close(nn.cross_entropy(x, targets, reduction="none"), losses, 1e-6, 1e-5)
        self.assert_equal(nn.cross_entropy(x, targets * 0, ignore_index=0), np.float32(0))
        self.assert_close(nn.mse_loss(x[1], x[1] + 2), np.float32(4), 1e-5)

    def test_a_wrong_class_reaches_the_loss_and_its_gradient(self):
        x = vj.asarray(self.normal(2, 3), requires_grad=True)
        for wrong in (3, -1):
            loss = nn.cross_entropy(x, [0, wrong])
            for result in (vj.grad(loss, x), loss):
                self.assertRaisesRegex(IndexError, f"cross_entropy: index {wrong} ", result.numpy)
            self.assertRaisesRegex(IndexError, f"index {wrong} ", nn.Embedding(3, 2)([wrong]).numpy)

    def test_cross_entropy_stores_no_probabilities(self):
        for dtype in (np.float32, bfloat16):
            x, targets = vj.asarray(self.normal(128, 4000), dtype), vj.asarray(np.arange(128))
            vj.eval(x)
            loss = nn.cross_entropy(x, targets)
            moved = sum(k.bytes for k in vj.explain(loss, vj.grad(loss, x)).kernels)
            self.assertLess(moved, 2.01 * x.size * x.dtype.itemsize)  # one read and one write

    def test_hyper_connection(self):
        for n, width in ((4, 160), (3, 5), (1, 5)):
            layer, x = nn.HyperConnection(vj.tanh, width, n), self.normal(2, 3, n, width)
            layer.gain.assign([0.5, -1.0, 2.0])
            layer.bias.assign(self.normal(n * (n + 2)))
            expected = hyper_connection(layer, wide(x), np.tanh)
            self.assert_close(layer(vj.asarray(x)), expected, 1e-5, 2e-6)

    def test_hyper_connection_gradients(self):
        layer = nn.HyperConnection(lambda x, scale: x * x * scale, 128, 2, iters=3)

        def f(x, *parameters):
            vars(layer).update(zip(("weight", "gain", "bias"), parameters, strict=True))
            return layer(x, scale=0.5)

        vj.gradcheck(f, [self.normal(2, 2, 128), layer.weight, self.normal(3), layer.bias])
