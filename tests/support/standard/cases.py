"""For each function that is not elementwise, a strategy for calls that the standard allows."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.support.standard.compare import (
    ALL,
    BOOL,
    COMPLEX,
    FLOAT,
    INTEGER,
    NUMERIC,
    REAL,
    SIGNED,
    UNSIGNED,
)

CASES = {}
SIZES = st.sampled_from([3, 2, 4, 3, 2, 1, 5, 0])
KINDS = [
    "bool",
    "signed integer",
    "unsigned integer",
    "integral",
    "real floating",
    "complex floating",
    "numeric",
]


class Call(NamedTuple):
    args: tuple
    kwargs: dict


def call(*args, **kwargs):
    return Call(args, kwargs)


class Draw:
    """Draws the parts of a call on arrays of one dtype."""

    def __init__(self, draw, dtype, rank, empty):
        self.draw, self.dtype, self.rank, self.empty = draw, np.dtype(dtype), rank, empty

    def one(self, *choices):
        return self.draw(st.sampled_from(choices))

    def flag(self):
        return self.draw(st.booleans())

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def shape(self, least_rank=0, least_size=0):
        sizes = [self.one(3, 2, 4, 1, 5) for _ in range(max(self.rank, least_rank))]
        if sizes and self.empty:
            sizes[self.int(0, len(sizes) - 1)] = least_size
        return tuple(sizes)

    def array(self, shape=None, dtype=None, special=True):
        """Small numbers with many ties, so that float sums and products are exact in any order."""
        shape = self.shape() if shape is None else shape
        dtype = np.dtype(dtype or self.dtype)
        rng = np.random.default_rng(self.int(0, 999))
        if dtype.kind in "biu":
            ends = [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
            return np.asarray(rng.choice(np.array([0, 1, 2, 3, *ends], dtype), shape))
        numbers = [0, 1, 1, -1, -1, 2, -0.5]
        if special and self.flag():
            numbers += [math.nan, math.inf, -math.inf, -0.0]
        host = np.asarray(rng.choice(numbers, shape), dtype)
        if dtype.kind == "c":
            host.imag = rng.choice([0, 0, 1, -1], shape)
        return host

    def arithmetic(self, shape=None):
        """Which part of a complex sum or product is NaN depends on the order of operations."""
        return self.array(shape, special=self.dtype.kind != "c")

    def number(self):
        return self.array((), special=False).item()

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank):
        return self.draw(
            st.none()
            | hnp.valid_tuple_axes(rank)
            | (st.integers(-rank, rank - 1) if rank else st.none())
        )

    def indices(self, size, shape):
        rng = np.random.default_rng(self.int(0, 999))
        return rng.integers(-size, size, shape).astype(self.one(*SIGNED))

    def partner(self):
        """A dtype that the standard promotes with this one."""
        families = BOOL, SIGNED + UNSIGNED[:-1], UNSIGNED, FLOAT + COMPLEX
        return np.dtype(self.one(*next(f for f in families if self.dtype.name in f)))

    def broadcastable(self, count):
        return self.draw(
            hnp.mutually_broadcastable_shapes(
                num_shapes=count, max_dims=self.rank, min_side=int(not self.empty), max_side=3
            )
        ).input_shapes


def case(names, dtypes=ALL, ulps=0):
    def register(f):
        CASES.update(dict.fromkeys(names.split(), (f, dtypes, ulps)))

    return register


case("asarray")(
    lambda d: call(
        d.one(x := d.array(), x.tolist()), dtype=d.dtype, device=None, copy=d.one(None, True)
    )
)
case("from_dlpack")(lambda d: call(d.array(), device=None, copy=d.one(None, True, False)))
case("zeros ones empty")(lambda d: call(shape=d.shape(), dtype=d.dtype, device=None))
case("zeros_like ones_like empty_like")(
    lambda d: call(d.array(), dtype=d.one(None, d.partner()), device=None)
)
case("full")(lambda d: call(shape=d.shape(), fill_value=d.number(), dtype=d.dtype, device=None))
case("full_like")(lambda d: call(d.array(), fill_value=d.number(), dtype=None, device=None))
case("eye")(
    lambda d: call(d.draw(SIZES), d.one(None, 0, 4), k=d.int(-5, 5), dtype=d.dtype, device=None)
)
case("arange", REAL)(
    lambda d: call(
        d.int(0, 9),
        stop=d.one(None, 0, 7, 20),
        step=d.one(1, 3, *[-2, 0.25] * (d.dtype.kind == "f")),
        dtype=d.dtype,
        device=None,
    )
)
case("linspace", FLOAT + COMPLEX, 4)(
    lambda d: call(
        d.number(), d.number(), num=d.int(0, 9), dtype=d.dtype, device=None, endpoint=d.flag()
    )
)
case("meshgrid")(
    lambda d: call(*(d.array(d.shape(1)[:1]) for _ in range(d.rank)), indexing=d.one("xy", "ij"))
)
case("tril triu")(lambda d: call(d.array(d.shape(2)), k=d.int(-4, 4)))

case("broadcast_arrays")(lambda d: call(*map(d.array, d.broadcastable(3))))
case("broadcast_shapes", BOOL)(lambda d: call(*d.broadcastable(3)[: d.int(0, 3)]))
case("can_cast")(lambda d: call(d.one(d.dtype, d.array()), d.partner()))
case("finfo", FLOAT + COMPLEX)(lambda d: call(d.one(d.dtype, d.array())))
case("iinfo", INTEGER)(lambda d: call(d.one(d.dtype, d.array())))
case("isdtype")(
    lambda d: call(
        dtype=d.dtype, kind=d.one(d.one(*KINDS), d.partner(), (d.one(*KINDS), d.partner()))
    )
)
case("result_type")(
    lambda d: call(d.array(), d.partner(), *[d.dtype.type(1).item()][: d.int(0, 1)])
)

case("all any count_nonzero")(
    lambda d: call(x := d.array(), axis=d.axes(x.ndim), keepdims=d.flag())
)
case("max min", REAL)(
    lambda d: call(x := d.array(d.shape(0, 1)), axis=d.axes(x.ndim), keepdims=d.flag())
)
case("argmax argmin", REAL)(
    lambda d: call(
        x := d.array(d.shape(0, 1)), axis=d.one(None, *range(-x.ndim, x.ndim)), keepdims=d.flag()
    )
)
case("sum prod", NUMERIC)(
    lambda d: call(
        x := d.arithmetic(), axis=d.axes(x.ndim), dtype=d.one(None, d.dtype), keepdims=d.flag()
    )
)
case("mean", FLOAT + COMPLEX, 2)(
    lambda d: call(x := d.arithmetic(), axis=d.axes(x.ndim), keepdims=d.flag())
)
case("var std", FLOAT, 16)(
    lambda d: call(x := d.array(), axis=d.axes(x.ndim), correction=d.one(0, 0.5), keepdims=d.flag())
)
case("cumulative_sum cumulative_prod", NUMERIC)(
    lambda d: call(
        x := d.arithmetic(d.shape(1)),
        axis=d.one(d.axis(x.ndim), *[None] * (x.ndim == 1)),
        dtype=d.one(None, d.dtype),
        include_initial=d.flag(),
    )
)

case("flip")(lambda d: call(x := d.array(), axis=d.axes(x.ndim)))
case("unstack")(lambda d: call(x := d.array(d.shape(1)), axis=d.axis(x.ndim)))
case("matrix_transpose")(lambda d: call(d.array(d.shape(2))))
case("permute_dims")(
    lambda d: call(x := d.array(), axes=tuple(d.draw(st.permutations(range(x.ndim)))))
)
case("reshape")(
    lambda d: call(
        x := d.array(), shape=d.one((-1,), x.shape[::-1], (1, x.size)), copy=d.one(None, True)
    )
)
case("tile")(lambda d: call(d.array(), tuple(d.int(0, 3) for _ in range(d.int(0, 3)))))
case("stack")(
    lambda d: call([x := d.array(), d.array(x.shape, d.partner())], axis=d.axis(x.ndim + 1))
)
case("sort argsort", REAL)(
    lambda d: call(x := d.array(d.shape(1)), axis=d.axis(x.ndim), descending=d.flag(), stable=True)
)
case("nonzero")(lambda d: call(d.array(d.shape(1))))
case("unique_all unique_counts unique_inverse unique_values")(lambda d: call(d.arithmetic()))
case("clip", REAL)(
    lambda d: call(
        x := d.array(),
        min=d.one(None, 0, np.minimum(d.array(x.shape[1:]), 1)[...]),
        max=d.one(None, 2),
    )
)


@case("astype")
def _(d):
    to = np.dtype(d.one(*(COMPLEX if d.dtype.kind == "c" else ALL)))
    x = d.array()
    if d.dtype.kind == "f" and to.kind in "iu":  # the standard leaves the rest open
        x = abs(d.array(special=False))[...]
    return call(x, to, copy=d.flag(), device=None)


@case("broadcast_to")
def _(d):
    own, other = d.broadcastable(2)
    return call(d.array(own), shape=np.broadcast_shapes(own, other))


@case("where")
def _(d):
    mask, first, second = d.broadcastable(3)
    return call(
        d.array(mask, "bool"),
        *d.draw(st.permutations([d.array(first), d.one(d.array(second, d.partner()), d.number())])),
    )


@case("concat")
def _(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    other = list(shape)
    other[axis] = d.draw(SIZES)
    return call([d.array(shape), d.array(other, d.partner())], axis=d.one(axis, None))


@case("expand_dims")
def _(d):
    x = d.array()
    return call(
        x,
        axis=d.one(
            d.axis(x.ndim + 1), d.draw(hnp.valid_tuple_axes(x.ndim + 2, min_size=2, max_size=2))
        ),
    )


@case("squeeze")
def _(d):
    return call(d.array((1, *d.shape(), 1)), axis=d.one(0, -1, (0, -1), ()))


@case("moveaxis")
def _(d):
    x = d.array()
    count = d.int(0, x.ndim)
    axes = hnp.valid_tuple_axes(x.ndim, min_size=count, max_size=count)
    return call(x, d.draw(axes), d.draw(axes))


@case("roll")
def _(d):
    x = d.array(d.shape(1))
    axis = d.axes(x.ndim)
    shift = (
        tuple(d.int(-9, 9) for _ in axis) if isinstance(axis, tuple) and d.flag() else d.int(-9, 9)
    )
    return call(x, shift=shift, axis=axis)


@case("repeat")
def _(d):
    x = d.array()
    axis = d.one(None, *range(-x.ndim, x.ndim))
    size = x.size if axis is None else x.shape[axis]
    counts = abs(d.indices(3, d.one(size, 1)))
    return call(x, d.one(counts, d.int(0, 3)), axis=axis)


@case("take")
def _(d):
    x = d.array(d.shape(1, 1))
    axis = d.axis(x.ndim)
    return call(
        x, d.indices(x.shape[axis], d.draw(SIZES)), axis=d.one(axis, *[None] * (x.ndim == 1))
    )


@case("take_along_axis")
def _(d):
    x = d.array(d.shape(1, 1))
    axis = d.axis(x.ndim)
    shape = [d.one(1, size) if size > 1 else 2 for size in x.shape]
    shape[axis] = d.draw(SIZES)
    return call(x, d.indices(x.shape[axis], shape), axis=axis)


@case("searchsorted", REAL)
def _(d):
    x = d.array((d.draw(SIZES),))
    sorter = d.one(None, np.argsort(x))
    return call(
        np.sort(x) if sorter is None else x,
        d.one(d.array(), d.number()),
        side=d.one("left", "right"),
        sorter=sorter,
    )


@case("isin", INTEGER)
def _(d):
    return call(
        d.one(d.array(), 3),
        d.array(d.one((), (0,), (2,), (7, 6)), d.partner()),
        invert=d.flag(),
    )


@case("diff", NUMERIC)
def _(d):
    x = d.arithmetic(d.shape(1))
    return call(
        x, axis=d.axis(x.ndim), n=d.int(0, 3), prepend=d.one(None, x), append=d.one(None, x)
    )


@case("matmul", NUMERIC)
def _(d):
    left, right = d.broadcastable(2)
    k = d.shape(1)[0]
    shapes = d.one((k,), (*left, d.draw(SIZES), k)), d.one((k,), (*right, k, d.draw(SIZES)))
    return call(*map(d.arithmetic, shapes))


@case("tensordot", NUMERIC)
def _(d):
    shape = d.shape()
    count = d.int(0, len(shape))
    x = d.arithmetic(shape)
    if d.flag():
        return call(x, d.arithmetic((*shape[len(shape) - count :], 2)), axes=count)
    axes = d.draw(st.permutations(range(len(shape))))[:count]
    return call(
        x, d.arithmetic((2, *(shape[a] for a in axes))), axes=(axes, list(range(-count, 0)))
    )


@case("vecdot", NUMERIC)
def _(d):
    shape = d.shape(1)
    axis = d.int(-len(shape), -1)
    return call(d.arithmetic(shape), d.arithmetic(shape[axis:]), axis=axis)
