"""Random programs that move elements about, compared exactly with NumPy.

The arrays hold small whole numbers, and a value is widened before a step that might round it, so
no order of summation changes a result. The same source runs in varjit and, in float64, in NumPy.
A failure prints the program, ready to run. VARJIT_TEST_EFFORT multiplies the number of programs,
and VARJIT_TEST_SEED gives other ones.
"""

import functools
import math
import random
import types
from dataclasses import dataclass

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases, evaluate

SHARDS = 8  # tests, so that processes can share them out
PROGRAMS = {"cpu": 5, "cuda": 12}  # in a shard
MOST_ELEMENTS = 1 << 21  # of any value
PROBES = 2  # inputs at which a gradient is checked
# Whole numbers are exact up to these. Those of 64 bits leave room for the checks' own sums.
LIMITS = {"int8": 127, "bfloat16": 256, "float32": 2**24, "int32": 2**31 - 1}
LIMITS |= {"int64": 2**50, "float64": 2**50}
WIDER = {"int8": "int32", "int32": "int64", "bfloat16": "float32", "float32": "float64"}
HEADER = "import varjit as xp\nfrom tests.fuzz.test_fuzz_layouts import given, fixed"


def whole(seed, shape, most):
    return np.random.default_rng(seed).integers(-most, most + 1, shape, np.int8)


def given(seed, shape, dtype, most=3):
    """An input that gradients are taken for."""
    return vj.asarray(whole(seed, shape, most).astype(dtype))


def fixed(seed, shape, dtype):
    """Weights."""
    return given(seed, shape, dtype, 1)


# The model: NumPy, and what it lacks.


def taps(x, size, stride, padding, fill):
    """For each place in a window, what all the windows have there."""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(x, size, (2, 3))
    return [windows[:, :, :: stride[0], :: stride[1], i, j] for i, j in np.ndindex(size)]


def depthwise(x, weight, stride, padding, groups):
    columns = weight.reshape(groups, -1).T[:, :, None, None]
    return sum(map(np.multiply, taps(x, weight.shape[2:], stride, padding, 0), columns))


def reindex(x, shape, indexes, overflow_value):
    coordinates = {f"i{a}": i for a, i in enumerate(np.indices(shape, sparse=True))}
    places = [eval(index, coordinates) for index in indexes]
    clipped = tuple(np.clip(p, 0, n - 1) for p, n in zip(places, x.shape, strict=True))
    inside = functools.reduce(np.logical_and, map(np.equal, places, clipped))
    return np.where(inside, x[clipped], overflow_value)


MODEL = types.SimpleNamespace(
    **{
        name: getattr(np, name)
        for name in "broadcast_to concat copy cumsum einsum flip max maximum moveaxis pad "
        "permute_dims repeat roll round split stack sum take tile".split()
    },
    astype=lambda x, dtype: x,
    eval=lambda x: None,
    reindex=reindex,
    nn=types.SimpleNamespace(
        avg_pool2d=lambda x, *window: sum(taps(x, *window, 0)) / math.prod(window[0]),
        max_pool2d=lambda x, *window: functools.reduce(np.maximum, taps(x, *window, -np.inf)),
        conv2d=depthwise,
    ),
)


def model_names(probe=None):
    """With a `probe`, the inputs are other and larger numbers."""

    def draw(seed, shape, dtype):
        return (whole([seed, probe], shape, 50) if probe else whole(seed, shape, 3)).astype(float)

    return {"xp": MODEL, "given": draw, "fixed": lambda s, n, _: whole(s, n, 1).astype(float)}


# The programs.


@dataclass(eq=False)
class Value:
    name: str
    shape: tuple
    dtype: str
    peak: float  # the greatest magnitude
    reach: float  # bounds the sum of the magnitudes of its derivatives by any one input element

    def __str__(self):
        return self.name

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def rank(self):
        return len(self.shape)


class Unsuitable(Exception):
    """A step does not fit its operand, so another is drawn."""


def need(condition):
    if not condition:
        raise Unsuitable


def at(axis, text):
    return "[" + ":, " * axis + text + "]"


def replaced(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class Program:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.is_linear = rng.random() < 0.3
        self.lines, self.inputs, self.made, self.held = [], [], [], []
        self.names = model_names()
        dtypes = ["float32", "float32", "bfloat16", "bfloat16", "float64"]
        dtype = rng.choice(dtypes if self.is_linear else [*dtypes, "int32", "int8"])
        size = 2 ** (rng.uniform(18.2, 19.9) if rng.random() < 2 / 3 else rng.uniform(5, 14))
        results = [self.input(self.shape(size), dtype)]
        for _ in range(rng.randint(2, 7)):
            large = [v for v in results if v.size >= size / 8] or results
            results.append(self.step(large[-1] if rng.random() < 0.8 else rng.choice(large)))
        others = rng.sample(results[1:-1], min(rng.choice([0, 0, 1, 2]), len(results) - 2))
        self.outputs = list(dict.fromkeys([results[-1], *others]))
        self.model_source = "\n".join(self.lines)
        self.seeds = {}
        reach = sum(v.reach for v in self.outputs)
        if self.is_linear and reach <= min(2**24, *(LIMITS[v.dtype] for v in self.made)):
            self.differentiate()
        kept = {*self.outputs, *self.held}
        if dropped := [v.name for v in self.made if v not in kept]:
            self.lines.append(f"del {', '.join(dropped)}")  # so that their memory can be reused
        self.together = [v.name for v in self.outputs] + ["grads"] * bool(self.seeds)
        self.source = "\n".join(self.lines)

    def __str__(self):
        reads = "".join(f"\n{v}.numpy()" for v in self.held)
        return f"{HEADER}\n{self.source}\nxp.eval({', '.join(self.together)}){reads}"

    def differentiate(self):
        self.seeds = {v.name: self.weights(v.shape, v.dtype) for v in self.outputs}
        loss = " + ".join(f"xp.sum({name} * {seed})" for name, seed in self.seeds.items())
        inputs = ", ".join(v.name for v in self.inputs)
        self.lines.append(f"grads = xp.grad({loss}, [{inputs}], allow_unused=True)")

    def step(self, v):
        while True:
            lists = (self.lines, self.inputs, self.made, self.held)
            lengths = [len(each) for each in lists]
            try:
                return self.rng.choice(STEPS)(self, v)
            except Unsuitable:
                for each, length in zip(lists, lengths, strict=True):
                    del each[length:]

    # What the steps are made of.

    def run(self, line):
        exec(line, self.names)
        self.lines.append(line)

    def let(self, source, dtype, reach):
        name = f"v{len(self.made)}"
        self.run(f"{name} = {source}")
        array = self.names[name] = np.array(self.names[name])  # Vars are values, never views
        need(0 < array.size <= MOST_ELEMENTS and array.ndim <= 6)
        self.made.append(Value(name, array.shape, dtype, float(np.abs(array).max()), reach))
        return self.made[-1]

    def moved(self, source, v, uses=1):
        """A result that reads each element of v up to `uses` times, counting weights."""
        return self.let(source, v.dtype, v.reach * uses)

    def widened(self, v, gain, to_float=False):
        """v in a dtype that holds `gain` times its values."""
        dtype = "float32" if to_float and "int" in v.dtype else v.dtype
        while max(v.peak, 3) * gain > LIMITS[dtype]:
            need(dtype in WIDER)
            dtype = WIDER[dtype]
        return v if dtype == v.dtype else self.let(f"xp.astype({v}, {dtype!r})", dtype, v.reach)

    def shape(self, size):
        rng = self.rng
        rank = rng.choice([1, 2, 2, 3, 3, 3, 4, 4])
        short = rng.sample(range(rank), rng.randint(0, min(rank - 1, 2)))
        sizes = {axis: rng.randint(2, 8) for axis in short}
        long = [axis for axis in reversed(range(rank)) if axis not in short]
        for done, axis in enumerate(long):
            left = len(long) - done
            n = (size / math.prod(sizes.values())) ** (1 / left)
            n = max(1, round(n * 2 ** rng.uniform(-2, 2) if left > 1 else n))
            if done == 0 and n >= 8:
                n = rng.choice([n // 8 * 8, n // 8 * 8, n // 4 * 4 + 2, n | 1])
            sizes[axis] = n
        return tuple(sizes[axis] for axis in range(rank))

    def weights(self, shape, dtype):
        return f"fixed({self.rng.randrange(10**6)}, {tuple(shape)}, {dtype!r})"

    def input(self, shape, dtype):
        """Dense, or a transposed or sliced view."""
        rng, stored, view = self.rng, shape, None
        kind = rng.random()
        if kind < 0.15 and len(shape) > 1:
            order = rng.sample(range(len(shape)), len(shape))
            stored = tuple(shape[order.index(axis)] for axis in range(len(shape)))
            view = f"xp.permute_dims({{}}, {order})"
        elif kind < 0.3 and shape:
            axis = rng.randrange(len(shape))
            stored = replaced(shape, axis, shape[axis] * rng.choice([1, 1, 2]) + rng.randint(1, 8))
            view = "{}" + at(axis, self.span(stored[axis], shape[axis]))
        if math.prod(stored) > MOST_ELEMENTS:
            stored, view = shape, None
        need(math.prod(stored) <= MOST_ELEMENTS)
        v = self.let(f"given({rng.randrange(10**6)}, {stored}, {dtype!r})", dtype, 1)
        self.inputs.append(v)
        return self.moved(view.format(v), v) if view else v

    def span(self, n, count):
        """A slice of `count` places out of n."""
        steps = [s for s in (1, 1, 1, 1, 2, 2, 3, -1, -2) if (count - 1) * abs(s) < n]
        step = self.rng.choice(steps)
        extent = (count - 1) * abs(step) + 1
        low = self.rng.choice([0, n - extent, self.rng.randint(0, n - extent)])
        if step > 0:
            return f"{low}:{low + extent}" + f":{step}" * (step > 1)
        return f"{low + extent - 1}:{low - 1 if low else ''}:{step}"

    def axis(self, v, least=1):
        axes = [axis for axis, n in enumerate(v.shape) if n >= least]
        need(axes)
        return self.rng.choice(axes)

    def part(self, n):
        """The size of a small or a large part."""
        few = self.rng.randint(1, 3)
        return min(n, max(1, self.rng.choice([few, n - few, n // 2, self.rng.randint(1, n)])))

    def number(self):
        return 0 if self.is_linear else self.rng.randint(-3, 3)

    def cut(self, v, room):
        """v, shortened if `room` times its size would be too much."""
        if v.size * room <= MOST_ELEMENTS // 2:
            return v
        axis = v.shape.index(max(v.shape))
        count = v.shape[axis] * (MOST_ELEMENTS // 2) // (v.size * room)
        need(count)
        return self.moved(f"{v}{at(axis, f':{count}')}", v)

    def factored(self, v, short_first):
        """v with one axis as a long and a short one, and the place of the short one."""
        k = self.rng.randint(2, 8)
        axis = self.axis(v, k)
        n = v.shape[axis] // k
        shape = replaced(v.shape, axis, *((k, n) if short_first else (n, k)))
        key = at(axis, f":{n * k}") * (n * k < v.shape[axis])
        return self.moved(f"{v}{key}.reshape({shape})", v), axis + (not short_first)

    def with_short_axis(self, v):
        axes = [axis for axis, n in enumerate(v.shape) if 2 <= n <= 8]
        if axes and self.rng.random() < 0.7:
            return v, self.rng.choice(axes)
        return self.factored(v, self.rng.random() < 0.3)

    def piece(self, v, axis, count):
        """Source and reach for a value like v, with `count` places along an axis."""
        if count > v.shape[axis] or self.rng.random() < 0.3:
            other = self.input(replaced(v.shape, axis, count), v.dtype)
            return other.name, other.reach
        key = at(axis, self.span(v.shape[axis], count)) * (count < v.shape[axis])
        return f"{self.rng.choice(['', '', '-'])}{v}{key}", v.reach

    def joined(self, function, v, pieces, axis):
        sources, reaches = zip(*pieces, strict=True)
        return self.let(
            f"xp.{function}([{', '.join(sources)}], axis={axis})", v.dtype, sum(reaches)
        )

    def part_count(self):
        return self.rng.choice([2, 2, 3, 4, self.rng.randint(5, 20)])

    def images(self, v, gain):
        need(v.rank >= 2)
        v = self.widened(v, gain, to_float=True)
        if v.rank == 4:
            return v
        channels = v.shape[-3] if v.rank > 2 else 1
        return self.moved(f"{v}.reshape({(-1, channels, *v.shape[-2:])})", v)

    def window(self, v, size):
        """A stride and a padding."""
        stride = tuple(self.rng.choice([1, 1, 2, 2, 3]) for _ in size)
        padding = tuple(self.rng.choice([0, k // 2, k // 2]) for k in size)
        need(all(n + 2 * p >= k for n, p, k in zip(v.shape[2:], padding, size, strict=True)))
        return stride, padding

    # The steps.

    def concat(self, v):
        axis, parts = self.axis(v), self.part_count()
        most = max(1, v.shape[axis] * self.rng.choice([1, 2]) // parts)
        v = self.cut(v, -(-most * parts // v.shape[axis]))
        is_even = self.rng.random() < 0.5
        counts = [most if is_even else self.rng.randint(1, most) for _ in range(parts)]
        return self.joined("concat", v, [self.piece(v, axis, n) for n in counts], axis)

    def stack(self, v):
        axis, parts = self.axis(v), self.part_count()
        count = max(1, v.shape[axis] // self.rng.choice([1, parts]))
        v = self.cut(v, -(-count * parts // v.shape[axis]))
        pieces = [self.piece(v, axis, min(count, v.shape[axis])) for _ in range(parts)]
        return self.joined("stack", v, pieces, self.rng.randint(0, v.rank))

    def interleave(self, v):
        parts = self.rng.choice([2, 2, 3, 4, 8])
        v = self.cut(v, parts)
        axis = self.axis(v)
        pieces = [self.piece(v, axis, v.shape[axis]) for _ in range(parts)]
        stacked = self.joined("stack", v, pieces, axis + 1)
        return self.moved(f"{stacked}.reshape({replaced(v.shape, axis, -1)})", stacked)

    def split(self, v):
        parts = self.rng.randint(2, 4)
        axis = self.axis(v, parts)
        v = self.widened(v, 2)
        key = at(axis, f":{v.shape[axis] // parts * parts}")
        a, b = (
            f"xp.split({v}{key}, {parts}, {axis})[{i}]" for i in self.rng.sample(range(parts), 2)
        )
        return self.moved(f"{a} - {b}", v)

    def slice(self, v):
        need(v.rank)
        keys = [self.span(n, self.part(n)) if self.rng.random() < 0.5 else ":" for n in v.shape]
        if v.rank > 1 and self.rng.random() < 0.2:
            axis = self.axis(v)
            keys[axis] = str(self.rng.randrange(v.shape[axis]))
        return self.moved(f"{v}[{', '.join(keys)}]", v)

    def update(self, v):
        rng, count = self.rng, self.rng.choice([1, 1, 2, 3, 4])
        need(v.rank)
        v = self.widened(v, 2**count)
        # Nothing after this is unsuitable, since v cannot be restored.
        if self.is_linear or v in self.held or rng.random() < 0.3:
            v = self.moved(f"xp.copy({v})", v)
        for _ in range(count):
            if not self.is_linear and rng.random() < 0.4:
                self.run(f"xp.eval({v})")
            if not self.is_linear and rng.random() < 0.25:
                old = rng.choice([f"xp.copy({v})", f"-{v}", f"{v}[::-1]", f"{v}.reshape(-1)"])
                self.held.append(self.moved(old, v))
            axes = rng.sample(range(v.rank), min(v.rank, rng.choice([1, 1, 2])))
            shape = tuple(self.part(n) if a in axes else n for a, n in enumerate(v.shape))
            target, source = (
                ", ".join(
                    self.span(n, k) if k < n else ":" for n, k in zip(v.shape, shape, strict=True)
                )
                for _ in range(2)
            )
            kind = rng.random()
            if kind < 0.4:
                # On one axis, NumPy may write over what it has yet to read.
                value = f"xp.copy({v}[{source}])" if v.rank == 1 else f"{v}[{source}]"
                reach = v.reach
            elif kind < 0.5:
                value, reach = self.number(), 0
            else:
                stored = tuple(1 if kind < 0.6 and rng.random() < 0.5 else n for n in shape)
                value = self.input(stored, v.dtype)
                reach = math.prod(shape) // value.size
            self.run(f"{v}[{target}] {rng.choice(['=', '=', '+='])} {value}")
            v.peak, v.reach = float(np.abs(self.names[v.name]).max()), v.reach + reach
        return v

    def pad(self, v):
        need(v.rank)
        mode = self.rng.choice(["constant", "constant", "edge", "reflect", "symmetric", "wrap"])
        widths = [
            tuple(self.rng.randint(0, min(most, n - 1)) for _ in range(2))
            for n in v.shape
            for most in [self.rng.choice([0, 1, 3, 8])]
        ]
        if mode == "constant":
            return self.moved(f"xp.pad({v}, {widths}, constant_values={self.number()})", v)
        uses = math.prod(1 + before + after for before, after in widths)
        return self.moved(f"xp.pad({v}, {widths}, {mode!r})", v, uses)

    def roll(self, v):
        axis = self.axis(v)
        shift = self.rng.choice([1, -1, 4, v.shape[axis] // 2, self.rng.randint(-999, 999)])
        return self.moved(f"xp.roll({v}, {shift}, axis={axis})", v)

    def flip(self, v):
        axes = tuple(sorted({self.axis(v), self.axis(v)}))
        return self.moved(f"xp.flip({v}, axis={axes})", v)

    def stencil(self, v):
        rng = self.rng
        factors = [rng.choice([1, 1, -1, 2]) for _ in range(rng.randint(2, 9))]
        gain, radius = sum(map(abs, factors)), rng.choice([1, 1, 2, 3])
        axes = {self.axis(v, 2 * radius + 1) for _ in range(rng.randint(1, 3))}
        v = self.widened(v, gain)
        border = rng.choice(["none", "pad", "roll"])
        if border == "pad":
            widths = [(radius, radius) if a in axes else (0, 0) for a in range(v.rank)]
            v = self.moved(f"xp.pad({v}, {widths})", v)

        def shifted():
            if border == "roll":
                return f"xp.roll({v}, {rng.randint(-radius, radius)}, axis={rng.choice([*axes])})"
            starts = [rng.randint(0, 2 * radius) for _ in v.shape]
            keys = [
                f"{start}:{start + n - 2 * radius}" if a in axes else ":"
                for a, (start, n) in enumerate(zip(starts, v.shape, strict=True))
            ]
            return f"{v}[{', '.join(keys)}]"

        return self.moved(" + ".join(f"{c} * {shifted()}" for c in factors), v, gain)

    def windows(self, v):
        rng, k = self.rng, self.rng.randint(2, 5)
        stride, dilation, before = rng.randint(1, 3), rng.choice([1, 1, 2]), rng.randint(0, k)
        v = self.cut(self.widened(v, k), -(-k // stride))
        axis = self.axis(v)
        shape = (*replaced(v.shape, axis, v.shape[axis] // stride + rng.randint(1, 2)), k)
        indexes = [f"i{a}" for a in range(v.rank)]
        indexes[axis] += f" * {stride} + i{v.rank} * {dilation} - {before}"
        v = self.moved(f"xp.reindex({v}, {shape}, {indexes}, {self.number()})", v, k)
        return self.reduced(v, (v.rank - 1,)) if rng.random() < 0.7 else v

    def pool(self, v):
        size = self.rng.choice([(2, 2), (2, 2), (3, 3), (3, 3), (1, 2), (4, 2), (5, 5)])
        area = math.prod(size)
        is_max = not self.is_linear and self.rng.random() < 0.5
        rounds = not is_max and area.bit_count() > 1
        need(not (rounds and self.is_linear))
        v = self.images(v, 1 if is_max else area * (256 if rounds else 1))
        arguments = f"({v}, {size}, {', '.join(map(str, self.window(v, size)))})"
        if is_max:
            return self.moved(f"xp.nn.max_pool2d{arguments}", v)
        total = f"xp.nn.avg_pool2d{arguments} * {area}"
        return self.moved(f"xp.round({total})" if rounds else total, v, area)

    def convolve(self, v):
        size = self.rng.choice([(3, 3), (3, 3), (5, 5), (1, 4), (2, 3), (7, 7), (3, 1)])
        v = self.images(v, math.prod(size))
        stride, padding = self.window(v, size)
        weight = self.weights((v.shape[1], 1, *size), v.dtype)
        options = f"stride={stride}, padding={padding}, groups={v.shape[1]}"
        return self.moved(f"xp.nn.conv2d({v}, {weight}, {options})", v, math.prod(size))

    def permute(self, v):
        for _ in range(self.rng.randint(0, 2)):
            v, _ = self.factored(v, self.rng.random() < 0.4)
        need(v.rank > 1)
        v = self.moved(f"xp.permute_dims({v}, {self.rng.sample(range(v.rank), v.rank)})", v)
        return self.merge(v) if self.rng.random() < 0.7 else v

    def merge(self, v):
        need(v.rank > 1)
        axis = self.rng.randrange(v.rank - 1)
        shape = (*v.shape[:axis], -1, *v.shape[axis + 2 :])
        return self.moved(f"{v}.reshape({shape})", v)

    def repeat(self, v):
        k = self.rng.randint(2, 8)
        v = self.cut(v, k)
        axis, place = self.axis(v), self.rng.randint(0, v.rank)
        spread = (*v.shape[:place], k, *v.shape[place:])
        sources = [
            f"xp.repeat({v}, {k}, axis={axis})",
            f"xp.tile({v}, {replaced((1,) * v.rank, axis, k)})",
            f"xp.broadcast_to({v}{at(place, 'None')}, {spread})",
        ]
        return self.moved(self.rng.choice(sources), v, k)

    def combine(self, v):
        """With weights that broadcast, and an earlier value of the same shape."""
        v = self.widened(v, 2)
        alike = [u for u in self.made if (u.shape, u.dtype) == (v.shape, v.dtype)]
        u = self.rng.choice([u for u in alike if u.peak <= v.peak])
        weight = self.weights([self.rng.choice([1, n]) for n in v.shape], v.dtype)
        form = "{} + {}" if self.is_linear or self.rng.random() < 0.7 else "xp.maximum({}, {})"
        return self.let(form.format(f"{v} * {weight}", u), v.dtype, v.reach + u.reach)

    def reduced(self, v, axes, keepdims=False):
        arguments = f"axis={axes}, keepdims={keepdims}"
        if not self.is_linear and self.rng.random() < 0.4:
            return self.moved(f"xp.max({v}, {arguments})", v)
        v = self.widened(v, math.prod(v.shape[axis] for axis in axes))
        dtype = "int64" if "int" in v.dtype else v.dtype
        return self.let(f"xp.sum({v}, {arguments})", dtype, v.reach)

    def reduce(self, v):
        if self.rng.random() < 0.5:
            v, axis = self.with_short_axis(v)
            axes = (axis,)
        else:
            axes = tuple(sorted({self.axis(v) for _ in range(self.rng.randint(1, 2))}))
        if self.rng.random() < 0.6:
            return self.reduced(v, axes)
        total = self.widened(self.reduced(v, axes, keepdims=True), 2)
        v = self.widened(v, 2)
        dtype = max(v.dtype, total.dtype, key=LIMITS.get)
        return self.let(f"{v} - {total}", dtype, v.reach + total.reach * v.size // total.size)

    def cumsum(self, v):
        axis = self.axis(v)
        v = self.widened(v, v.shape[axis])
        dtype = "int64" if "int" in v.dtype else v.dtype
        return self.let(f"xp.cumsum({v}, axis={axis})", dtype, v.reach * v.shape[axis])

    def take(self, v):
        axis = self.axis(v)
        n = v.shape[axis]
        count = self.rng.choice([n, self.part(n), n + 3])
        seed = self.rng.randrange(10**6)
        self.run("import numpy as np")
        index = f"np.random.default_rng({seed}).integers({n}, size={count})"
        uses = int(np.bincount(eval(index)).max())
        return self.moved(f"xp.take({v}, {index}, axis={axis})", v, uses)

    def small_product(self, v):
        v, axis = self.with_short_axis(v)
        k, n = v.shape[axis], self.rng.randint(1, 8)
        v = self.cut(self.widened(v, k), -(-n // k))
        need(v.rank > 1 and v.shape[axis] == k)
        if self.rng.random() < 0.5:
            letters = "abcdef"[: v.rank]
            batch = [a for a in range(v.rank) if a != axis and self.rng.random() < 0.5]
            shape = (*(v.shape[a] for a in batch), n, k)
            need(math.prod(shape) <= MOST_ELEMENTS)
            small = "".join(letters[a] for a in batch) + "z" + letters[axis]
            formula = f"{small},{letters}->{letters.replace(letters[axis], 'z')}"
            return self.moved(f"xp.einsum({formula!r}, {self.weights(shape, v.dtype)}, {v})", v, n)
        is_left = self.rng.random() < 0.5
        v = self.moved(f"xp.moveaxis({v}, {axis}, {-1 if is_left else -2})", v)
        shape = (
            *self.rng.choice([(), v.shape[:-2], v.shape[:-2]]),
            *((k, n) if is_left else (n, k)),
        )
        need(math.prod(shape) <= MOST_ELEMENTS)
        weight = self.weights(shape, v.dtype)
        return self.moved(f"{v} @ {weight}" if is_left else f"{weight} @ {v}", v, n)

    def times_vector(self, v):
        need(v.rank)
        is_left = v.rank == 1 or self.rng.random() < 0.5
        k = v.shape[-1 if is_left else -2]
        v = self.widened(v, k)
        vector = self.weights((k,), v.dtype)
        return self.moved(f"{v} @ {vector}" if is_left else f"{vector} @ {v}", v)


STEPS = [
    getattr(Program, name)
    for name in """concat concat stack interleave split slice update update update pad pad roll flip
    stencil stencil windows pool convolve permute permute merge repeat combine reduce reduce cumsum
    take small_product small_product times_vector""".split()
]


class Layouts(DeviceTest):
    def check(self, program):
        names = {"xp": vj, "given": given, "fixed": fixed}
        exec(program.source, names)
        evaluate(*(names[name] for name in program.together))
        for v in program.outputs + program.held:
            actual, expected = names[v.name].numpy(), program.names[v.name]
            self.assertEqual((v.name, actual.dtype.name, actual.shape), (v.name, v.dtype, v.shape))
            if not np.array_equal(actual := actual.astype(float), expected):
                np.testing.assert_array_equal(actual, expected, f"{v} is wrong")
        if program.seeds:
            self.check_gradients(program, [g.numpy().astype(float) for g in names["grads"]])

    def check_gradients(self, program, grads):
        """A linear f has sum(seed * f(x)) == sum(grad * x), whatever x is."""
        self.assertEqual([g.shape for g in grads], [v.shape for v in program.inputs])
        for probe in range(1, PROBES + 1):
            names = model_names(probe)
            exec(program.model_source, names)
            forward = sum(np.sum(eval(f"{v} * {seed}", names)) for v, seed in program.seeds.items())
            pairs = zip(grads, program.inputs, strict=True)
            backward = sum(np.sum(g * names[v.name]) for g, v in pairs)
            self.assertEqual(backward, forward, "a gradient is wrong")

    def check_shard(self, shard):
        for index in range(shard, SHARDS * cases(PROGRAMS[self.device]), SHARDS):
            seed = FIRST_SEED + index
            program = Program(seed)
            try:
                self.check(program)
            except Exception as error:
                error.add_note(f"# Program({seed}) on {self.device}\n{program}")
                raise


def shard_test(shard):
    return lambda self: self.check_shard(shard)


for shard in range(SHARDS):
    setattr(Layouts, f"test_{shard}", shard_test(shard))
