"""Every differentiable op against finite differences, and gradcheck against wrong gradients."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest

UNARY = """negative positive abs sign relu square cube reciprocal sqrt rsqrt exp expm1
    log log1p log2 sin cos tan tanh sigmoid erf floor ceil round rint trunc copy log10
    exp2 cbrt erfc atan sinh cosh asinh real imag conj angle deg2rad rad2deg""".split()
BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum
    atan2 hypot logaddexp copysign nextafter complex fmod fmax fmin""".split()
REDUCTIONS = "sum prod mean var std max min absmax logsumexp".split()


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
    "cumulative_sum": lambda x, y: vj.cumulative_sum(x, axis=0, include_initial=True),
    "cumulative_prod": lambda x, y: vj.cumulative_prod(x, axis=1, include_initial=True),
}
WITHOUT_GRADIENT = """equal not_equal less less_equal greater greater_equal isnan isinf
    isfinite argmax argmin any all detach item numpy tolist tobytes signbit argsort
    searchsorted nonzero index""".split()
COVERED_ABOVE = """squeeze flatten ravel expand_dims swapaxes transpose asin acos atanh
    acosh conjugate scatter_min median roll flip dot trace norm diagonal fill broadcast""".split()
IN_TEST_SCANS = "cumprod cummax cummin logcumsumexp".split()
IN_TEST_REINDEX = ["reindex", "reindex_reduce"]


class EveryOp(DeviceTest):
    def values(self, *shape):
        return vj.asarray(self.rng.uniform(0.3, 1.3, shape), "float32")

    def test_no_op_is_left_out(self):
        methods = {name for name in dir(vj.Var) if callable(getattr(vj.Var, name))}
        methods = {name for name in methods if not name.startswith(("_", "bitwise", "logical"))}
        listed = {*UNARY, *BINARY, *REDUCTIONS, *OTHERS, *WITHOUT_GRADIENT, *COVERED_ABOVE}
        self.assertEqual(methods - listed, {*IN_TEST_SCANS, *IN_TEST_REINDEX})

    # Several ops to a check, so that they share kernels. A wrong gradient still spoils the sum.
    def check_together(self, names, call, *args):
        for first in range(0, len(names), 5):
            ops = [getattr(vj, name) for name in names[first : first + 5]]
            with self.subTest(ops=names[first : first + 5]):
                self.assertTrue(
                    vj.gradcheck(lambda *xs, ops=ops: [call(op, *xs) for op in ops], args, 2)
                )

    def test_unary(self):
        self.check_together(UNARY, lambda op, x: op(x), self.values(4))
        self.check_together(
            ["abs", "relu", "cube", "erf", "tanh"], lambda op, x: op(x), -self.values(4)
        )

    def test_binary(self):
        self.check_together(BINARY, lambda op, x, y: op(x, y), self.values(2, 3), self.values(3))

    def test_reductions(self):
        self.check_together(REDUCTIONS, lambda op, x: op(x, (0, 2)), self.values(2, 2, 3) - 0.8)

    def test_functions_of_the_module(self):
        def squared(op, x, y):
            name = op.__name__
            given = [x] if name in ON_ONE else [[x, y]] if name in ON_A_LIST else [x, y]
            found = WITH_OPTIONS.get(name, op)(*given)
            return [part**2 for part in (found if isinstance(found, list | tuple) else [found])]

        names = [*ON_ONE, *ON_TWO, *ON_A_LIST, *WITH_OPTIONS]
        self.check_together(names, squared, self.values(3, 3), self.values(3, 3))

    def test_product_with_zeros(self):
        x = vj.asarray([[0.0, 2, 3], [0, 2, 0], [0, 0, 0]])
        self.assertTrue(vj.gradcheck(lambda x: x.prod(1), [x], 3))

    def check_other(self, name):
        self.assertTrue(vj.gradcheck(OTHERS[name], [self.values(3, 3), self.values(3, 3)], 2))


for _name in OTHERS:
    setattr(EveryOp, f"test_{_name}", lambda self, name=_name: self.check_other(name))


class Gradcheck(DeviceTest):
    def test_names_the_worst_element(self):
        x = vj.asarray([[1.0, 2], [5, 3]])
        pattern = r"argument 1, element \(1, 0\): the gradient is .*, but finite differences give"
        with self.assertRaisesRegex(vj.GradcheckError, pattern):
            vj.gradcheck(lambda k, x: (x * x.detach()).sum() * k, [2, x])

    def test_catches_small_errors_and_nan(self):
        for f in (lambda x: x + 1e-3 * x.detach(), lambda x: vj.where(x > 0, x, vj.sqrt(-x))):
            with self.assertRaises(vj.GradcheckError):
                vj.gradcheck(f, [np.ones(3)])

    def test_catches_a_wrong_second_derivative(self):
        def square(x):
            return 2 * x * x.detach() - x.detach() ** 2

        self.assertEqual(vj.gradcheck(square, [np.ones(3)]).elements, 3)
        with self.assertRaisesRegex(vj.GradcheckError, "at order 2"):
            vj.gradcheck(square, [np.ones(3)], order=2)

    def test_widens_arguments_and_repeats_random_numbers(self):
        report = vj.gradcheck(
            lambda x: x * vj.random.normal(3) * vj.ones(3, "float16"), [vj.ones(3, "bfloat16")]
        )
        self.assertLess(report.max_error, 1e-8)
        self.assertEqual(vj.ones(1).dtype, vj.float32)
