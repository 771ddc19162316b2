"""Jittor's interface on varjit: `import varjit.jittor as jt`."""

# ruff: noqa: F401, F403, F405

import sys as _sys
from typing import TYPE_CHECKING

from varjit.jittor import (
    _methods,
    _missing,
    _table,
    compile_extern,
    compiler,
    distributions,
    gradfunctional,
    init,
    linalg,
    lr_scheduler,
    nn,
    optim,
    sparse,
)
from varjit.jittor._arranging import make_grid, meshgrid
from varjit.jittor._autodiff import grad
from varjit.jittor._code import code
from varjit.jittor._creation import (
    arange,
    array,
    array64,
    from_varjit,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    random,
    zeros,
    zeros_like,
)
from varjit.jittor._elementwise import *
from varjit.jittor._external import numpy_code, numpy_cumsum
from varjit.jittor._files import load, save
from varjit.jittor._flags import enable_grad, flag_scope, flags, no_grad
from varjit.jittor._function import Function
from varjit.jittor._maths import einsum
from varjit.jittor._meta import (
    broadcast,
    broadcast_var,
    index,
    reindex,
    reindex_reduce,
    reindex_var,
)
from varjit.jittor._module import Module, make_module
from varjit.jittor._reductions import (
    all,
    any,
    arg_reduce,
    argmax,
    argmin,
    argsort,
    cub_cumsum,
    cumprod,
    cumsum,
    max,
    mean,
    min,
    norm,
    prod,
    reduce,
    reduce_bitwise_and,
    reduce_bitwise_or,
    reduce_bitwise_xor,
    reduce_logical_xor,
    std,
    sum,
    var,
)
from varjit.jittor._runtime import (
    clean,
    fetch_sync,
    is_var,
    set_global_seed,
    set_seed,
    sync,
    sync_all,
)
from varjit.jittor._sampling import normal, randint_like, randperm
from varjit.jittor._shapes import (
    concat,
    flatten,
    flip,
    getitem,
    matmul,
    permute,
    reshape,
    setitem,
    split,
    squeeze,
    stack,
    transpose,
    unsqueeze,
    where,
)
from varjit.jittor._types import NanoString, NanoVector, finfo, iinfo
from varjit.jittor._var import Var

# Jittor's other spellings.
arcsin, arccos, arctan, arcsinh, arccosh, arctanh = asin, acos, atan, asinh, acosh, atanh
sub, mul, div = subtract, multiply, divide
reduce_add = sum
reduce_multiply = product = prod
reduce_maximum, reduce_minimum = max, min
reduce_logical_and = all_ = all
reduce_logical_or = any_ = any
cat, view, bmm, index_var, empty = concat, reshape, matmul, index, zeros
clone, detach, size, type_as = Var.clone, Var.detach, Var.size, Var.type_as
gc, seed = clean, set_seed
dtype = NanoString
contrib = core = misc = ops = _sys.modules[__name__]
_sys.modules.update({f"{__name__}.{name}": misc for name in ("contrib", "core", "misc", "ops")})
pool = _sys.modules[f"{__name__}.pool"] = nn

bool = NanoString("bool")
int8 = NanoString("int8")
int16 = NanoString("int16")
int32 = int = NanoString("int32")
int64 = NanoString("int64")
uint8 = NanoString("uint8")
uint16 = NanoString("uint16")
uint32 = NanoString("uint32")
uint64 = NanoString("uint64")
float16 = half = NanoString("float16")
bfloat16 = NanoString("bfloat16")
float32 = float = NanoString("float32")
float64 = double = NanoString("float64")

_methods.install()
scatter_, index_add_, index_fill_ = (
    vars(Var)[f"{name}_"] for name in ("scatter", "index_add", "index_fill")
)

if TYPE_CHECKING:
    from varjit.jittor._arranging import *
    from varjit.jittor._indexing import *
    from varjit.jittor._maths import *
    from varjit.jittor._sampling import *

    has_cuda = compiler.has_cuda
else:
    globals().update(_table.ROWS)

    def __getattr__(name: str) -> object:
        # Asked for late, so that importing starts no GPU.
        if name == "has_cuda":
            return compiler.has_cuda
        raise _missing.missing_name(name)
