"""Complex numbers, as pairs of reals. The table's rows take and return them too."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import varjit as vj
import varjit.jittor as jt
from varjit._array.dtypes import at_least_single
from varjit.jittor._creation import from_varjit, zeros_like
from varjit.jittor._handle import as_var, operand, unwrap
from varjit.jittor._types import Data, NanoVector


def unwrap_any(op: str, x: Data | ComplexNumber) -> vj.Var:
    if not isinstance(x, ComplexNumber):
        return unwrap(op, x)
    pairs = at_least_single(x.value._use())
    return vj.complex(pairs[..., 0], pairs[..., 1])


def wrap_any(x: vj.Var) -> Any:
    if not x.dtype.is_complex:
        return from_varjit(x)
    x = vj.atleast_1d(x)
    return ComplexNumber(from_varjit(vj.stack([x.real, x.imag], -1)), is_concat_value=True)


def _of_whole(f: Callable[[vj.Var], vj.Var], doc: str) -> Callable[[ComplexNumber], Any]:
    def method(z: ComplexNumber) -> Any:
        return wrap_any(f(unwrap_any("ComplexNumber", z)))

    method.__doc__ = doc
    return method


def _of_parts(name: str) -> Callable[..., ComplexNumber]:
    def method(z: ComplexNumber, *args: Any, **kwargs: Any) -> ComplexNumber:
        return ComplexNumber(*(getattr(x, name)(*args, **kwargs) for x in (z.real, z.imag)))

    method.__doc__ = f"`{name}` of both parts."
    return method


def _of_pairs(name: str) -> Callable[[ComplexNumber], ComplexNumber]:
    def method(z: ComplexNumber) -> ComplexNumber:
        return ComplexNumber(getattr(z.value, name)(), is_concat_value=True)

    method.__doc__ = f"`{name}` of `value`."
    return method


def _operators(f: Callable[[Any, Any], vj.Var]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection."""

    def lowered(x: Any) -> Any:
        if isinstance(x, ComplexNumber):
            return unwrap_any(f.__name__, x)
        return x if isinstance(x, complex) else operand(f.__name__, x)

    def method(a: Any, b: Any) -> Any:
        return wrap_any(f(lowered(a), lowered(b)))

    return method, lambda a, b: method(b, a)


class ComplexNumber:
    """`value` has a last axis of 2: the real and imaginary parts. It is the target for `grad`."""

    def __init__(self, real: Data, imag: Data | None = None, is_concat_value: bool = False) -> None:
        first = as_var("ComplexNumber", real)
        if is_concat_value:
            if first.shape[-1] != 2:
                raise ValueError(f"ComplexNumber: needs a last axis of 2, got {first.shape}")
            self.value: jt.Var = first
            return
        second = zeros_like(first) if imag is None else as_var("ComplexNumber", imag)
        if first.shape != second.shape:
            raise ValueError(
                f"ComplexNumber: the parts need one shape, got {first.shape} and {second.shape}"
            )
        self.value = from_varjit(vj.stack([first._use(), second._use()], -1))

    @property
    def real(self) -> jt.Var:
        """The real parts."""
        return self.value[..., 0]

    @property
    def imag(self) -> jt.Var:
        """The imaginary parts."""
        return self.value[..., 1]

    @property
    def shape(self) -> NanoVector:
        """That of each part."""
        return self.value.shape[:-1]

    @property
    def dtype(self) -> str:
        """Its name."""
        return "complex128" if self.value.dtype == "float64" else "complex64"

    @property
    def requires_grad(self) -> bool:
        """That of `value`."""
        return self.value.requires_grad

    norm = _of_whole(vj.abs, "The magnitudes, as a Var.")
    exp = _of_whole(vj.exp, "e to the power of each.")
    conj = _of_whole(vj.conj, "The conjugates.")
    fft2 = _of_whole(lambda z: vj.fft.fftn(z, axes=(-2, -1)), "The FFT over the last two axes.")
    ifft2 = _of_whole(lambda z: vj.fft.ifftn(z, axes=(-2, -1)), "The inverse of `fft2`.")
    detach, stop_grad, start_grad = map(_of_pairs, ("detach", "stop_grad", "start_grad"))
    reshape, permute, transpose = map(_of_parts, ("reshape", "permute", "transpose"))
    squeeze, unsqueeze, broadcast, sum = map(
        _of_parts, ("squeeze", "unsqueeze", "broadcast", "sum")
    )

    __neg__ = _of_whole(vj.negative, "The negatives.")
    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __matmul__, __rmatmul__ = _operators(operator.matmul)

    def __repr__(self) -> str:
        return f"ComplexNumber(real={self.real}, imag={self.imag})"


def polar(abs: jt.Var, angle: jt.Var) -> ComplexNumber:
    """The numbers of these magnitudes and angles."""
    return ComplexNumber(abs * angle.cos(), abs * angle.sin())


def view_as_complex(x: jt.Var) -> ComplexNumber:
    """The numbers whose parts are along a last axis of 2."""
    return ComplexNumber(x.clone(), is_concat_value=True)


def view_as_real(x: ComplexNumber) -> jt.Var:
    """The parts, along a last axis of 2."""
    return x.value.clone()
