"""Every function of the namespace at huge, tiny, offset, tied and infinite inputs."""

import inspect
import itertools
import math
import operator
import unittest
from dataclasses import replace

import numpy as np
from mpmath import mp

import varjit as vj
from tests.support import bfloat16
from tests.support.numerics import (
    Case,
    NumericsTest,
    about_the_greatest,
    by_the_spread,
    points,
    relatively,
    vectors,
)


def finite(limits, *rows):
    return all(math.isfinite(x) for row in rows for x in row)


def varies(limits, row):
    return min(row) < max(row)


def below(power):
    """Inputs whose magnitudes are within this power of the dtype's range."""

    def accepts(limits, *rows):
        limit = float(limits.max) ** power
        return all(x == 0 or 1 / limit <= abs(x) <= limit for row in rows for x in row)

    return accepts


def in_float64(power):
    """For what is computed in float64, which itself has no wider type: inputs that leave room."""
    return lambda limits, *rows: (finite if limits.bits < 64 else below(power))(limits, *rows)


def tamed(f):
    """For a function that mpmath would take long over where it is far out of range, or flat."""
    return lambda x: f(max(min(x, 2000), -2000))


def exp(x):
    return mp.exp(min(x, 5000)) if x > -5000 else mp.zero


def logsumexp(row):
    return max(row) + mp.log(mp.fsum(exp(x - max(row)) for x in row))


def softmax(row):
    weights = [exp(x - max(row)) for x in row]
    return [weight / mp.fsum(weights) for weight in weights]


def log_softmax(row):
    total = logsumexp(row)
    return [x - total for x in row]


def power(x, y):
    if x == 0 or (x < 0 and y != int(y)):
        return x**y if abs(y) < 1e4 and x == 0 else mp.nan
    return (-1 if x < 0 and int(y) % 2 else 1) * exp(y * mp.log(abs(x)))


def elementwise(definitions, **options):
    return {
        name: Case(getattr(vj, name), lambda *rows, f=f: f(*(x for (x,) in rows)), **options)
        for name, f in definitions.items()
    }


ANALYTIC = "sqrt log log2 log10 log1p asin acos atan asinh acosh atanh".split()
PERIODIC = "sin cos tan".split()
STEEP = "exp expm1 sinh cosh tanh".split()
SIMPLE = {
    "square": lambda x: x * x,
    "cube": lambda x: x**3,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
}
UNARY = {
    **elementwise({name: getattr(mp, name) for name in ANALYTIC} | SIMPLE),
    **elementwise({name: getattr(mp, name) for name in PERIODIC}, accepts=finite),
    **elementwise({name: tamed(getattr(mp, name)) for name in STEEP}),
    **elementwise(
        {
            "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
            "exp2": tamed(lambda x: 2**x),
            "sigmoid": lambda x: 1 / (1 + exp(-x)),
            "deg2rad": mp.radians,
            "rad2deg": mp.degrees,
            "abs": abs,
            "relu": lambda x: max(x, 0),
        }
    ),
    **elementwise({"erf": tamed(mp.erf), "erfc": tamed(mp.erfc)}, moves=relatively),
    **elementwise({"erfinv": mp.erfinv}, moves=relatively, accepts=lambda _, row: abs(row[0]) < 1),
    **elementwise(
        {"lgamma": mp.loggamma, "digamma": mp.digamma},
        moves=relatively,
        accepts=lambda _, row: 0 < row[0] < math.inf and abs(row[0] - 1) > 0.01,
    ),
    "round": Case(
        lambda x: vj.round(x, 2), lambda x: mp.nint(x[0] * 100) / 100, differentiable=False
    ),
}
BINARY = {
    **elementwise(
        {
            "add": operator.add,
            "subtract": operator.sub,
            "divide": operator.truediv,
            "hypot": mp.hypot,
            "atan2": mp.atan2,
            "maximum": max,
            "minimum": min,
            "fmax": max,
            "fmin": min,
        }
    ),
    **elementwise({"multiply": operator.mul}, accepts=finite),
    **elementwise({"pow": power, "logaddexp": lambda x, y: logsumexp([x, y])}, moves=relatively),
    **elementwise(
        {
            "floor_divide": lambda x, y: mp.floor(x / y),
            "remainder": lambda x, y: x - y * mp.floor(x / y),
            "fmod": lambda x, y: x - y * int(x / y),
        },
        accepts=finite,
        differentiable=False,
    ),
}


def of_complex(call, definition, is_steep=False):
    """As a function of the two parts, which gives the two parts."""

    def parts(x, y):
        z = call(vj.complex(x, y))
        return vj.concat([z.real, z.imag], -1)

    def exact(x, y):
        z = mp.mpc(definition(mp.mpc(x[0], y[0])))
        return [z.real, z.imag]

    def accepts(limits, x, y):  # the signs of zeros choose a side of a branch cut
        return all(0 < abs(part) < (1000 if is_steep else math.inf) for part in (*x, *y))

    return Case(parts, exact, relatively, normwise=True, accepts=accepts)


COMPLEX = {
    **{name: of_complex(getattr(vj, name), getattr(mp, name)) for name in ANALYTIC},
    **{n: of_complex(getattr(vj, n), getattr(mp, n), True) for n in PERIODIC + STEEP},
    **{name: of_complex(getattr(vj, name), SIMPLE[name]) for name in ("reciprocal", "rsqrt")},
    "abs": of_complex(vj.abs, abs),
    "angle": of_complex(vj.angle, mp.arg),
    "sign": of_complex(vj.sign, mp.sign),
    "divide": of_complex(lambda z: z / z.conj(), lambda z: z / z.conjugate()),
    "pow": of_complex(lambda z: z**-3, lambda z: z**-3),
}


def mean(row):
    return mp.fsum(row) / len(row)


def centred(row):
    return [x - mean(row) for x in row]


def dot(x, y):
    return mp.fdot(x, y)


def variance(row, ddof=0):
    return dot(centred(row), centred(row)) / (len(row) - ddof)


def norm(row, p):
    return mp.fsum(abs(x) ** p for x in row) ** (1 / mp.mpf(p))


def normalized(row, eps):
    return [x / mp.sqrt(dot(row, row) / len(row) + eps) for x in row]


def quantile(row, share):
    whole, rest = divmod(share * (len(row) - 1), 1)
    low, high = sorted(row)[int(whole) : int(whole) + 2]
    return low + (high - low) * rest


def running(f):
    return lambda row: [f(row[: i + 1]) for i in range(len(row))]


def reduction(name, definition, *args, **options):
    return {name: Case(lambda x: getattr(vj, name)(x, axis=1), definition, *args, **options)}


def with_nans(f, **options):
    def call(x):
        return f(
            vj.concat([x, vj.full((len(x), 1), math.nan, x.dtype)], 1) if x.dtype.is_float else x,
            1,
            **options,
        )

    return call


def by_segment(f):
    return lambda x: f(x.T, [0, 0, 0, 0], 1).T


def has_a_peak(limits, row):
    """Otherwise a softmax is NaN, as in other libraries."""
    return math.isfinite(max(row))


def sinkhorn(row, eps):
    m = [[p + eps for p in softmax(pair)] for pair in (row[:2], row[2:])]
    for _ in range(3):  # columns, rows, columns
        m = [[x / (a + b + eps) for x in (a, b)] for a, b in zip(*m, strict=True)]
    return [m[0][0], m[1][0], m[0][1], m[1][1]]


SPREAD = {"moves": by_the_spread, "normwise": True, "accepts": finite}
LOGITS = {"moves": about_the_greatest, "accepts": has_a_peak}
MOMENTS = {
    **reduction("mean", mean, relatively),
    **reduction("var", variance, **SPREAD),
    "std": Case(lambda x: x.std(1, ddof=1), lambda x: mp.sqrt(variance(x, 1)), **SPREAD),
    "nanmean": Case(with_nans(vj.nanmean), mean, relatively),
    "nanvar": Case(with_nans(vj.nanvar, ddof=1), lambda x: variance(x, 1), **SPREAD),
    "nanstd": Case(with_nans(vj.nanstd), lambda x: mp.sqrt(variance(x)), **SPREAD),
    "rms_norm": Case(vj.rms_norm, lambda x: normalized(x, 1e-5), normwise=True, accepts=finite),
    "layer_norm": Case(vj.layer_norm, lambda x: normalized(centred(x), 1e-5), **SPREAD),
    **reduction("norm", lambda x: norm(x, 2)),
}
SOFTMAXES = {
    "softmax": Case(vj.softmax, softmax, **LOGITS),
    "log_softmax": Case(vj.log_softmax, log_softmax, **LOGITS),
    **reduction("logsumexp", logsumexp, about_the_greatest),
    **reduction("logcumsumexp", running(logsumexp), about_the_greatest),
    "segment_softmax": Case(by_segment(vj.segment_softmax), softmax, **LOGITS),
}
VARIANTS = {
    "rms_norm eps=0": replace(
        MOMENTS["rms_norm"],
        call=lambda x: vj.rms_norm(x, eps=0),
        definition=lambda x: normalized(x, 0),
    ),
    "layer_norm eps=0": Case(
        lambda x: vj.layer_norm(x, eps=0), lambda x: normalized(centred(x), 0), **SPREAD
    ),
    **{
        f"norm {p}": Case(
            lambda x, p=p: vj.norm(x, p, 1),
            lambda x, p=p: norm(x, p),
            relatively,
            16,
            normwise=True,
        )
        for p in (1, 3, 0.5, -2, 50)
    },
    **{
        f"sinkhorn {eps}": Case(
            lambda x, eps=eps: vj.sinkhorn(x.reshape(-1, 2, 2), 2, eps).reshape(-1, 4),
            lambda x, eps=eps: sinkhorn(x, eps),
            about_the_greatest,
            normwise=True,
            accepts=finite,
            differentiable=False,
        )
        for eps in (0, 1e-6)
    },
}
ORDER = {
    **reduction("max", max),
    **reduction("min", min),
    **reduction("absmax", lambda row: max(map(abs, row))),
    **reduction("ptp", lambda row: max(row) - min(row)),
    **reduction("cummax", running(max)),
    **reduction("cummin", running(min)),
    "nanmax": Case(with_nans(vj.nanmax), max),
    "nanmin": Case(with_nans(vj.nanmin), min),
    **reduction("median", lambda row: quantile(row, 0.5), relatively, accepts=varies),
    "quantile": Case(lambda x: vj.quantile(x, 0.25, 1), lambda x: quantile(x, 0.25), relatively),
    "percentile": Case(lambda x: vj.percentile(x, 75, 1), lambda x: quantile(x, 0.75), relatively),
}


# Their gradients have no such limit: see test_special_points.py.
PRODUCTS = {
    **reduction("prod", mp.fprod, accepts=in_float64(0.24)),
    **reduction("cumprod", running(mp.fprod), accepts=in_float64(0.24)),
}


def correlation(x, y):
    return dot(centred(x), centred(y)) / mp.sqrt(variance(x) * variance(y)) / len(x)


def interpolated(knots, values):
    (x0, x1), (y0, y1) = sorted(knots[:2]), values[:2]
    return [
        y0 if x <= x0 else y1 if x >= x1 else y0 + (y1 - y0) * (x - x0) / (x1 - x0)
        for x in knots[2:]
    ]


def cross(x, y):
    return [x[i] * y[j] - x[j] * y[i] for i, j in ((1, 2), (2, 0), (0, 1))]


PAIRS = {
    "average": Case(
        lambda x, w: vj.average(x, 1, abs(w)),
        lambda x, w: dot(x, map(abs, w)) / mp.fsum(w, absolute=True),
        relatively,
        normwise=True,
        accepts=in_float64(0.6),
    ),
    "cov": Case(
        lambda x, y: vj.cov(x, y)[0, 1],
        lambda x, y: dot(centred(x), centred(y)) / 3,
        batched=False,
        **SPREAD,
    ),
    "corrcoef": Case(lambda x, y: vj.corrcoef(x, y)[0, 1], correlation, batched=False, **SPREAD),
    "interp": Case(
        lambda x, y: vj.interp(x[2:], vj.sort(x[:2]), y[:2]),
        interpolated,
        relatively,
        batched=False,
        accepts=lambda limits, x, y: finite(limits, x, y) and x[0] != x[1],
    ),
    "cross": Case(
        lambda x, y: vj.cross(x[:, :3], y[:, :3]), cross, relatively, accepts=in_float64(0.49)
    ),
    "linspace": Case(
        lambda x, y: vj.linspace(x[:, 1], y[:, 1], 3, x.dtype).T,
        lambda x, y: [x[1], (x[1] + y[1]) / 2, y[1]],
        relatively,
        accepts=finite,
    ),
}

# Plain sums and products, which overflow where a term does.
PLAIN = {"moves": relatively, "accepts": below(0.45)}
SUMS = {
    "sum": Case(lambda x, y: x.sum(1), lambda x, y: mp.fsum(x), **PLAIN),
    "nansum": Case(lambda x, y: with_nans(vj.nansum)(x), lambda x, y: mp.fsum(x), **PLAIN),
    "cumsum": Case(lambda x, y: x.cumsum(1), lambda x, y: running(mp.fsum)(x), **PLAIN),
    "segment_sum": Case(
        lambda x, y: by_segment(vj.segment_sum)(x), lambda x, y: mp.fsum(x), **PLAIN
    ),
    "diff": Case(
        lambda x, y: vj.diff(x), lambda x, y: [b - a for a, b in itertools.pairwise(x)], **PLAIN
    ),
    "vecdot": Case(vj.vecdot, dot, **PLAIN),
    "einsum": Case(lambda x, y: vj.einsum("ri,ri->r", x, y), dot, **PLAIN),
    "matmul": Case(lambda x, y: x[:, None] @ y[..., None], dot, **PLAIN),
}

# Functions that are one step of those above.
WRAPPERS = """cumulative_sum cumulative_prod dot vdot inner outer kron tensordot trace bincount
    arange logspace clip scatter_add grouped_matmul scaled_matmul""".split()
# Functions that move, choose, count or compare elements, or change only their signs and last bits.
EXACT = """all any append argmax argmin argsort argwhere array array_equal array_split asarray
    astype atleast_1d atleast_2d bitcast bitwise_and bitwise_invert bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor broadcast broadcast_arrays broadcast_to ceil column_stack
    complex concat conj copy copysign count_nonzero detach diag diagonal empty empty_like equal
    expand_dims eye flatnonzero flatten flip fliplr flipud floor from_dlpack full full_like greater
    greater_equal hstack identity imag index isfinite isin isinf isnan less less_equal lexsort
    logical_and logical_not logical_or logical_xor matrix_transpose meshgrid moveaxis nan_to_num
    negative nextafter nonzero not_equal ones ones_like pad permute permute_dims positive
    put_along_axis real reindex repeat reshape rint roll rot90 scatter scatter_max scatter_min
    searchsorted segment_max segment_min select signbit sort split squeeze stack swapaxes take
    take_along_axis tile topk transpose tril triu trunc unique unique_all unique_counts
    unique_inverse unique_values unravel_index unstack vstack where zeros zeros_like""".split()
IN_TEST_SPECIAL_POINTS = "allclose digitize histogram isclose".split()
IN_TEST_TRANSPORT = ["optimal_transport"]
WITH_THE_USERS_ARITHMETIC = (
    "associative_scan checkpoint code cond reindex_reduce scan while_loop".split()
)
NOT_NUMERICAL = """broadcast_shapes can_cast eval explain finfo flag_scope grad gradcheck has_cuda
    iinfo isdtype jit jvp load no_grad profile release_memory reset_peak_bytes result_type save
    stats synchronize value_and_grad vjp vmap jacobian hessian""".split()


class Coverage(unittest.TestCase):
    def test_each_function_has_a_case_or_a_reason_for_none(self):
        tables = [
            UNARY,
            BINARY,
            COMPLEX,
            MOMENTS,
            SOFTMAXES,
            VARIANTS,
            ORDER,
            PRODUCTS,
            PAIRS,
            SUMS,
        ]
        reasons = [
            WRAPPERS,
            EXACT,
            IN_TEST_SPECIAL_POINTS,
            IN_TEST_TRANSPORT,
            WITH_THE_USERS_ARITHMETIC,
            NOT_NUMERICAL,
        ]
        listed = [getattr(vj, name.split()[0]) for name in itertools.chain(*tables, *reasons)]
        public = {name: getattr(vj, name) for name in dir(vj) if not name.startswith("_")}
        missing = [name for name, f in public.items() if inspect.isroutine(f) and f not in listed]
        self.assertEqual(missing, [])


class Elementwise(NumericsTest):
    def test_unary(self):
        for dtype in (bfloat16, np.float32, np.float64):
            self.assert_accurate(UNARY, points(dtype, 1, self.rng))

    def test_unary_of_large_integers(self):
        cases = {name: UNARY[name] for name in (*PERIODIC, "log", "sqrt")}
        self.assert_accurate(cases, [np.array([[3], [2**24 + 1], [1_700_000_001], [2**52 + 1]])])

    def test_binary(self):
        for dtype in (np.float32, np.float64):
            self.assert_accurate(BINARY, points(dtype, 2, self.rng))

    def test_complex(self):
        self.assert_accurate(COMPLEX, points(np.float32, 2, self.rng))


class Vectors(NumericsTest):
    def check(self, cases, arguments, *dtypes):
        for dtype in dtypes:
            self.assert_accurate(cases, vectors(dtype, arguments, self.rng))

    def test_moments(self):
        self.check(MOMENTS, 1, bfloat16, np.float32, np.float64, np.int64)

    def test_softmaxes(self):
        self.check(SOFTMAXES, 1, np.float32, np.float64, np.int64)

    def test_variants(self):
        self.check(VARIANTS, 1, np.float32, np.float64)

    def test_order_statistics(self):
        self.check(ORDER, 1, np.float32)

    def test_products(self):
        self.check(PRODUCTS, 1, np.float32, np.float64)

    def test_pairs(self):
        self.check(PAIRS, 2, np.float32, np.float64)

    def test_sums(self):
        self.check(SUMS, 2, np.float32)
