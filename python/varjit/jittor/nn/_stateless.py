"""The modules that only apply a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from varjit.jittor import _elementwise, _shapes
from varjit.jittor._module import Module
from varjit.jittor._var import Var
from varjit.jittor.nn import _functions, _images, _losses, _padding
from varjit.nn._windows import Size


class _Applied(Module):
    """Keeps a function's arguments, after the `_inputs` that each call gives, as attributes."""

    _function: ClassVar[Callable[..., Var]]
    _inputs: ClassVar[int]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            bound = inspect.signature(type(self)._function).bind(
                *[None] * self._inputs, *args, **kwargs
            )
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        bound.apply_defaults()
        self._names = list(bound.arguments)[self._inputs :]
        vars(self).update({name: bound.arguments[name] for name in self._names})

    def execute(self, *inputs: Var) -> Var:
        return type(self)._function(*inputs, **{name: getattr(self, name) for name in self._names})


def _module(name: str, function: Callable[..., Var], inputs: int = 1) -> type[_Applied]:
    members = {"_function": function, "_inputs": inputs, "__doc__": function.__doc__}
    return type(name, (_Applied,), members | {"__module__": __name__})


def _flattened(x: Var, start_dim: int = 1, end_dim: int = -1) -> Var:
    """Merges the axes from `start_dim` to `end_dim`."""
    return _shapes.flatten(x, start_dim, end_dim)


def _bilinearly(x: Var, scale_factor: Any = None) -> Any:
    """`interpolate` by `scale_factor`. As in Jittor, the corners are not aligned."""
    return _images.upsampled(x, scale_factor, "bilinear")


ReLU = _module("ReLU", _functions.relu)
ReLU6 = _module("ReLU6", _functions.relu6)
LeakyReLU = _module("LeakyReLU", _functions.leaky_relu)
ELU = _module("ELU", _functions.elu)
GELU = _module("GELU", _functions.gelu)
SiLU = _module("SiLU", _functions.silu)
Softplus = _module("Softplus", _functions.softplus)
Softmax = _module("Softmax", _functions.softmax)
Sigmoid = _module("Sigmoid", _elementwise.sigmoid)
Tanh = _module("Tanh", _elementwise.tanh)
Flatten = _module("Flatten", _flattened)
Mish = _module("Mish", _functions.mish)
Pool = _module("Pool", _images.pooled2d)
Pool3d = _module("Pool3d", _images.pooled3d)
MaxPool2d = _module("MaxPool2d", _images.max_pool2d)
MaxPool3d = _module("MaxPool3d", _images.max_pool3d)
AvgPool2d = _module("AvgPool2d", _images.avg_pool2d)
AvgPool3d = _module("AvgPool3d", _images.avg_pool3d)
AdaptiveAvgPool2d = _module("AdaptiveAvgPool2d", _images.adaptive_avg_pool2d)
AdaptiveAvgPool3d = _module("AdaptiveAvgPool3d", _images.adaptive_avg_pool3d)
AdaptiveMaxPool2d = _module("AdaptiveMaxPool2d", _images.adaptive_max_pool2d)
AdaptiveMaxPool3d = _module("AdaptiveMaxPool3d", _images.adaptive_max_pool3d)
PixelShuffle = _module("PixelShuffle", _images.pixel_shuffle)
Resize = _module("Resize", _images.resize)
Upsample = _module("Upsample", _images.upsampled)
UpsamplingNearest2d = _module("UpsamplingNearest2d", _images.upsampled)
UpsamplingBilinear2d = _module("UpsamplingBilinear2d", _bilinearly)
CrossEntropyLoss = _module("CrossEntropyLoss", _losses.cross_entropy_loss, inputs=2)
MSELoss = _module("MSELoss", _losses.mse_loss, inputs=2)
L1Loss = _module("L1Loss", _losses.l1_loss, inputs=2)
BCELoss = _module("BCELoss", _losses.bce_loss, inputs=2)
BCEWithLogitsLoss = _module("BCEWithLogitsLoss", _losses.binary_cross_entropy_with_logits, inputs=2)
KLDivLoss = _module("KLDivLoss", _losses.kl_div, inputs=2)
ZeroPad2d = _module("ZeroPad2d", _padding.padder("constant"))
ConstantPad2d = _module("ConstantPad2d", _padding.padded_with)
ReflectionPad2d = _module("ReflectionPad2d", _padding.padder("reflect"))
ReplicationPad2d = _module("ReplicationPad2d", _padding.padder("replicate"))


class MaxUnpool2d(Module):
    """Adds each of `x` to zeros, at its index from MaxPool2d.

    With no `output_size`, each side becomes `stride` times as long.
    """

    _rank = 2

    def __init__(self, kernel_size: Size, stride: Size | None = None) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride

    def execute(self, x: Var, id: Var, output_size: Size | None = None) -> Any:
        return _images.max_unpool(x, id, self._rank, self.stride, output_size)


class MaxUnpool3d(MaxUnpool2d):
    """MaxUnpool2d for volumes."""

    _rank = 3


class Identity(Module):
    """Returns its input. It can be made with any arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def execute(self, x: Var) -> Var:
        return x
