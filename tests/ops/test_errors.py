"""A mistake raises at the call, naming the op, what it expected and what it got."""

import re

import numpy as np

import varjit as vj
from tests.support import DeviceTest

# The call, over x of shape (16, 1024) and fp8 of shape (4,); the exception; part of its message.
MISTAKES = [
    ("x + vj.ones(3)", ValueError, "add: shapes (16, 1024) and (3,)"),
    ("vj.add(x, 'a')", TypeError, "add: each input must be an array or a number, got str"),
    ("x & x", TypeError, "bitwise_and: needs integers or bool, got float32"),
    ("-(x > 0)", TypeError, "negative: needs integers, floats or complex numbers, got bool"),
    ("vj.ones(2, 'uint8') + 300", ValueError, "add: 300 does not fit in uint8"),
    ("x + 2**70", ValueError, "add: an int must fit in 64 bits"),
    ("fp8 * 2", TypeError, "multiply: float8_e4m3fn is for storage only"),
    ("fp8.sum()", TypeError, "sum: float8_e4m3fn is for storage only"),
    ("vj.softmax(fp8)", TypeError, "softmax: float8_e4m3fn is for storage only"),
    ("x.astype('float31')", TypeError, "astype: dtype must be one of bool,"),
    ("x.astype(object)", TypeError, "astype: dtype must be one of"),
    (
        "(x * 1j).astype(float)",
        TypeError,
        "astype: complex64 would lose its imaginary part in float32",
    ),
    ("x * 1j < 0", TypeError, "less: needs real numbers, got complex64"),
    ("(x * 1j).max()", TypeError, "max: needs real numbers, got complex64"),
    ("vj.softmax(x * 1j)", TypeError, "softmax: needs real numbers, got complex64"),
    ("vj.full(2, 1j, float)", TypeError, "full: (0+1j) does not fit in float32"),
    ("y = x[0]; y[0] = 1j", TypeError, "setitem: cannot put complex64 values in a Var of float32"),
    ("vj.grad((x * 1j).sum(), x)", TypeError, "grad: a complex output needs a seed"),
    ("x.sum(2)", IndexError, "sum: axis 2"),
    ("x.mean((1, -1))", ValueError, "mean: axes (1, -1) name an axis twice"),
    ("x.max(1.0)", TypeError, "max: axis must be an int, got float"),
    ("x[:0].max()", ValueError, "max: axes (0, 1) of (0, 1024) hold no element"),
    ("vj.cumsum(x, -3)", IndexError, "cumsum: axis -3"),
    ("vj.softmax(x, 2)", IndexError, "softmax: axis 2"),
    (
        "vj.rms_norm(x, vj.ones(512))",
        ValueError,
        "rms_norm: weight has shape (512,), but the last axis of x (16, 1024) needs (1024,)",
    ),
    ("vj.rms_norm(x, eps=-1)", ValueError, "rms_norm: eps must be finite and at least 0, got -1"),
    ("vj.sinkhorn(x[0])", ValueError, "sinkhorn: logits need shape (..., n, m), got (1024,)"),
    ("vj.sinkhorn(x, 10**9)", ValueError, "sinkhorn: iters must be from 1 to 10000"),
    ("x @ x", ValueError, "matmul: (16, 1024) has 1024 columns, but (16, 1024) has 16 rows"),
    ("x @ 2", ValueError, "matmul: both arguments need an axis"),
    ("x.reshape(5, -1)", ValueError, "reshape: cannot arrange the 16384 elements"),
    ("x.reshape(-1, -1)", ValueError, "reshape:"),
    ("x.permute(0, 0)", ValueError, "permute: axes (0, 0) must name each axis"),
    ("x.broadcast_to((1024,))", ValueError, "broadcast_to: cannot broadcast (16, 1024)"),
    ("x.squeeze(0)", ValueError, "squeeze: axis 0 of (16, 1024)"),
    ("vj.concat([x, x.T])", ValueError, "concat: shapes (16, 1024) and (1024, 16)"),
    ("vj.concat([])", ValueError, "concat: needs at least one"),
    ("vj.stack([x, x[0]])", ValueError, "stack: shapes must be equal"),
    ("x[16]", IndexError, "getitem: index 16 is out of range for axis 0 of (16, 1024)"),
    ("x[0, 0, 0]", IndexError, "getitem: 3 axes are indexed"),
    ("x[1.5]", TypeError, "getitem: an index must be an int, got float"),
    ("x[x[0] > 0]", IndexError, "getitem: a mask of shape (1024,) does not match (16, 1024)"),
    ("x[[0, 1], [0, 1, 2]]", IndexError, "getitem: shapes (2,) and (3,) do not broadcast"),
    ("x[x]", TypeError, "getitem: indices must be integers, got float32"),
    ("x.take(x > 0)", TypeError, "take: indices must be integers, got bool"),
    (
        "x.take_along_axis([0])",
        ValueError,
        "take_along_axis: indices (1,) must have as many axes as x",
    ),
    ("x.scatter_add([0, 1], x)", ValueError, "scatter_add: shapes (16, 1024) and (2, 1024)"),
    ("x[:1].scatter([[0], [1]], 0, 1)", ValueError, "scatter: indices (2, 1) are larger than x"),
    ("vj.segment_sum(x, [0], 1)", ValueError, "segment_sum: needs an id for each row"),
    ("vj.sort(fp8)", TypeError, "sort: float8_e4m3fn is for storage only"),
    ("vj.topk(x, 17, 0)", ValueError, "topk: k must be from 0 to 16"),
    ("vj.searchsorted(x, 1)", ValueError, "searchsorted: the sorted array must be a vector"),
    ("vj.searchsorted(x[0], 1, 'up')", ValueError, "searchsorted: side must be 'left' or 'right'"),
    ("vj.nonzero(x[0, 0])", ValueError, "nonzero: x needs at least one axis"),
    ("vj.flip(x, (0, -2))", ValueError, "flip: axes (0, -2) name an axis twice"),
    ("vj.roll(x, 1, 2)", IndexError, "roll: axis 2"),
    ("vj.repeat(x, -1)", ValueError, "repeat: repeats must not be negative"),
    ("vj.repeat(x, [1, 2], 0)", ValueError, "repeat: needs one count, or one for each of the 16"),
    ("vj.split(x, 3)", ValueError, "split: cannot cut axis 0 of (16, 1024) into 3 equal parts"),
    ("vj.pad(x, -1)", ValueError, "pad: widths must not be negative"),
    ("vj.pad(x, 1, 'mean')", ValueError, "pad: mode must be one of"),
    ("vj.tril(x[0])", ValueError, "tril: x needs at least two axes"),
    (
        "vj.cumulative_sum(x)",
        ValueError,
        "cumulative_sum: an array of shape (16, 1024) needs an axis",
    ),
    ("vj.einsum('ij,jk', x)", ValueError, "einsum: needs subscripts such as"),
    (
        "vj.einsum('ij,jk', x, x)",
        ValueError,
        "einsum: 'j' has size 16 in (16, 1024), but also 1024",
    ),
    ("vj.einsum('ij->k', x)", ValueError, "einsum: the output of 'ij->k' must name labels"),
    ("vj.einsum('i', x)", ValueError, "einsum: 'i' does not name the axes of shape (16, 1024)"),
    ("vj.einsum(',' * 64, *[1] * 65)", ValueError, "einsum: takes up to 64 arrays"),
    ("vj.tensordot(x, x, 1)", ValueError, "tensordot: axes (1,) of (16, 1024) do not match"),
    ("vj.norm(x, 2)", ValueError, "norm: ord must be a number over one axis"),
    ("vj.layer_norm(x, bias=x)", ValueError, "layer_norm: bias has shape (16, 1024)"),
    ("vj.tile(x, 2**50)", ValueError, "tile: shape"),
    ("vj.bincount(x[0])", TypeError, "bincount: needs integers, got float32"),
    ("vj.percentile(x, 101)", ValueError, "percentile: q must be from 0 to 100"),
    ("vj.average(x, 0, x[0])", ValueError, "average: weights (1024,) fit neither"),
    ("vj.finfo(int)", TypeError, "finfo: needs a float or complex dtype, got int64"),
    ("vj.isdtype(int, 'whole')", ValueError, "isdtype: kind must be a dtype or one of"),
    ("x.sum(out=x)", TypeError, "sum: out must be None"),
    ("x[0] = vj.ones(3)", ValueError, "setitem: shapes (3,) and (1024,)"),
    ("y = vj.arange(3); y += 0.5", TypeError, "add: cannot put float32 values in a Var of int64"),
    ("y = x[0]; y *= x", ValueError, "multiply: cannot put values of shape (16, 1024)"),
    ("vj.where(x > 0, x.astype('int8'), 300)", ValueError, "where: 300 does not fit in int8"),
    ("vj.zeros(2, colour=1)", TypeError, "zeros() got an unexpected keyword argument"),
    ("import pickle; pickle.dumps(vj.flags)", TypeError, "pickle: cannot store a Flags"),
    ("vj.Var.__new__(vj.Var)", TypeError, "Var: cannot be made directly"),
    ("vj.Var.__getitem__(3, 0)", TypeError, "Var: self must be a Var, got int"),
    ("vj.Var.__imatmul__(3, 0)", TypeError, "Var: self must be a Var, got int"),
    ("bool(x)", ValueError, "bool: needs exactly one element"),
    ("vj.zeros((2, -1))", ValueError, "zeros:"),
    ("vj.zeros((2**40, 2**40))", ValueError, "zeros:"),
    ("vj.zeros((1,) * 33)", ValueError, "zeros:"),
    ("vj.zeros(range(1, 10**12))", ValueError, "zeros:"),
    ("x[(None,) * 10**5]", ValueError, "32"),
    ("vj.meshgrid(*[vj.ones(5)] * 30)", ValueError, "shape"),
    ("vj.eye(2**50)", ValueError, "shape"),
    ("vj.pad(x, 2**50)", ValueError, "shape"),
    ("vj.histogram(x, 2**50)", ValueError, "histogram:"),
    ("vj.array_split(x, 2**50)", ValueError, "array_split: makes at most 16,777,216 arrays"),
    ("vj.split(vj.ones(2**40), 2**40)", ValueError, "split: makes at most"),
    ("vj.unstack(vj.ones(2**40))", ValueError, "unstack: makes at most"),
    ("vj.zeros(2, device='tpu')", ValueError, "device must be 'cpu', 'cuda' or 'cuda:N'"),
    ("vj.zeros(2, device='cuda:99')", vj.DeviceError, ""),
    ("vj.zeros(2, 'int32', requires_grad=True)", TypeError, "only a float or complex Var"),
    ("vj.arange(0, 5, 0)", ValueError, "arange: cannot count from 0 to 5 in steps of 0"),
    ("vj.asarray([[1], [1, 2]])", ValueError, "asarray:"),
    ("vj.asarray(['a'])", TypeError, "asarray: needs bools"),
    ("vj.asarray([1j], float)", TypeError, "asarray: complex numbers would lose their imaginary"),
    ("vj.asarray([300], 'int8')", ValueError, "asarray:"),
    ("vj.random.normal(3, dtype='int32')", TypeError, "normal: needs a float dtype, got int32"),
    ("vj.random.randint(3, 3)", ValueError, "randint: [3, 3)"),
    ("vj.grad(x, x)", ValueError, "grad: an output of shape (16, 1024) needs a seed"),
    ("vj.grad(x, x, x[0])", ValueError, "grad: the seed has shape (1024,)"),
    ("vj.grad(x.sum(), [x, 1])", TypeError, "grad: targets[1] must be a Var, got int"),
    (
        "vj.grad(x.argmax(), x)",
        TypeError,
        "grad: the output must have a float or complex dtype, got int64",
    ),
    ("vj.explain(x, target='h100')", ValueError, "target must be 'cpu' or an architecture"),
    ("vj.flag_scope(fast=True)", TypeError, "flag_scope: flags are"),
    ("CSR(([1.0], [0], [0, 1]), (2, 2))", ValueError, "CSR: indptr has 2 elements"),
    ("CSR(([1.0], [0.0], [0, 1]), (1, 2))", TypeError, "CSR: indices must be int32 or int64"),
    ("CSR(([1.0], [0, 1], [0, 1]), (1, 2))", ValueError, "CSR: data has shape (1,), but indices"),
    ("CSR(([1.0], [0], [0, 1]), (1, 2)) @ x", ValueError, "matmul: a sparse (1, 2) needs (2,)"),
    ("CSR(([1.0], [0]), (1, 2))", TypeError, "CSR: needs the three parts (data, indices, indptr)"),
    ("CSR(([1.0], [[0]], [0, 1]), (1, 2))", ValueError, "CSR: indices must be a vector"),
    ("CSR(([1.0], [0], [0, 1]), (1, -2))", ValueError, "CSR: shape must be (rows, columns)"),
    ("vj.sparse.CSC(([1.0], [0], [0, 1]), (1, 2))", ValueError, "one more than its columns"),
    (
        "vj.sparse.COO(([1.0], [0], [0, 1]), (1, 2))",
        ValueError,
        "row has 1 elements, but col has 2",
    ),
    ("vj.ones(3) @ a", ValueError, "matmul: a sparse (2, 2) needs (..., 2) before it"),
    ("a * vj.ones((3, 1, 1))", ValueError, "multiply: cannot broadcast (3, 1, 1) to a sparse"),
    ("vj.ones(2) + a", TypeError, "a sparse matrix cannot be added"),
    ("vj.asarray(a)", TypeError, "asarray: a sparse matrix becomes an array only by todense()"),
    ("vj.sparse.Matrix(([], [], []), (1, 1))", TypeError, "abstract"),
    ("vj.sparse.coo_matmat([], [], [], x, shape=(2, 16), transpose=True)", ValueError, "length 2"),
    ("a.sum(2)", ValueError, "sum: axis must be 0 or 1"),
    ("(a * 1j).softmax()", TypeError, "softmax"),
    ("a.with_data([1.0])", ValueError, "CSR: data needs shape (2,)"),
    ("CSR.fromdense(vj.ones(3))", ValueError, "fromdense: needs a matrix"),
    ("CSR.fromdense(vj.eye(3), -1)", ValueError, "fromdense: nnz must be from 0"),
    ("CSR.fromdense(vj.eye(3), 3, 'int8')", TypeError, "index_dtype must be int32 or int64"),
    ("CSR.fromdense(vj.eye(3), 2**31)", ValueError, "needs index_dtype=int64"),
    ("vj.sparse.sddmm(a, vj.eye(2), vj.eye(3))", ValueError, "sddmm: a sparse (2, 2) needs (2, k)"),
    ("vj.sparse.sddmm(x, x, x)", TypeError, "sddmm: pattern must be a sparse matrix"),
    ("vj.sparse.from_scipy(x)", TypeError, "from_scipy: needs a SciPy sparse matrix, got Var"),
    ("vj.sparse.coo_matvec([], [], [], x, shape=(2, 2))", ValueError, "needs a dense vector"),
]


class Errors(DeviceTest):
    def test_mistakes(self):
        x, fp8 = vj.ones((16, 1024)), vj.ones(4, "float8_e4m3fn")
        a = vj.sparse.CSR(([2.0, 5.0], [1, 0], [0, 1, 2]), (2, 2))
        launches = vj.stats()["launches"]
        for code, error, message in MISTAKES:
            with self.subTest(code), self.assertRaisesRegex(error, re.escape(message)):
                exec(code, {"vj": vj, "CSR": vj.sparse.CSR, "a": a, "x": x, "fp8": fp8})
        self.assertEqual(vj.stats()["launches"], launches)
        self.assertEqual(x.sum().item(), 16 * 1024)

    def test_running_out_of_memory_loses_nothing(self):
        x = vj.asarray([1.0, 2])
        small, huge = x + 1, x.broadcast_to((2**46, 2)) + 1
        with self.assertRaises(MemoryError):
            vj.eval(small, huge)
        self.assert_equal(small, [2, 3])
        self.assert_equal(huge[-1], [2, 3])

    def test_devices_do_not_mix(self):
        if self.device == "cpu":
            self.skipTest("needs two devices")
        with self.assertRaisesRegex(ValueError, "add: inputs are on both cuda:0 and cpu"):
            vj.ones(2) + vj.ones(2, device="cpu")
        moved = (vj.arange(6).reshape(2, 3).T[::-1] * 2).to_device("cpu") + np.ones(2, np.int64)
        self.assertEqual((moved.device, moved.tolist()), ("cpu", [[5, 11], [3, 9], [1, 7]]))
