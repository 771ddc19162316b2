"""Ops that are computed outside varjit's graph, and `numpy_code`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import varjit as vj
from varjit import _core
from varjit._text import brief
from varjit._types import DTypeLike, Ints
from varjit.jittor._creation import zeros_like
from varjit.jittor._function import Function
from varjit.jittor._handle import as_var, as_vars, narrowed, upload, wrap
from varjit.jittor._runtime import fetch_sync
from varjit.jittor._types import Data, sizes, vj_dtype
from varjit.jittor._var import Var

Spec: TypeAlias = tuple[tuple[int, ...], vj.DType]
Callback: TypeAlias = Callable[[Any, dict[str, Any]], object]
# (the input's position, the output's, [*inputs, that output's gradient, *outputs]) -> a gradient
Pullback: TypeAlias = Callable[[int, int, list[Var]], Var | None]


def specs_of(op: str, shape: Ints | Sequence[Ints], dtype: Any) -> list[Spec]:
    """The outputs, from a shape and a dtype or from a list of each."""
    if not isinstance(dtype, list | tuple):
        return [(sizes(op, "shape", shape) or (1,), vj_dtype(op, dtype))]
    if not dtype or not isinstance(shape, list | tuple) or len(shape) != len(dtype):
        raise ValueError(f"{op}: needs a shape for each of {len(dtype)} dtypes, got {shape}")
    return [spec for pair in zip(shape, dtype, strict=True) for spec in specs_of(op, *pair)]


def spec_of(x: Var) -> Spec:
    return x._value.shape, x._value.dtype


class External(Function):
    """Jittor's form of a gradient: one piece of code for each input, run for each output."""

    def __init__(self, run: Callable[[list[Var]], list[Var]], pullback: Pullback) -> None:
        self.run, self.pullback = run, pullback

    def execute(self, *inputs: Var) -> list[Var]:
        self.inputs = list(inputs)
        self.outputs = self.run(self.inputs)
        del self.run  # the graph keeps the other attributes, and this may lead back to it
        return self.outputs

    def grad(self, *seeds: Var | None) -> list[Var | None]:
        return [self._gradient(position, seeds) for position in range(len(self.inputs))]

    def _gradient(self, position: int, seeds: Sequence[Var | None]) -> Var | None:
        total = None
        for output, seed in enumerate(seeds):
            if seed is not None and self.inputs[position].requires_grad:
                part = self.pullback(position, output, [*self.inputs, seed, *self.outputs])
                total = part if total is None or part is None else total + part
        return total


class _NoGradient(Function):
    """Raises only if a gradient is really wanted for this input."""

    def execute(self, x: Var, position: int) -> Var:
        self.position = position
        return x

    def grad(self, seed: Var) -> None:
        raise vj.GradError(
            f"numpy_code: a gradient is needed for input {self.position}, which has no backward "
            "function. A backward function's own result has none either"
        )


def _through_numpy(
    specs: list[Spec],
    inputs: list[Var],
    forward: Callback,
    backward: Sequence[Callback],
    out_index: int | None = None,
    count: int = 0,
) -> list[Var]:
    """With `out_index`, `forward` is a backward function, and the op has `count` inputs."""

    def run(values: list[Var]) -> list[Var]:
        arrays = fetch_sync(values)
        outputs = [np.zeros(shape, dtype.dtype) for shape, dtype in specs]
        data: dict[str, Any] = {"inputs": arrays, "outputs": list(outputs)}
        if out_index is not None:
            data |= {
                "out_index": out_index,
                "dout": arrays[count],
                "f_outputs": arrays[count + 1 :],
            }
        forward(np, data)
        return [wrap(upload("numpy_code", array, array.dtype)) for array in outputs]

    arity = len(inputs)

    def pullback(position: int, output: int, values: list[Var]) -> Var | None:
        like = values[position]
        if position >= len(backward):
            return zeros_like(like)  # which carries the request on to _NoGradient
        return _through_numpy([spec_of(like)], values, backward[position], (), output, arity)[0]

    guarded = [
        _NoGradient()(x, position) if position >= len(backward) and x.requires_grad else x
        for position, x in enumerate(inputs)
    ]
    outputs: list[Var] = External(run, pullback)(*guarded)
    return outputs


def numpy_code(
    shape: Ints | Sequence[Ints],
    dtype: DTypeLike | Sequence[DTypeLike],
    inputs: Sequence[Data],
    forward: Callback,
    backward: Sequence[Callback] = (),
) -> Any:
    """Calls forward(numpy, data) now, to fill data["outputs"] from data["inputs"].

    Returns a Var, or for lists of shapes and dtypes a list. backward[i] fills data["outputs"][0]
    with the gradient of input i, from data["dout"], data["out_index"] and data["f_outputs"].
    """
    if not isinstance(backward, list | tuple) or not all(map(callable, (forward, *backward))):
        raise TypeError(
            f"numpy_code: needs a forward function and a list of backward ones, got "
            f"{brief(forward)} "
            f"and {brief(backward)}"
        )
    specs = specs_of("numpy_code", shape, dtype)
    if any(size < 0 for wanted, _ in specs for size in wanted):
        raise ValueError(f"numpy_code: sizes must not be negative, got {shape}")
    outputs = _through_numpy(specs, as_vars("numpy_code", inputs), forward, tuple(backward))
    return outputs if isinstance(dtype, list | tuple) else outputs[0]


class _NumpyCumsum(Function):
    def execute(self, x: Var, axis: int, step: int) -> Var:
        self.axis, self.step = axis, step
        ordered = (slice(None),) * axis + (slice(None, None, step),)
        dtype = narrowed(vj.cumsum(x._value, axis), x._value).dtype
        # NumPy adds from left to right, so in float32 its error would grow with the length.
        wide = np.float64 if dtype.is_float else dtype.dtype
        sums = np.cumsum(x.numpy()[ordered], axis, wide)[ordered].astype(dtype.dtype)
        return wrap(upload("numpy_cumsum", sums, dtype))

    def grad(self, seed: Var) -> tuple[Var, None, None]:
        return _NumpyCumsum.apply(seed, self.axis, -self.step), None, None


def numpy_cumsum(x: Data, dim: int | None = None) -> Var:
    """`cumsum`, with its value and gradient computed by NumPy in double precision."""
    x = as_var("numpy_cumsum", x)
    axis = _core._axis("numpy_cumsum", -1 if dim is None else dim, x.ndim)
    sums: Var = _NumpyCumsum.apply(x, axis, 1)
    return sums
