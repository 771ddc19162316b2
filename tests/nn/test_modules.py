"""vj.nn.Module: finding, saving and converting Vars, and its modes."""

import copy
import pickle
import warnings
from collections import deque
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType, SimpleNamespace

import numpy as np

import varjit as vj
import varjit.jittor as jt
from tests.support import DeviceTest
from varjit import nn


class Net(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(3, 3), {"last": nn.Linear(3, 3, bias=False)}]
        self.layers[1]["last"].weight = self.layers[0].weight
        self.layers[0].owner = self
        self.count = vj.zeros((), "int64")
        self.drop = nn.Dropout()
        self._table = vj.ones(2)

    def forward(self, x):
        return self.drop(self.layers[1]["last"](self.layers[0](x)))


class Holder(nn.Module):
    def __init__(self, **parts):
        for name, part in parts.items():
            setattr(self, name, part)


@dataclass(frozen=True, slots=True)
class Record:
    part: object


class Helper:
    def __init__(self, part):
        self.part, self.data = part, vj.ones(2)


class Slotted(nn.Module):
    __slots__ = ("part", "unset")

    def __init__(self, part):
        self.part = part


HOLDERS = {
    "deque": lambda x: Holder(a=deque([x])),
    "dataclass": lambda x: Holder(a=[Record(x)]),
    "namespace": lambda x: Holder(a=SimpleNamespace(part=x)),
    "proxy": lambda x: Holder(a=MappingProxyType({(1, 2): x})),
    "partial": lambda x: Holder(a=partial(print, end=x)),
    "object": lambda x: Holder(a=Helper(x)),
    "slot": Slotted,
    "class": lambda x: type("Shared", (nn.Module,), {"part": x})(),
}


class Modules(DeviceTest):
    def test_parts_in_every_container(self):
        for kind, hold in HOLDERS.items():
            for part in (nn.RMSNorm(2), vj.ones(2, requires_grad=True)):
                with self.subTest(kind, part=type(part)):
                    model = hold(part).astype("float64").eval()
                    ((name, weight),) = model.named_parameters()
                    self.assertEqual((weight.dtype, [*model.state_dict()]), (vj.float64, [name]))
                    self.assertFalse(getattr(part, "training", False))
                    model.load_state_dict({name: [2.0, 3.0]})
                    self.assertEqual(weight.tolist(), [2, 3])
        matrix = vj.sparse.COO(([1.0], [0], [0]), (2, 2))
        matrix.data.requires_grad = True
        model = Holder(a=matrix).astype("float64")
        self.assertIs(model.parameters()[0], model.a.data)
        self.assertEqual(model.a.dtype, vj.float64)

    def test_parts_with_no_name_of_their_own(self):
        a, b = nn.RMSNorm(2), nn.RMSNorm(2)
        for error, message, model in (
            (TypeError, "no lasting name", Holder(a={a})),
            (TypeError, "no lasting name", Holder(a={a.weight: 1})),
            (ValueError, "two Vars are named 'a.1.weight'", Holder(a={1: a, "1": b})),
            (ValueError, "two Vars are named", Holder(a={"b.weight": a.weight, "b": b})),
        ):
            for method in (model.parameters, model.state_dict):
                self.assertRaisesRegex(error, message, method)
        self.assertEqual([*Holder(frozen={a}, layer=a).state_dict()], ["layer.weight"])
        self.assertFalse(Holder(a={b}).eval() and b.training)

    def test_private_modules_count_and_private_vars_do_not(self):
        model = Holder(_table=vj.ones(2))
        model._encoder, model.head = nn.Sequential(nn.RMSNorm(2)), nn.RMSNorm(2)
        model._more, model.head._parent = [nn.Dropout(), model.head], model
        model._encoder.owner = model
        self.assertEqual([*model.state_dict()], ["head.weight", "_encoder.0.weight"])
        self.assertEqual([len(x.parameters()) for x in (model, model.head)], [2, 1])
        model.eval()
        self.assertFalse(model._more[0].training or model._encoder[0].training)
        with self.assertWarnsRegex(UserWarning, "lacks '_encoder.0.weight'"):  # as it once was
            model.load_state_dict({"head.weight": [2.0, 3.0]})
        self.assertEqual(model.head.weight.tolist(), [2, 3])
        self.assertRaisesRegex(ValueError, "lacks 'head.weight'", model.load_state_dict, {})

    def test_a_var_that_is_computed_from_a_lost_parameter(self):
        def scaled():
            return vj.ones(2, requires_grad=True) * 0.01

        def from_a_local():
            w = vj.ones(2, requires_grad=True)
            return Holder(a=w * 0.01)

        vj.eval(evaluated := scaled())
        for call in (
            lambda: Holder(a=scaled()),
            lambda: Holder(a=evaluated),
            lambda: Holder(a=[scaled()]).parameters(),
            lambda: from_a_local().astype("float64"),
        ):
            self.assertRaisesRegex(TypeError, "would not be trained", call)
        model = Holder(a=vj.asarray(scaled(), requires_grad=True), b=scaled().detach())
        model.kept = model.a * vj.ones(2, requires_grad=True)
        model.a += 1
        self.assertEqual(len(model.parameters()), 1)
        model.a.requires_grad = False
        self.assertEqual([*model.state_dict()], ["a", "b", "kept"])

    def test_what_was_computed_from_a_transform_s_argument_is_kept(self):
        def f(x):
            model.last = x * 2
            return model.last.sum()

        model = Holder()
        for transform in (vj.value_and_grad(f), partial(vj.vjp, f)):
            model.loss = transform(vj.ones(2))[0]
            self.assertEqual([*model.state_dict()], ["last", "loss"])

    def test_a_value_that_stays_behind_its_parameter(self):
        def train(wrap, name="v", make=lambda w: w.T, dtype="float32", after=lambda model: None):
            model = Holder(w=vj.ones((2, 2), requires_grad=True))
            setattr(model, name, [make(model.w)])
            optimizer = vj.optim.SGD(model.astype(dtype).parameters(), 0.25)

            @wrap
            def step():
                optimizer.step((model.w + getattr(model, name)[0]).sum())
                after(model)

            for _ in range(3):
                step()
            return model.w.tolist()[0][0]

        def refresh(model):
            model.v[0] = model.w.T

        for wrap in (lambda f: f, vj.jit):
            for how in ({}, {"name": "_v"}, {"dtype": "float64"}, {"make": vj.asarray}):
                with self.subTest(how), self.assertRaisesRegex(vj.GradError, "v.0 was computed"):
                    train(wrap, **how)
            self.assertEqual(train(wrap, make=lambda w: w.T.detach()), 0.25)
            self.assertEqual(train(wrap, after=lambda x: x.v[0].assign(x.w.detach())), 0)
        self.assertEqual(train(lambda f: f, after=refresh), -0.5)

    def test_a_parameter_that_starts_from_another(self):
        for make in (lambda w: w, vj.Var.copy, lambda w: w.T):
            w = vj.ones((2, 2), requires_grad=True)
            model = Holder(v=vj.asarray(make(w), requires_grad=True), w=w)
            vj.optim.SGD(model.parameters(), 0.25).step((model.w + model.v).sum())
            self.assertEqual([p.tolist()[0][0] for p in model.parameters()], [0.75, 0.75])

    def test_an_object_that_holds_the_module_is_no_part_of_it(self):
        for trainer in (Helper(None), SimpleNamespace()):
            first, second = trainer.part = [Holder(a=nn.RMSNorm(2), up=trainer) for _ in range(2)]
            with self.assertWarnsRegex(UserWarning, "'up.part.1' will not be trained"):
                self.assertEqual([*first.state_dict()], ["a.weight"])
            first.eval()
            self.assertTrue(second.training)

    def test_the_jittor_layer(self):
        model = jt.nn.Module()
        model._encoder, model.head = jt.nn.Linear(2, 2), jt.nn.Linear(2, 2)
        model.tied = model.head.weight
        state = model.state_dict("numpy")
        self.assertEqual(len(model.parameters()), 4)
        del state["tied"]
        with warnings.catch_warnings(action="error"):
            model.load_state_dict(state)
        del state["_encoder.bias"]
        self.assertWarnsRegex(UserWarning, "lacks .*_encoder.bias", model.load_state_dict, state)

    def test_names(self):
        net = Net()
        self.assertEqual(list(dict(net.named_parameters())), ["layers.0.weight", "layers.0.bias"])
        names = ["layers.0.weight", "layers.0.bias", "layers.1.last.weight", "count"]
        self.assertEqual(list(net.state_dict()), names)
        self.assertEqual(list(nn.Sequential(vj.relu, nn.RMSNorm(2)).state_dict()), ["1.weight"])
        self.assertEqual(list(nn.Sequential(vj.relu, nn.RMSNorm(2))[1:].state_dict()), ["0.weight"])
        self.assertIn("layers.0: Linear(in_features=3, out_features=3", repr(net))
        net.layers[0].bias.requires_grad = False
        self.assertEqual(len(net.parameters()), 1)

    def test_a_state_is_a_snapshot_and_loads_in_place(self):
        net, other = Net(), Net().astype("float64")
        state, weight = net.state_dict(), other.layers[0].weight
        expected = net.layers[0].weight.numpy()
        net.layers[0].weight += 1
        del state["layers.1.last.weight"]  # a shared Var needs one of its names
        other.load_state_dict(state)
        self.assert_equal(weight, expected.astype(np.float64))
        self.assertTrue(weight.requires_grad)

    def test_a_wrong_state_changes_nothing(self):
        net = Net()
        before, state = net.layers[0].weight.numpy(), Net().state_dict()
        for wrong, message in (
            (state | {"count": np.zeros(2)}, r"'count' needs shape \(\), got \(2,\)"),
            (state | {"extra": 1}, "unknown 'extra'"),
            ({"layers.0.weight": state["layers.0.weight"]}, "lacks 'layers.0.bias', 'count'"),
        ):
            self.assertRaisesRegex(ValueError, message, net.load_state_dict, wrong)
        self.assert_equal(net.layers[0].weight, before)
        net.load_state_dict({"count": 7, "extra": 1}, strict=False)
        self.assertEqual(net.count.item(), 7)

    def test_conversions_and_copies_keep_ties(self):
        for net in (
            Net().astype("bfloat16").to_device("cpu"),
            copy.deepcopy(Net().astype("bfloat16")),
            pickle.loads(pickle.dumps(Net().astype("bfloat16"))),
        ):
            self.assertIs(net.layers[0].weight, net.layers[1]["last"].weight)
            self.assertEqual([p.dtype for p in net.parameters()], [vj.bfloat16] * 2)
            self.assertEqual((net.count.dtype, net._table.dtype), (vj.int64, vj.bfloat16))
            self.assertEqual((net.training, net.eval().training), (True, False))
        self.assertRaisesRegex(TypeError, "float dtype", Net().astype, "int32")

    def test_jit_follows_train_and_eval(self):
        drop, x = nn.Sequential(nn.Dropout(0.25)), vj.ones(4000)
        f = self.counted(lambda x: drop(x))
        for _ in range(2):
            drop.train()
            y = f(x).numpy()
            self.assertEqual(set(y), {0, np.float32(1 / 0.75)})
            self.assertAlmostEqual((y == 0).mean(), 0.25, delta=0.03)
            drop.eval()
            self.assert_equal(f(x), np.ones(4000, np.float32))
        self.assertEqual(self.runs, 2)

    def test_bad_arguments(self):
        x, heads = vj.ones((2, 4)), vj.ones((3, 2, 4))
        for error, message, call in (
            (NotImplementedError, "needs a method forward", lambda: nn.Module()(x)),
            (TypeError, "would not be trained", lambda: setattr(nn.RMSNorm(4), "weight", x[0])),
            (TypeError, "modules or functions", lambda: nn.Sequential([nn.ReLU()])),
            (ValueError, "in_features must be at least 1", lambda: nn.Linear(0, 2)),
            (TypeError, "must be an int", lambda: nn.Embedding(2.0, 2)),
            (ValueError, r"got \(2, 4\) and \(2, 3\)", lambda: nn.Linear(3, 2)(x)),
            (ValueError, "from 0 to 1", lambda: nn.Dropout(1.5)),
            (ValueError, "approximate", lambda: nn.gelu(x, "fast")),
            (TypeError, "needs floats", lambda: nn.silu(vj.arange(2))),
            (ValueError, "needs q", lambda: nn.attention(heads, heads[:2], heads[:2])),
            (ValueError, "mask", lambda: nn.attention(heads, heads, heads, x > 0)),
            (ValueError, "heads must divide", lambda: nn.SelfAttention(8, 3)),
            (IndexError, "positions 1 to 2", lambda: nn.RotaryEmbedding(4, 2)(x, 1)),
            (ValueError, r"needs \(\.\.\., 4, 4\)", lambda: nn.HyperConnection(vj.relu, 4)(x)),
            (ValueError, "keep the shape", lambda: nn.HyperConnection(vj.sum, 4, 2)(x)),
            (TypeError, "integers", lambda: nn.cross_entropy(x, x[:, 0])),
            (ValueError, "classes", lambda: nn.cross_entropy(x, [0, 1, 2])),
            (ValueError, "reduction", lambda: nn.cross_entropy(x, [0, 1], reduction="all")),
            (ValueError, "shapes must be equal", lambda: nn.mse_loss(x, x[0])),
        ):
            with self.subTest(message):
                self.assertRaisesRegex(error, message, call)
