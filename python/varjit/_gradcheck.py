"""Checks gradients against central differences in float64."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from varjit import _core
from varjit._autodiff import vjp
from varjit._conversion import asarray
from varjit._core import Var
from varjit._dtypes import is_inexact, result_type
from varjit._errors import GradcheckError
from varjit._precision import widening
from varjit._settings import mode

MAX_ELEMENTS = 100_000  # each costs two calls of f
_PROBES = 2  # random weightings of the outputs

Host = np.ndarray[Any, Any]
Function = Callable[..., list[Var]]


@dataclass(frozen=True)
class GradcheckReport:
    """What a check that passed has seen."""

    order: int
    elements: int
    max_error: float

    def __str__(self) -> str:
        return (
            f"gradients to order {self.order} match finite differences in {self.elements} "
            f"elements; the largest error is {self.max_error:.1e}"
        )


def _float_outputs(result: object) -> list[Var]:
    parts = result if isinstance(result, list | tuple) else [result]
    outputs = [part for part in parts if isinstance(part, Var) and is_inexact(part.dtype)]
    if not outputs:
        raise TypeError("gradcheck: f must return a float Var, or a tuple that holds one")
    return outputs


def _weights(rng: "np.random.Generator", like: Var) -> Host:
    real = rng.standard_normal(like.shape)
    return real + 1j * rng.standard_normal(like.shape) if like.dtype.is_complex else real


def _pulled(f: Function, weights: list[Host]) -> Function:
    """The gradient of the weighted sum of f's outputs."""
    return lambda *xs: list(vjp(f, *xs)[1](weights, allow_unused=True))


def _differences(
    f: Function, xs: list[Var], which: int, probes: list[list[Host]], step: float
) -> Host:
    """By probe, the derivative of the weighted outputs for each element of xs[which].

    For a complex element, that along the imaginary axis is the imaginary part.
    """
    centre = xs[which].numpy()
    slopes = np.zeros((len(probes), *centre.shape), centre.dtype)
    directions = (1, 1j) if np.iscomplexobj(centre) else (1,)

    def at(index: tuple[int, ...], value: complex) -> list[Host]:
        moved = centre.copy()
        moved[index] = value
        outputs = f(*xs[:which], asarray(moved, device=xs[which].device), *xs[which + 1 :])
        _core.eval(outputs)
        return [output.numpy().astype(result_type(output, "float64").dtype) for output in outputs]

    for index, direction in itertools.product(np.ndindex(centre.shape), directions):
        # Far from zero, a step must still span many float64 values.
        reach = max(step, float(abs(centre[index])) * 1e-8)
        low, high = centre[index] - reach * direction, centre[index] + reach * direction
        changes = [
            np.subtract(a, b, out=np.zeros_like(a), where=a != b)  # a steady infinity is no change
            for a, b in zip(at(index, high), at(index, low), strict=True)
        ]
        for p, weights in enumerate(probes):
            change = np.real(sum(map(np.vdot, changes, weights)))
            slopes[p, *index] += direction * change / abs(high - low)
    return slopes


def gradcheck(
    f: Callable[..., Any],
    args: Sequence[Any] | Var,
    order: int = 1,
    *,
    step: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> GradcheckReport:
    """Compares the gradients of f(*args) with finite differences, element by element.

    Float and complex Vars and NumPy arrays among `args` are checked, in double precision, which
    those made inside f have too. Each call of f draws the same random numbers. Returns a report,
    which is true, or raises GradcheckError.
    """
    if order not in (1, 2, 3):
        raise ValueError(f"gradcheck: order must be 1, 2 or 3, got {order!r}")
    if not step > 0:
        raise ValueError(f"gradcheck: step must be above 0, got {step!r}")
    given = [args] if isinstance(args, Var | np.ndarray) else args
    given = [asarray(x) if isinstance(x, np.ndarray) else x for x in given]
    places = [i for i, x in enumerate(given) if isinstance(x, Var) and is_inexact(x.dtype)]
    if not places:
        raise TypeError("gradcheck: args must hold a float Var")
    elements = sum(given[i].size for i in places)
    if elements > MAX_ELEMENTS:
        raise ValueError(f"gradcheck: args have {elements} elements; the limit is {MAX_ELEMENTS}")
    xs = [
        asarray(given[i].numpy(), result_type(given[i], "float64"), device=given[i].device)
        for i in places
    ]
    random_state = _core._random_state()

    def widened(*values: Var) -> list[Var]:
        _core._set_random_state(*random_state)
        replaced = {i: asarray(x) for i, x in zip(places, values, strict=True)}
        return _float_outputs(f(*(replaced.get(i, x) for i, x in enumerate(given))))

    rng = np.random.default_rng(0)
    current: Function = widened
    max_error = 0.0
    with widening(), mode(_core._swap_grad_enabled, True):
        for level in range(1, order + 1):
            outputs = current(*xs)
            probes = [[_weights(rng, output) for output in outputs] for _ in range(_PROBES)]
            gradients = [_pulled(current, weights)(*xs) for weights in probes]
            _core.eval(gradients)
            for which, place in enumerate(places):
                analytic = np.stack([each[which].numpy() for each in gradients])
                numeric = _differences(current, xs, which, probes, step)
                error = np.abs(analytic - numeric)
                excess = np.nan_to_num(error - rtol * np.abs(numeric) - atol, nan=np.inf)
                if np.any(excess > 0):
                    worst = np.unravel_index(excess.argmax(), excess.shape)
                    raise GradcheckError(
                        f"gradcheck: at order {level}, argument {place}, element "
                        f"{tuple(map(int, worst[1:]))}: the gradient is {analytic[worst]:.9g}, "
                        f"but finite differences give {numeric[worst]:.9g}"
                    )
                max_error = max(max_error, error.max(initial=0))
            current = _pulled(current, probes[0])
    return GradcheckReport(order, elements, float(max_error))
