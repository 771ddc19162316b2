"""Losses of the products of rows x (..., d) and classes w (classes, d), with targets t (...)."""

import varjit as vj
from varjit import nn


def logits(x, w):
    return (x * 0.25) @ w.T


def widened(x):
    return x if x.dtype == vj.float64 else x.astype("float32")


def picked(scores, t):
    return vj.take_along_axis(scores, t[..., None], -1)[..., 0]


def by_hand(x, w, t):
    s = widened(logits(x, w))
    return (vj.logsumexp(s, -1) - picked(s, t)).mean()


def classes_first(x, w, t):
    s = widened(w @ x.reshape((-1, x.shape[-1])).T)
    return (vj.logsumexp(s, 0) - vj.take_along_axis(s, t.reshape((1, -1)), 0)[0]).mean()


def both_axes(x, w, t):
    s = widened(logits(x, w)).reshape((-1, w.shape[0]))
    return nn.cross_entropy(s, t.reshape(-1)) + vj.logsumexp(s, 0).mean()


def paired(x, w, _):
    """A contrastive loss, in which each row belongs with the class of its number."""
    s = widened(logits(x, w))
    return vj.logsumexp(s, 0).mean() + (vj.logsumexp(s, 1) - 2 * s.diagonal()).mean()


LOSSES = {
    "library": lambda x, w, t: nn.cross_entropy(logits(x, w), t),
    "ignored": lambda x, w, t: nn.cross_entropy(logits(x, w), vj.where(t % 3 == 0, -100, t)),
    "bias": lambda x, w, t: nn.cross_entropy(logits(x, w) + w[:, 0], t),
    "capped": lambda x, w, t: nn.cross_entropy(30 * vj.tanh(widened(logits(x, w)) / 30), t),
    "by_hand": by_hand,
    "log_softmax": lambda x, w, t: -picked(vj.log_softmax(widened(logits(x, w))), t).mean(),
    "classes_first": classes_first,
    "both_axes": both_axes,
    "squared": lambda x, w, t: nn.cross_entropy(logits(x, w), t) ** 2,  # its seed needs the loss
}


def with_gradients(loss, x, w, t):
    y = loss(x, w, t)
    return [y, *vj.grad(y, [x, w])]


def descent(w):
    """A training step that updates w in place and returns the loss."""
    w.requires_grad = True

    def step(x, t):
        loss = LOSSES["library"](x, w, t)
        (slope,) = vj.grad(loss, [w])
        with vj.no_grad():
            w[...] = w - slope
        return loss

    return step
