"""vj.nn's layers and losses, under Jittor's names and with its arguments."""

# ruff: noqa: F401

from typing import TYPE_CHECKING

from varjit.jittor import _missing, init
from varjit.jittor._complex import ComplexNumber, polar, view_as_complex, view_as_real
from varjit.jittor._elementwise import sigmoid, tanh
from varjit.jittor._maths import baddbmm, bmm_transpose, kron, matmul_transpose, tensordot
from varjit.jittor._module import Module, ParameterList, Sequential
from varjit.jittor._shapes import flatten, matmul
from varjit.jittor.nn._functions import (
    attention,
    batch_norm,
    bilinear,
    conv2d,
    conv3d,
    conv_transpose,
    conv_transpose3d,
    dropout,
    dropout2d,
    droppath,
    elu,
    embedding,
    gelu,
    group_norm,
    hardtanh,
    instance_norm,
    layer_norm,
    leaky_relu,
    linear,
    log_sigmoid,
    log_softmax,
    logsumexp,
    mish,
    one_hot,
    relu,
    relu6,
    sign,
    silu,
    softmax,
    softplus,
)
from varjit.jittor.nn._images import (
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    affine_grid,
    avg_pool2d,
    avg_pool3d,
    fold,
    grid_sample,
    interpolate,
    max_pool2d,
    max_pool3d,
    pixel_shuffle,
    pool,
    pool3d,
    resize,
    unfold,
)
from varjit.jittor.nn._layers import (
    BatchNorm,
    Bilinear,
    Conv,
    Conv1d,
    Conv3d,
    ConvTranspose,
    ConvTranspose3d,
    Dropout,
    Dropout2d,
    DropPath,
    Embedding,
    GroupNorm,
    HyperConnection,
    InstanceNorm,
    LayerNorm,
    Linear,
    Parameter,
    PReLU,
    RMSNorm,
    RotaryEmbedding,
    SelfAttention,
)
from varjit.jittor.nn._losses import (
    bce_loss,
    binary_cross_entropy_with_logits,
    cross_entropy_loss,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from varjit.jittor.nn._padding import pad
from varjit.jittor.nn._recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNBase, RNNCell
from varjit.jittor.nn._stateless import (
    ELU,
    GELU,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool2d,
    AvgPool3d,
    BCELoss,
    BCEWithLogitsLoss,
    ConstantPad2d,
    CrossEntropyLoss,
    Flatten,
    Identity,
    KLDivLoss,
    L1Loss,
    LeakyReLU,
    MaxPool2d,
    MaxPool3d,
    MaxUnpool2d,
    MaxUnpool3d,
    Mish,
    MSELoss,
    PixelShuffle,
    Pool,
    Pool3d,
    ReflectionPad2d,
    ReLU,
    ReLU6,
    ReplicationPad2d,
    Resize,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
    Upsample,
    UpsamplingBilinear2d,
    UpsamplingNearest2d,
    ZeroPad2d,
)
from varjit.jittor.optim import SGD, Adam, AdamW, LambdaLR, Optimizer, RMSprop

# Jittor's other spellings.
BatchNorm1d = BatchNorm2d = BatchNorm3d = BatchNorm
InstanceNorm1d = InstanceNorm2d = InstanceNorm3d = InstanceNorm
LayerNorm1d = LayerNorm2d = LayerNorm3d = LayerNorm
conv, pool2d, upsample = conv2d, pool, resize
Conv2d, Relu, Leaky_relu, ModuleList = Conv, ReLU, LeakyReLU, Sequential
ConvTranspose2d, conv_transpose2d = ConvTranspose, conv_transpose
bmm, ParameterDict = matmul, ParameterList

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _missing.unknown("varjit.jittor.nn", name)
