"""The modules that have weights or state."""

from __future__ import annotations

from typing import Any

from varjit import nn
from varjit._types import DTypeLike
from varjit.jittor import _creation, init
from varjit.jittor._module import Module
from varjit.jittor._types import Data
from varjit.jittor._var import Var
from varjit.jittor.nn import _functions
from varjit.jittor.nn._bridge import Layer
from varjit.nn._support import positive
from varjit.nn._windows import Size


def Parameter(data: Data, requires_grad: bool = True) -> Var:
    """A new leaf of this value. Any Var in a module's attribute is a parameter without it."""
    made = _creation.array(data).detach()
    made.requires_grad = requires_grad
    return made


class Linear(Layer):
    """varjit.nn.Linear: x @ weight.T + bias."""

    _kind = nn.Linear


class Embedding(Layer):
    """varjit.nn.Embedding: the rows of `weight` that integers pick. `padding_idx` starts as 0."""

    _kind = nn.Embedding
    weight: Var

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(num_embeddings, embedding_dim)
        self.padding_idx = padding_idx
        if padding_idx is not None:
            self.weight = Parameter(self.weight.setitem(padding_idx, 0))
        self.astype(dtype)


class Bilinear(Module):
    """`bilinear`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        dtype: DTypeLike = "float32",
    ) -> None:
        bound = positive("Bilinear", "in1_features", in1_features) ** -0.5
        self.weight = init.uniform((out_features, in1_features, in2_features), dtype, -bound, bound)
        self.bias = init.uniform(out_features, dtype, -bound, bound) if bias else None

    def execute(self, in1: Var, in2: Var) -> Any:
        return _functions.bilinear(in1, in2, self.weight, self.bias)


class PReLU(Layer):
    """varjit.nn.PReLU."""

    _kind = nn.PReLU

    def __init__(self, num_parameters: int = 1, init_: float = 0.25) -> None:
        super().__init__(num_parameters, init_)


class Conv(Layer):
    """varjit.nn.Conv2d."""

    _kind = nn.Conv2d


class Conv1d(Layer):
    """varjit.nn.Conv1d."""

    _kind = nn.Conv1d


class Conv3d(Layer):
    """varjit.nn.Conv3d."""

    _kind = nn.Conv3d


class ConvTranspose(Layer):
    """varjit.nn.ConvTranspose2d."""

    _kind = nn.ConvTranspose2d


class ConvTranspose3d(Layer):
    """varjit.nn.ConvTranspose3d."""

    _kind = nn.ConvTranspose3d


class RMSNorm(Layer):
    """varjit.nn.RMSNorm."""

    _kind = nn.RMSNorm


class RotaryEmbedding(Layer):
    """varjit.nn.RotaryEmbedding."""

    _kind = nn.RotaryEmbedding


class SelfAttention(Layer):
    """varjit.nn.SelfAttention."""

    _kind = nn.SelfAttention


class HyperConnection(Layer):
    """varjit.nn.HyperConnection, around a module or function of this layer."""

    _kind = nn.HyperConnection


class Dropout(Module):
    """`dropout`. As in Jittor, it does nothing until `train` is called or `is_train` is set."""

    def __init__(self, p: float = 0.5, is_train: bool = False) -> None:
        self.p, self.is_train = nn.Dropout(p).p, is_train

    def execute(self, x: Var) -> Any:
        return _functions.dropout(x, self.p, self.is_train)


class Dropout2d(Dropout):
    """`dropout2d`, once `train` is called or `is_train` is set."""

    def execute(self, x: Var) -> Any:
        return _functions.dropout2d(x, self.p, self.is_train)


class DropPath(Dropout):
    """`droppath`, once `train` is called or `is_train` is set."""

    def execute(self, x: Var) -> Any:
        return _functions.droppath(x, self.p, self.is_train)


class GroupNorm(Layer):
    """varjit.nn.GroupNorm."""

    _kind = nn.GroupNorm

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        is_train: bool = True,
    ) -> None:
        super().__init__(num_groups, num_channels, eps, affine)


def _scale_and_shift(shape: Size, are_learned: bool) -> tuple[Any, Any]:
    return (_creation.ones(shape), _creation.zeros(shape)) if are_learned else (1.0, 0.0)


class InstanceNorm(Module):
    """`instance_norm` of any rank from 3."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        is_train: bool = True,
        sync: bool = True,
    ) -> None:
        self.num_features, self.eps, self.affine = num_features, eps, affine
        self.weight, self.bias = _scale_and_shift(num_features, affine)

    def execute(self, x: Var) -> Any:
        return _functions.instance_norm(x, weight=self.weight, bias=self.bias, eps=self.eps)


class LayerNorm(Module):
    """`layer_norm`."""

    def __init__(
        self, normalized_shape: Size, eps: float = 1e-5, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.weight, self.bias = _scale_and_shift(normalized_shape, elementwise_affine)

    def execute(self, x: Var) -> Any:
        return _functions.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class BatchNorm(Module):
    """`batch_norm` of any rank from 2. Ranks do not share statistics, whatever `sync` says."""

    keeps_dtype = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        is_train: bool = True,
        sync: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.is_train = affine, is_train
        self.weight, self.bias = _scale_and_shift(num_features, affine)
        self.running_mean = _creation.zeros(num_features).stop_grad()
        self.running_var = _creation.ones(num_features).stop_grad()

    def execute(self, x: Var) -> Any:
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        return _functions.batch_norm(x, *state, self.is_train, self.momentum, self.eps)
