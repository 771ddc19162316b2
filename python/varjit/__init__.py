"""varjit: lazy arrays that compile to fused, cached CUDA kernels, with gradients."""

import typing as _typing
from importlib import import_module as _import_module
from math import e, inf, nan, pi

from varjit import _core, _pickles, _settings, cache, random, sparse
from varjit._array import methods as _methods
from varjit._array.bits import bitcast
from varjit._array.conversion import array, asarray, from_dlpack
from varjit._array.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    identity,
    linspace,
    logspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from varjit._array.descriptive import (
    average,
    bincount,
    corrcoef,
    cov,
    digitize,
    histogram,
    interp,
    median,
    percentile,
    ptp,
    quantile,
)
from varjit._array.dtypes import (
    FloatInfo,
    IntInfo,
    __array_namespace_info__,
    can_cast,
    finfo,
    iinfo,
    isdtype,
    result_type,
)
from varjit._array.grouped import grouped_matmul
from varjit._array.manipulation import (
    append,
    array_split,
    atleast_1d,
    atleast_2d,
    broadcast_arrays,
    broadcast_shapes,
    column_stack,
    diag,
    diagonal,
    flip,
    fliplr,
    flipud,
    hstack,
    matrix_transpose,
    meshgrid,
    moveaxis,
    pad,
    repeat,
    roll,
    rot90,
    split,
    tile,
    tril,
    triu,
    unstack,
    vstack,
)
from varjit._array.meta_ops import associative_scan, broadcast, index
from varjit._array.products import (
    cross,
    dot,
    einsum,
    inner,
    kron,
    norm,
    outer,
    tensordot,
    trace,
    vdot,
    vecdot,
)
from varjit._array.scaled import scaled_matmul
from varjit._array.searching import (
    argwhere,
    count_nonzero,
    flatnonzero,
    isin,
    nonzero,
    put_along_axis,
    select,
    topk,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
    unravel_index,
)
from varjit._array.statistics import (
    allclose,
    array_equal,
    cumulative_prod,
    cumulative_sum,
    diff,
    isclose,
    nan_to_num,
    nanmax,
    nanmean,
    nanmin,
    nanstd,
    nansum,
    nanvar,
)
from varjit._autodiff.gradcheck import GradcheckReport, gradcheck
from varjit._autodiff.transforms import grad, jvp, no_grad, value_and_grad, vjp
from varjit._core import *
from varjit._custom.code import code
from varjit._custom.function import Function
from varjit._debug.explain import Plan, explain
from varjit._debug.graph import Line, Op
from varjit._debug.kernels import Boundary, Kept, Kernel
from varjit._debug.profile import Evaluation, KernelTime, Profile, profile
from varjit._errors import CompileError, DeviceError, GradcheckError, GradError, JitError
from varjit._io.checkpoint import load, save
from varjit._jit import jit
from varjit._settings import flag_scope
from varjit._transforms.checkpoint import checkpoint
from varjit._transforms.jacobian import hessian, jacobian
from varjit._transforms.loops import cond, scan, while_loop
from varjit._transforms.vmap import vmap
from varjit._transport.sinkhorn import Transport, optimal_transport

if _typing.TYPE_CHECKING:
    from varjit import distributed, fft, linalg, nn, optim
else:

    def __getattr__(name):
        # These load at first use, to keep `import varjit` quick.
        if name in ("distributed", "fft", "linalg", "nn", "optim"):
            return _import_module(f"varjit.{name}")
        raise AttributeError(f"module 'varjit' has no attribute {name!r}")


__version__ = "0.1.0"
__array_api_version__ = "2025.12"

newaxis = None

# NumPy's spellings.
absolute = _core.abs
amax, amin = _core.max, _core.min
arccos, arcsin, arctan, arctan2 = _core.acos, _core.asin, _core.atan, _core.atan2
arccosh, arcsinh, arctanh = _core.acosh, _core.asinh, _core.atanh
around = _core.round
ascontiguousarray = _core.copy
degrees, radians = _core.rad2deg, _core.deg2rad
bitwise_not = invert = _core.bitwise_invert
bool_ = _core.bool
concatenate = _core.concat
conjugate = _core.conj
left_shift, right_shift = _core.bitwise_left_shift, _core.bitwise_right_shift
mod = _core.remainder
power = _core.pow
ravel = _core.flatten
true_divide = _core.divide

_methods.install()
_pickles.install()
_settings.read_environment()
