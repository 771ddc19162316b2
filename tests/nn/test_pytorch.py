"""Layers and losses against PyTorch on its CPU, in float64: values and gradients."""

import importlib.util
import itertools
import unittest

import numpy as np
from scipy import special

import varjit as vj
from tests.support import DeviceTest, cases, evaluate
from tests.support.optimisers import SCHEDULES
from varjit import nn
from varjit._tree import leaves

if importlib.util.find_spec("torch") is None:
    raise unittest.SkipTest("no PyTorch")

import torch
from torch.nn import functional

REDUCTIONS = ("mean", "sum", "none")


class Compared(DeviceTest):
    def normal(self, *shape):
        return super().normal(*shape, dtype=np.float64)

    def some(self, count, **choices):
        """Combinations of the choices. Each choice comes up, if there are enough."""
        count = max(cases(count), *map(len, choices.values()))
        columns = [self.rng.permutation(count) % len(each) for each in choices.values()]
        for row in zip(*columns, strict=True):
            yield {name: each[i] for (name, each), i in zip(choices.items(), row, strict=True)}

    def assert_same(self, ours, theirs, inputs, tensors):
        ours, theirs = leaves(ours), leaves(theirs)
        floats = [pair for pair in zip(ours, theirs, strict=True) if pair[0].dtype.is_float]
        seeds = [self.normal(*y.shape) for y, _ in floats]
        loss, peer = (
            sum((pair[side] * make(seed)).sum() for pair, seed in zip(floats, seeds, strict=True))
            for side, make in enumerate((vj.asarray, torch.tensor))
        )
        ours += vj.grad(loss, list(inputs))
        theirs += torch.autograd.grad(peer, list(tensors), materialize_grads=True)
        evaluate(*ours)
        for found, expected in zip(ours, theirs, strict=True):
            expected = expected.detach().numpy()
            self.assertEqual(found.dtype, expected.dtype)
            self.assert_close(found, expected, 1e-10, 1e-11)

    def check(self, f, *hosts):
        """`f` takes either library's functions, and then the arrays."""
        inputs = [vj.asarray(x) for x in hosts]
        tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in hosts]
        marked = [pair for pair in zip(inputs, tensors, strict=True) if pair[1].requires_grad]
        self.assert_same(f(nn, *inputs), f(functional, *tensors), *zip(*marked, strict=True))

    def check_function(self, name, hosts, *args, **options):
        with self.subTest(name, args=args, **options):
            self.check(lambda library, *xs: getattr(library, name)(*xs, *args, **options), *hosts)

    def modules(self, name, *args, **options):
        """Both libraries', with the same names and values."""
        ours = getattr(nn, name)(*args, **options).astype("float64")
        theirs = getattr(torch.nn, name)(*args, **options).double()
        self.assertEqual(list(ours.state_dict()), list(theirs.state_dict()))
        for p in theirs.parameters():
            p.data = torch.tensor(self.normal(*p.shape) / 2)
        ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
        return ours, theirs

    def check_modules(self, ours, theirs, *hosts, call=lambda layer, *xs: layer(*xs)):
        inputs = [vj.asarray(x) for x in hosts]
        tensors = [torch.tensor(x, requires_grad=True) for x in hosts]
        results = call(ours, *inputs), call(theirs, *tensors)
        self.assert_same(*results, inputs + ours.parameters(), [*tensors, *theirs.parameters()])


class Layers(Compared):
    def test_norms_and_prelu(self):
        for name, args, shape in (
            ("GroupNorm", (2, 6), (3, 6, 2, 5)),
            ("GroupNorm", (2, 6, 0.1, False), (3, 6)),
            ("InstanceNorm1d", (4,), (4, 5)),
            ("InstanceNorm3d", (2, 1e-3, 0.1, True), (2, 2, 3, 2, 2)),
            ("PReLU", (), (5,)),
            ("PReLU", (3,), (2, 3, 4)),
            ("PixelShuffle", (2,), (2, 8, 2, 3)),
            ("PixelUnshuffle", (2,), (3, 4, 6)),
            ("Unfold", ((2, 3), (2, 1), 1, (1, 2)), (2, 2, 4, 5)),
            ("Fold", ((4, 5), (2, 3), (2, 1), 1, (1, 2)), (12, 12)),
        ):
            with self.subTest(name, args=args):
                self.check_modules(*self.modules(name, *args), self.normal(*shape))

    def test_running_statistics_of_instance_norm(self):
        pair = self.modules(
            "InstanceNorm2d", 3, momentum=0.3, affine=True, track_running_stats=True
        )
        self.check_modules(*pair, self.normal(2, 3, 4, 2) + 1)
        self.check_modules(*(layer.eval() for layer in pair), self.normal(2, 3, 4, 2))

    def test_recurrent_layers(self):
        for name, options, shape, states in (
            ("RNN", {"nonlinearity": "relu", "bias": False, "batch_first": True}, (5, 3), [(1, 4)]),
            ("RNN", {"num_layers": 2, "dropout": 1.0}, (5, 2, 3), []),
            ("GRU", {"bidirectional": True, "batch_first": True}, (2, 5, 3), [(2, 2, 4)]),
            ("LSTM", {"num_layers": 2, "bidirectional": True}, (5, 2, 3), [(4, 2, 4)] * 2),
            ("LSTM", {"proj_size": 2}, (5, 3), [(1, 2), (1, 4)]),
            ("RNNCell", {}, (2, 3), [(2, 4)]),
            ("GRUCell", {"bias": False}, (3,), []),
            ("LSTMCell", {}, (2, 3), [(2, 4)] * 2),
        ):
            with self.subTest(name, **options):
                self.check_modules(
                    *self.modules(name, 3, 4, **options),
                    *itertools.starmap(self.normal, [shape, *states]),
                    call=lambda layer, x, *hx: layer(x, hx) if hx[1:] else layer(x, *hx),
                )

    def test_pooling(self):
        for rank, shape in enumerate([(2, 9), (2, 2, 6, 7), (1, 2, 5, 4, 6)], 1):
            x = [self.normal(*shape)]
            for options in self.some(2, padding=(0, 1), ceil_mode=(False, True), stride=(2, None)):
                self.check_function(f"max_pool{rank}d", x, 3, return_indices=True, **options)
                self.check_function(f"avg_pool{rank}d", x, 3, count_include_pad=False, **options)
            self.check_function(f"max_pool{rank}d", x, 2, 1, 1, 2)
            self.check_function(f"adaptive_avg_pool{rank}d", x, (4, None, 3)[:rank])
            self.check_function(f"adaptive_max_pool{rank}d", x, (4, 2, 7)[:rank], True)

            def unpooled(library, x, rank=rank):
                pooled = getattr(library, f"max_pool{rank}d")(x, 2, return_indices=True)
                unpool = getattr(library, f"max_unpool{rank}d")
                return unpool(*pooled, 2), unpool(*pooled, 2, output_size=x.shape[-rank:])

            self.check(unpooled, x[0][..., :5, :4, :4] if rank == 3 else x[0][..., :6])

    def test_the_first_of_equal_maxima_has_the_index(self):
        x = self.rng.integers(0, 2, (2, 2, 6, 7)).astype(np.float64)
        self.check_function("max_pool2d", [x], 3, 2, 1, return_indices=True)

    def test_interpolate(self):
        shapes = {1: (2, 2, 7), 2: (1, 2, 5, 6), 3: (1, 2, 3, 4, 5)}
        for mode, rank in (
            *(("nearest", 2), ("nearest-exact", 1), ("area", 3)),
            *(("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)),
        ):
            x, blends = [self.normal(*shapes[rank])], mode.endswith(("linear", "cubic"))
            corners = (False, True) if blends else (None,)
            for options in self.some(2, size=((11, 4, 1)[:rank], 3), align_corners=corners):
                self.check_function("interpolate", x, mode=mode, **options)
            for options in self.some(
                2,
                scale_factor=((1.7, 0.6, 1.1)[:rank], 2.5),
                align_corners=corners,
                recompute_scale_factor=(None, True),
            ):
                self.check_function("interpolate", x, mode=mode, **options)

    def test_grid_sample(self):
        x, grid = self.normal(2, 3, 4, 5), self.normal(2, 6, 7, 2) * 2
        grid[0, 0, :2] = [[-1, 1], [1, -1]]
        paddings = ("zeros", "border", "reflection")
        for mode in ("bilinear", "nearest", "bicubic"):
            for options in self.some(6, padding_mode=paddings, align_corners=(False, True)):
                self.check_function("grid_sample", [x, grid], mode, **options)
        volume = [self.normal(2, 2, 3, 1, 4), self.normal(2, 2, 3, 2, 3)]
        for options in self.some(3, padding_mode=paddings, align_corners=(False, True)):
            self.check_function("grid_sample", volume, **options)

    def test_affine_grid(self):
        self.check_function("affine_grid", [self.normal(2, 2, 3)], (2, 1, 4, 5), True)
        self.check_function("affine_grid", [self.normal(2, 3, 4)], (2, 1, 3, 1, 5), False)


class Losses(Compared):
    def test_distances(self):
        pair = [self.normal(4, 5), self.normal(4, 5)]
        for name, options in (
            ("l1_loss", {}),
            ("huber_loss", {"delta": 0.7, "reduction": "sum"}),
            ("smooth_l1_loss", {"beta": 1.5, "reduction": "none"}),
            ("smooth_l1_loss", {"beta": 0.0}),
        ):
            self.check_function(name, pair, **options)

    def test_binary(self):
        x, target, weight = self.normal(4, 5) * 5, self.rng.random((4, 5)), self.rng.random(5)
        chances = special.expit(x)
        self.check_function("binary_cross_entropy", [chances, target])
        self.check_function("binary_cross_entropy_with_logits", [x, target], reduction="none")
        for name, first, options in (
            ("BCELoss", chances, {"weight": weight}),
            ("BCEWithLogitsLoss", x, {"weight": weight[:4, None], "pos_weight": weight * 3}),
        ):
            ours = getattr(nn, name)(**options)
            theirs = getattr(torch.nn, name)(**{k: torch.tensor(w) for k, w in options.items()})
            self.assertEqual(list(ours.state_dict()), list(theirs.state_dict()))
            self.check_modules(ours, theirs, first, target)

    def test_kl_div(self):
        x, target = (special.log_softmax(self.normal(4, 5), -1) for _ in range(2))
        self.check_function("kl_div", [x, np.exp(target)], reduction="batchmean")
        self.check_function("kl_div", [x, target], reduction="none", log_target=True)

    def test_classes(self):
        x, labels = self.normal(6, 4) * 3, np.array([0, 3, -100, 1, 2, 0])
        soft, weights = special.softmax(self.normal(6, 4), -1), (None, self.rng.random(4))
        for name, targets, smoothing in (
            ("nll_loss", labels, {}),
            ("cross_entropy", labels, {"label_smoothing": (0.0, 0.2, 1.0)}),
            ("cross_entropy", soft, {"label_smoothing": (0.0, 0.2)}),
        ):
            for options in self.some(8, reduction=REDUCTIONS, weight=weights, **smoothing):

                def loss(library, x, targets, name=name, options=options):
                    if library is functional and options["weight"] is not None:
                        options = options | {"weight": torch.tensor(options["weight"])}
                    return getattr(library, name)(x, targets, **options)

                with self.subTest(name, soft=targets is soft, **options):
                    self.check(loss, x, targets)


class Optimisers(Compared):
    def trained(self, name, shape, **options):
        start = self.normal(*shape)
        w, tensor = nn.Parameter(start), torch.tensor(start, requires_grad=True)
        ours, theirs = (
            getattr(vj.optim, name)([w], **options),
            getattr(torch.optim, name)([tensor], **options),
        )
        for _ in range(4):
            x = self.normal(*shape)
            ours.step((w * w * x).sum())
            theirs.zero_grad()
            (tensor * tensor * torch.tensor(x)).sum().backward()
            theirs.step()
        return w.numpy() - start, tensor.detach().numpy() - start

    def test_rules(self):
        for name, options in (
            ("Adam", {}),
            ("Adam", {"lr": 0.1, "betas": (0.5, 0.8), "eps": 0.01, "weight_decay": 0.3}),
            ("RMSprop", {}),
            ("RMSprop", {"alpha": 0.7, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
        ):
            with self.subTest(name, **options):
                np.testing.assert_allclose(*self.trained(name, (3, 4), **options), 1e-9, 1e-12)

    def test_muon(self):
        """Both round to bfloat16 after each product, and the steps magnify that."""
        for shape, options in (
            ((24, 8), {}),
            ((8, 24), {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "momentum": 0.5}),
        ):
            ours, theirs = self.trained("Muon", shape, lr=0.02, **options)
            self.assertLess(np.linalg.norm(ours - theirs), 0.04 * np.linalg.norm(theirs))

    def test_schedules(self):
        """The closed forms that test_schedules.py checks against are PyTorch's rates."""
        for name, (make, expected) in SCHEDULES.items():
            optimizer = torch.optim.SGD([torch.zeros((), requires_grad=True)], 1.0)
            schedule, found = make(torch.optim.lr_scheduler, optimizer), []
            for _ in expected:
                found += schedule.get_last_lr()
                optimizer.step()
                schedule.step()
            np.testing.assert_allclose(found, expected, 1e-10, 1e-14, err_msg=name)
