"""A call of each differentiable op, for the tests of gradients and of vmap."""

import varjit as vj

UNARY = """negative positive abs sign relu square cube reciprocal sqrt rsqrt exp expm1
    log log1p log2 sin cos tan tanh sigmoid erf floor ceil round rint trunc copy log10
    exp2 cbrt erfc atan sinh cosh asinh real imag conj angle deg2rad rad2deg
    lgamma digamma""".split()
BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum
    atan2 hypot logaddexp copysign nextafter complex fmod fmax fmin""".split()
REDUCTIONS = "sum prod mean var std max min absmax logsumexp".split()
SCANS = "cumprod cummax cummin logcumsumexp".split()  # whose gradients test_scans.py checks


def assigned(x, y):
    x[::-2, 1:] = y[0, :2]
    x *= y
    return x


def scattered(x, y):
    x[[0, 2, 0], 1:] = y[:, :2] ** 2
    x[y > 0.8] = y[0, 0]
    return x.scatter([1], y[2]) * x


# Functions of two (3, 3) arrays.
OTHERS = {
    "where": lambda x, y: vj.where(x > y, x * x, y[0]),
    "clip": lambda x, y: vj.clip(x * x, y - 0.2, 0.9),
    "astype": lambda x, y: x.astype("float16") * y.astype("float8_e4m3fn").astype("float32"),
    "to_device": lambda x, y: (x * y).to_device("cpu").to_device(x.device) * x,
    "reshape": lambda x, y: x.reshape(9, 1).squeeze(1) * y.flatten().expand_dims(0),
    "permute": lambda x, y: (x[None] * y[:, None]).permute(2, 0, 1),
    "permute_dims": lambda x, y: vj.permute_dims(x) * y.mT.swapaxes(0, 1).transpose(),
    "broadcast_to": lambda x, y: x[:, :1].broadcast_to((2, 3, 3)) * y.broadcast(x, [0]),
    "slice": lambda x, y: x[::-2, 1:] * y[1, ::2],
    "assign": assigned,
    "concat": lambda x, y: vj.concat([x, y[:, :1], x], 1) ** 2,
    "stack": lambda x, y: vj.stack([x, y], -1) ** 2,
    "take": lambda x, y: vj.take(x * y, [[2, 0], [2, -1]], 1) ** 2,
    "erfinv": lambda x, y: vj.erfinv(x * y / 4),
    "inverses": lambda x, y: (vj.asin(x / 2), vj.acos(y / 2), vj.atanh(x / 2), vj.acosh(y + 1)),
    "powers": lambda x, y: x**0.5 * y**-0.5,
    "take_along_axis": lambda x, y: vj.take_along_axis(x * y, [[2, 2], [0, 1], [1, 1]]) ** 2,
    "getitem": lambda x, y: (
        x[[0, 2, 0], [1, 1, 1]] * y[y > 0.8].sum(),
        (x * y)[None, :, [[1], [1]]] ** 2,
    ),
    "scatter": scattered,
    "scatter_add": lambda x, y: x.scatter_add([2, 0, 2], x * y, 1) ** 2,
    "scatter_max": lambda x, y: x.scatter_max([2, 0, 2], y) * x.scatter_min([[1, 1, 0]], y[0]),
    "segments": lambda x, y: [
        f(x * y, [1, 0, 1]) ** 2 for f in (vj.segment_sum, vj.segment_max, vj.segment_softmax)
    ],
    "sort": lambda x, y: vj.sort(x * y, 0) * vj.sort(y, descending=True),
    "topk": lambda x, y: x.topk(2).values * y.median(0)[:, None],
    "unique": lambda x, y: vj.unique_values(x * y) ** 2,
    "repeat": lambda x, y: x.repeat([1, 0, 2], 0) * y.roll(1, 1).flip(0),
    "pad": lambda x, y: vj.pad(x, 1, "reflect") * vj.pad(y, (2, 0)),
    "einsum": lambda x, y: (
        vj.einsum("ij,kj,ii->k", x, y, x),
        x.dot(y).trace(),
        x.norm(axis=0) * y.diagonal(),
    ),
    "layer_norm": lambda x, y: vj.layer_norm(x, y[0], y[1], eps=0.1),
    "cumsum": lambda x, y: x.cumsum(0) * y.cumsum(1, reverse=True, exclusive=True),
    "softmax": lambda x, y: x.softmax() * y.softmax(0),
    "log_softmax": lambda x, y: x.log_softmax() * y,
    "rms_norm": lambda x, y: vj.rms_norm(x, y[0]) + vj.rms_norm(y, eps=0.1),
    "sinkhorn": lambda x, y: vj.sinkhorn(x * y, 2, 1e-2),
    "large_sinkhorn": lambda x, y: vj.sinkhorn(x.reshape(9, 1) * y.flatten(), 2),
    "matmul": lambda x, y: (x @ y, x[0] @ y.T, x.reshape(3, 1, 3) @ y.reshape(3, 3, 1)),
    "sparse": lambda x, y: vj.sparse.csr_matmat(
        x.flatten()[:5], [2, 0, 2, 1, 0], [0, 3, 4], y, shape=(2, 3)
    ),
    "sparse_transposed": lambda x, y: y[0] @ vj.sparse.CSR((x[0], [1, 1, 0], [0, 1, 1, 3]), (3, 2)),
}
# Functions that are no methods, on the same two arrays.
ON_ONE = """atleast_1d atleast_2d matrix_transpose fliplr flipud rot90 tril triu diag unstack diff
    ptp cov corrcoef nansum nanmean nanvar nanstd nanmax nanmin nan_to_num""".split()
ON_TWO = "append broadcast_arrays inner vdot vecdot kron cross outer tensordot".split()
ON_A_LIST = "hstack vstack column_stack".split()
WITH_OPTIONS = {
    "moveaxis": lambda x, y: vj.moveaxis(x, 0, 1),
    "tile": lambda x, y: vj.tile(x, (1, 2)),
    "split": lambda x, y: vj.split(x, 3),
    "array_split": lambda x, y: vj.array_split(x, 2),
    "meshgrid": lambda x, y: vj.meshgrid(x[0], y[0]),
    "quantile": lambda x, y: vj.quantile(x, 0.3, 1),
    "percentile": lambda x, y: vj.percentile(y, 60),
    "average": lambda x, y: vj.average(x, 0, y),
    "bincount": lambda x, y: vj.bincount([2, 0, 2], x[0]),
    "interp": lambda x, y: vj.interp(x[0] * 2, y[0].cumsum(), y[1]),
    "select": lambda x, y: vj.select([x > 1, y > 1], [x, y], 2.0),
    "segment_min": lambda x, y: vj.segment_min(x, [1, 0, 1]),
    "optimal_transport": lambda x, y: vj.optimal_transport(x, y[0], eps=0.5, tol=1e-13)[:4],
    "cumulative_sum": lambda x, y: vj.cumulative_sum(x, axis=0, include_initial=True),
    "cumulative_prod": lambda x, y: vj.cumulative_prod(x, axis=1, include_initial=True),
}
