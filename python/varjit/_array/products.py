"""Contractions and norms. Whatever is a matrix product goes to `matmul`."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from varjit import _core
from varjit._array.dtypes import at_least_single, finfo, is_inexact, result_type
from varjit._array.manipulation import diagonal, matrices, moveaxis, operands
from varjit._core import Var, _axes, _axis, _operand
from varjit._text import brief
from varjit._types import ArrayLike, Ints, Number

MAX_OPERANDS = 64  # of einsum, which weighs every pair at each step

_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


class _Term(NamedTuple):
    """An array with a label for each axis."""

    array: Var
    labels: list[Hashable]

    def sizes(self, labels: Sequence[Hashable]) -> list[int]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def arranged(self, *groups: Sequence[Hashable]) -> Var:
        """With one axis for each group of labels."""
        array = self.array.permute(
            [self.labels.index(label) for group in groups for label in group]
        )
        return array.reshape([math.prod(self.sizes(group)) for group in groups])

    def reduced_to(self, wanted: set[Hashable]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        kept = [label for label in self.labels if label in wanted]
        wide = at_least_single(self.array)
        return _Term(wide.sum(axes).astype(wide.dtype), kept) if axes else self


def _contract(a: _Term, b: _Term, wanted: set[Hashable]) -> _Term:
    """Their product, summed over the labels that are not wanted."""
    a, b = a.reduced_to(wanted | set(b.labels)), b.reduced_to(wanted | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    inner = [label for label in a.labels if label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.arranged(batch, rows, inner), b.arranged(batch, inner, columns)
    if not inner:
        product = left * right
    elif rows or columns:
        product = left @ right
    else:  # dot products, which fuse
        dtype = _core._result_type("matmul", left.dtype, [right.dtype], [])
        product = (at_least_single(left).mT * at_least_single(right)).sum(1).astype(dtype)
    return _Term(product.reshape(a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)


def _labels(text: str, dotted: int) -> list[Hashable]:
    """The axes of an ellipsis are numbered from its end."""
    before, dots, after = text.partition("...")
    return [*before, *(range(-dotted, 0) if dots else ()), *after]


def _term(text: str, x: Var, sizes: dict[Hashable, int]) -> _Term:
    """Without repeated labels. Notes the size of each."""
    labels = _labels(text, x.ndim - len(text.replace("...", "")))
    if len(labels) != x.ndim:
        raise ValueError(f"einsum: {text!r} does not name the axes of shape {x.shape}")
    for label, size in zip(labels, x.shape, strict=True):
        known = sizes.setdefault(label, size)
        if size != x.shape[labels.index(label)] or (size != known and 1 not in (size, known)):
            name = label if isinstance(label, str) else "..."
            raise ValueError(f"einsum: {name!r} has size {size} in {x.shape}, but also {known}")
        sizes[label] = size if known == 1 else known
    while repeated := [label for label, count in Counter(labels).items() if count > 1]:
        first, second, *_ = (axis for axis, label in enumerate(labels) if label == repeated[0])
        x = diagonal(x, 0, first, second)
        labels = [label for axis, label in enumerate(labels) if axis not in (first, second)]
        labels.append(repeated[0])
    return _Term(x, labels)


def einsum(subscripts: str, /, *arrays: ArrayLike, optimize: Any = True) -> Var:
    """Einstein summation, as in NumPy: einsum("bij,bjk->bik", a, b) is a batch of products.

    Operands are always contracted in pairs, the one with the smallest result first. Each such
    product rounds to the dtype, as `matmul` does; but three or more float16 operands are
    multiplied in float32, since the product of two may not fit.
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum: subscripts must be a str, got {type(subscripts).__name__}")
    if len(arrays) > MAX_OPERANDS:
        raise ValueError(f"einsum: takes up to {MAX_OPERANDS} arrays, got {len(arrays)}")
    equation = _EQUATION.fullmatch("".join(subscripts.split()))
    if equation is None or equation[1].count(",") + 1 != len(arrays):
        raise ValueError(
            f"einsum: needs subscripts such as 'ij,jk->ik', with a term for each of the "
            f"{len(arrays)} array(s); got {brief(subscripts)}"
        )
    xs = operands("einsum", arrays)
    dtype = _core._result_type("einsum", bool, [x.dtype for x in xs], [])
    working = _core.float32 if dtype == _core.float16 and len(xs) > 2 else dtype
    sizes: dict[Hashable, int] = {}
    terms = [
        _term(text, x.astype(working, copy=False), sizes)
        for text, x in zip(equation[1].split(","), xs, strict=True)
    ]
    terms = [
        _Term(x.broadcast_to([sizes[label] for label in labels]), labels) for x, labels in terms
    ]

    once = sorted(letter for letter, n in Counter(equation[1]).items() if n == 1 and letter != ",")
    dotted = sum(isinstance(label, int) for label in sizes)
    output = _labels("..." + "".join(once) if equation[2] is None else equation[2], dotted)
    if len(set(output)) < len(output) or not sizes.keys() >= {*output} >= {*range(-dotted, 0)}:
        raise ValueError(
            f"einsum: the output of "
            f"{brief(subscripts)} must name labels of the inputs, once each, and "
            "keep any ellipsis"
        )

    while len(terms) > 1:
        uses = Counter(itertools.chain(output, *(term.labels for term in terms)))
        choices = []
        for i, j in itertools.combinations(range(len(terms)), 2):
            own = Counter(terms[i].labels + terms[j].labels)
            wanted = {label for label in own if uses[label] > own[label]}
            choices.append((math.prod(sizes[label] for label in wanted), i, j, wanted))
        _, i, j, wanted = min(choices, key=lambda choice: choice[0])
        terms[i] = _contract(terms[i], terms.pop(j), wanted)
    result = terms[0].reduced_to(set(output)).arranged(*([label] for label in output))
    return result.astype(dtype, copy=False)


def _tensordot(op: str, x1: Var, x2: Var, first: Ints, second: Ints) -> Var:
    left, right = _axes(op, first, x1.ndim), _axes(op, second, x2.ndim)
    if [x1.shape[d] for d in left] != [x2.shape[d] for d in right]:
        raise ValueError(f"{op}: axes {left} of {x1.shape} do not match axes {right} of {x2.shape}")
    a = _Term(x1, [*range(x1.ndim)])
    b = _Term(x2, [left[right.index(d)] if d in right else x1.ndim + d for d in range(x2.ndim)])
    return _contract(a, b, {*a.labels, *b.labels} - {*left}).array


def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | tuple[Ints, Ints] = 2) -> Var:
    """Sums products over the last `axes` axes of x1 and the first of x2, or over two lists."""
    a, b = operands("tensordot", (x1, x2))
    if isinstance(axes, Sequence):
        if len(axes) != 2:
            raise ValueError(f"tensordot: axes must be an int or a pair, got {brief(axes)}")
        return _tensordot("tensordot", a, b, *axes)
    if not 0 <= (count := _core._integer("tensordot", "axes", axes)) <= min(a.ndim, b.ndim):
        raise ValueError(f"tensordot: cannot sum over {axes} axes of {a.shape} and {b.shape}")
    return _tensordot("tensordot", a, b, range(-count, 0), range(count))


def dot(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """Sums products over the last axis of x1 and the last but one (or only) axis of x2."""
    a, b = operands("dot", (x1, x2))
    if 0 in (a.ndim, b.ndim):
        return _core.multiply(x1, x2)
    return _tensordot("dot", a, b, -1, max(b.ndim - 2, 0))


def inner(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """Sums products over the last axis of each."""
    a, b = operands("inner", (x1, x2))
    return _core.multiply(x1, x2) if 0 in (a.ndim, b.ndim) else _tensordot("inner", a, b, -1, -1)


def vdot(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """Sums conj(x1) * x2 over the flattened arrays."""
    a, b = operands("vdot", (x1, x2))
    return _tensordot("vdot", a.conj().flatten(), b.flatten(), 0, 0)


def kron(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """The Kronecker product: a block of x2 for each element of x1."""
    a, b = operands("kron", (x1, x2))
    sizes = [*itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)][::-1]
    left = a.reshape([size for m, _ in sizes for size in (m, 1)])
    right = b.reshape([size for _, n in sizes for size in (1, n)])
    return (left * right).reshape([m * n for m, n in sizes])


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Var:
    """The cross product of the vectors of 3 elements along an axis."""
    a, b = (moveaxis(x, _axis("cross", axis, x.ndim), -1) for x in operands("cross", (x1, x2)))
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ValueError(f"cross: needs vectors of 3, got {a.shape[-1]} and {b.shape[-1]}")
    dtype = result_type(a, b)
    if is_inexact(dtype):  # exact products, since those of parallel vectors cancel
        a = a.astype(result_type(dtype, float if dtype == _core.float16 else _core.float64))
    y = (a * b.roll(-1, -1) - a.roll(-1, -1) * b).astype(dtype)
    return moveaxis(y.roll(-1, -1), -1, axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """The matrix of each element of x1 times each of x2."""
    a, b = operands("outer", (x1, x2))
    return a.flatten()[:, None] * b.flatten()


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Var:
    """Sums conj(x1) * x2 along an axis. The other axes broadcast."""
    a, b = operands("vecdot", (x1, x2))
    first, second = _axis("vecdot", axis, a.ndim), _axis("vecdot", axis, b.ndim)
    if a.shape[first] != b.shape[second] or first - a.ndim != second - b.ndim:
        raise ValueError(f"vecdot: {a.shape} and {b.shape} do not match on axis {axis}")
    dtype = _core._result_type("vecdot", a.dtype, [b.dtype], [])
    return (at_least_single(a).conj() * at_least_single(b)).sum(first - a.ndim).astype(dtype)


def trace(x: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Var:
    """The sum of a diagonal."""
    return diagonal(matrices("trace", x), offset, axis1, axis2).sum(-1)


def _vector_norm(x: Var, ord: float, axes: tuple[int, ...]) -> Var:
    if math.isinf(ord):
        return abs(x).max(axes, True) if ord > 0 else abs(x).min(axes, True)
    if ord in (0, 1):
        return (abs(x) if ord == 1 else x != 0).sum(axes, True)
    return _core._vector_norm(x, axes, ord)


def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Ints | None = None, keepdims: bool = False
) -> Var:
    """As numpy.linalg.norm: by default the root of the sum of all squares.

    Over one axis `ord` is any number. Over two it is "fro", 1, -1, inf or -inf.
    """
    x = _operand("norm", x)
    axes = tuple(range(x.ndim)) if axis is None else _axes("norm", axis, x.ndim)
    dtype = finfo(_core._result_type("norm", x.dtype, [], [1.0])).dtype
    wide = at_least_single(x) if is_inexact(x.dtype) else x.astype(dtype)
    if ord is None or (ord == "fro" and len(axes) == 2):
        y = _vector_norm(wide, 2, axes)
    elif isinstance(ord, Number) and ord == ord and len(axes) == 1:
        y = _vector_norm(wide, float(ord), axes)
    elif not isinstance(ord, str) and abs(ord) in (1, math.inf) and len(axes) == 2:
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        y = _vector_norm(abs(wide).sum(summed, True), math.copysign(math.inf, ord), (compared,))
    else:
        raise ValueError(
            "norm: ord must be a number over one axis, or 'fro', 1, -1, inf or -inf over two; "
            f"got {brief(ord)} over axes {axes}"
        )
    return (y if keepdims else y.squeeze(axes)).astype(dtype)
