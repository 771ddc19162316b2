"""Where the Jittor layer's modules take other arguments than vj.nn's, or give other results."""

import copy
import pickle

import numpy as np
from scipy.special import expit, rel_entr

import varjit as vj
import varjit.jittor as jt
from tests.support import wide
from tests.support.jittor import JittorTest
from varjit.jittor import init, nn


class Recurrent(JittorTest):
    def test_an_lstm_and_its_gradients_are_varjits_but_with_time_first(self):
        x, state = self.normal(2, 3, 4), (self.normal(1, 2, 2), self.normal(1, 2, 2))
        ours, theirs = (space.LSTM(4, 2, batch_first=True) for space in (nn, vj.nn))
        ours.load_state_dict(theirs.state_dict(), strict=True)
        y, (_, c) = pickle.loads(pickle.dumps(ours))(jt.array(x), tuple(map(jt.array, state)))
        expected, (_, last) = theirs(vj.asarray(x), state)
        wanted = vj.grad(expected.sum(), theirs.parameters())
        found = jt.grad(ours(x, state)[0], ours.parameters())
        pairs = zip([y, c, *found], [expected.swapaxes(0, 1), last, *wanted], strict=True)
        self.assert_all(*((a, b.numpy()) for a, b in pairs), atol=1e-5)

    def test_a_cell_in_a_loop_is_its_layer(self):
        x = jt.array(self.normal(2, 1, 3))
        for kind in ("RNN", "GRU", "LSTM"):
            cell, layer = getattr(nn, f"{kind}Cell")(3, 2), getattr(nn, kind)(3, 2)
            layer.load_state_dict({f"{k}_l0": w for k, w in cell.state_dict().items()}, True)
            state = cell(x[1], cell(x[0]))
            h = state[0] if kind == "LSTM" else state
            self.assert_all((layer(x)[0][-1], h.data), atol=1e-5)


class Images(JittorTest):
    def test_resizing(self):
        x = jt.float32([[[[0, 4, 8]]]])
        for y, expected in (
            (nn.interpolate(x, scale_factor=(1, 2)), [0, 1, 3, 5, 7, 8]),
            (nn.interpolate(x, (1, 6), tf_mode=True), [0, 2, 4, 6, 8, 8]),
            (nn.interpolate(x, (1, 5), align_corners=True), [0, 2, 4, 6, 8]),
            (nn.resize(x, [1, 5], align_corners=True), [0, 0, 4, 4, 8]),
            (nn.Resize(1, "area")(x), [4]),
            (nn.Upsample(1.5)(x), [0, 0, 4, 8]),
            (nn.UpsamplingBilinear2d(2)(x)[:, :, 1:], [0, 1, 3, 5, 7, 8]),
        ):
            self.assert_all((y, [[[expected]]]), atol=1e-5)

    def test_grids_and_patches(self):
        a = self.normal(1, 4, 2, 2)
        x, mirror = jt.array(a), jt.float32([[[-1, 0, 0], [0, 1, 0]]])
        self.assert_all(
            (nn.grid_sample(x, grid=nn.affine_grid(mirror, x.shape)), a[..., ::-1]),
            (nn.unfold(x, 2), a.reshape(1, 16, 1)),
            (nn.fold(nn.unfold(x, 2, padding=1), (2, 2), 2, padding=1), 4 * a),
            (nn.PixelShuffle(2)(x)[0, 0, 1::2, ::2], a[0, 2]),
            atol=1e-5,
        )

    def test_pooling_with_indices(self):
        x = jt.float32([[[[1, 5, 0, 2], [5, 3, 7, 2]]]])
        peaks, places = nn.MaxPool2d(2, return_indices=True)(x)
        lows, low_places = nn.Pool(2, return_indices=True, op="minimum")(x)
        self.assert_all(
            (places, [[[[1, 6]]]], "int32"),
            (jt.grad(peaks, x), [[[[0, 1, 0, 0], [0, 0, 1, 0]]]]),
            (nn.MaxUnpool2d(2)(peaks, places), [[[[0, 5, 0, 0], [0, 0, 7, 0]]]]),
            (nn.MaxUnpool2d(3, 2)(lows, low_places), [[[[1, 0, 0, 0], [0, 0, 0, 0]]]]),
            (nn.MaxUnpool2d(2)(peaks, places, (1, 1, 1, 7)), [[[[0, 5, 0, 0, 0, 0, 7]]]]),
            (nn.MaxUnpool2d(2)(peaks, places * 0)[0, 0, 0], [12, 0, 0, 0]),
            (nn.max_pool2d(x.int32(), 2), [[[[5, 7]]]], "int32"),
            (nn.AdaptiveMaxPool2d(1, True)(x)[1], [[[[6]]]], "int32"),
        )

    def test_pooling_of_volumes(self):
        a = self.normal(1, 1, 2, 2, 4)
        x, blocks, inside = jt.array(a), a.reshape(1, 1, 1, 2, 1, 2, 2, 2), (3, 5, 7)
        restored = nn.MaxUnpool3d(2)(*nn.MaxPool3d(2, return_indices=True)(x))
        self.assert_all(
            (nn.Pool3d(2, op="mean")(x), blocks.mean(inside)),
            (nn.AvgPool3d(2)(x), blocks.mean(inside)),
            (nn.AdaptiveAvgPool3d((1, 1, 2))(x), blocks.mean(inside)),
            (nn.AdaptiveMaxPool3d((1, 1, 2))(x), blocks.max(inside)),
            (jt.pool.pool3d(x, 2, "minimum"), blocks.min(inside)),
            (restored, np.where(np.isin(a, blocks.max(inside)), a, 0)),
            atol=1e-6,
        )


class Layers(JittorTest):
    def test_losses(self):
        a, b = (self.rng.uniform(0.1, 0.9, (2, 3)).astype(np.float32) for _ in range(2))
        x, y, a, b, w = jt.array(a), jt.array(b), wide(a), wide(b), np.array([1.0, 2, 4])
        gaps = abs(3 * a - b[0])
        with_logits = -w * b * np.log(expit(a)) - (1 - b) * np.log(expit(-a))
        self.assert_all(
            (nn.L1Loss()(x, y[0]), abs(a - b[0]).mean()),
            (nn.smooth_l1_loss(y[0], 3 * x, "none"), np.where(gaps < 1, gaps**2 / 2, gaps - 0.5)),
            (nn.BCELoss(w, False)(x, y), -(w * (b * np.log(a) + (1 - b) * np.log1p(-a))).sum()),
            (nn.BCEWithLogitsLoss(pos_weight=jt.array(w))(x, y), with_logits.mean()),
            (nn.KLDivLoss("batchmean")(x.log(), y), rel_entr(b, a).sum() / 2),
            (nn.nll_loss(x, jt.array([2, 1]), w), -(4 * a[0, 2] + 2 * a[1, 1]) / 6),
            (nn.nll_loss(x, [2, 1], None, 2, "none"), [0, -a[1, 1]]),
            (nn.nll_loss(x[1], jt.array(1)), -a[1, 1]),
            rtol=1e-5,
        )

    def test_norms_activations_and_tables(self):
        a = self.normal(2, 4, 3)
        x, a, pair = jt.array(a), wide(a), nn.Bilinear(3, 3, 2)
        norm = nn.InstanceNorm1d(4, eps=0)
        norm.bias += 1

        def normed(rows):
            return ((rows - rows.mean(-1)[..., None]) / rows.std(-1)[..., None]).reshape(a.shape)

        self.assert_all(
            (norm(x), normed(a) + 1),
            (nn.GroupNorm(2, 4, 0, is_train=False)(x), normed(a.reshape(2, 2, 6))),
            (nn.group_norm(x, 1, 2, eps=0), 2 * normed(a.reshape(2, 12))),
            (nn.PReLU(4, init_=0.5)(x), np.maximum(a, a / 2)),
            (nn.Mish()(x), a * np.tanh(np.logaddexp(a, 0))),
            (nn.hardtanh(x), a.clip(-1, 1)),
            (pair(x, x), np.einsum("nca,oab,ncb->nco", a, pair.weight.data, a) + pair.bias.data),
            (nn.Embedding(3, 2, 1, "float16")(jt.array([1])), [[0, 0]], "float16"),
            (nn.one_hot(jt.array([1, 255]), 2), [[0, 1], [0, 0]], "int32"),
            (nn.one_hot([0, 1]), np.eye(2), "int32"),
            atol=2e-5,
        )

    def test_dropout_of_channels_and_samples(self):
        jt.set_seed(0)
        x = jt.ones(8, 8, 2, 2)
        for kind, shared in ((nn.Dropout2d, (2, 3)), (nn.DropPath, (1, 2, 3))):
            y = kind().train()(x).data
            self.assert_all((kind()(x), x.data))
            self.assertEqual((set(y.flat), np.ptp(y, shared).max()), ({0, 2}, 0))

    def test_initial_weights(self):
        jt.set_seed(0)
        w = jt.zeros(100, 50, 2)
        for made, variance in (
            (lambda: init.kaiming_uniform_(w, mode="fan_out"), 2 / 200),
            (lambda: w.kaiming_normal_(nonlinearity="linear"), 1 / 100),
            (lambda: init.invariant_uniform(w.shape), 1 / 300),
            (lambda: init.xavier_gauss(w.shape, "float64", gain=2), 8 / 300),
            (lambda: w.trunc_normal_(std=0.1, a=0), 0.01 * (1 - 2 / np.pi)),
            (lambda: w.normal_(std=2), 4),
        ):
            np.testing.assert_allclose(made().data.var(), variance, rtol=0.06)
        self.assert_all(
            (init.eye(2, "int32"), np.eye(2), "int32"),
            (init.one([2]), [1, 1]),
            (jt.grad(w.zero_() * 2, w), np.full(w.shape, 2)),
        )
        with self.assertRaisesRegex(TypeError, "zero_: this would change only a temporary"):
            w[0].zero_()


class Containers(JittorTest):
    def test_parameters_in_lists_are_named_cast_and_trained(self):
        net = jt.Module()
        net.ws = nn.ParameterList([jt.ones(1), nn.Parameter(jt.ones(2), requires_grad=False)])
        net.add_module("named", nn.ParameterDict({"a": jt.ones(1)}))
        net.named["b"], net.ws[0] = jt.array([7]), jt.ones(3)
        self.assertEqual(list(net.state_dict()), ["ws.0", "ws.1", "named.a", "named.b"])
        self.assertEqual([name for name, _ in net.named_children()], ["ws", "named"])
        nn.SGD(net.parameters(), 0.5).step(sum(w.sum() for w in net.ws))
        twin = copy.deepcopy(net).half()
        self.assert_all(
            (twin.ws[0], [0.5] * 3, "float16"),
            (twin.ws[-1], [1, 1]),
            (twin.named["b"], 7, "int32"),
            (net.float64().named["a"], 1, "float64"),
        )
        with self.assertRaisesRegex(TypeError, "ParameterList: needs jt.Vars"):
            net.ws.append(nn.Relu())

    def test_functions_pickle_also_by_their_older_names(self):
        functions = [f for name, f in vars(nn).items() if name.islower() and callable(f)]
        self.assertEqual(pickle.loads(pickle.dumps(functions)), functions)
        for name in ("mse_loss", "max_pool2d", "gelu"):
            older = f"cvarjit.jittor.nn._functions\n{name}\n.".encode()
            self.assertIs(pickle.loads(older), getattr(nn, name))

    def test_make_module(self):
        model = nn.Sequential(jt.make_module(jt.clamp, 2)(0, max_v=2))
        self.assertEqual((type(model[0]).__name__, list(model.keys())), ("clamp", ["0"]))
        self.assert_all((model(jt.float32([-1, 1, 3])), [0, 1, 2]))
