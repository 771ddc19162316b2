"""Optimisers, and what else a training loop does with its parameters."""

from .program import F32, Kind, program

TRANSFORMER = [768, 768 * 768, 3072, 768 * 3072, 2304] * 8
CONVNET = [
    shape
    for c in (72, 120, 200, 360, 520) * 3
    for shape in (f"~{c} ~{c} 3 3", f"~{c}", f"~{4 * c} ~{c} 1 1", f"~{4 * c}")
]


def grouped(args, count):
    return [args[i : i + count] for i in range(0, len(args), count)]


@program(
    Kind.MANY, *(f"f32 ~{n}{sign}" for n in TRANSFORMER for sign in ("", "", "", " +")), aim_us=240
)
def adamw_many(o, *args):
    out = []
    for p, g, m, v in grouped(args, 4):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        out += [p * 0.999 - 1e-3 * m / (o.sqrt(v) + 1e-8), m, v]
    return tuple(out)


@program(Kind.MANY, *(f"f32 {shape}" for shape in CONVNET for _ in range(3)))
def lars_many(o, *args):
    out = []
    for p, g, m in grouped(args, 3):
        trust = o.sqrt(o.sum(p * p)) / (o.sqrt(o.sum(g * g)) + 1e-9)
        m = 0.9 * m + trust * (g + 1e-4 * p)
        out += [p - 0.1 * m, m]
    return tuple(out)


@program(Kind.MANY, *(f"f32 ~{n}" for n in TRANSFORMER))
def clip_many(o, *grads):
    norm = o.sqrt(sum(o.sum(g * g) for g in grads))
    factor = o.clip(1.0 / (norm + 1e-6), None, 1.0)
    return tuple(g * factor for g in grads)


@program(Kind.PIECES, *(f"bf16 {shape}" for shape in CONVNET * 2))
def gradient_bucket(o, *grads):
    return o.cat([o.cast(g, F32).reshape(-1) for g in grads], 0) / 8


@program(Kind.PIECES, *["f32 ~384 ~2048"] * 64, aim_us=145)
def stack_many(o, *xs):
    return o.stack(list(xs), 1)


@program(Kind.TWO_AXES, "f32 ~3584 ~9472", "f32 ~3584 ~9472", "f32 ~3584 +", "f32 ~9472 +")
def adafactor(o, p, g, rows, columns):
    square = g * g + 1e-30
    rows, columns = 0.8 * rows + 0.2 * o.mean(square, 1), 0.8 * columns + 0.2 * o.mean(square, 0)
    update = g * o.rsqrt(rows / o.mean(rows, 0))[:, None] * o.rsqrt(columns)
    update = update / o.clip(o.sqrt(o.mean(update * update, (0, 1))), 1.0, None)
    return p - 0.01 * update, rows, columns


@program(Kind.UPDATE, "f32 ~700001 96", "i64 ~3000 <~700001 distinct", "f32 ~3000 96")
def sparse_sgd(o, table, rows, grads):
    return o.add_(table, rows, -0.05 * grads)


@program(Kind.MATVEC, "f32 ~4600 ~6900", "f32 ~4600")
def spectral_norm(o, w, u):
    """One step of the power method."""
    v = u @ w
    v = v / o.sqrt(v @ v)
    u = w @ v
    sigma = o.sqrt(u @ u)
    return w / sigma, u / sigma
