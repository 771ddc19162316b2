"""Random score functions, masks and sizes of attention, streamed and stored, against float64.

A failure prints the seed and the program. VARJIT_TEST_EFFORT multiplies the number of programs, and
VARJIT_TEST_SEED gives other ones.
"""

import math
import random
import re
from typing import NamedTuple

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, bfloat16, cases, eps
from tests.support.streams import Inaccurate, compare

PROGRAMS = {"cpu": 2, "cuda": 8}  # for each test
TESTS, RANKS, DRAWS = 4, 6, 32
ULPS = {bfloat16: 8, np.float16: 8, np.float32: 64}  # of the stored scores' results

# The spellings of the two products.
PRODUCTS = (
    (
        "vj.matmul(q.reshape((b, g, -1, d)), k.mT, dtype=real)",
        "{}.reshape((b, g, -1, m)) @ v",
    ),
    (
        "vj.matmul(q, vj.repeat(k, h // g, axis=1).mT, dtype=real)",
        "{} @ vj.repeat(v, h // g, axis=1)",
    ),
    (
        "q.reshape((b, g, -1, n, d)) @ k[:, :, None].mT",
        "{}.reshape((b, g, -1, n, m)) @ v[:, :, None]",
    ),
    (
        "vj.einsum('bgrid,bgjd->bgrij', q.reshape((b, g, -1, n, d)), k).astype(real)",
        "vj.einsum('bgrij,bgje->bgrie', {}.reshape((b, g, -1, n, m)), v)",
    ),
)
# A term that is the same for each key has no gradient under a softmax, only rounding errors.
LEVEL = ("head", "row")
VARYING = (
    "column",
    "bias",
    "row * vj.tanh(column)",
    "head * vj.cos((i - j).astype(real) / 4)",
    "table[vj.clip(j - i, -16, 15) + 16]",
    "table[vj.minimum(abs(i - j), 31)]",
    "table[(i - j) % 32]",
    "tables[heads, vj.clip(i - j, -3, 4) + 3]",
    "tables[heads, (kinds[own] + kinds[j]) % 8]",
    "(j - i).astype(real) / max(n, m)",
    "vj.log1p(abs(i - j).astype(real)) / 2",
    "abs(i - j).astype(real) / ((heads + 1) * max(n, m))",
)
# Each keeps its operand's size, and is not steep.
SMOOTH = (
    "{x} * 0.7",
    "{x} / -1.5",
    "3 * vj.tanh({x} / 3)",
    "{x} * vj.sigmoid({x})",
    "{x} * vj.rsqrt(1 + {x} * {x} / 4)",
    "{x} + vj.sin(s) / 2",
    "vj.logaddexp({x}, 0.0)",
    "vj.erf({x} / 2) * 2",
    "{x} - vj.cumsum(vj.sigmoid({x}), -1, reverse=True) / m",
    "{x} + vj.cumsum(vj.where({mask}, vj.tanh(s), 0), -2, exclusive=True) / n",
    *["{x} + {term}", "{x} - {term}", "{x} * (1 + vj.tanh({any}) / 2)"] * 2,
    "{x} / (1 + vj.sigmoid({any}))",
    "{x} + 2 * vj.tanh((s + {any}) / 2)",
    "vj.where({mask}, {x}, s / 2)",
)
# Their slopes jump where a rounded score passes a bound, so they get no gradients.
KINKED = ("vj.relu({x})", "abs({x})", "vj.clip({x}, -1, 2)", "vj.maximum({x}, {any})")


def write_mask(choice, keys, depth):
    if depth and choice.random() < 0.7:
        a, b = (write_mask(choice, keys, depth - 1) for _ in range(2))
        return choice.choice([f"({a} & {b})", f"({a} | {b})", f"({a} & ~{b})", f"~({a} & {b})"])
    width, period = choice.randint(1, keys), choice.choice([2, 7, 64, 128, 150])
    forms = [
        *["j <= i"] * 3,
        f"j > i - {width}",
        f"j < i - {width // 2}",
        f"abs(i - j) < {width}",
        f"j < {width}",
        f"i // {period} == j // {period}",
        f"(i - j) % {period} < {choice.randint(1, period - 1)}",
        f"j <= i + heads * {period}",
        "documents[own] == documents[j]",
        "j < lengths",
        "kinds[j] > 1",
        "kinds[own] != kinds[j]",
        "flags",
        "blocks[heads, own // 64, j // 64]",
    ]
    return f"({choice.choice(forms)})"


def write_weights(choice, mask, mix):
    """Lines that take the scores `x` to the result `y`."""
    kind = choice.choice(["softmax", "softmax", "by hand", "guarded", "sigmoid", "log", "sum"])
    how = choice.choice(["where", "where", "add", "multiply"]) if mask else None
    if mask and kind not in ("sigmoid", "sum"):
        # Each row sees two keys, or if guarded perhaps none. One key's weight would have no slope.
        mask = f"{mask} | (abs(j - own) <= 1)"
        mask = f"({mask}) & (kinds[own] > 0)" if kind == "guarded" else mask
    fill = "-inf" if kind == "guarded" else choice.choice(["-inf", "-inf", "-1e4"])
    lines, times = [f"seen = {mask}"] if mask else [], " * seen" if how == "multiply" else ""
    if kind == "sum" and how == "add":
        lines.append("x = vj.tanh(x)")
    if how == "where":
        lines.append(f"x = vj.where(seen, x, {0 if kind == 'sum' else fill})")
    elif how == "add":
        lines.append(f"x = x + vj.where(seen, 0.0, {fill}).astype(x.dtype)")

    def mixed(weights):
        return f"({mix.format(f'({weights}).astype(v.dtype)')}).reshape((b, h, n, -1))"

    if kind == "softmax":
        return [*lines, f"y = {mixed(f'vj.softmax(x){times}')}"]
    if kind == "sigmoid":
        return [*lines, f"y = {mixed(f'vj.sigmoid(x - 2){times}')}"]
    if kind == "log":
        total = (
            "vj.log((vj.exp(x.astype(real)) * seen).sum(-1))" if times else "vj.logsumexp(x, -1)"
        )
        return [*lines, f"y = {total}"]
    if kind == "sum":
        weights = "vj.exp(x)" if how == "add" else f"x{times}"
        return [*lines, f"y = {choice.choice([mixed(weights), f'({weights}).sum(-1)'])}"]
    lines.append(f"peak = x.max(-1, keepdims=True){choice.choice(['', '.detach()'])}")
    if kind == "guarded":
        lines.append("peak = vj.where(peak == -inf, 0, peak)")
    lines += [f"w = vj.exp(x.astype(real) - peak){times}", "total = w.sum(-1, keepdims=True)"]
    if kind == "guarded":
        lines.append("total = vj.where(total == 0, 1, total)")
    # Terms that are measured from a hidden peak may be too small for 16 bits.
    is_last = not times and choice.random() < 0.5
    return [*lines, f"y = {mixed('w')} / total" if is_last else f"y = {mixed('w / total')}"]


def write_program(choice, keys, gradients):
    product, mix = choice.choice(PRODUCTS)
    lines = [f"x = s = ({product}).reshape((b, h, n, m)) * d**-0.5"]
    for _ in range(choice.randint(0, 4)):
        step = choice.choice(SMOOTH if gradients else SMOOTH + KINKED).format(
            x="x",
            term=choice.choice(VARYING if gradients else VARYING + LEVEL),
            any=choice.choice(VARYING + LEVEL * 3),
            mask=write_mask(choice, keys, 0),
        )
        lines.append(f"x = {step}")
    mask = write_mask(choice, keys, choice.randint(0, 2)) if choice.random() < 0.85 else None
    return "\n".join(lines + write_weights(choice, mask, mix))


class Case(NamedTuple):
    seed: int
    sizes: dict  # batch, heads, groups of them, queries, keys and two numbers of features
    dtype: type
    rank: int
    heads_inside: bool  # the positions, in memory
    targets: list
    source: str

    def draw(self, number):
        b, h, g, n, m, d, e = self.sizes.values()
        rng = np.random.default_rng([self.seed, number])

        def normal(*shape, dtype=np.float32):
            return rng.standard_normal(shape, np.float32).astype(dtype)

        return {
            "q": normal(b, h, n, d, dtype=self.dtype),
            "k": normal(b, g, m, d, dtype=self.dtype),
            "v": normal(b, g, m, e, dtype=self.dtype),
            "head": normal(h, 1, 1),
            "row": normal(b, h, n, 1),
            "column": normal(b, 1, 1, m),
            "bias": normal(h, n, m, dtype=(np.float32, self.dtype)[self.seed % 2]),
            "table": normal(32),
            "tables": normal(h, 8),
            "documents": np.sort(rng.integers(0, 4, m)).astype(np.int32),
            "kinds": rng.integers(0, 8, m),
            "lengths": rng.integers(0, m + 1, (b, 1, 1, 1)),
            "flags": rng.random((b, 1, n, m)) < 0.7,
            "blocks": rng.random((h, m // 64 + 1, m // 64 + 1)) < 0.5,
            "seeds": normal(b, h, n, e, dtype=bfloat16).astype(self.dtype),
        }

    def place(self, names, hosts):
        def placed(name, x):
            if name not in ("q", "k", "v") or not self.heads_inside:
                return vj.asarray(x)
            return vj.asarray(np.ascontiguousarray(x.swapaxes(1, 2))).swapaxes(1, 2)

        return {name: placed(name, x) for name, x in zip(names, hosts, strict=True)}

    def results(self, given):
        h, n, m = (self.sizes[name] for name in "hnm")
        i = vj.arange(m - n, m)[:, None]
        names = {"i": i, "j": vj.arange(m), "own": vj.maximum(i, 0)}
        names |= {"heads": vj.arange(h)[:, None, None], "real": given["table"].dtype}
        names |= {"vj": vj, "inf": math.inf} | self.sizes | given
        exec(self.source, names)
        y, seeds = names["y"], given["seeds"]
        if not self.targets:
            return [y]
        seed = (seeds if y.ndim == 4 else seeds[..., 0]).astype(y.dtype)
        return [y, *vj.grad(y, [given[name] for name in self.targets], seed)]

    def __str__(self):
        return (
            f"# seed {self.seed}, {self.sizes}, {self.dtype.__name__}, rank {self.rank}, "
            f"heads inside: {self.heads_inside}, gradients: {self.targets}\n{self.source}"
        )


def draw_case(seed, device):
    choice = random.Random(seed)
    longest, widest = (500, 256) if device == "cuda" else (40, 32)
    gradients = choice.random() < 0.45
    groups = choice.randint(1, 3)

    def length(least):
        edges = [n for n in (16, 32, 64, 128, 256, 384) if n < longest]
        any_, near = choice.randint(least, longest), choice.choice(edges) + choice.randint(-1, 1)
        return choice.choice([any_, any_, near])

    def features():
        return 8 * choice.randint(2, choice.choice([widest // 2, widest]) // 8)

    sizes = {"b": choice.randint(1, 3), "h": groups * choice.choice([1, 1, 2, 4]), "g": groups}
    sizes["n"] = choice.randint(1, 8) if choice.random() < 0.25 else length(1)
    sizes |= {"m": length(8 if gradients else 1), "d": features(), "e": features()}
    source = write_program(choice, sizes["m"], gradients)
    # The gradient of a bias or a table stores the scores, so some cases leave those out.
    floats = "q k v" + " head row column bias table tables" * (choice.random() < 0.6)
    targets = [name for name in floats.split() if gradients and re.search(rf"\b{name}\b", source)]
    dtype = choice.choice([bfloat16] * 4 + [np.float16] * 2 + [np.float32])
    return Case(seed, sizes, dtype, choice.randrange(RANKS), choice.random() < 0.3, targets, source)


class FuzzScores(DeviceTest):
    def check(self, case, count):
        draws = [case.draw(number) for number in range(count)]
        stored, exact = compare(
            case.results,
            lambda hosts: case.place(draws[0], hosts),
            *(list(hosts.values()) for hosts in draws),
            ranks=[case.rank],
        )
        for name, x, right in zip(["y", *case.targets], stored, exact, strict=True):
            self.assertTrue(np.isfinite(x).all() and np.isfinite(right).all(), name)
            error, size = np.linalg.norm(x - right), np.linalg.norm(right)
            if error > ULPS[case.dtype] * eps(case.dtype) * size:
                raise Inaccurate(f"stored, {name} is off by {error:.3g} in {size:.3g}")

    def programs(self, part):
        for number in range(cases(PROGRAMS[self.device])):
            case = draw_case(FIRST_SEED + number * TESTS + part, self.device)
            try:
                try:
                    self.check(case, 1)
                except Inaccurate:
                    # The error of a few sums is a matter of luck, so more draws join the first.
                    self.check(case, DRAWS)
            except Exception as error:
                error.add_note(f"# on {self.device}\n{case}")
                raise

    def test_random_programs(self):
        self.programs(0)

    def test_more_random_programs(self):
        self.programs(1)

    def test_a_third_set_of_random_programs(self):
        self.programs(2)

    def test_a_fourth_set_of_random_programs(self):
        self.programs(3)
