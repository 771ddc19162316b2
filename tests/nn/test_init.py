"""Parameters, lists of them, and initialisers."""

import numpy as np
from scipy import stats

import varjit as vj
from tests.support import DeviceTest
from varjit import nn
from varjit.nn import init


class Containers(DeviceTest):
    def test_a_parameter_is_a_new_leaf(self):
        source = vj.ones(3, requires_grad=True)
        module = nn.Module()
        module.w, module.fixed = nn.Parameter(source * 2), nn.Parameter(source, False)
        self.assertEqual([name for name, _ in module.named_parameters()], ["w"])
        self.assertTrue(source.requires_grad)
        self.assertRaises(vj.GradError, vj.grad, module.w.sum(), source)

    def test_lists_have_pytorch_s_names(self):
        module, w = nn.Module(), nn.Parameter([1.0])
        module.ws = nn.ParameterList([w, np.float32([2])]).append(vj.zeros(2))
        module.layers = nn.ModuleList([nn.ReLU(), nn.Linear(1, 1, False)])
        names = ["ws.0", "ws.1", "ws.2", "layers.1.weight"]
        self.assertEqual([name for name, _ in module.named_parameters()], names)
        self.assertIs(module.ws[:1][0], w)
        self.assertEqual({p.dtype for p in module.astype("float16").ws}, {vj.float16})
        self.assertRaisesRegex(TypeError, "needs modules, got Var", module.layers.append, w)


class Initialisers(DeviceTest):
    def test_distributions(self):
        vj.random.seed(0)
        w = vj.zeros((100, 20, 5), requires_grad=True)  # whose fans are 100 and 500

        def flat(variance):
            return stats.uniform(-np.sqrt(3 * variance), 2 * np.sqrt(3 * variance))

        for f, args, expected in (
            (init.uniform_, (1, 3), stats.uniform(1, 2)),
            (init.normal_, (1, 3), stats.norm(1, 3)),
            (init.xavier_uniform_, (2,), flat(8 / 600)),
            (init.xavier_normal_, (init.calculate_gain("tanh"),), stats.norm(0, 5 / 3 / 300**0.5)),
            (init.kaiming_uniform_, (5**0.5,), flat(1 / 300)),
            (init.kaiming_normal_, (0, "fan_out", "relu"), stats.norm(0, (2 / 500) ** 0.5)),
            (init.trunc_normal_, (0, 0.02), stats.norm(0, 0.02)),
            (init.trunc_normal_, (1, 2, -2, 2), stats.truncnorm(-1.5, 0.5, 1, 2)),
            (init.trunc_normal_, (0, 1, -np.inf, -20), stats.truncnorm(-np.inf, -20)),
        ):
            with self.subTest(f.__name__, args=args):
                self.assertIs(f(w, *args), w)
                self.assertLess(stats.kstest(w.numpy().ravel(), expected.cdf).statistic, 0.02)
        self.assert_equal(vj.grad(w.sum(), w), np.ones(w.shape, np.float32))

    def test_constants(self):
        w = vj.full((2, 3), 7, "float16", requires_grad=True)
        self.assert_equal(init.zeros_(w), np.zeros((2, 3), np.float16))
        self.assert_equal(init.ones_(w), np.ones((2, 3), np.float16))
        self.assert_equal(init.constant_(w, 0.5), np.full((2, 3), 0.5, np.float16))
        self.assert_equal(init.eye_(w), np.eye(2, 3, dtype=np.float16))
        layer, x = nn.Conv1d(4, 4, 3, padding=1, groups=2, bias=False), self.normal(4, 5)
        init.dirac_(layer.weight, 2)
        self.assert_close(layer(x), x, 1e-6)

    def test_orthogonal(self):
        for shape in ((3, 2, 4), (8, 3)):
            w = init.orthogonal_(vj.zeros(shape), 2).numpy().reshape(shape[0], -1)
            np.testing.assert_allclose(np.linalg.svdvals(w), 2, 1e-5)

    def test_bad_arguments(self):
        b = vj.zeros(4)
        self.assertRaisesRegex(ValueError, r"xavier_normal_: .* \(4,\)", init.xavier_normal_, b)
        self.assertRaisesRegex(TypeError, "normal_: needs a Var", init.normal_, np.zeros(3))
        self.assertRaisesRegex(TypeError, "normal_: needs floats", init.normal_, vj.arange(3))
        with self.assertRaisesRegex(TypeError, "ones_: this would change only a temporary"):
            init.ones_(b[:2])
