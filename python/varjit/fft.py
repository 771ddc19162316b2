"""Discrete Fourier transforms: the array API's extension, and NumPy's functions for two axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from varjit import _core
from varjit._array.creation import arange
from varjit._array.dtypes import result_type
from varjit._array.manipulation import along, moveaxis, pad, roll
from varjit._core import Var, _axes, _integer, _integers, _operand, where
from varjit._text import check_choice
from varjit._types import ArrayLike, DeviceLike, DTypeLike, Ints

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Norm = Literal["backward", "ortho", "forward"] | None
Axes = Sequence[int] | None

_MAX_AXES = 3  # of one call of the library
_ADJOINTS = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


def _copies(spectrum: Var, length: int) -> Var:
    """How often each column of a half spectrum stands in the whole one."""
    k = arange(spectrum.shape[-1], device=spectrum.device)
    return where((k == 0) | (2 * k == length), 1, 2)


@functools.cache
def _op(kind: str, rank: int) -> Callable[..., Var]:
    def gradient(seed: Var, _: Var, x: Var) -> tuple[Var]:
        sizes = (seed if kind == "irfft" else x).shape[-rank:]
        if kind == "rfft":
            seed = seed / _copies(seed, sizes[-1])
        found = _last_axes(_ADJOINTS[kind], seed, sizes)
        return (found * _copies(found, sizes[-1]) if kind == "irfft" else found,)

    return _core._composite(kind, gradient)


def _last_axes(kind: str, x: Var, sizes: tuple[int, ...]) -> Var:
    """The transform with no scaling, where the signal has these `sizes`."""
    batch = x.shape[: -len(sizes)]
    shape = (*batch, *sizes[:-1], sizes[-1] // 2 + 1 if kind == "rfft" else sizes[-1])

    def compute() -> Var:
        if math.prod(sizes) == 1 or x.size == 0:
            first = _core.broadcast_to(x[..., :1], shape)
            return first.real if kind == "irfft" else first + 0j
        return _core._fourier(kind, x, math.prod(batch), sizes).reshape(shape)

    return _op(kind, len(sizes))(compute, x)


def _along(kind: str, x: Var, lengths: dict[int, int]) -> Var:
    """Along the axes that key the `lengths`. Only the last may be halved."""
    axes = [*lengths]
    if len(axes) > _MAX_AXES:
        first, rest = (
            {a: lengths[a] for a in part} for part in (axes[:-_MAX_AXES], axes[-_MAX_AXES:])
        )
        if kind == "irfft":
            return _along(kind, _along("ifft", x, first), rest)
        return _along(kind.removeprefix("r"), _along(kind, x, rest), first)
    last = tuple(range(-len(axes), 0))
    return moveaxis(_last_axes(kind, moveaxis(x, axes, last), (*lengths.values(),)), last, axes)


def _fitted(x: Var, axis: int, length: int) -> Var:
    if length <= x.shape[axis]:
        return x if length == x.shape[axis] else x[along(axis, slice(length))]
    return pad(x, [(0, length - x.shape[axis] if a == axis else 0) for a in range(x.ndim)])


def _transform(
    op: str, kind: str, x: ArrayLike, s: Sequence[int | None] | None, axes: Axes, norm: Norm
) -> Var:
    x = _operand(op, x)
    check_choice(
        op, "norm", norm := "backward" if norm is None else norm, ("backward", "ortho", "forward")
    )
    if kind == "rfft" and x.dtype.is_complex:
        raise TypeError(f"{op}: needs real numbers, got {x.dtype}")
    if s is not None and not isinstance(s, list | tuple):
        s = _integers(op, "s", s)
    chosen = _axes(
        op,
        range(-len(s), 0)
        if axes is None and s is not None
        else range(x.ndim)
        if axes is None
        else axes,
        x.ndim,
    )
    if s is not None and len(s) != len(chosen):
        raise ValueError(f"{op}: s has {len(s)} lengths, for {len(chosen)} axes")
    if not chosen and kind in ("rfft", "irfft"):
        raise ValueError(f"{op}: needs at least one axis")
    real = _core._result_type(op, x.dtype, [], [1.0])
    x = x.astype(
        result_type(real, _core.float32 if kind == "rfft" else _core.complex64), copy=False
    )

    lengths = {}
    for axis, given in zip(chosen, s or [None] * len(chosen), strict=True):
        is_halved = kind == "irfft" and axis == chosen[-1]
        length = 2 * (x.shape[axis] - 1) if is_halved else x.shape[axis]
        if given is not None:
            length = _integer(op, "a length", given)
        if length == -1 and given is not None and op.endswith(("n", "2")):
            length = x.shape[axis]
        if length < 1:
            raise ValueError(f"{op}: a length must be at least 1, got {length} for axis {axis}")
        lengths[axis] = length
        x = _fitted(x, axis, length // 2 + 1 if is_halved else length)
    if not lengths:
        return x.copy()
    order = [*sorted(chosen[:-1]), chosen[-1]] if "r" in kind else sorted(chosen)
    y = _along(kind, x, {axis: lengths[axis] for axis in order})
    count = math.prod(lengths.values())
    if norm == "ortho":
        return y * (1 / math.sqrt(count))
    return y * (1 / count) if op.startswith("i") == (norm == "backward") else y


def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Var:
    """The transform along one axis, which is first cut or padded with zeros to `n`.

    `norm` says which direction divides by the length. With "ortho", both divide by its root.
    """
    return _transform("fft", "fft", x, [n], [axis], norm)


def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Var:
    """The inverse of `fft`."""
    return _transform("ifft", "ifft", x, [n], [axis], norm)


def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Var:
    """The first n // 2 + 1 terms of the `fft` of real numbers."""
    return _transform("rfft", "rfft", x, [n], [axis], norm)


def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Var:
    """The inverse of `rfft`. `n` is the result's length, which is even by default."""
    return _transform("irfft", "irfft", x, [n], [axis], norm)


def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Var:
    """The real `fft` of a Hermitian signal of length `n`, from its first half."""
    return _transform("hfft", "irfft", _operand("hfft", x).conj(), [n], [axis], norm)


def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Var:
    """The inverse of `hfft`."""
    return _transform("ihfft", "rfft", x, [n], [axis], norm).conj()


def fftn(x: ArrayLike, /, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> Var:
    """`fft` along several axes, by default all, with the lengths `s`. -1 keeps a length."""
    return _transform("fftn", "fft", x, s, axes, norm)


def ifftn(x: ArrayLike, /, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> Var:
    """The inverse of `fftn`."""
    return _transform("ifftn", "ifft", x, s, axes, norm)


def rfftn(x: ArrayLike, /, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> Var:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _transform("rfftn", "rfft", x, s, axes, norm)


def irfftn(x: ArrayLike, /, s: Axes = None, axes: Axes = None, norm: Norm = "backward") -> Var:
    """The inverse of `rfftn`. `s` are the result's lengths."""
    return _transform("irfftn", "irfft", x, s, axes, norm)


def fft2(x: ArrayLike, /, s: Axes = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Var:
    """`fftn`, by default along the last two axes."""
    return _transform("fft2", "fft", x, s, axes, norm)


def ifft2(x: ArrayLike, /, s: Axes = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Var:
    """The inverse of `fft2`."""
    return _transform("ifft2", "ifft", x, s, axes, norm)


def rfft2(x: ArrayLike, /, s: Axes = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Var:
    """`rfftn`, by default along the last two axes."""
    return _transform("rfft2", "rfft", x, s, axes, norm)


def irfft2(x: ArrayLike, /, s: Axes = None, axes: Axes = (-2, -1), norm: Norm = "backward") -> Var:
    """The inverse of `rfft2`."""
    return _transform("irfft2", "irfft", x, s, axes, norm)


def _frequencies(
    op: str, n: int, d: float, dtype: DTypeLike | None, device: DeviceLike | None
) -> Var:
    if (n := _integer(op, "n", n)) < 1:
        raise ValueError(f"{op}: n must be at least 1, got {n}")
    wanted = _core._result_type(op, _core.bool, [], [1.0]) if dtype is None else result_type(dtype)
    if not wanted.is_float:
        raise TypeError(f"{op}: dtype must be a real float, got {wanted}")
    k = arange(n // 2 + 1 if op == "rfftfreq" else n, device=device)
    signed = k if op == "rfftfreq" else where(2 * k < n, k, k - n)
    return (signed.astype(_core.float64) / (n * d)).astype(wanted)


def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Var:
    """The frequencies of the `fft` of `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Var:
    """Likewise of their `rfft`."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(op: str, x: ArrayLike, axes: Ints | None, sign: int) -> Var:
    x = _operand(op, x)
    chosen = tuple(range(x.ndim)) if axes is None else _axes(op, axes, x.ndim)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], chosen) if chosen else x.copy()


def fftshift(x: ArrayLike, /, axes: Ints | None = None) -> Var:
    """Moves the frequency 0 to the middle of some axes, by default all."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, /, axes: Ints | None = None) -> Var:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
