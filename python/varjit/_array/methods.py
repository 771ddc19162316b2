"""Gives Var the methods that are written in Python. _core.pyi has their types."""

import sys
from types import ModuleType

from varjit import _core, _interchange
from varjit._array import descriptive, in_place, manipulation, meta_ops, products, searching
from varjit._array.dtypes import API_VERSIONS
from varjit._core import Var
from varjit._text import brief
from varjit._types import ArrayLike


def _array_namespace(self: Var, /, *, api_version: str | None = None) -> ModuleType:
    """The varjit module, which is a namespace of the array API standard."""
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(
            f"__array_namespace__: api_version must be one of {API_VERSIONS}, got "
            f"{brief(api_version)}"
        )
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
    "fill": _fill,
    "tobytes": _tobytes,
    "sort": _sort,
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
}


def install() -> None:
    for name, method in METHODS.items():
        setattr(Var, name, method)
    in_place.install()
