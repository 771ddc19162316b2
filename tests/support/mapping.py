"""vmap, against a Python loop over the items."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, wide
from varjit._tree import leaves


def looped(f, in_axes):
    """Like vmap(f, in_axes), with the leaves of the result in a list."""

    def run(*args):
        pairs = list(zip(args, in_axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        items = [
            leaves(f(*(x if axis is None else vj.moveaxis(x, axis, 0)[i] for x, axis in pairs)))
            for i in range(size)
        ]
        return [np.stack([y.numpy() for y in ys]) for ys in zip(*items, strict=True)]

    return run


def weighed(results):
    """A scalar that each float element enters with a weight of its own."""
    parts = [y.real if y.dtype.is_complex else y for y in leaves(results) if y.dtype.kind in "fc"]
    return sum(
        (y * np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype)).sum() for y in parts
    )


def with_gradients(f):
    """A function that gives f's results, and then the gradients of `weighed`."""

    def both(*args):
        args = [vj.asarray(x) for x in args]
        results = f(*map(vj.asarray, args))  # which it may update
        floats = [x for x in args if x.dtype.is_float]
        return results, vj.grad(weighed(results), floats, allow_unused=True)

    return both


def widened(x):
    return vj.asarray(wide(x.numpy())) if x.dtype.is_float else x


class MappingTest(DeviceTest):
    device = "cpu"  # it has no tests, and so needs no twin

    def values(self, *shape, dtype="float64"):
        return vj.asarray(self.rng.uniform(0.3, 1.3, shape), dtype)

    def assert_all_close(self, found, expected, tolerance=1e-9):
        found, expected = leaves(found), leaves(expected)
        vj.eval(*found)
        for y, wanted in zip(found, expected, strict=True):
            self.assert_close(y, wanted, tolerance, tolerance)

    def assert_maps(self, f, in_axes, *args, tolerance=1e-9):
        """The values are those of a loop in float64."""
        expected = looped(f, in_axes)(*map(widened, args))
        self.assert_all_close(vj.vmap(f, in_axes)(*args), expected, tolerance)

    def assert_maps_with_gradients(self, f, in_axes, *args, tolerance=1e-9):
        """So are each item's gradients, and those of the whole batch."""
        expected = looped(with_gradients(f), in_axes)(*map(widened, args))
        inside = vj.vmap(with_gradients(f), in_axes)(*args)
        floats = [(x, axis) for x, axis in zip(args, in_axes, strict=True) if x.dtype.is_float]
        mapped = vj.vmap(lambda *items: f(*map(vj.asarray, items)), in_axes)
        loss = vj.vmap(weighed)(mapped(*args)).sum()
        outside = vj.grad(loss, [x for x, _ in floats], allow_unused=True)
        totals = [
            each.sum(0) if axis is None else np.moveaxis(each, 0, axis)
            for each, (_, axis) in zip(expected[-len(floats) :], floats, strict=True)
        ]
        self.assert_all_close([inside, outside], [expected, totals], tolerance)
