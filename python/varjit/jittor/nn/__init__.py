"""vj.nn's layers and losses, under Jittor's names and with its arguments."""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from varjit.jittor import _missing, init
from varjit.jittor._elementwise import sigmoid, tanh
from varjit.jittor._module import Module, Sequential
from varjit.jittor._shapes import matmul
from varjit.jittor.nn._functions import (
    adaptive_avg_pool2d,
    attention,
    avg_pool2d,
    batch_norm,
    conv2d,
    conv3d,
    conv_transpose,
    conv_transpose3d,
    cross_entropy_loss,
    dropout,
    elu,
    gelu,
    layer_norm,
    leaky_relu,
    linear,
    log_softmax,
    max_pool2d,
    mse_loss,
    pool,
    relu,
    relu6,
    silu,
    softmax,
    softplus,
)
from varjit.jittor.nn._layers import (
    BatchNorm,
    Conv,
    Conv1d,
    Conv3d,
    ConvTranspose,
    ConvTranspose3d,
    Dropout,
    Embedding,
    HyperConnection,
    LayerNorm,
    Linear,
    RMSNorm,
    RotaryEmbedding,
    SelfAttention,
)
from varjit.jittor.nn._stateless import (
    ELU,
    GELU,
    AdaptiveAvgPool2d,
    AvgPool2d,
    CrossEntropyLoss,
    Flatten,
    Identity,
    LeakyReLU,
    MaxPool2d,
    MSELoss,
    Pool,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from varjit.jittor.optim import SGD, Adam, AdamW, Optimizer

# Jittor's other spellings.
BatchNorm1d = BatchNorm2d = BatchNorm3d = BatchNorm
Conv2d, Relu, Leaky_relu, ModuleList = Conv, ReLU, LeakyReLU, Sequential
ConvTranspose2d, conv_transpose2d = ConvTranspose, conv_transpose
bmm = matmul

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _missing.unknown("varjit.jittor.nn", name)
