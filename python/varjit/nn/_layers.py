"""Linear maps, embeddings, norms of the last axis, and dropout."""

import math

from varjit import _core, random
from varjit._array.conversion import asarray
from varjit._array.creation import arange, ones, zeros
from varjit._array.dtypes import isdtype
from varjit._core import Var
from varjit.nn._module import Module
from varjit.nn._support import affine, beside, floats, initial, positive
from varjit.nn._windows import images


def linear(x: Var, weight: Var, bias: Var | None = None) -> Var:
    """x @ weight.T + bias, for a weight of shape (out, in)."""
    x = _core._operand("linear", x, weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"linear: x (..., in) and weight (out, in) must agree, got {x.shape} and {weight.shape}"
        )
    return affine(x, weight.T, bias)


def one_hot(x: Var, num_classes: int = -1) -> Var:
    """Integers from 0 as rows of int64 that are 1 there and 0 elsewhere.

    A `num_classes` of -1 reads `x`, and takes one more than its greatest.
    """
    x = asarray(x)
    if not isdtype(x.dtype, "integral"):
        raise TypeError(f"one_hot: needs integers, got {x.dtype}")
    if _core._integer("one_hot", "num_classes", num_classes) == -1:
        if x.size == 0:
            raise ValueError(f"one_hot: needs num_classes for an empty array, got {x.shape}")
        num_classes = max(int(x.max().item()), 0) + 1
    classes = arange(positive("one_hot", "num_classes", num_classes), device=x.device)
    return (_core._checked_index("one_hot", x, classes, 0)[..., None] == classes).astype("int64")


def dropout(x: Var, p: float = 0.5, training: bool = True) -> Var:
    """Zeroes each element with probability p, and scales the rest by 1 / (1 - p)."""
    return _dropped("dropout", x, p, training, 0)


def dropout1d(x: Var, p: float = 0.5, training: bool = True) -> Var:
    """`dropout` of whole channels of x ([batch,] channels, length)."""
    return _dropped("dropout1d", x, p, training, 1)


def dropout2d(x: Var, p: float = 0.5, training: bool = True) -> Var:
    """`dropout` of whole channels of x ([batch,] channels, height, width)."""
    return _dropped("dropout2d", x, p, training, 2)


def dropout3d(x: Var, p: float = 0.5, training: bool = True) -> Var:
    """`dropout` of whole channels of x ([batch,] channels, depth, height, width)."""
    return _dropped("dropout3d", x, p, training, 3)


def _dropped(op: str, x: Var, p: float, training: bool, rank: int) -> Var:
    """The last `rank` axes share one draw."""
    x = images(op, x, rank) if rank else floats(op, x)
    _check_probability(p)
    if not training or p == 0:
        return x
    kept, scale = dropout_mask(x.shape[: x.ndim - rank] + (1,) * rank, p, x.device)
    return _core._zero_unless(x * scale, kept.broadcast_to(x.shape) if rank else kept)


def dropout_mask(shape: tuple[int, ...], p: float, device: _core.Device) -> tuple[Var, float]:
    """The elements that dropout keeps, and their scale."""
    _check_probability(p)
    return ~random.bernoulli(p, shape, device=device), 1 / (1 - p) if p < 1 else 1.0


def _check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must be from 0 to 1, got {p}")


class Linear(Module):
    """x @ weight.T + bias."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = positive("Linear", "in_features", in_features)
        self.out_features = positive("Linear", "out_features", out_features)
        self.weight = initial((out_features, in_features), in_features)
        self.bias = initial((out_features,), in_features) if bias else None

    def forward(self, x: Var) -> Var:
        return linear(x, self.weight, self.bias)


class Embedding(Module):
    """The rows of `weight` that integers from 0 pick. Its gradient is reproducible."""

    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.num_embeddings = positive("Embedding", "num_embeddings", num_embeddings)
        self.embedding_dim = positive("Embedding", "embedding_dim", embedding_dim)
        self.weight = random.normal((num_embeddings, embedding_dim), requires_grad=True)

    def forward(self, ids: Var) -> Var:
        rows = _core._checked_index("Embedding", beside(ids, self.weight), self.weight, 0)
        return _core.take(self.weight, rows, axis=0)


class RMSNorm(Module):
    """vj.rms_norm of the last axis, with a weight."""

    def __init__(self, features: int, eps: float = 1e-5) -> None:
        self.eps = eps
        self.weight = ones(positive("RMSNorm", "features", features), requires_grad=True)

    def forward(self, x: Var) -> Var:
        return _core.rms_norm(x, self.weight, self.eps)


class LayerNorm(Module):
    """vj.layer_norm of the last axis, with a weight and a bias."""

    def __init__(self, features: int, eps: float = 1e-5, *, bias: bool = True) -> None:
        self.eps = eps
        self.weight = ones(positive("LayerNorm", "features", features), requires_grad=True)
        self.bias = zeros(features, requires_grad=True) if bias else None

    def forward(self, x: Var) -> Var:
        return _core.layer_norm(x, self.weight, self.bias, self.eps)


class Dropout(Module):
    """`dropout` while training, and nothing after `eval`."""

    def __init__(self, p: float = 0.5) -> None:
        _check_probability(p)
        self.p = p

    def forward(self, x: Var) -> Var:
        return dropout(x, self.p, self.training)


class Dropout1d(Dropout):
    """`dropout1d` while training, and nothing after `eval`."""

    def forward(self, x: Var) -> Var:
        return dropout1d(x, self.p, self.training)


class Dropout2d(Dropout):
    """`dropout2d` while training, and nothing after `eval`."""

    def forward(self, x: Var) -> Var:
        return dropout2d(x, self.p, self.training)


class Dropout3d(Dropout):
    """`dropout3d` while training, and nothing after `eval`."""

    def forward(self, x: Var) -> Var:
        return dropout3d(x, self.p, self.training)


class Flatten(Module):
    """Merges the axes from `start_dim` on."""

    def __init__(self, start_dim: int = 1) -> None:
        self.start_dim = start_dim

    def forward(self, x: Var) -> Var:
        if not -x.ndim <= self.start_dim < x.ndim:
            raise ValueError(f"Flatten: {x.shape} has no axis {self.start_dim}")
        return x.reshape((*x.shape[: self.start_dim], math.prod(x.shape[self.start_dim :])))


class Identity(Module):
    """Returns its argument."""

    def forward(self, x: Var) -> Var:
        return x
