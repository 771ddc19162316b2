"""Writes random programs as Python source.

The model runs each line as it is written, and a move that would overflow or blur the bounds is
taken back. A family is a kind of shape with the moves that lead to one kind of kernel.
"""

import math
import random
from types import SimpleNamespace

import numpy as np

from tests.support.fuzz import model
from tests.support.fuzz.interval import Unfit, is_float

PRELUDE = "import ml_dtypes\nimport numpy as np\nimport varjit as vj\n"
FLOATS = ("float32", "float32", "float32", "float16", "bfloat16", "float64")
DTYPES = (*FLOATS, "int32", "int32", "int8", "bool")
MAX_ELEMENTS = 2_500_000
MAX_BLUR = 1 / 16  # the bounds' width over their magnitude, summed over an array
ATTEMPTS = 4


class Program:
    """Moves take the name of a value, write lines, and return the name of the next."""

    def __init__(self, family, seed):
        self.random = random.Random(f"{family} {seed}")
        self.pick = self.random.choice
        self.lines, self.outputs = [], []
        self.values = {}  # the model's, by name
        shape, self.axes, moves = FAMILIES[family](self.random)
        # Sums of small whole numbers are exact, so one element lost in a million shows.
        self.whole = self.chance(0.6)
        self.differentiable = self.chance(0.35)
        x = self.operand(shape, self.pick(FLOATS if self.differentiable else DTYPES))
        for move in moves:
            while self.chance(0.4):
                x = self.attempt(self.pick(FILLERS), x)
            x = self.attempt(move, x)
        x = self.attempt(self.pick(FILLERS), x)
        if self.differentiable:
            self.attempt(gradient, x)
        self.outputs = list(dict.fromkeys([*self.outputs, x]))
        self.lines.append(f"vj.eval({', '.join(self.outputs)})")
        self.source = PRELUDE + "\n".join(self.lines)

    def __getitem__(self, name):
        return self.values[name]

    def chance(self, probability):
        return self.random.random() < probability

    def attempt(self, move, x):
        for _ in range(ATTEMPTS):
            before = list(self.lines), list(self.outputs), dict(self.values)
            try:
                return move(self, x)
            except Unfit:
                self.lines, self.outputs, self.values = before
        return x

    def let(self, expression):
        """Names the expression's value, or each of a list of them."""
        result = eval(expression, {"np": np, "vj": SimpleNamespace(**model.INTERFACE)}, self.values)
        names = []
        for value in result if isinstance(result, list) else [result]:
            low, high = value.bounds.low, value.bounds.high
            blurred = (high - low).sum() > MAX_BLUR * value.bounds.magnitude().sum(dtype=float)
            if value.size > MAX_ELEMENTS or (is_float(value.dtype) and blurred):
                raise Unfit
            names.append(f"v{len(self.values)}")
            self.values[names[-1]] = value
        if isinstance(result, list):
            self.lines.append(f"[{', '.join(names)}] = {expression}")
            return names
        self.lines.append(f"{names[0]} = {expression}")
        return names[0]

    def array(self, shape, dtype):
        draw = f"integers(-3, 4, {shape})"
        if dtype == "bool":
            draw = f"integers(0, 2, {shape})"
        elif is_float(dtype) and not self.whole:
            draw = f"normal(0.25, 1, {shape})"
        host = f"np.random.default_rng({self.random.randrange(1000)}).{draw}.astype('{dtype}')"
        marked = ", requires_grad=True" * (self.differentiable and is_float(dtype))
        return self.let(f"vj.asarray({host}{marked})")

    def operand(self, shape, dtype, layout=None):
        """New data, which may lie in memory in an awkward way."""
        layout = layout or self.pick(["dense"] * 5 + ["shifted", "padded", "permuted"])
        start = self.pick([1, 2, 3, 5])
        if not shape:
            return self.let(f"{self.array((4,), dtype)}[1]")
        if layout == "shifted":
            flat = self.array((math.prod(shape) + start,), dtype)
            return self.let(f"vj.reshape({flat}[{start}:], {shape})")
        if layout == "padded":
            rows = self.array((*shape[:-1], shape[-1] + self.pick([start, 8])), dtype)
            return self.let(f"{rows}[..., {start}:{start + shape[-1]}]")
        if layout == "permuted" and len(shape) > 1:
            order = self.shuffled_axes(len(shape))
            stored = self.array(tuple(shape[order.index(i)] for i in range(len(shape))), dtype)
            return self.let(f"vj.permute({stored}, {order})")
        return self.array(shape, dtype)

    def shuffled_axes(self, rank):
        while (order := self.random.sample(range(rank), rank)) == sorted(order):
            pass
        return tuple(order)

    def axis(self, x):
        """One of the family's axes."""
        if self[x].ndim == 0:
            raise Unfit
        return self.pick(self.axes) % self[x].ndim

    def cast(self, x, dtype):
        return x if self[x].dtype == dtype else self.let(f"vj.astype({x}, '{dtype}')")

    def number(self, x):
        return self.cast(x, self.pick(["int32", "float32"])) if self[x].dtype == "bool" else x

    def real(self, x):
        return x if is_float(self[x].dtype) else self.cast(x, self.pick(FLOATS))

    def partner(self, x):
        """An earlier value or new data that broadcasts to x, in its dtype."""
        shape, dtype = self[x].shape, self[x].dtype
        earlier = [name for name, y in self.values.items() if name != x and _fits(y.shape, shape)]
        if earlier and self.chance(0.5):
            return self.cast(self.pick(earlier), dtype)
        return self.operand(tuple(n if self.chance(0.7) else 1 for n in shape), dtype)

    def combine(self, x, y):
        x = self.number(x)
        ops = ["add", "add", "subtract", "subtract", "multiply", "maximum", "minimum"]
        if not is_float(self[x].dtype):
            ops.append("bitwise_xor")
        return self.let(f"vj.{self.pick(ops)}({x}, {self.cast(y, self[x].dtype)})")

    def reduce(self, x, axis, keepdims):
        ops = ["sum", "sum", "sum", "max", "min"]
        ops += ["mean"] * is_float(self[x].dtype) + ["argmax"] * isinstance(axis, int)
        return self.let(f"vj.{self.pick(ops)}({x}, {axis}, keepdims={keepdims})")

    def scan(self, x, axis, reverse):
        return self.let(f"vj.cumsum({x}, {axis}, reverse={reverse}, exclusive={self.chance(0.3)})")


def _fits(shape, whole):
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(n in (1, m) for n, m in pairs)


# Moves that keep the shape


def unary(p, x):
    x = p.number(x)
    if not is_float(p[x].dtype):
        return p.let(f"vj.{p.pick(['abs', 'negative'])}({x})")
    if p.whole:
        return p.let(p.pick([f"vj.abs({x})", f"vj.negative({x})", f"vj.multiply({x}, {x})"]))
    if p.chance(0.3):
        return p.let(f"vj.{p.pick(['log', 'sqrt'])}(vj.add(vj.abs({x}), 0.5))")
    return p.let(f"vj.{p.pick(['exp', 'tanh', 'sigmoid', 'erf', 'abs'])}({x})")


def with_scalar(p, x):
    x = p.number(x)
    if not is_float(p[x].dtype):
        return p.let(f"vj.{p.pick(['add', 'multiply', 'floor_divide', 'remainder'])}({x}, 3)")
    scalar = p.pick([2, -1, 0.5] if p.whole else [0.1, -1.7, 3])
    return p.let(f"vj.{p.pick(['add', 'multiply', 'divide', 'maximum'])}({x}, {scalar})")


def binary(p, x):
    return p.combine(x, p.partner(x))


def select(p, x):
    x = p.number(x)
    tested = x if p.chance(0.5) else p.operand(p[x].shape, "int8")
    return p.let(f"vj.where(vj.less({tested}, 1), {x}, {p.partner(x)})")


def convert(p, x):
    return p.cast(x, p.pick(FLOATS if p.differentiable else DTYPES))


def keep(p, x):
    p.outputs.append(x)
    return x


def evaluate(p, x):
    name = p.pick([x, x, p.pick(list(p.values))])
    p.lines.append(f"vj.eval({name})")
    p.outputs.append(name)
    return x


def centre(p, x):
    """Uses a reduction along the axis that it reduced."""
    return p.combine(x, p.reduce(x, p.axis(x), True))


def centre_tile(p, x):
    return p.combine(x, p.reduce(x, tuple(range(p[x].ndim))[-2:], True))


def balance(p, x):
    """A step of Sinkhorn's."""
    x = p.let(f"vj.add(vj.abs({p.real(x)}), 0.5)")
    return p.let(f"vj.divide({x}, vj.sum({x}, {p.axis(x)}, keepdims=True))")


def softmax(p, x):
    return p.let(f"vj.softmax({p.real(x)}, {p.axis(x)})")


def rms_norm(p, x):
    x = p.real(x)
    if p[x].ndim == 0:
        raise Unfit
    return p.let(f"vj.rms_norm({x}, {p.operand(p[x].shape[-1:], p[x].dtype)})")


def normalize(p, x):
    return p.pick([centre] * (6 if p.whole else 1) + [softmax, rms_norm, balance])(p, x)


def scan(p, x):
    return p.scan(x, p.axis(x), p.chance(0.4))


def scan_both_ways(p, x):
    axis, first = p.axis(x), p.chance(0.5)
    y = p.scan(x, axis, first)
    return p.combine(y, p.scan(p.pick([x, x, y]), axis, not first))


def transposed_operand(p, x):
    return p.combine(x, p.operand(p[x].shape, p[x].dtype, "permuted"))


def side_reduction(p, x):
    p.outputs.append(p.reduce(x, p.axis(x), p.chance(0.5)))
    return x


def outer_reduction(p, x):
    """Over the axes that rows do not run along, as for the gradient of a weight."""
    if p[x].ndim < 2:
        raise Unfit
    axes = tuple(range(p[x].ndim - p.pick([1, 1, 1, 0])))
    p.outputs.append(p.reduce(p.pick([binary, keep])(p, x), axes, False))
    return x


def gradient(p, x):
    leaves = [name for name, y in p.values.items() if y.marked and not y.rules]
    if not p[x].marked:
        raise Unfit
    targets = [name for name in leaves if name == "v0" or p.chance(0.6)]
    seed = p.operand(p[x].shape, p[x].dtype)
    p.outputs += p.let(f"vj.grad({x}, [{', '.join(targets)}], {seed})")
    return x


# Moves that change the shape


def reduction(p, x):
    rank = p[x].ndim
    several = tuple(sorted(p.random.sample(range(rank), min(rank, 2))))
    return p.reduce(x, p.pick([p.axis(x), several]), rank < 3 or p.chance(0.5))


def permute(p, x):
    if p[x].ndim < 2:
        raise Unfit
    return p.let(f"vj.permute({x}, {p.shuffled_axes(p[x].ndim)})")


def reshape(p, x):
    factors = [n for n in (1, 2, 3, 4, 5, 8, 11) if p[x].size % n == 0]
    return p.let(f"vj.reshape({x}, {p.pick([(p.pick(factors), -1), (-1, p.pick(factors))])})")


def cut(p, x):
    axis = p.axis(x)
    if p[x].shape[axis] < 4:
        raise Unfit
    return p.let(f"{x}[{':, ' * axis}{p.pick(['1:', '3:', ':-1', '::-1', '::2', '1::3', '2:3'])}]")


def repeat(p, x):
    if p[x].ndim > 3:
        raise Unfit
    return p.let(f"vj.broadcast_to({x}, {(p.pick([2, 3]), *p[x].shape)})")


def take(p, x):
    axis = p.axis(x)
    indices = f"np.arange({p.pick([1, 5, 40])}) * 7 % {p[x].shape[axis]}"
    return p.let(f"vj.take({x}, {indices}, {axis})")


def concat(p, x):
    x = p.number(x)
    return p.let(f"vj.concat([{x}, {unary(p, x)}], {p.axis(x)})")


FILLERS = [unary, unary, with_scalar, binary, binary, binary, select, convert, convert, keep]
VIEWS = [permute, reshape, cut, cut, repeat, take, concat]
ALONG_AXIS = [normalize, normalize, scan, scan, side_reduction]


# Families give a shape, the axes to work along, and moves.


def _between(r, low, high):
    """As likely in one octave as another. Odd, a multiple of 8, or whatever it is."""
    n = round(low * (high / low) ** r.random())
    return r.choice([n | 1, n | 1, -(-n // 8) * 8, -(-n // 8) * 8, n])


def _anything(r):
    shape = [r.choice([1, 2, 3, 4, 8, 12, 33, 64, 130]) for _ in range(r.randint(0, 2))]
    shape.insert(r.randint(0, len(shape)), _between(r, 2, 200_000 / math.prod(shape) + 2))
    moves = [*VIEWS, *ALONG_AXIS, reduction, evaluate, evaluate]
    return tuple(shape), range(12), r.choices(moves, k=r.randint(3, 6))


def _tiny_tiles(r):
    tile = r.choice([(4, 4), (4, 4), (2, 2), (3, 5), (8, 8), (2, 16), (7, 3), (2, 3, 4)])
    moves = r.choices([*ALONG_AXIS, centre, balance, centre_tile], k=r.randint(2, 5))
    return (_between(r, 1, 5000), *tile), range(-len(tile), 0), moves


def _rows(r):
    shape = (_between(r, 1, 100), r.choice([_between(r, 500, 10_000), _between(r, 3, 500)]) | 1)
    return shape, [-1], [r.choice([cut, unary]), *r.choices(ALONG_AXIS, k=2)]


def _transposes(r):
    shape = r.choice([(), (), (_between(r, 2, 20),)]) + tuple(_between(r, 16, 300) for _ in "mn")
    after = r.choice([permute, transposed_operand, side_reduction, evaluate, unary])
    return shape, range(6), [transposed_operand, after]


def _long_scans(r):
    length = _between(r, 100_000, 1_000_000)
    rows = r.choice([(), (r.randint(1, 1_200_000 // length),)])
    return (*rows, length), [-1], [scan, *r.choice([[], [], [side_reduction], [scan]])]


def _long_columns(r):
    columns = r.choice([_between(r, 2, 40), _between(r, 40, 3000)])
    batch = r.choice([(), (), (3,)])
    length = _between(r, 100_000, 1_000_000) // (columns * math.prod(batch))
    moves = r.choice([[scan], [scan], [scan, side_reduction], [normalize], [side_reduction]])
    return (*batch, length, columns), [-2], moves


def _long_rows_reused(r):
    length = _between(r, 16_000, 300_000)
    moves = [normalize, *r.choice([[], [], [normalize], [scan], [side_reduction]])]
    return (r.randint(1, 900_000 // length), length), [-1], moves


def _outer_reductions(r):
    length = _between(r, 8, 8000)
    rows = _between(r, 20_000, 600_000) // length + 1
    shape = r.choice([(rows, length), (rows, length), (3, rows // 3 + 1, length)])
    return shape, [-1], [r.choice([centre, rms_norm]), outer_reduction]


def _opposite_scans(r):
    length = _between(r, 5, 20_000)
    shape = (_between(r, 20_000, 200_000) // length + 1, length)
    return shape, [r.choice([-1, -1, -1, 0])], [scan_both_ways, *r.choice([[], [centre]])]


FAMILIES = {
    "anything": _anything,
    "tiny_tiles": _tiny_tiles,
    "rows": _rows,
    "transposes": _transposes,
    "long_scans": _long_scans,
    "long_columns": _long_columns,
    "long_rows_reused": _long_rows_reused,
    "outer_reductions": _outer_reductions,
    "opposite_scans": _opposite_scans,
}
