"""varjit: lazy arrays that compile to fused, cached CUDA kernels, with gradients."""

from math import e, inf, nan, pi

from varjit import _settings, cache, random, sparse
from varjit._autodiff import grad, no_grad, value_and_grad, vjp
from varjit._core import *
from varjit._creation import (
    arange,
    array,
    asarray,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from varjit._errors import CompileError, DeviceError, GradcheckError, GradError, JitError
from varjit._explain import Kernel, Plan, explain
from varjit._gradcheck import GradcheckReport, gradcheck
from varjit._jit import jit
from varjit._settings import flag_scope

__version__ = "0.1.0"

_settings.read_environment()
