"""Compares a function's values and gradients with its definition in mpmath, at hard inputs.

A Case takes arrays of shape (rows, n). Each row is one input, so all kinds of input share a kernel.
Its definition takes one row of each, as lists, and has so many digits that it may be naive.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from mpmath import mp, mpf

import varjit as vj
from tests.support import DeviceTest, evaluate, wide

STEP_BITS = 100  # by which a difference quotient's step is below its input


# How far a sound method may in effect move each element of a row, in epsilons. The change that this
# makes in a result is allowed as error, so the tolerance follows the conditioning.
def not_at_all(row):
    return [0] * len(row)


def relatively(row):
    return [abs(x) for x in row]


def about_the_greatest(row):
    return [max(row) - x for x in row]


def by_the_spread(row):
    return [max(row) - min(row)] * len(row)


@dataclass(frozen=True)
class Case:
    call: Callable
    definition: Callable
    moves: Callable = not_at_all
    ulps: float = 8
    normwise: bool = False  # errors count against the greatest result of the row
    batched: bool = True  # or else `call` takes vectors
    differentiable: bool = True
    accepts: Callable = lambda limits, *rows: True  # which inputs the case is about


def magnitudes(dtype):
    """Positive numbers: the ends of the range, those where squares and exp leave it, and near 1."""
    limits = ml_dtypes.finfo(dtype)
    most, least, eps = float(limits.max), float(limits.smallest_normal), float(limits.eps)
    edges = [3 * least, least**0.7, eps / 3, 1 - eps, 1, 1 + eps, 3 / eps, most**0.7, 0.9 * most]
    return [*edges, 1e-3, 0.3, 2, 9.5, 21, 0.45 * math.log(most), 0.9 * math.log(most), math.inf]


def points(dtype, arguments, rng, count=120):
    """For an elementwise function: an array of shape (rows, 1) for each argument."""
    numbers = [0, *magnitudes(dtype), *(-x for x in magnitudes(dtype))]
    if arguments == 1:
        return [np.array(numbers)[:, None].astype(dtype)]
    tied = [[x] * arguments for x in numbers]
    rows = np.concatenate([tied, rng.choice(numbers, (count, arguments))])
    return [column[:, None].astype(dtype) for column in rows.T]


def vectors(dtype, arguments, rng):
    """For a function of vectors: an array of shape (rows, 4) for each argument."""
    normal = functools.partial(rng.standard_normal, 4)
    if np.issubdtype(dtype, np.integer):
        most = np.iinfo(dtype).max
        steps = functools.partial(rng.integers, 0, 9, 4)
        rows = [steps(), steps() + 1_700_000_000, most - steps(), steps() - most, [most] * 4]
        rows.append([most // 2**11 + 1, -(most // 2**11), 1, 2])
    else:
        limits = ml_dtypes.finfo(dtype)
        most, least, eps = float(limits.max), float(limits.smallest_normal), float(limits.eps)
        huge, tiny = most**0.7, least**0.7
        rows = [normal() * size for size in (1, 30, huge, tiny, most**0.51, 40 * least)]
        rows += [rng.uniform(0.5, 1, 4) * most, most * np.array([0.9, 0.8, -0.9, 0.7])]
        offsets = (0.2 / eps, 1.1 / eps, -(most**0.55), tiny)
        rows += [offset * (1 + eps * np.array([0, 1, 3, 1])) for offset in offsets]
        rows += [[x] * 4 for x in (0, 0.1, 2e6, huge, 0.9 * most, tiny)]
        rows += [[2, 1, 2, -2], [40, 27, 0, -5], [3, 0, -4, 2], [0, 5, 0, 1]]
        rows += [[huge, 1, tiny, -2], [tiny, tiny, huge, huge], [huge, tiny, huge, tiny]]
        rows += [[1, -math.inf, 2, -math.inf], [1, math.inf, -3, 2], [-math.inf] * 4]
    first = np.array(rows, dtype)
    if arguments == 1:
        return [first]
    return [np.tile(first, (2, 1))] + [
        np.concatenate([first[:, ::-1], rng.permutation(first)]) for _ in range(arguments - 1)
    ]


class Exact:
    """The results for one row. None stands for one that is not defined."""

    def __init__(self, case, rows, seed):
        self.case, self.rows, self.seed = case, rows, seed
        self.values = self.at(rows)

    def at(self, rows):
        try:
            found = self.case.definition(*rows)
        except (ZeroDivisionError, ValueError, OverflowError):
            return None
        found = [mp.mpmathify(y) for y in (found if isinstance(found, list) else [found])]
        return found if all(isinstance(y, mpf) and mp.isfinite(y) for y in found) else None

    def places(self):
        return [(a, i) for a, row in enumerate(self.rows) for i in range(len(row))]

    def moved(self, place, step):
        rows = [list(row) for row in self.rows]
        rows[place[0]][place[1]] += step
        return rows

    def slope(self, place, side):
        """The gradient from one side, and the sum of its terms' magnitudes."""
        size = min([1, *(abs(x) for row in self.rows for x in row if x)])
        if self.rows[place[0]][place[1]] == 0:  # where a root's slope must come out as infinite
            size = mp.ldexp(1, -mp.prec // 2)
        step = side * mp.ldexp(size, -STEP_BITS)
        after = self.at(self.moved(place, step))
        if after is None:
            return None
        terms = [g * (y - x) / step for g, x, y in zip(self.seed, self.values, after, strict=True)]
        return mp.fsum(terms), mp.fsum(terms, absolute=True)

    def sensitivity(self, result, eps):
        """Of result(an Exact), to the moves that the case allows."""
        total, usual = 0, result(self)
        for a, i in self.places():
            if step := self.case.moves(self.rows[a])[i] * eps:
                other = Exact(self.case, self.moved((a, i), step), self.seed)
                total += mp.inf if other.values is None else abs(result(other) - usual)
        return total


class Judge:
    """Lists what is wrong in the results for one row."""

    def __init__(self, case, dtype, rows, seed):
        limits = ml_dtypes.finfo(dtype)
        self.case, self.eps = case, float(limits.eps)
        self.most, self.least = float(limits.max), float(limits.smallest_normal)
        self.ulps = case.ulps if limits.bits > 16 else min(case.ulps, 2)
        is_infinite = any(math.isinf(x) for row in rows for x in row)
        self.bits = 2 * STEP_BITS + limits.maxexp * (9 if is_infinite else 3)
        # An infinity is two sets of far numbers, and a result is a limit if both give it.
        far = [lambda k: 2 * limits.maxexp + 40 * k, lambda k: 3 * limits.maxexp - 40 * k]
        with mp.workprec(self.bits):
            self.exact, *self.others = (
                Exact(case, self.finite(rows, power), seed) for power in far[: 1 + is_infinite]
            )

    @staticmethod
    def finite(rows, power):
        count = itertools.count()
        return [
            [mp.ldexp(mp.sign(x), power(next(count) % 3)) if math.isinf(x) else mpf(x) for x in row]
            for row in rows
        ]

    def is_limit(self, result):
        usual = result(self.exact)
        slack = self.eps * abs(usual) + self.least * self.eps
        return all(abs(result(other) - usual) <= slack for other in self.others)

    def is_near(self, actual, result, size):
        error = abs(actual - result(self.exact)) - self.least
        slack = self.ulps * self.eps * size
        if error <= slack or not self.is_limit(result):
            return True
        return error <= slack + self.ulps * self.exact.sensitivity(result, self.eps)

    def faults(self, values, gradients):
        if any(exact.values is None for exact in (self.exact, *self.others)):
            return []
        with mp.workprec(self.bits):
            return [*self.wrong_values(values), *self.wrong_gradients(values, gradients)]

    def wrong_values(self, values):
        greatest = max(abs(y) for y in self.exact.values)
        for j, (actual, y) in enumerate(zip(values, self.exact.values, strict=True)):
            size = greatest if self.case.normwise else abs(y)
            if size <= self.most and not self.is_near(actual, lambda e, j=j: e.values[j], size):
                yield f"value {j} is {actual:.9g}, not {mp.nstr(y, 9)}"

    def wrong_gradients(self, values, gradients):
        """At a kink, any finite gradient will do. A result that overflows has none."""
        if not gradients or not all(map(math.isfinite, values)):
            return
        if any(abs(y) > self.most for y in self.exact.values):
            return
        sides = {p: [self.exact.slope(p, side) for side in (1, -1)] for p in self.exact.places()}
        if any(None in pair for pair in sides.values()):
            return
        greatest = max(right[1] for right, _ in sides.values())
        for (a, i), (right, left) in sides.items():
            size, actual = greatest if self.case.normwise else right[1], gradients[a][i]
            if max(size, left[1]) > self.most:
                continue
            if abs(right[0] - left[0]) > self.eps * size + self.least:
                is_right = math.isfinite(actual)
            else:
                slope = functools.cache(lambda e, p=(a, i): (e.slope(p, 1) or [mp.inf])[0])
                is_right = self.is_near(actual, slope, size)
            if not is_right:
                yield f"gradient {a}[{i}] is {actual:.9g}, not {mp.nstr(right[0], 9)}"


class NumericsTest(DeviceTest):
    def run_case(self, case, hosts):
        """The lazy value, the seed, and the lazy gradients."""
        arguments = [vj.asarray(host) if isinstance(host, np.ndarray) else host for host in hosts]
        y = case.call(*arguments)
        seed = vj.asarray(self.rng.choice([-0.75, -0.5, 0.25, 0.625, 1], y.shape), y.dtype)
        if not (case.differentiable and arguments[0].dtype.is_float):
            return [y, seed]
        return [y, seed, *vj.grad(y, arguments, seed, allow_unused=True)]

    def assert_accurate(self, cases, hosts):
        """`cases` is a dict by name. They are evaluated together, so that they share kernels."""
        shared = [vj.asarray(host) for host in hosts]
        together = {name: self.run_case(c, shared) for name, c in cases.items() if c.batched}
        evaluate(*together.values())
        for name, case in cases.items():
            with self.subTest(name, dtype=hosts[0].dtype.name):
                arrays = [wide(x.numpy()) for x in together.get(name, ())]
                dtype = together[name][0].numpy().dtype if case.batched else None
                faults, judged = [], 0
                for r in range(len(hosts[0])):
                    rows = [(x[r] if x.dtype.kind in "iu" else wide(x[r])).tolist() for x in hosts]
                    limits = ml_dtypes.finfo(
                        np.float64 if hosts[0].dtype.kind in "iu" else hosts[0].dtype
                    )
                    if not case.accepts(limits, *rows):
                        continue
                    if case.batched:
                        found = [x[r] for x in arrays]
                    else:
                        alone = self.run_case(case, [host[r] for host in hosts])
                        evaluate(alone)
                        found, dtype = [wide(x.numpy()) for x in alone], alone[0].numpy().dtype
                    values, seed, *gradients = (np.ravel(x).tolist() for x in found)
                    judge = Judge(case, dtype, rows, seed)
                    faults += [f"at {rows}: {fault}" for fault in judge.faults(values, gradients)]
                    judged += judge.exact.values is not None
                self.assertGreater(judged, 0)
                if faults:
                    self.fail(f"{len(faults)} wrong, such as\n" + "\n".join(faults[:6]))
