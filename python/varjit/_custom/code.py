"""A user's own kernel, as an op."""

import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from varjit import _core
from varjit._array.dtypes import is_inexact
from varjit._array.floats import frozen
from varjit._autodiff.precision import is_widening, note_narrow
from varjit._core import DType, Var
from varjit._custom.function import Rule, keep_for_rule, with_rule
from varjit._errors import GradError
from varjit._text import brief
from varjit._types import DeviceLike, DTypeLike, Ints

Gradient = Callable[[dict[str, Any], dict[str, Var]], Mapping[str, Var | None]]

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_TAKEN = {"each", "block", "blocks", "block_size", "vj", "vj_arguments"}
_MAX_TEXT = 2**20  # characters


def _check_names(name: str, inputs: object, outputs: object) -> list[str]:
    if not isinstance(inputs, Mapping) or not isinstance(outputs, Mapping):
        raise TypeError(
            "code: inputs and outputs must be dicts by name, got "
            f"{type(inputs).__name__} and {type(outputs).__name__}"
        )
    if not outputs:
        raise ValueError("code: needs at least one output")
    names = [*inputs, *outputs]
    for word in (name, *names):
        if not isinstance(word, str) or not _IDENTIFIER.fullmatch(word):
            raise ValueError(
                "code: a name must be a C identifier of up to 64 characters, starting with a "
                f"letter; got {word!r}"
            )
    for word in _TAKEN.intersection(names) | (inputs.keys() & outputs.keys()):
        raise ValueError(f"code: the name {word!r} is already in use in the body")
    return names


def _check_texts(**texts: object) -> None:
    for name, text in texts.items():
        if text is None and not name.endswith("header"):
            continue
        if not isinstance(text, str):
            raise TypeError(f"code: {name} must be a str, got {type(text).__name__}")
        if len(text) > _MAX_TEXT or "\0" in text:
            raise ValueError(f"code: {name} must be text of up to {_MAX_TEXT} characters")
        text.encode()  # a lone surrogate is a UnicodeError


class _Types:
    """The dtype that the body sees for each name."""

    def __init__(self, fixed: DTypeLike | Mapping[str, DTypeLike] | None, names: list[str]) -> None:
        by_name = fixed if isinstance(fixed, Mapping) else {}
        for name in by_name.keys() - names:
            raise ValueError(f"code: dtypes names {name!r}, which is no input or output")
        self._fixed = {name: _core._exact_dtype(dtype) for name, dtype in by_name.items()}
        self._floats = (
            None if fixed is None or isinstance(fixed, Mapping) else _core._exact_dtype(fixed)
        )

    def of_array(self, name: str, own: DType) -> DType:
        return self._fixed.get(name, self._floats if self._floats and own.is_float else own)

    def of_number(self, name: str, number: object, real: DType) -> DType:
        if isinstance(number, float):
            own = real
        elif isinstance(number, int):
            own = _core.bool if isinstance(number, bool) else _core.int64
        elif isinstance(number, np.generic):
            own = _core._exact_dtype(number.dtype)
        else:
            raise TypeError(
                f"code: input {name!r} must be a Var or a real number, got {type(number).__name__}"
            )
        dtype = self._fixed.get(name, own)
        if dtype.is_complex or (dtype.is_float and dtype.itemsize < 4):
            raise TypeError(f"code: input {name!r} must be a Var to have the dtype {dtype}")
        return dtype


def _described(name: str, output: object) -> tuple[Any, DType]:
    if isinstance(output, Var):
        return output.shape, output.dtype
    if isinstance(output, tuple | list) and len(output) == 2 and not isinstance(output[1], int):
        return output[0], _core._exact_dtype(output[1])
    raise TypeError(
        f"code: output {name!r} must be a Var to be like, or (shape, dtype); got {brief(output)}"
    )


def _rule(
    name: str,
    gradient: Gradient | None,
    numbers: dict[str, Any],
    arrays: list[str],
    outputs: list[str],
) -> Rule:
    kept = keep_for_rule(gradient)

    def rule(seeds: list[Any], arguments: list[Var], saved: list[Var]) -> list[object]:
        if gradient is None:
            raise GradError(
                f"{name}: this kernel has no gradient. Give vj.code one, or detach its inputs"
            )
        values = numbers | dict(zip(arrays + outputs, arguments + saved, strict=True))
        given = {key: seed for key, seed in zip(outputs, seeds, strict=True) if seed is not None}
        found = kept.give_to(lambda f: f(values, given))
        if not isinstance(found, Mapping):
            raise TypeError(
                f"{name}: gradient must return a dict by input name, got {type(found).__name__}"
            )
        for key in found.keys() - arrays:
            raise ValueError(
                f"{name}: gradient returned one for {key!r}, but the Var inputs are {arrays}"
            )
        for key, x in zip(arrays, arguments, strict=True):
            if key not in found and is_inexact(x.dtype):
                raise ValueError(
                    f"{name}: gradient returned none for {key!r}; give None if it is zero"
                )
        return [found.get(key) for key in arrays]

    return rule


def code(
    inputs: Mapping[str, Var | float],
    outputs: Mapping[str, Var | tuple[Ints, DTypeLike]],
    *,
    cuda: str | None = None,
    cpu: str | None = None,
    cuda_header: str = "",
    cpu_header: str = "",
    grid: Ints | None = None,
    block: Ints = 256,
    shared_bytes: int = 0,
    cpu_blocks: int = 1,
    zeroed: bool = False,
    dtypes: DTypeLike | Mapping[str, DTypeLike] | None = None,
    gradient: Gradient | None = None,
    device: DeviceLike | None = None,
    name: str = "code",
) -> Any:
    """The outputs of a kernel with the body `cuda` or `cpu`: a lazy Var, or a tuple of several.

    An output is described by a Var that it is like, or by (shape, dtype). In a body, an array `x`
    has `x[position]`, `x(i, j)`, `x.data`, `x.size`, `x.shape[d]`, `x.stride[d]` and `x_type`.
    `for (i64 i : each(n))` shares the numbers below n among all threads. The default grid has a
    thread for each element of the first output. `gradient(values, seeds)` is given dicts by name,
    and returns one. `dtypes` fixes those that a body depends on, by name or for all float arrays.
    """
    names = _check_names(name, inputs, outputs)
    _check_texts(cuda=cuda, cpu=cpu, cuda_header=cuda_header, cpu_header=cpu_header)
    if gradient is not None and not callable(gradient):
        raise TypeError(f"code: gradient must be a function, got {type(gradient).__name__}")
    arrays = {key: x for key, x in inputs.items() if isinstance(x, Var)}
    types = _Types(dtypes, names)
    seen = {key: types.of_array(key, x.dtype) for key, x in arrays.items()}
    shapes = {}
    for key, output in outputs.items():
        shapes[key], own = _described(key, output)
        like = next((seen[other] for other, x in arrays.items() if x is output), own)
        seen[key] = types.of_array(key, like)
    is_double = not {_core.float64, _core.complex128}.isdisjoint(seen.values())
    numbers = {key: x for key, x in inputs.items() if key not in arrays}
    for key, number in numbers.items():
        seen[key] = types.of_number(key, number, _core.float64 if is_double else _core.float32)
    if device is None:
        device = next(
            (x.device for x in (*arrays.values(), *outputs.values()) if isinstance(x, Var)), None
        )

    caller = sys._getframe(1)
    results = _core._code(
        name,
        f"{caller.f_code.co_filename!a}, line {caller.f_lineno}",
        names,
        (cuda, cuda_header),
        (cpu, cpu_header),
        [(x, seen[key]) for key, x in inputs.items()],
        [(shape, seen[key]) for key, shape in shapes.items()],
        (grid, block, shared_bytes, cpu_blocks, zeroed),
        device,
    )
    if is_widening():
        for key in (*arrays, *outputs):
            note_narrow(seen[key])
        results = [y.astype(y.dtype) for y in results]  # which gives float64 there
    kept = {} if gradient is None else {key: frozen(x) for key, x in numbers.items()}
    rule = _rule(name, gradient, kept, list(arrays), list(outputs))
    results = with_rule(
        name, list(arrays.values()), [] if gradient is None else results, results, rule
    )
    return results[0] if len(results) == 1 else tuple(results)
