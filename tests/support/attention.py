"""Attention and its kin in plain ops, on arrays of shape (batch, heads, positions, features)."""

import math
from typing import NamedTuple

import numpy as np

import varjit as vj
from tests.support import bfloat16
from varjit import nn

INF = math.inf


class Given(NamedTuple):
    """What a variant may use. In the reference, every float is a float64."""

    q: vj.Var
    k: vj.Var
    v: vj.Var
    ids: vj.Var  # of documents, for each position
    lengths: vj.Var  # of each sequence's keys
    bias: vj.Var  # (heads, queries, keys)
    table: vj.Var  # a bias for each distance

    @property
    def wide(self):
        return self.bias.dtype

    @property
    def i(self):
        """The last query sees every key."""
        n, m = self.q.shape[2], self.k.shape[2]
        return vj.arange(max(m - n, 0), max(m, n), device=self.q.device)[:, None]

    @property
    def j(self):
        return vj.arange(self.k.shape[2], device=self.q.device)

    def by_group(self, x):
        return x.reshape((*self.k.shape[:2], -1, x.shape[-1]))

    def scores(self, dtype=None):
        s = vj.matmul(self.by_group(self.q), self.k.mT, dtype=dtype or self.wide)
        return s.reshape((*self.q.shape[:3], -1)) * self.q.shape[-1] ** -0.5

    def mix(self, weights):
        mixed = self.by_group(weights.astype(self.v.dtype)) @ self.v
        return mixed.reshape((*self.q.shape[:3], -1))

    def attend(self, seen, scores=None):
        return self.mix(
            vj.softmax(vj.where(seen, self.scores() if scores is None else scores, -INF))
        )


def by_hand(g):
    s = vj.where(g.j > g.i, -INF, g.scores())
    e = vj.exp(s - s.max(-1, keepdims=True))
    return g.mix(e / e.sum(-1, keepdims=True))


def normalised_last(g):
    s = g.scores()
    e = vj.exp(s - s.max(-1, keepdims=True).detach())
    return g.mix(e) / e.sum(-1, keepdims=True)


def documents(g):
    first = g.ids[g.i[:, 0], None]
    return g.attend((g.j <= g.i) & (first == g.ids[g.j]))


def einsum(g):
    q, k, v = (x.swapaxes(1, 2) for x in (g.by_group(g.q), g.k, g.v))
    weights = vj.softmax(vj.einsum("bqhd,bkhd->bkqh", q, k) * 0.125, 1)
    return vj.einsum("bkqh,bkhd->bqhd", weights, v)


def keys_first(g):
    weights = vj.softmax(g.k @ g.by_group(g.q).mT * 0.125, -2)
    return g.v.mT @ weights


def with_log_sum_exp(g):
    s = vj.where(g.j <= g.i, g.scores(), -INF)
    return g.mix(vj.softmax(s)) + vj.logsumexp(s, -1)[..., None]


def guarded(g):
    """Its shift falls once a row has passed its padding, whose scores are finite."""
    s = g.scores() + (g.j - g.i).astype(g.wide)
    s = vj.where((g.j >= 128) & (g.j <= g.i), s, -1e9)
    peak = s.max(-1, keepdims=True).detach()
    e = vj.exp(s - vj.where(peak < -1e8, 0, peak))
    return g.mix(e / (e.sum(-1, keepdims=True) + 1e-9))


def decayed(g):
    decay = vj.where(g.j <= g.i, vj.exp((g.j - g.i).astype(g.wide) / 50), 0)
    return g.mix(g.scores() * decay)


def normalised_relu(g):
    weights = vj.square(vj.relu(vj.where(g.j <= g.i, g.scores(), 0)))
    return g.mix(weights / (weights.sum(-1, keepdims=True) + 1))


def dropped(g):
    kept = (g.i * 7 + g.j * 13 + vj.arange(g.q.shape[1], device=g.q.device)[:, None, None]) % 5 != 0
    return g.mix(vj.where(kept, vj.softmax(g.scores()), 0) * 1.25)


def alibi(g):
    slopes = 0.5 ** vj.arange(1, g.q.shape[1] + 1, device=g.q.device).astype(g.wide)
    return g.attend(g.j <= g.i, g.scores() + slopes[:, None, None] * (g.j - g.i).astype(g.wide))


def with_sink(g):
    """Each head has one more logit, whose weight is dropped."""
    s = vj.where(g.j <= g.i, g.scores(), -INF)
    logits = vj.broadcast_to(g.table[: s.shape[1], None, None] + 2, (*s.shape[:3], 1))
    return g.mix(vj.softmax(vj.concat([s, logits], -1))[..., :-1])


def with_memory(g):
    """The first third of the keys are another array, and are never hidden."""
    first = g.k.shape[2] // 3
    memory, local = (g._replace(k=k).scores() for k in (g.k[:, :, :first], g.k[:, :, first:]))
    return g.mix(vj.softmax(vj.concat([memory, vj.where(g.j[first:] <= g.i, local, -INF)], -1)))


def differential(g):
    """Of two sequences' softmaxes. Any last one is left out."""
    pairs = g._replace(**{name: getattr(g, name)[: len(g.q) // 2 * 2] for name in "qkv"})
    maps = vj.softmax(vj.where(g.j <= g.i, pairs.scores(), -INF))
    maps = maps.reshape((-1, 2, *maps.shape[1:]))
    first = pairs._replace(**{name: getattr(pairs, name)[::2] for name in "qkv"})
    return first.mix(maps[:, 0] - g.table[0] * maps[:, 1])


def tempered(g):
    """With a scale for each head, and a bias for each key."""
    gains = 1 + g.table[: g.q.shape[1], None, None] / 4
    return g.attend(g.j <= g.i, g.scores() * gains + g.bias[0, 0])


def padding(g):
    return (g.j < g.lengths[:, None])[:, None, None]


def stick_breaking(g):
    s, seen = g.scores() - 2, g.j < g.i
    taken = vj.cumsum(nn.softplus(s) * seen, -1, reverse=True)
    return g.mix(vj.where(seen, vj.exp(s - taken), 0))


def selective(g):
    """What a query gives a key is taken from the later queries' scores."""
    s = g.scores()
    given = vj.where(g.j < g.i, vj.sigmoid(s) / 64, 0)
    return g.attend(g.j <= g.i, s - vj.cumsum(given, -2, exclusive=True))


def counted(g):
    """A window whose positions count only the keys that match. Masks empty tiles on both sides."""
    s, seen = g.scores(), abs(g.i - g.j) < 70
    return g.attend(seen, s - vj.cumsum(vj.where(seen, vj.sigmoid(s), 0), -1) / 16)


def both_ways(g):
    shares = vj.sigmoid(g.scores()) / g.k.shape[2]
    later = vj.cumsum(shares, -1, reverse=True, exclusive=True)
    return g.mix(vj.cumsum(shares, -1) * later * shares * 8)


VARIANTS = {
    "full": lambda g: g.mix(vj.softmax(g.scores())),
    "rounded": lambda g: g.mix(vj.softmax(g.scores(g.q.dtype))),
    "causal": lambda g: g.attend(g.j <= g.i),
    "library": lambda g: nn.attention(g.q, g.k, g.v, causal=True),
    "library_padded": lambda g: nn.attention(g.q, g.k, g.v, padding(g)),
    "window_cap": lambda g: g.attend((g.j <= g.i) & (g.i - g.j < 150), 5 * vj.tanh(g.scores() / 5)),
    "documents": documents,
    "blocks": lambda g: g.attend((abs(g.i - g.j) < 40) | (g.j // 130 == g.i // 200) | (g.j == 0)),
    "strided": lambda g: g.attend(~(g.j > g.i) & ((g.i - g.j) % 300 < 20)),
    "partly_shared": lambda g: g.attend(
        (g.j <= g.i) & ((g.bias > g.table[: len(g.q), None, None, None]) | (g.j == 0))
    ),
    "gated": lambda g: g.mix(nn.silu(s := g.scores()) * vj.tanh(s / 100)),
    "additive": lambda g: g.mix(vj.softmax(g.scores() + vj.where(padding(g), 0, -INF))),
    "finite_fill": lambda g: g.mix(vj.softmax(vj.where(g.j < g.i - 140, g.scores(), -3e38))),
    "bias": lambda g: g.attend(g.j <= g.i, g.scores() + g.bias),
    "table": lambda g: g.mix(vj.softmax(g.scores() + g.table[vj.clip(g.j - g.i, -16, 15)])),
    "alibi": alibi,
    "by_hand": by_hand,
    "normalised_last": normalised_last,
    "guarded": guarded,
    "einsum": einsum,
    "keys_first": keys_first,
    "with_log_sum_exp": with_log_sum_exp,
    "sigmoid": lambda g: g.mix(vj.sigmoid(vj.where(g.j <= g.i, g.scores() - 3, -INF))),
    "decayed": decayed,
    "normalised_relu": normalised_relu,
    "dropped": dropped,
    "nearest": lambda g: (g.j.astype(g.wide) / 1000 - g.scores()).min(-1),
}

# These have gradients for the bias or the table too.
LEARNED = {name: VARIANTS[name] for name in ("bias", "table")} | {
    "tempered": tempered,
    "with_sink": with_sink,
    "with_memory": with_memory,
    "differential": differential,
}

# These scan their scores.
SCANNED = {f.__name__: f for f in (stick_breaking, selective, counted, both_ways)}


class Sizes(NamedTuple):
    batch: int = 2
    heads: int = 4
    shared: int = 2  # heads of keys and values
    queries: int = 300
    keys: int = 411
    features: int = 64
    values: int = 64  # features
    dtype: object = bfloat16
    heads_inside: bool = False  # the positions, in memory

    def draw(self, rng):
        """NumPy's arrays for a Given."""
        batch, heads, shared, n, m, d, e = self[:7]
        shapes = (batch, heads, n, d), (batch, shared, m, d), (batch, shared, m, e)
        return (
            *(rng.standard_normal(shape, np.float32).astype(self.dtype) for shape in shapes),
            np.sort(rng.integers(0, 3, max(n, m))).astype(np.int32),
            rng.integers(1, m + 1, batch),
            rng.standard_normal((heads, n, m), np.float32),
            rng.standard_normal(32, np.float32),
        )

    def place(self, hosts):
        def placed(x):
            if x.ndim < 4 or not self.heads_inside:
                return vj.asarray(x)
            return vj.asarray(np.ascontiguousarray(x.swapaxes(1, 2))).swapaxes(1, 2)

        return Given(*map(placed, hosts))


def with_gradients(variant, g, *learned):
    y = variant(g)
    seed = vj.cos(vj.arange(y.size, device=y.device).astype("float32") * 1.7)
    seed = seed.astype("bfloat16").astype(y.dtype).reshape(y.shape)
    return [y, *vj.grad(y, [g.q, g.k, g.v, *learned], seed, allow_unused=True)]
