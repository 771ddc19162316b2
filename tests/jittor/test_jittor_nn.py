"""The Jittor layer's modules and optimisers."""

import copy
import gc
import pickle

import numpy as np
from scipy.special import log_softmax, softmax

import varjit as vj
import varjit.jittor as jt
from tests.support.jittor import JittorTest
from varjit.jittor import Module, init, nn


class Regression(Module):
    def __init__(self):
        self.layer1, self.relu, self.layer2 = nn.Linear(1, 10), nn.Relu(), nn.Linear(10, 1)

    def execute(self, x):
        return self.layer2(self.relu(self.layer1(x)))


class Modules(JittorTest):
    def test_a_training_script_is_flat_in_memory(self):
        jt.set_seed(3)
        gc.disable()  # a cycle would keep a step's arrays until the next collection
        self.addCleanup(gc.enable)
        model, sizes = Regression(), []
        rate = jt.float32(0.1).name("lr").stop_grad()
        optimizer = nn.SGD(model.parameters(), rate)
        for _ in range(400):
            x = self.rng.random((50, 1))
            loss = ((model(jt.float32(x)) - jt.float32(x * x)) ** 2).mean()
            optimizer.step(loss)
            self.assert_kernels(0, loss._value)
            sizes.append([vj.stats()[key] for key in ("live_nodes", "live_bytes", "plans")])
        self.assertLess(loss.item(), 0.005)
        self.assertTrue(np.all(np.array(sizes[-1]) <= sizes[10]), (sizes[10], sizes[-1]))

    def test_layers_and_their_gradients_are_varjits(self):
        def transformer(nn):
            rotary = nn.RotaryEmbedding(4, 3)
            attention = nn.SelfAttention(8, 2, 1, causal=True, rotary=rotary)
            return nn.HyperConnection(nn.Sequential(nn.RMSNorm(8), attention), 8, 2)

        x = self.normal(3, 2, 8)
        ours, theirs = transformer(nn), transformer(vj.nn)
        ours.load_state_dict(theirs.state_dict(), strict=True)
        y, expected = ours(jt.array(x)), theirs(vj.asarray(x))
        wanted = vj.grad(expected.sum(), theirs.parameters())
        vj.eval(expected, wanted)
        found = zip([y, *jt.grad(y, ours.parameters())], [expected, *wanted], strict=True)
        self.assert_all(*((a, b.numpy()) for a, b in found), atol=1e-5)

    def test_each_convolution_is_varjits(self):
        for ours, theirs, function, rank in (
            (nn.Conv1d, vj.nn.Conv1d, None, 1),
            (nn.Conv3d, vj.nn.Conv3d, nn.conv3d, 3),
            (nn.ConvTranspose, vj.nn.ConvTranspose2d, nn.conv_transpose, 2),
            (nn.ConvTranspose3d, vj.nn.ConvTranspose3d, nn.conv_transpose3d, 3),
        ):
            x, layer, twin = self.normal(2, 3, *[5] * rank), ours(3, 4, 3, 2), theirs(3, 4, 3, 2)
            layer.load_state_dict(twin.state_dict(), strict=True)
            expected = twin(vj.asarray(x)).numpy()
            self.assert_all((layer(jt.array(x)), expected), atol=1e-5)
            if function:
                y = function(jt.array(x), layer.weight, layer.bias, 2)
                self.assert_all((y, expected), atol=1e-5)

    def test_jittors_arguments(self):
        a, labels, weight = self.normal(2, 3, 4, 4), self.rng.integers(-1, 3, (2, 4, 4)), [1, 2, 4]
        x, blocks = jt.array(a), a.reshape(2, 3, 2, 2, 2, 2)
        shares = np.array([0, 2, 4, 0])[labels]
        losses = -np.take_along_axis(log_softmax(a, 1), labels[:, None], 1)[:, 0] * shares
        centred = a - a.mean((2, 3), keepdims=True)
        table = nn.Embedding(5, 2)
        self.assert_all(
            (nn.Pool(2, op="mean")(x), blocks.mean((3, 5))),
            (nn.pool(x, 2, "minimum"), blocks.min((3, 5))),
            (nn.MaxPool2d(3, 2, 0, None, None, True)(x)[..., 1, 1], a[..., 2:, 2:].max((2, 3))),
            (nn.Softmax()(x), softmax(a)),
            (nn.LeakyReLU(scale=0.5)(x), np.maximum(a, a / 2)),
            (nn.softplus(x, 2), np.logaddexp(2 * a, 0) / 2),
            (nn.Flatten()(x), a.reshape(2, -1)),
            (nn.Dropout()(x), a),
            (nn.Dropout(1).train()(x), 0 * a),
            (nn.LayerNorm((4, 4), 0)(x), centred / centred.std((2, 3), keepdims=True)),
            (nn.MSELoss()(x, jt.ones(1)), ((a - 1) ** 2).mean()),
            (nn.CrossEntropyLoss(jt.float32(weight), 0)(x, labels), losses.sum() / shares.sum()),
            (table(jt.array([[4, 0]])), table.weight.data[None, [4, 0]]),
            atol=1e-5,
        )

    def test_batch_norm_keeps_statistics_and_follows_the_device(self):
        with jt.flag_scope(use_cuda=0):
            layer = nn.BatchNorm(3, momentum=0.5)
        a, optimizer = self.normal(8, 3) + 2, nn.SGD(layer.parameters(), 0.0, weight_decay=1)
        for _ in range(2):
            optimizer.step(layer(jt.array(a)))
        self.assert_kernels(0, layer.running_mean._value)
        mean, variance = 0.75 * a.mean(0), 0.25 + 0.75 * a.var(0, ddof=1)
        for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            self.assertEqual([p.requires_grad for p in twin.parameters()], [1, 1, 0, 0])
            expected = (a - mean) / np.sqrt(variance + 1e-5)
            self.assert_all((twin.eval()(jt.array(a)), expected), atol=1e-5)
        dtypes = [p.dtype for p in layer.astype("float16").parameters()]
        self.assertEqual(dtypes, ["float16", "float16", "float32", "float32"])

    def test_groups_rates_accumulation_and_clipping(self):
        a, b, frozen, unused = jt.ones(2), jt.ones(2), jt.ones(2).stop_grad(), jt.ones(2)
        groups = [{"params": [a, frozen, unused, jt.array([1, 2])]}, {"params": [b], "lr": 0.5}]
        optimizer = jt.optim.SGD(groups, 0.25)
        optimizer.step(a + b * frozen)
        self.assert_all((a, [0.75] * 2), (b, [0.5] * 2), (frozen, [1, 1]), (unused, [1, 1]))
        optimizer.lr, optimizer.param_groups[1]["lr"] = 1, 2
        init.constant_(a, 10)
        optimizer.backward(a * 100)
        optimizer.zero_grad()
        for _ in range(2):
            optimizer.backward(a + b)
        norm = optimizer.clip_grad_norm(2)
        optimizer.step()
        self.assert_all((norm, 4), (a, [9, 9]), (b, [-1.5] * 2), atol=1e-5)
        b.stop_grad()
        frozen.start_grad()
        optimizer.step(b * frozen)
        self.assert_all((b, [-1.5] * 2), (frozen, [2.5] * 2), atol=1e-5)

    def test_rmsprop_and_adams_weight_decay(self):
        for make, expected in (
            (lambda w: nn.RMSprop([w], 0.1, 1, 0.75), [2 - 0.1 * 2 / 2, 4 + 0.1 * 6 / 4]),
            (lambda w: nn.Adam([w], 0.1, 1, weight_decay=2), [2 - 0.6 / 7, 4 - 0.2 / 3]),
        ):
            w = jt.float32([2, 4])
            optimizer = make(w)
            optimizer.backward(w * [2, -6])
            gradient = w.opt_grad(optimizer)
            optimizer.step()
            self.assert_all((gradient, [2, -6]), (w, expected), rtol=1e-6)

    def test_a_run_resumes_from_files(self):
        folder, x = self.temporary_folder(), jt.array(self.normal(50, 1))

        def train(model, optimizer):
            for _ in range(3):
                optimizer.step(nn.mse_loss(model(x), x * x))

        first, second = Regression(), Regression()
        optimizer = nn.AdamW(first.parameters(), 0.01, 1e-6, (0.8, 0.9), 0.1)
        other = nn.AdamW(second.parameters(), 5.0)
        train(first, optimizer)
        first.save(folder / "model.pkl")
        jt.save(optimizer.state_dict(), folder / "optimizer")
        second.load(folder / "model.pkl")
        other.load_state_dict(jt.load(folder / "optimizer"))
        train(first, optimizer)
        train(second, other)
        pairs = zip(second.parameters(), first.parameters(), strict=True)
        self.assert_all(*((p, q.data) for p, q in pairs))

    def test_containers_and_initial_weights(self):
        model = nn.ModuleList([nn.Linear(200, 100, False)], {"out": nn.Conv(2, 4, 1)})
        model.append(jt.tanh)
        self.assertEqual(list(model.state_dict()), ["0.weight", "out.weight", "out.bias"])
        self.assertEqual((len(model), model[-1], model[1:][0]), (3, jt.tanh, model["out"]))
        for fill, variance in (
            (init.relu_invariant_gauss_, 2 / 200),
            (init.xavier_uniform_, 2 / 300),
        ):
            np.testing.assert_allclose(fill(model[0].weight).data.var(), variance, rtol=0.05)
        with self.assertWarnsRegex(UserWarning, r"\['0.weight', 'other'\]"):
            model.load_parameters({"0.weight": np.ones(3), "out.bias": np.ones(4), "other": 1})
        self.assert_all((model["out"].bias, np.ones(4), "float32"))

    def test_mistakes(self):
        w = jt.ones(2)
        stale = nn.SGD([w], 0.1)
        w.assign(jt.ones(3))
        for error, message, call in (
            (NotImplementedError, "needs a method execute", lambda: Module()(w)),
            (TypeError, "SGD: needs a list of jt.Vars", lambda: nn.SGD(Regression(), 0.1)),
            (ValueError, "lr must be at least 0", lambda: nn.Adam([w], -1)),
            (ValueError, r"now float32\[3\]; make a new", lambda: stale.step(w)),
            (NotImplementedError, "dampening", lambda: nn.SGD([w], 0.1, dampening=0.5)),
            (ValueError, "only between backward and step", lambda: w.opt_grad(stale)),
            (TypeError, "Pool: missing .*kernel_size", nn.Pool),
            (TypeError, "from_varjit", lambda: nn.relu(vj.ones(2))),
            (ValueError, "a target for each", lambda: nn.cross_entropy_loss(jt.ones(2, 2), w)),
            (AttributeError, "nn has no 'Capsule'", lambda: nn.Capsule),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()
