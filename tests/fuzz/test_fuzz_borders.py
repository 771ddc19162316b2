"""Random rolls and paddings of large arrays, read through border indices, compared with NumPy.

A failure prints the program. VARJIT_TEST_EFFORT multiplies the number of programs, and
VARJIT_TEST_SEED gives other ones.
"""

import random
import re

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases, evaluate
from tests.support.schedules import ranked

PROGRAMS = max(cases(12), 6)  # enough for some to have a border index
RANKS = 24  # of unrollings, among which those with a border index are sought
BORDER_INDEX = re.compile(r"= (wrap|edge|reflect|symmetric)\(")
SHAPES = [(300_000,), (520, 516), (521, 511), (3, 300, 302), (66, 64, 68), (210, 208, 8)]


def at(axis, text):
    return "[" + ":, " * axis + text + "]"


def extended(rng, axis, n):
    """A concatenation of slices that is a roll or a padding, or nearly one."""
    few = rng.randint(1, min(n - 1, 5))
    widths = f"[({few}, {rng.randint(0, few)}) if a == {axis} else (0, 0) for a in range(x.ndim)]"
    margins = ["-1:", ":1", "1:2", "-2:-1", "1::-1", ":-3:-1", "-2:", ":2", "2:0:-1"]
    parts = rng.choice(margins), rng.choice([":", ":", "1:-1", "::-1"]), rng.choice(margins)
    return rng.choice(
        [
            f"xp.roll(x, {rng.choice([1, -1, 4, n // 2, rng.randint(-n, n)])}, {axis})",
            f"xp.roll(x, 1, {axis}) - xp.roll(x, {-few}, {axis}) + x",
            f"xp.pad(x, {widths}, {rng.choice(['wrap', 'edge', 'reflect', 'symmetric'])!r})",
            f"xp.concat([{', '.join('x' + at(axis, part) for part in parts)}], axis={axis})",
        ]
    )


def rearranged(rng, axis, n):
    return rng.choice(
        [
            f"xp.flip(x, {axis})",
            f"xp.moveaxis(x, {axis}, -1)",
            "x.reshape(x.shape[::-1])",
            f"x{at(axis, '2:')} - x{at(axis, ':-2')}",
            f"x{at(axis, '1::2')}",
            f"xp.repeat(x, 2, axis={axis})",
            f"xp.pad(x, [(2, 1) if a == {axis} else (0, 0) for a in range(x.ndim)])",
            f"xp.take(x, np.arange({n}) * 7 % {n}, axis={axis})",
            f"x - xp.max(x, axis={axis}, keepdims=True)",
        ]
    )


def draw(seed):
    """The input, the steps and their result."""
    rng = random.Random(seed)
    dtype = rng.choice(["float32", "float32", "int16", "float64"])
    x = given = np.random.default_rng(seed).integers(-9, 10, rng.choice(SHAPES)).astype(dtype)
    steps = []
    for _ in range(rng.randint(2, 5)):
        axis = rng.choice([a for a, n in enumerate(x.shape) if n > 2])
        kind = extended if not steps or rng.random() < 0.6 else rearranged
        steps.append(kind(rng, axis, x.shape[axis]))
        x = eval(steps[-1], {"x": x, "xp": np, "np": np})
    return given, steps, x


class Borders(DeviceTest):
    def result(self, given, steps):
        x = vj.asarray(given)
        for step in steps:
            x = eval(step, {"x": x, "xp": vj, "np": np})
        return x

    def has_border_index(self, result, rank):
        with ranked(0, rank):
            return any(BORDER_INDEX.search(k.ir or "") for k in vj.explain(result).kernels)

    def test_random_programs(self):
        checked = 0
        for seed in range(FIRST_SEED, FIRST_SEED + PROGRAMS):
            given, steps, expected = draw(seed)
            with self.subTest(seed=seed, shape=given.shape, dtype=given.dtype.name, steps=steps):
                result, ranks = self.result(given, steps), list(range(RANKS))
                random.Random(seed).shuffle(ranks)
                rank = next((r for r in ranks if self.has_border_index(result, r)), None)
                with ranked(0, rank or 0):
                    evaluate(result)
                np.testing.assert_array_equal(result.numpy(), expected)
                checked += rank is not None
        self.assertGreater(checked, PROGRAMS // 3)
