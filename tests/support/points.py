"""Reductions over pairs of points in plain ops. Each takes x (..., n, d), y (..., m, d), and the
features b (..., m, e) of the second cloud."""

import varjit as vj


def differences(x, y):
    return x[..., :, None, :] - y[..., None, :, :]


def distances(x, y):
    return (differences(x, y) ** 2).sum(-1)


def forces(x, y, b):
    d = differences(x, y)
    return (d * (b[..., None, :, 0] * vj.rsqrt((d * d).sum(-1) + 0.1) ** 3)[..., None]).sum(-2)


def transport(x, y, b):
    g = b[..., 0]
    for _ in range(2):
        f = -0.5 * vj.logsumexp((g[..., None, :] - distances(x, y)) / 0.5, -1)
        g = -0.5 * vj.logsumexp((f[..., None] - distances(x, y)) / 0.5, -2)
    return g


def shared_costs(x, y, b, rounds=3):
    cost, g = distances(x, y), b[..., 0]
    for _ in range(rounds):
        f = -0.5 * vj.logsumexp((g[..., None, :] - cost) / 0.5, -1)
        g = -0.5 * vj.logsumexp((f[..., None] - cost) / 0.5, -2)
    return g


def expanded(x, y, b):
    squares = (x * x).sum(-1)[..., None] + (y * y).sum(-1)[..., None, :] - 2 * (x @ y.mT)
    return (1 / (1 + squares)) @ b


def coordinates_first(x, y, b):
    d = x.mT[..., None] - y.mT[..., None, :]
    return vj.exp(-abs(d).sum(-3)).sum(-2) * b[..., 0]


def chamfer(x, y, b):
    d = distances(x, y)
    return d.min(-1).mean() + (d.min(-2) * b[..., 0]).mean()


def labelled(x, y, b):
    same = (x[..., :, None, 0] > 0) == (b[..., None, :, 0] > 0)
    return vj.where(same, vj.sqrt(distances(x, y) + 1), 0).sum(-1)


SUMS = {
    "gaussian": lambda x, y, b: vj.exp(-distances(x, y)) @ b,
    "forces": forces,
    "transport": transport,
    "shared_costs": shared_costs,
    "smoothed": lambda x, y, b: vj.softmax(-3 * distances(x, y)) @ b,
    "expanded": expanded,
    "coordinates_first": coordinates_first,
    "chamfer": chamfer,
    "energy": lambda x, y, b: (b[..., None, :, 0] ** 2 / (1 + distances(x, y))).sum(),
    "labelled": labelled,
}


def with_gradients(f, *points):
    y = f(*points)
    seed = vj.cos(vj.arange(y.size, device=y.device).astype("float32")).astype(y.dtype)
    return [y, *vj.grad(y, list(points), seed.reshape(y.shape), allow_unused=True)]
