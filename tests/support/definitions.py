"""Ops by their definitions, in NumPy."""

import numpy as np
from scipy.special import softmax


def rms_norm(x, weight=1, eps=1e-5):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + x.dtype.type(eps)) * weight


def sinkhorn(logits, iters=20, eps=1e-6, seed=None):
    """The value in float64; with a seed, also its gradient."""
    start = softmax(logits.astype(np.float64), -1)
    m = start + eps
    steps = []
    for axis in [-2] + [-1, -2] * (iters - 1):
        divisor = m.sum(axis, keepdims=True) + eps
        m = m / divisor
        steps.append((axis, divisor, m))
    if seed is None:
        return m
    g = seed.astype(np.float64)
    for axis, divisor, out in reversed(steps):
        g = (g - (g * out).sum(axis, keepdims=True)) / divisor
    return m, start * (g - (g * start).sum(-1, keepdims=True))


def cumsum(x, axis, reverse=False, exclusive=False):
    if reverse:
        return np.flip(cumsum(np.flip(x, axis), axis, False, exclusive), axis)
    sums = np.cumulative_sum(x, axis=axis, include_initial=True)
    return np.delete(sums, -1 if exclusive else 0, axis)
