"""What several fields write alike."""


def standardised(o, x, axes):
    centred = x - o.mean(x, axes, True)
    return centred * o.rsqrt(o.mean(centred * centred, axes, True) + 1e-5)


def relu(o, x):
    return o.clip(x, 0.0, None)


def silu(o, x):
    return x * o.sigmoid(x)


def unit(o, x):
    return x * o.rsqrt(o.sum(x * x, -1, True) + 1e-12)


def normal_cdf(o, x):
    return 0.5 + 0.5 * o.erf(x * 0.70710678)
