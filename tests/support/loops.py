"""Loops written in plain Python, and programs that take either those or varjit's own."""

import types

import numpy as np

import varjit as vj
from tests.support import DeviceTest, eps, wide
from tests.support.schedules import ranked
from varjit._tree import leaves, map_leaves, with_leaves


def scan(f, init, xs=None, length=None, reverse=False):
    steps = range(len(leaves(xs)[0]) if length is None else length)
    carry, ys = init, {}
    for t in reversed(steps) if reverse else steps:
        carry, ys[t] = f(carry, map_leaves(lambda x, t=t: None if x is None else x[t], xs))
    columns = zip(*(leaves(ys[t]) for t in steps), strict=True)
    return carry, with_leaves(ys[0], [None if y[0] is None else vj.stack(y) for y in columns])


def while_loop(cond, body, init, max_steps=None):
    steps = 0
    while steps != max_steps and bool(cond(init)):
        init, steps = body(init), steps + 1
    return init


def cond(pred, if_true, if_false, *operands):
    return (if_true if bool(pred) else if_false)(*operands)


def vmap(f):
    def mapped(*args):
        results = [f(*items) for items in zip(*args, strict=True)]
        columns = zip(*map(leaves, results), strict=True)
        return with_leaves(results[0], [vj.stack(column) for column in columns])

    return mapped


PLAIN = types.SimpleNamespace(
    scan=scan, while_loop=while_loop, cond=cond, vmap=vmap, checkpoint=lambda f: f
)


def with_gradients(results, arrays):
    """Its arrays, and the gradients of a sum that weighs each element differently."""
    found = [y for y in leaves(results) if y is not None]
    floats = [y for y in found if y.dtype.is_float]
    weights = (vj.cos(vj.arange(y.size) + k).reshape(y.shape) for k, y in enumerate(floats))
    loss = sum((y * w.astype(y.dtype)).sum() for y, w in zip(floats, weights, strict=True))
    return [*found, *vj.grad(loss, [x for x in arrays if x.dtype.is_float], allow_unused=True)]


def fused_loops(results):
    """The templates of the kernels that run a whole loop on an H100."""
    kernels = vj.explain(results, target="sm_90").kernels
    return [k.template for k in kernels if k.template in ("thread_loop", "block_loop")]


class LoopTest(DeviceTest):
    def check(self, program, *hosts, ulps=200, gradients=True):
        """program(o, *Vars) must give with varjit's loops what Python's give in float64."""

        def run(o, given):
            arrays = [vj.asarray(x, requires_grad=x.dtype.kind == "f") for x in given]
            results = program(o, *arrays)
            if gradients:
                return with_gradients(results, arrays)
            return [y for y in leaves(results) if y is not None]

        with vj.flag_scope(
            fuse=False
        ):  # so that its kernels are few, and others have compiled them
            vj.eval(exact := run(PLAIN, [wide(x) if x.dtype.kind == "f" else x for x in hosts]))
        for fuses in (True, False):
            with self.subTest(fuses=fuses), ranked(fuses_loops=fuses):
                vj.eval(found := run(vj, hosts))
                self.compare(found, exact, ulps)

    def compare(self, found, exact, ulps):
        self.assertEqual([x.shape for x in found], [x.shape for x in exact])
        for k, (x, right) in enumerate(zip(found, exact, strict=True)):
            if not x.dtype.is_float:
                self.assert_equal(x, right.numpy())
                continue
            error, size = (np.linalg.norm(y) for y in (x.numpy() - right.numpy(), right.numpy()))
            self.assertLessEqual(error, ulps * eps(x.numpy().dtype) * size, f"result {k}")


def runge_kutta(slope, state, dt):
    k1 = slope(state)
    k2 = slope(state + dt / 2 * k1)
    k3 = slope(state + dt / 2 * k2)
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + dt * k3))


def lorenz(o, start, p, steps=9, wrap=lambda f: f):
    def slope(s):
        x, y, z = s[..., 0], s[..., 1], s[..., 2]
        return vj.stack([p[0] * (y - x), x * (p[1] - z) - y, x * y - p[2] * z], -1)

    return o.scan(wrap(lambda s, _: (runge_kutta(slope, s, 0.02), None)), start, length=steps)


def lstm(o, xs, w, u, b):
    def step(state, x):
        i, f, g, out = vj.unstack((x @ w + state[0] @ u + b).reshape((len(x), 4, -1)), axis=1)
        c = vj.sigmoid(f) * state[1] + vj.sigmoid(i) * vj.tanh(g)
        h = vj.sigmoid(out) * vj.tanh(c)
        return (h, c), h

    zeros = vj.zeros((xs.shape[1], len(u)), xs.dtype)
    return o.scan(step, (zeros, zeros), xs)


def normalised(o, v, xs, reverse=False, wrap=lambda f: f):
    """Each step sums the whole carry."""

    def step(v, x):
        moved = vj.roll(v, 1) * x + vj.sin(v)
        norm = vj.sqrt((moved * moved).sum())
        return moved / norm, (norm, moved[:3])

    return o.scan(wrap(step), v, xs, reverse=reverse)


def square_root(o, a, max_steps=40):
    """By Newton's method, with the number of its steps."""
    return o.while_loop(
        lambda s: abs(s[0] * s[0] - a).max() > 1e-2,
        lambda s: ((s[0] + a / s[0]) / 2, s[1] + 1),
        (a, vj.asarray(0)),
        max_steps,
    )
