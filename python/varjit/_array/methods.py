"""Gives Var the methods that are written in Python. _core.pyi has their types."""

import sys
from types import ModuleType

from varjit import _core, _interchange
from varjit._array import descriptive, manipulation, meta_ops, products, searching
from varjit._array.dtypes import API_VERSIONS
from varjit._array.in_place import ASSIGN, MARK, SETITEM, in_place
from varjit._core import Var
from varjit._text import check_choice
from varjit._types import ArrayLike


def _array_namespace(self: Var, /, *, api_version: str | None = None) -> ModuleType:
    """The varjit module, which is a namespace of the array API standard."""
    if api_version is not None:
        check_choice("__array_namespace__", "api_version", api_version, API_VERSIONS)
    return sys.modules["varjit"]


def _sort(self: Var, axis: int = -1, *, descending: bool = False) -> None:
    """Sorts in place, as in NumPy. `vj.sort` returns a new Var."""
    self.assign(_core.sort(self, _core._axis("sort", axis, self.ndim), descending=descending))


def _tobytes(self: Var) -> bytes:
    """The elements, in row-major order."""
    return self.numpy().tobytes()


def _fill(self: Var, value: ArrayLike) -> None:
    """Sets every element, in place."""
    self.assign(value)


_mark = vars(Var)["requires_grad"]

METHODS = {
    "__array_namespace__": _array_namespace,
    "__cuda_array_interface__": property(_interchange.cuda_array_interface),
    "__array_ufunc__": _interchange.array_ufunc,
    "__reduce__": _interchange.reduce,
    "__repr__": _interchange.represent,
    "__contains__": lambda x, value: bool(_core.equal(x, value).any()),
    "__divmod__": lambda x, y: (x // y, x % y),
    "__rdivmod__": lambda x, y: (y // x, y % x),
    "__round__": vars(Var)["round"],
    "itemsize": property(lambda x: x.dtype.itemsize, doc="The bytes of an element."),
    "nbytes": property(lambda x: x.size * x.dtype.itemsize, doc="The bytes of all elements."),
    "conjugate": vars(Var)["conj"],
    "ravel": vars(Var)["flatten"],
    "tobytes": _tobytes,
    "diagonal": manipulation.diagonal,
    "flip": manipulation.flip,
    "repeat": manipulation.repeat,
    "roll": manipulation.roll,
    "broadcast": meta_ops.broadcast,
    "index": meta_ops.index,
    "dot": products.dot,
    "norm": products.norm,
    "trace": products.trace,
    "nonzero": searching.nonzero,
    "topk": searching.topk,
    "median": descriptive.median,
    "fill": in_place("fill", ASSIGN)(_fill),
    "sort": in_place("sort", "Write x[key] = vj.sort(x[key])")(_sort),
    "__setitem__": in_place("setitem", SETITEM)(Var.__setitem__),
    # This method returns its Var, so calling it on a new temporary loses nothing.
    "assign": in_place("assign", ASSIGN, _core._is_part)(Var.assign),
    "requires_grad": property(
        _mark.fget, in_place("requires_grad", MARK)(_mark.fset), doc=_mark.__doc__
    ),
}


def install() -> None:
    for name, method in METHODS.items():
        setattr(Var, name, method)
