"""Var's methods that come from tables: the rows, initialisers, and the updates in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from varjit._array.in_place import ASSIGN, in_place
from varjit.jittor import _arranging, _creation, _indexing, _maths, _sampling, init, nn  # noqa: F401
from varjit.jittor._flags import flags
from varjit.jittor._table import ROWS, Row
from varjit.jittor._types import NanoVector
from varjit.jittor._var import Var

_UPDATED = """
    abs add ceil clamp cos div divide erf erfinv exp floor index_add index_fill log masked_fill
    maximum minimum mul multiply negative pow round rsqrt scatter sigmoid sin sqr sqrt squeeze sub
    subtract t tanh tril triu unsqueeze
"""
_OF_NN = "softmax log_softmax log_sigmoid logsumexp"


def _cuda(x: Var) -> Var:
    flags.use_cuda = 1
    return x


def _to(x: Var, where: Any = None, *, dtype: Any = None, device: Any = None) -> Var:
    if isinstance(where, str) and where.startswith(("cpu", "cuda")):
        where, device = None, where
    if device is not None:
        flags.use_cuda = int(str(device).startswith("cuda"))
    return _creation.array(x, dtype if where is None else where)


def _new(x: Var, *given: Any) -> Var:
    is_data = len(given) == 1 and not isinstance(given[0], int | NanoVector)
    return _creation.array(given[0], x.dtype) if is_data else _creation.zeros(*given, dtype=x.dtype)


_OTHERS: dict[str, tuple[Row, str]] = {
    "new": (_new, "Zeros of the sizes given, or the data given, in this dtype."),
    "new_zeros": (lambda x, size: _creation.full(size, 0, x.dtype), "Zeros of this dtype."),
    "new_empty": (lambda x, size: _creation.full(size, 0, x.dtype), "Zeros of this dtype."),
    "new_ones": (lambda x, size: _creation.full(size, 1, x.dtype), "Ones of this dtype."),
    "new_full": (lambda x, size, val: _creation.full(size, val, x.dtype), "`full` of this dtype."),
    "peek": (lambda x: f"{x.dtype}{x.shape}", "The dtype and shape, as text."),
    "cpu": (lambda x: x.clone(), "`clone`. A Var moves to wherever an op runs."),
    "cuda": (_cuda, "Sets flags.use_cuda, and returns this Var."),
    "to": (_to, "Casts to a dtype. A device sets flags.use_cuda."),
    "opt_grad": (lambda v, opt: opt.find_grad(v), "opt.find_grad of this Var."),
    "__contains__": (lambda x, key: bool((x == key).any()), "Whether an element equals `key`."),
}


def _updating(name: str) -> Callable[..., Var]:
    f = getattr(Var, name)

    def update(x: Var, *args: Any, **kwargs: Any) -> Var:
        x._update(f(x, *args, **kwargs))
        return x

    update.__name__ = update.__qualname__ = f"{name}_"
    update.__doc__ = f"`{name}`, in place."
    return in_place(f"{name}_", ASSIGN, Var._is_part)(update)


def install() -> None:
    methods = ROWS | {name: getattr(nn, name) for name in _OF_NN.split()}
    methods |= {name: f for name, f in vars(init).items() if name[0] != "_" and name[-1] == "_"}
    for name, (f, doc) in _OTHERS.items():
        f.__name__, f.__qualname__, f.__doc__, methods[name] = name, name, doc, f
    for name, f in methods.items():
        setattr(Var, name, f)
    for name in _UPDATED.split():
        setattr(Var, f"{name}_", _updating(name))
