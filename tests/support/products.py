"""The epilogues and prologues of matrix products, and operands that keep them exact."""

import functools
from typing import NamedTuple

import ml_dtypes
import numpy as np

BF16, F16, F32 = ml_dtypes.bfloat16, np.float16, np.float32


class Operands(NamedTuple):
    """Beside the product `p`, in its dtype."""

    bias: object  # for each column
    scale: object  # for each row
    full: object


def columns_of(x):
    return x.reshape(-1, x.shape[-1])


# Each is a function of NumPy or varjit, the product and the Operands. On small whole numbers, none
# rounds.
EPILOGUES = {
    "none": lambda xp, p, o: [p],
    "bias": lambda xp, p, o: [xp.maximum(p + o.bias, 0)],
    "operands": lambda xp, p, o: [p * o.scale + o.bias - o.full],
    "kept": lambda xp, p, o: [p, p * o.full],
    "outputs": lambda xp, p, o: [h := p.astype(F32) + o.bias, h > 0, h.astype(np.int16)],
    "positions": lambda xp, p, o: [
        xp.where(xp.arange(p.shape[-2])[:, None] >= xp.arange(p.shape[-1]), p, -1)
    ],
    "padded": lambda xp, p, o: [p + xp.roll(o.full, 1, -2)],
    "bias_gradient": lambda xp, p, o: [g := p * o.full, columns_of(g.astype(F32)).sum(0)],
    "extremes": lambda xp, p, o: [(h := columns_of(p.astype(F32) + o.scale)).max(0), h.min(0)],
    "amax": lambda xp, p, o: [h := p.astype(F32) - o.bias, xp.abs(h).max() * 2, h.sum()],
}
# These total the rows of a lone matrix.
ROW_EPILOGUES = {
    "nearest": lambda xp, p, o: [(o.bias - 2 * p.astype(F32)).min(-1)],
    "argmax": lambda xp, p, o: [(p.astype(F32) * o.scale + o.bias).argmax(-1)],
    "moments": lambda xp, p, o: [(h := p.astype(F32)).sum(-1) + 1, (h * h).sum(-1)],
}


def _nibbles(xp, draw, shape, dtype, word, axis):
    """Numbers of 4 bits that are packed along an axis, with a scale for each 8."""
    count, axis = 2 * np.dtype(word).itemsize, axis % len(shape)
    before, size, after = shape[:axis], -(-shape[axis] // 8), shape[axis + 1 :]
    words = draw((*before, size * 8 // count, *after), word)
    parts = xp.stack([(words >> 4 * i) & 15 for i in range(count)], axis + 1)
    groups = parts.reshape((*before, size, 8, *after)).astype(F32) - 8
    whole = (groups * draw((*before, size, 1, *after), F32)).astype(dtype)
    return whole.reshape((*before, -1, *after))[(slice(None),) * axis + (slice(shape[axis]),)]


def _gathered(xp, draw, shape, dtype):
    return draw((37, shape[-1]), dtype)[draw(shape[:-1], np.int32) % 37]


def _heads(xp, draw, shape, dtype):
    """The last axis of a batch lies between the lines, so two axes of it have two strides."""
    if len(shape) == 2:
        return draw(shape[::-1], dtype).T * 1
    return draw((*shape[:-3], shape[-2], shape[-3], shape[-1]), dtype).swapaxes(-2, -3)


# Each is a function of NumPy or varjit, `draw` as below, and the shape and dtype of some matrices.
PROLOGUES = {
    "cast": lambda xp, draw, s, dtype: draw(s, F32).astype(dtype),
    "scaled": lambda xp, draw, s, dtype: draw(s, dtype) * draw(s[-1:], dtype),
    "gathered": _gathered,
    "heads": _heads,
    "padded": lambda xp, draw, s, dtype: xp.concatenate(
        [draw((*s[:-1], 16), dtype), -draw((*s[:-1], s[-1] - 16), dtype)], -1
    ),
}
# A sum of these is too large to be exact in bfloat16.
QUANTISED = {
    "int8": lambda xp, draw, s, dtype: (
        draw(s, np.int8).astype(F32) * draw((*s[:-1], 1), F32)
    ).astype(dtype),
    "uint8": lambda xp, draw, s, dtype: draw(s, np.uint8).astype(dtype) - draw(s[-1:], dtype) - 128,
    "int4": functools.partial(_nibbles, word=np.int32, axis=-1),
    "int4_bytes": functools.partial(_nibbles, word=np.uint8, axis=-1),
    "int4_down": functools.partial(_nibbles, word=np.int32, axis=-2),
}


def _convolution(vj, draw, dtype, gradient=False):
    x, w = (
        draw(s, dtype).permute((0, 4, 1, 2, 3)) for s in ((8, 8, 16, 16, 256), (256, 3, 3, 3, 256))
    )
    y = vj.nn.conv3d(x, w, padding=1)
    return vj.grad(y, w, x) if gradient else vj.maximum(y, 0)


def _transposed(vj, draw, dtype, channels=256):
    x, w = draw((8, channels, 8, 16, 16), dtype), draw((channels, 256, 3, 3, 3), dtype)
    return vj.maximum(vj.nn.conv_transpose3d(x, w, stride=2), 0)


def _grouped(vj, draw, dtype, gradient=False):
    x, w = draw((4096, 512), dtype), draw((8, 512, 512), dtype)
    y = vj.grouped_matmul(x, w, draw((8,), "int32"))
    return vj.grad(y, w, x) if gradient else y + x


def _fp8_blocks(vj, draw, _):
    a, b = draw((4096, 512), "float8_e4m3fn"), draw((4096, 512), "float8_e5m2").T
    return vj.scaled_matmul(a, draw((4096, 4), F32), b, draw((4, 32), F32))


# Each is a function of varjit, `draw` as below and a dtype, with one product that no library has.
OTHER_PRODUCTS = {
    "convolution": _convolution,
    "weight_gradient": functools.partial(_convolution, gradient=True),
    "transposed": _transposed,
    "half_boxes": functools.partial(_transposed, channels=96),
    "grouped": _grouped,
    "grouped_gradient": functools.partial(_grouped, gradient=True),
    "fp8_blocks": _fp8_blocks,
}


class Product(NamedTuple):
    m: int = 640
    n: int = 520
    k: int = 200
    batch: tuple = ()
    transposed: tuple = (False, False)  # in memory
    shared: bool = False  # one left matrix serves the whole batch
    dtype: object = BF16
    result: object = None
    prologues: tuple = (None, None)  # by name
    paired: bool = False  # the full operand is a second product of the left matrices

    def arrays(self, xp, draw):
        """The product and the Operands. `draw(shape, dtype)` gives an array of `xp`."""

        def matrices(batch, rows, columns, side):
            lines, length = (columns, rows) if self.transposed[side] else (rows, columns)
            if name := self.prologues[side]:
                x = (PROLOGUES | QUANTISED)[name](xp, draw, (*batch, lines, length), self.dtype)
            else:
                x = draw((*batch, lines, -(-length // 8) * 8), self.dtype)[..., :length]
            return x.swapaxes(-1, -2) if self.transposed[side] else x

        def product():
            b = matrices(self.batch, self.k, self.n, 1)
            return a.astype(float) @ b.astype(float) if xp is np else xp.matmul(a, b, dtype=result)

        result = self.result or self.dtype
        a = matrices(() if self.shared else self.batch, self.m, self.k, 0)
        p, bias, scale = product(), draw((self.n,), result), draw((self.m, 1), result)
        return p, Operands(bias, scale, product() if self.paired else draw(p.shape, result))


class NormedProduct(NamedTuple):
    """Its left operand takes two reductions of each `group` of a sum, as a layer norm does.

    Both are taken modulo a small number, so that they differ from row to row.
    """

    m: int = 2
    n: int = 1056
    k: int = 1056
    transposed: bool = False  # the weights, in memory
    group: int = 0  # or whole rows
    weights: object = None  # by name

    def arrays(self, xp, draw):
        """The norm's input and result, and a function that multiplies by new weights."""

        def times(a, factor=None):
            shape = (self.n, self.k) if self.transposed else (self.k, self.n)
            b = (
                QUANTISED[self.weights](xp, draw, shape, BF16)
                if self.weights
                else draw(shape, BF16)
            )
            b = b.T if self.transposed else b
            b = b if factor is None else b * factor.astype(BF16)
            return a.astype(float) @ b.astype(float) if xp is np else xp.matmul(a, b, dtype=F32)

        x = draw((self.m, self.k), BF16) + draw((self.m, self.k), BF16)
        h = x.astype(F32).reshape((self.m, -1, self.group or self.k))
        h = h - h.sum(-1, keepdims=True) % 3
        h = h + (h * xp.arange(h.shape[-1]).astype(F32)).max(-1, keepdims=True) % 4
        h = h.reshape(x.shape) * draw((self.k,), F32)
        return x, h.astype(BF16), times


# Each is a function of NumPy or varjit, and those three.
NORMED = {
    "alone": lambda xp, x, h, times: [xp.maximum(times(h), 0)],
    "residual": lambda xp, x, h, times: [times(h), x],
    "kept": lambda xp, x, h, times: [times(h) + 1, h, h.reshape((1, *h.shape))],
    "three_products": lambda xp, x, h, times: [times(h)[:, ::2] + i for i in range(3)],
    "gated": lambda xp, x, h, times: [xp.maximum(times(h), 0) * times(h)],
    "gated_and_kept": lambda xp, x, h, times: [times(h) * times(h), h],
    "in_epilogue": lambda xp, x, h, times: [times(h) + h, x],
    "in_weights": lambda xp, x, h, times: [times(h, h[0])],
    "used_first": lambda xp, x, h, times: [times(h) + xp.flip(h, -1).astype(F32).cumsum(-1)],
}
