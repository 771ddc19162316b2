"""One NumPy-like spelling over PyTorch, JAX, varjit and NumPy. Each imports its library when made.

Reductions take (x, axes, keepdims). `put` gives an updated copy; `put_` and `add_` update in place
where the library can. Images are [batch, channel, row, column], and `conv` is depthwise.
NumPy lacks `conv2d`, `cross_entropy`, `grouped` and `scaled`, which only the products use. JAX
lacks `grouped`.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

SHARED = "exp log tanh sqrt abs sign where sin cos maximum minimum clip einsum floor".split()
SPECIAL = "sigmoid erf rsqrt".split()  # which NumPy lacks


def _put(x: Any, key: Any, value: Any) -> Any:
    x[key] = value
    return x


def _add(x: Any, key: Any, value: Any) -> Any:
    x[key] += value
    return x


def _with_pullback(vjp: Callable[..., Any]) -> Callable[..., Any]:
    def both(f, args, seed):
        out, pull = vjp(f, *args)
        return (out, *pull(seed))

    return both


def _like_numpy(xp: Any, **others: Any) -> SimpleNamespace:
    def reduction(f):
        return lambda x, axes=None, keep=False: f(x, axis=axes, keepdims=keep)

    names = {name: getattr(xp, name) for name in [*SHARED, "pad", "arange"]}
    names |= {name: reduction(getattr(xp, name)) for name in ("sum", "mean", "max", "min")}
    names.update(
        cast=lambda x, dtype: x.astype(getattr(xp, dtype)),
        permute=xp.transpose,
        cat=lambda xs, axis: xp.concatenate(xs, axis=axis),
        stack=lambda xs, axis: xp.stack(xs, axis=axis),
        roll=lambda x, shift, axis: xp.roll(x, shift, axis=axis),
        repeat=lambda x, count, axis: xp.repeat(x, count, axis=axis),
        cumsum=lambda x, axis: xp.cumsum(x, axis=axis),
        along=lambda x, index, axis: xp.take_along_axis(x, index, axis=axis),
        put=lambda x, key, value: _put(xp.copy(x), key, value),
        put_=_put,
        add_=_add,
    )
    return SimpleNamespace(**(names | others))


def for_varjit() -> SimpleNamespace:
    import varjit as vj

    return _like_numpy(
        vj,
        **{name: getattr(vj, name) for name in [*SPECIAL, "softmax", "log_softmax", "logsumexp"]},
        vjp=_with_pullback(vj.vjp),
        conv=lambda x, w, s, p: vj.nn.conv2d(x, w, stride=s, padding=p, groups=x.shape[1]),
        conv2d=lambda x, w, s, p: vj.nn.conv2d(x, w, stride=s, padding=p),
        cross_entropy=vj.nn.cross_entropy,
        grouped=vj.grouped_matmul,
        scaled=vj.scaled_matmul,
        max_pool=vj.nn.max_pool2d,
        avg_pool=vj.nn.avg_pool2d,
    )


def for_jax() -> SimpleNamespace:
    import jax
    from jax import lax

    def pool(x, start, op, k, s, p):
        padding = [(0, 0), (0, 0), (p, p), (p, p)]
        return lax.reduce_window(x, start, op, (1, 1, k, k), (1, 1, s, s), padding)

    def put(x, key, value):
        return x.at[key].set(value)

    def cross_entropy(logits, targets):
        logs = jax.nn.log_softmax(logits.astype("float32"))
        return -jax.numpy.take_along_axis(logs, targets[:, None], 1).mean()

    def scaled(a, a_scale, b, b_scale):
        if a_scale.shape[1] == 1:
            y = jax.numpy.matmul(a, b, preferred_element_type="float32") * a_scale * b_scale
            return y.astype("bfloat16")
        a = a.astype("float32") * a_scale.repeat(128, 1)
        b = b.astype("float32") * b_scale.repeat(128, 0).repeat(128, 1)
        return a.astype("bfloat16") @ b.astype("bfloat16")

    return _like_numpy(
        jax.numpy,
        sigmoid=jax.nn.sigmoid,
        erf=lax.erf,
        rsqrt=lax.rsqrt,
        softmax=jax.nn.softmax,
        log_softmax=jax.nn.log_softmax,
        logsumexp=jax.nn.logsumexp,
        vjp=_with_pullback(jax.vjp),
        put=put,
        put_=put,
        add_=lambda x, key, value: x.at[key].add(value),
        conv=lambda x, w, s, p: lax.conv_general_dilated(
            x, w, (s, s), [(p, p)] * 2, feature_group_count=x.shape[1]
        ),
        conv2d=lambda x, w, s, p: lax.conv_general_dilated(x, w, (s, s), [(p, p)] * 2),
        cross_entropy=cross_entropy,
        scaled=scaled,
        max_pool=lambda x, k, s, p: pool(x, -float("inf"), lax.max, k, s, p),
        avg_pool=lambda x, k, s, p: pool(x, 0.0, lax.add, k, s, p) / (k * k),
    )


def for_torch(device: str) -> SimpleNamespace:
    import torch

    functional = torch.nn.functional
    traceable_vjp = _with_pullback(torch.func.vjp)

    def vjp(f, args, seed):
        if torch.compiler.is_compiling():
            return traceable_vjp(f, args, seed)
        args = [x.detach().requires_grad_() for x in args]
        out = f(*args)
        return (out.detach(), *torch.autograd.grad(out, args, seed))

    def pad(x, widths, mode="constant"):
        flat = [width for pair in reversed(widths) for width in pair]
        if mode == "constant":
            return functional.pad(x, flat)
        # It has the other modes only for the last axes, and programs use them for the last two.
        return functional.pad(x, flat[:4], "replicate" if mode == "edge" else mode)

    same = [
        *SHARED,
        *SPECIAL,
        *"softmax log_softmax logsumexp cumsum permute cat stack roll".split(),
    ]
    return SimpleNamespace(
        **{name: getattr(torch, name) for name in same},
        sum=lambda x, axes=None, keep=False: x.sum(axes, keepdim=keep),
        mean=lambda x, axes=None, keep=False: x.mean(axes, keepdim=keep),
        max=lambda x, axes, keep=False: x.amax(axes, keepdim=keep),
        min=lambda x, axes, keep=False: x.amin(axes, keepdim=keep),
        cast=lambda x, dtype: x.to(getattr(torch, dtype)),
        arange=lambda n: torch.arange(n, device=device),
        repeat=lambda x, count, axis: x.repeat_interleave(count, dim=axis),
        along=lambda x, index, axis: torch.gather(x, axis, index),
        pad=pad,
        vjp=vjp,
        put=lambda x, key, value: _put(x.clone(), key, value),
        put_=_put,
        add_=_add,
        conv=lambda x, w, s, p: functional.conv2d(x, w, None, s, p, 1, x.shape[1]),
        conv2d=lambda x, w, s, p: functional.conv2d(x, w, None, s, p),
        cross_entropy=lambda logits, targets: functional.cross_entropy(logits.float(), targets),
        grouped=lambda x, w, ends: torch._grouped_mm(x, w, ends),
        scaled=lambda a, a_scale, b, b_scale: torch._scaled_mm(
            a, b, a_scale, b_scale, out_dtype=torch.bfloat16
        ),
        max_pool=lambda x, k, s, p: functional.max_pool2d(x, k, s, p),
        avg_pool=lambda x, k, s, p: functional.avg_pool2d(x, k, s, p),
    )


def for_numpy(floats: str) -> SimpleNamespace:
    """Has no gradients. `floats` stands in for float32 and for bfloat16, which NumPy lacks."""
    import ml_dtypes
    import numpy as np
    from scipy import special

    def cast(x, dtype):
        dtype = floats if dtype in ("float32", "bfloat16") else getattr(ml_dtypes, dtype, dtype)
        return x.astype(dtype, copy=False)

    def taps(x, k, s, p, fill=0.0):
        x = np.pad(x, [(0, 0), (0, 0), (p, p), (p, p)], constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(x, (k, k), (2, 3))[:, :, ::s, ::s]
        return [windows[..., i, j] for i, j in np.ndindex(k, k)]

    def conv(x, w, s, p):
        columns = w.reshape(len(w), -1).T[:, :, None, None]
        return sum(map(np.multiply, taps(x, w.shape[-1], s, p), columns))

    return _like_numpy(
        np,
        sigmoid=special.expit,
        erf=special.erf,
        rsqrt=lambda x: 1 / np.sqrt(x),
        softmax=special.softmax,
        log_softmax=special.log_softmax,
        logsumexp=special.logsumexp,
        cast=cast,
        conv=conv,
        max_pool=lambda x, *window: functools.reduce(np.maximum, taps(x, *window, -np.inf)),
        avg_pool=lambda x, k, s, p: sum(taps(x, k, s, p)) / (k * k),
    )
