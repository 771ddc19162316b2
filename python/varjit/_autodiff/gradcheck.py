"""Checks gradients against central differences in float64."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.dtypes import PARTS, is_inexact
from varjit._autodiff.differences import Differences, Host, Precision, Slope, largest
from varjit._autodiff.precision import widening
from varjit._autodiff.projections import random_shares, suspects, uphill
from varjit._autodiff.transforms import vjp
from varjit._core import DType, Var
from varjit._errors import GradcheckError
from varjit._settings import mode
from varjit._text import brief
from varjit._tree import leaves, map_leaves, named_leaves, with_leaves
from varjit.sparse import Matrix

_PROBES = 2  # random weightings of the outputs
_ONE_BY_ONE = 128  # real numbers in an argument; more are checked by projections
_VISIBLE = 1e-3  # an error, as a share of its output's change, that no other output may hide
_UNDECIDED = 0.01  # the doubt in a difference, beside the gradient's largest element

# Steps are near the cube root of eps, which balances rounding and curvature. No ratio is a power
# of two, whose steps would round alike. From fine to coarse.
_PRECISIONS = {
    _core.float64: Precision(2**-52, 1e-6, 1e-8, ratio=6.1, rungs_above=5, rtol=1e-5),
    _core.float32: Precision(2**-23, 3e-3, 1e-3, ratio=3.1, rungs_above=3, rtol=1e-3),
    _core.float16: Precision(2**-10, 0.06, 0.02, ratio=1.9, rungs_above=2, rtol=0.02),
    _core.bfloat16: Precision(2**-7, 0.15, 0.05, ratio=1.7, rungs_above=2, rtol=0.05),
    _core.float8_e4m3fn: Precision(2**-3, 0.5, 0.25, ratio=1.5, rungs_above=2, rtol=0.25),
    _core.float8_e5m2: Precision(2**-2, 0.6, 0.4, ratio=1.5, rungs_above=2, rtol=0.4),
}

Function = Callable[..., list[Var]]


@dataclass(frozen=True)
class GradcheckReport:
    """What a check that passed has seen."""

    order: int
    elements: int
    max_error: float  # of the elements that were compared alone
    projected: int  # elements of the arguments that were checked by projections
    undecided: int  # comparisons that a kink, a jump or noise in f left open
    dtype: DType  # the coarsest that f rounds to
    step: float
    rtol: float
    atol: float

    def __str__(self) -> str:
        text = (
            f"gradients to order {self.order} match finite differences in {self.elements} elements"
        )
        if self.projected:
            text += f", {self.projected} of them by random projections"
        else:
            text += f"; the largest error is {self.max_error:.1e}"
        if self.undecided:
            text += f"; {self.undecided} comparison(s) undecided, at a kink or in noise"
        return text + _settings_note(self.dtype, self.step, self.rtol)


def _settings_note(dtype: DType, step: float, rtol: float) -> str:
    if dtype == _core.float64:
        return ""
    return f"; f rounds to {dtype}, and was checked with step {step:g} and rtol {rtol:g}"


def _widened(x: Var) -> Host:
    return np.asarray(x.numpy(), np.complex128 if x.dtype.is_complex else np.float64, order="C")


def _reals(x: Host) -> Host:
    """A complex number is two real ones, and its gradient is theirs."""
    return x.reshape(-1).view(np.float64)


def _like(reals: Host, x: Var) -> Host:
    return (reals.view(np.complex128) if x.dtype.is_complex else reals).reshape(x.shape)


def _read(outputs: list[Var]) -> list[Host]:
    _core.eval(outputs)
    return [_reals(_widened(y)) for y in outputs]


class _Arguments:
    """The float arrays among a function's arguments, widened."""

    def __init__(self, args: Any) -> None:
        self.names: list[str] = []
        self.values: list[Var] = []
        self._holders: set[int] = set()  # other arguments reach f untouched
        given = [args] if isinstance(args, Var | np.ndarray | Matrix | dict) else args
        self._args = [self._take(i, arg) for i, arg in enumerate(given)]
        if not self.values:
            raise TypeError("gradcheck: args must hold a float Var")

    def _take(self, place: int, arg: object) -> object:
        def visit(path: str, leaf: object) -> object:
            leaf = asarray(leaf) if isinstance(leaf, np.ndarray) else leaf
            if isinstance(leaf, Var | Matrix):
                self._holders.add(place)
                if is_inexact(leaf.dtype):
                    x = leaf if isinstance(leaf, Var) else leaf.data
                    self.names.append(path if isinstance(leaf, Var) else f"{path}.data")
                    self.values.append(asarray(_widened(x), device=x.device))
            return leaf

        taken = with_leaves(arg, [visit(*named) for named in named_leaves(arg, str(place))])
        return taken if place in self._holders else arg

    def holding(self, values: Sequence[Var]) -> list[Any]:
        """The arguments with these values, in new Vars that f may update."""
        remaining = iter(values)

        def visit(leaf: object) -> object:
            if not isinstance(leaf, Var | Matrix):
                return leaf
            own = leaf if isinstance(leaf, Var) else leaf.data
            x = asarray(next(remaining) if is_inexact(leaf.dtype) else own)
            return x if isinstance(leaf, Var) else leaf.with_data(x)

        return [map_leaves(visit, x) if i in self._holders else x for i, x in enumerate(self._args)]


def _float_outputs(result: object) -> list[Var]:
    outputs = [
        leaf if isinstance(leaf, Var) else leaf._pattern.masked(leaf.data)
        for leaf in leaves(result)
        if isinstance(leaf, Var | Matrix) and is_inexact(leaf.dtype)
    ]
    if not outputs:
        raise TypeError(
            "gradcheck: f must return a float Var, or a tuple, list or dict that holds one; got "
            f"{result.dtype if isinstance(result, Var) else type(result).__name__}"
        )
    return outputs


def _pulled(f: Function, seeds: list[Host]) -> Function:
    """The gradient of the weighted sum of f's outputs."""
    return lambda *xs: list(vjp(f, *xs)[1](seeds, allow_unused=True))


class _Probe(NamedTuple):
    seeds: list[Host]
    gradients: list[Host]
    dtypes: set[DType]  # of the outputs


def _probe(
    f: Function, xs: list[Var], rng: "np.random.Generator", ignored: Container[int] = ()
) -> _Probe:
    outputs, pullback = vjp(f, *xs)
    seeds = [_like(random_shares(rng, y.size * (1 + y.dtype.is_complex)), y) for y in outputs]
    seeds = [np.zeros_like(seed) if k in ignored else seed for k, seed in enumerate(seeds)]
    gradients = pullback(seeds, allow_unused=True)
    dtypes = {y.dtype for y in outputs}
    del outputs, pullback  # so that evaluation need not keep them
    return _Probe(seeds, _read(list(gradients)), dtypes)


def _holding(reals: Host, x: Var) -> Var:
    return asarray(_like(reals, x), device=x.device)


def _moved(f: Function, xs: list[Var], ignored: Container[int], which: int, reals: Host) -> Host:
    outputs = _read(f(*xs[:which], _holding(reals, xs[which]), *xs[which + 1 :]))
    return np.concatenate([np.zeros_like(y) if k in ignored else y for k, y in enumerate(outputs)])


def _rounds(
    f: Function, xs: list[Var], how: Precision, rng: "np.random.Generator"
) -> list[set[int]]:
    """The outputs to ignore in each check, so that those left change by similar amounts."""

    def nudged(x: Var) -> Var:
        reals = _reals(_widened(x))
        return _holding(reals + how.step * random_shares(rng, reals.size), x)

    changes = [
        largest(np.nan_to_num(after - before, posinf=0, neginf=0))
        if after.size == before.size
        else 0
        for after, before in zip(_read(f(*map(nudged, xs))), _read(f(*xs)), strict=True)
    ]
    every = set(range(len(changes)))
    rounds: list[set[int]] = []
    least = math.inf
    for k in sorted(every, key=lambda k: -changes[k]):
        if not rounds or 0 < changes[k] < least:
            rounds.append(set(every))
            least = changes[k] * min(how.rtol / _VISIBLE, 1)
        rounds[-1].remove(k)
    return rounds


def _comparisons(
    f: Function,
    arguments: _Arguments,
    probes: list[_Probe],
    how: Precision,
    rng: "np.random.Generator",
) -> Iterator[tuple[str, Var, Differences]]:
    """One for each argument in each round. `probes` are of all the outputs."""
    xs = arguments.values
    rounds = _rounds(f, xs, how, rng) if len(probes[0].seeds) > 1 else [set[int]()]
    for ignored in rounds:
        own = [_probe(f, xs, rng, ignored) for _ in probes] if ignored else probes
        weights = np.stack([np.concatenate([*map(_reals, p.seeds)]) for p in own])
        for which, (name, x) in enumerate(zip(arguments.names, xs, strict=True)):
            gradients = np.stack([p.gradients[which] for p in own])
            at = partial(_moved, f, xs, ignored, which)
            yield name, x, Differences(at, _reals(_widened(x)), weights, gradients, how)


def _precision(
    dtypes: set[DType], step: float | None, rtol: float | None, atol: float | None
) -> tuple[DType, Precision]:
    parts = {PARTS.get(dtype, dtype) for dtype in dtypes}
    coarsest = max(parts, key=lambda dtype: _PRECISIONS[dtype].eps)
    how = _PRECISIONS[coarsest]
    if step is not None:
        how = replace(how, step=step, relative_step=min(step, how.relative_step), rungs_above=0)
    return coarsest, replace(how, rtol=how.rtol if rtol is None else rtol, atol=atol or 0.0)


class _Judge:
    """Compares the gradient of one argument, and raises GradcheckError."""

    def __init__(self, differences: Differences, x: Var, subject: str, note: str) -> None:
        self._differences, self._x, self._subject, self._note = differences, x, subject, note
        self.max_error = 0.0
        self.undecided = 0
        self._noise = 0.0  # the most in the difference of one element
        self.is_projected = differences.x.size > _ONE_BY_ONE

    def run(self, rng: "np.random.Generator") -> None:
        if self.is_projected:
            self._elements(suspects(self._differences, rng))
            if self._noise > self._differences.how.rtol * self._differences.scale:
                self._all_together(rng)
        else:
            self._elements(range(self._differences.x.size))
        if self.undecided:
            self._check_repeatable()

    def _elements(self, places: Sequence[int]) -> None:
        differences, open_cases = self._differences, []
        for place in places:
            direction = differences.element(place)
            slope = differences.slope(direction)
            self._noise = max(self._noise, slope.rounding / slope.step)
            if differences.agrees_at_first(direction, slope):
                self.max_error = max(self.max_error, slope.error)
            else:
                open_cases.append((-slope.error, place))
        for _, place in sorted(open_cases):
            slope, is_wrong, doubt = differences.verdict(differences.element(place))
            if is_wrong:
                raise self._failure(self._name(place), slope)
            self._noise = max(self._noise, doubt)
            if doubt > _UNDECIDED * differences.scale:
                self.undecided += 1
            else:
                self.max_error = max(self.max_error, slope.error)

    def _all_together(self, rng: "np.random.Generator") -> None:
        differences = self._differences
        slope, is_wrong, doubt = differences.verdict(uphill(differences, rng))
        if is_wrong and slope.error < math.inf:
            steepest = self._name(int(np.abs(differences.gradients).max(0).argmax()))
            raise self._failure(f"summed over all elements (the steepest is {steepest})", slope)
        self.undecided += is_wrong or doubt > _UNDECIDED * largest(slope.expected)

    def _check_repeatable(self) -> None:
        """Otherwise its noise would excuse any gradient."""
        differences = self._differences
        first, again = differences.centre, differences.f(differences.x)
        allowed = math.sqrt(differences.how.eps) * largest(first[np.isfinite(first)])
        if first.shape != again.shape or not np.allclose(first, again, 0, allowed, equal_nan=True):
            raise GradcheckError("gradcheck: f gave two results for the same arguments")

    def _name(self, place: int) -> str:
        flat, part = divmod(place, 2 if self._x.dtype.is_complex else 1)
        name = f"element {tuple(map(int, np.unravel_index(flat, self._x.shape)))}"
        return f"{name}, {('real', 'imaginary')[part]} part" if self._x.dtype.is_complex else name

    def _failure(self, where: str, slope: Slope) -> GradcheckError:
        worst, weights = np.abs(slope.residual).argmax(), self._differences.weights
        weight = weights[worst, 0] if weights.shape[1] == 1 else 1  # a scalar needs none
        expected, numeric = slope.expected[worst] / weight, slope.numeric[worst] / weight
        weighted = " for a random weighting of the outputs" * (weights.shape[1] > 1)
        return GradcheckError(
            f"gradcheck: {self._subject}, {where}: the gradient is {expected:.9g}, "
            f"but finite differences give {numeric:.9g}{weighted}{self._note}"
        )


def gradcheck(
    f: Callable[..., Any],
    args: Sequence[Any] | Var | Matrix,
    order: int = 1,
    *,
    step: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> GradcheckReport:
    """Compares the gradients of f(*args), up to `order`, with finite differences.

    Float and complex Vars, NumPy arrays and sparse matrices among `args` are checked, also in lists
    and dicts: small ones element by element, and large ones by random projections. They become
    float64 or complex128, as do those made inside f. By default the step and tolerances suit the
    coarsest dtype that f still rounds to. Each call of f draws the same random numbers. Returns a
    report, which is true, or raises GradcheckError.
    """
    if order not in (1, 2, 3):
        raise ValueError(f"gradcheck: order must be 1, 2 or 3, got {brief(order)}")
    if step is not None and not 0 < step < math.inf:
        raise ValueError(f"gradcheck: step must be above 0 and finite, got {brief(step)}")
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"gradcheck: {name} must be at least 0 and finite, got {brief(value)}")
    arguments, random_state = _Arguments(args), _core._random_state()
    xs = arguments.values

    def widened(*values: Var) -> list[Var]:
        _core._set_random_state(*random_state)
        return _float_outputs(f(*arguments.holding(values)))

    rng = np.random.default_rng(0)
    current: Function = widened
    max_error, undecided, projected = 0.0, 0, {}
    with widening() as dtypes, mode(_core._swap_grad_enabled, True), np.errstate(all="ignore"):
        for level in range(1, order + 1):
            probes = [_probe(current, xs, rng) for _ in range(_PROBES)]
            dtypes |= probes[0].dtypes
            dtype, how = _precision(dtypes, step, rtol, atol)
            note = _settings_note(dtype, how.step, how.rtol)
            for name, x, differences in _comparisons(current, arguments, probes, how, rng):
                judge = _Judge(differences, x, f"at order {level}, argument {name}", note)
                judge.run(rng)
                max_error, undecided = max(max_error, judge.max_error), undecided + judge.undecided
                projected[name] = x.size * judge.is_projected
            current = _pulled(current, probes[0].seeds)
    counts = sum(x.size for x in xs), max_error, sum(projected.values()), undecided
    return GradcheckReport(order, *counts, dtype, how.step, how.rtol, how.atol)
