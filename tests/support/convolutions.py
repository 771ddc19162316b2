"""Convolutional layers, and their values as a sum over the taps in float64."""

from typing import NamedTuple

import numpy as np

import varjit as vj
from tests.support import wide
from varjit import nn

FORWARD = {1: nn.conv1d, 2: nn.conv2d, 3: nn.conv3d}
TRANSPOSED = {1: nn.conv_transpose1d, 2: nn.conv_transpose2d, 3: nn.conv_transpose3d}


def channels_last(host):
    x = vj.moveaxis(vj.asarray(np.ascontiguousarray(np.moveaxis(host, 1, -1))), -1, 1)
    vj.eval(x)
    return x


class Layer(NamedTuple):
    x: tuple  # shapes
    weight: tuple
    stride: tuple
    padding: tuple
    dilation: tuple

    @classmethod
    def of(cls, x, weight, stride=1, padding=0, dilation=1):
        options = (np.broadcast_to(n, len(x) - 2).tolist() for n in (stride, padding, dilation))
        return cls(x, weight, *map(tuple, options))

    @classmethod
    def random(cls, rng):
        rank = rng.integers(1, 4)
        groups, channels, filters = rng.choice([1, 1, 2, 3]), *rng.choice([1, 2, 3, 17, 70], 2)
        taps, stride, padding, dilation = (rng.integers(1, n, rank) for n in (5, 4, 5, 3))
        least = np.maximum((taps - 1) * dilation + 3 - 2 * padding, 1)
        sizes = (
            least + rng.integers(0, (1500, 40, 8)[rank - 1], rank) * rng.integers(0, 4, rank) // 3
        )
        x = np.array([rng.choice([1, 2, 3, 17]), groups * channels, *sizes])
        weight = np.array([groups * filters, channels, *taps])
        return cls.of(tuple(x.tolist()), tuple(weight.tolist()), stride, padding - 1, dilation)

    @property
    def groups(self):
        return self.x[1] // self.weight[1]

    @property
    def room(self):
        """How far a window can move along each axis."""
        sizes, taps = np.array(self.x[2:]), np.array(self.weight[2:])
        return sizes + 2 * np.array(self.padding) - (taps - 1) * self.dilation - 1

    @property
    def y(self):
        return (self.x[0], self.weight[0], *(self.room // self.stride + 1).tolist())

    def forward(self, x, w, bias=None):
        options = self.stride, self.padding, self.dilation, self.groups
        return FORWARD[len(self.stride)](x, w, bias, *options)

    def transposed(self, y, w, bias=None):
        extra = (self.room % self.stride).tolist()
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return TRANSPOSED[len(self.stride)](y, w, bias, *options)

    def expected(self, x, w, y):
        """The derivative of sum(y * forward(x, w)) for each of the three."""
        x = np.pad(wide(x), [(0, 0), (0, 0), *((p, p) for p in self.padding)])
        w, y = wide(w), wide(y)
        for_x, for_w, for_y = map(np.zeros_like, (x, w, y))
        seeds = y.reshape(len(y), self.groups, len(w) // self.groups, -1)
        for tap in np.ndindex(w.shape[2:]):
            moves = zip(tap, self.dilation, self.stride, y.shape[2:], strict=True)
            at = (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in moves))
            taken = x[at].reshape(len(x), self.groups, w.shape[1], -1)
            filters = w[..., *tap].reshape(self.groups, -1, w.shape[1])
            for_y += (filters @ taken).reshape(y.shape)
            for_w[..., *tap] = (seeds @ taken.mT).sum(0).reshape(w.shape[:2])
            for_x[at] += (filters.mT @ seeds).reshape(x[at].shape)
        inside = (slice(p, p + n) for p, n in zip(self.padding, self.x[2:], strict=True))
        return for_x[..., *inside], for_w, for_y
