"""The Jittor layer's functions that come from its table."""

import inspect

import numpy as np

import varjit as vj
import varjit.jittor as jt
from tests.support import wide
from tests.support.jittor import JittorTest
from varjit.jittor import nn
from varjit.jittor._table import ROWS


class Rows(JittorTest):
    def test_each_is_a_function_and_a_method_with_jittors_arguments(self):
        for name, f in ROWS.items():
            self.assertEqual((getattr(jt, name), getattr(jt.Var, name), f.__name__), (f, f, name))
        self.assertEqual(str(inspect.signature(jt.cross)), "(input, other, dim=-1)")
        self.assert_all((jt.kron(b=[1, 2], a=np.array([1, 3])), [1, 2, 3, 6], "int32"))

    def test_a_result_is_a_var_of_its_own(self):
        x = jt.ones(2)
        same = x.contiguous().stop_grad()
        same += 1
        self.assert_all((x, [1, 1]), (jt.grad(x.roll(0) * 3, x), [3, 3]))

    def test_arranging(self):
        a = self.normal(2, 5)
        x, grids = jt.array(a), jt.meshgrid([jt.arange(2), jt.arange(3)])
        self.assertEqual([part.shape[1] for part in x.chunk(4, -1)], [2, 2, 1])
        self.assertEqual([len(x.chunk(3)), len(jt.zeros(0).chunk(2))], [2, 1])
        self.assert_all(
            (x.repeat(2, 1, jt.array(2)), np.tile(a, (2, 1, 2))),
            (x.repeat([2]), np.tile(a, 2)),
            (x.repeat_interleave(2, 0), a.repeat(2, 0)),
            (x[:, :1].expand(3, -1, 4), np.broadcast_to(a[:, :1], (3, 2, 4))),
            (x[0].expand_as(x), a[[0, 0]]),
            (x.view_as(x.t()), a.reshape(5, 2)),
            (x.unbind(1)[3], a[:, 3]),
            (x.roll(1), a[::-1]),
            (x.roll((1, -2), (0, 1)), np.roll(a, (1, -2), (0, 1))),
            (x.triu(1), np.triu(a, 1)),
            (x.tril(diagonal=1), np.tril(a, 1)),
            (x.diagonal(-1, 1, 0), a.diagonal(1)),
            (x[0].diag(1), np.diag(a[0], 1)),
            *zip(grids, np.mgrid[:2, :3], strict=True),
        )

    def test_padding(self):
        a = self.normal(1, 3, 4)
        x, widths = jt.array(a), [(0, 0), (2, 0), (1, 2)]
        self.assert_all(
            (nn.pad(x, (1, 2, 2, 0), "circular"), np.pad(a, widths, "wrap")),
            (nn.pad(x, [-1, 1], value=7), np.dstack([a[..., 1:], np.full((1, 3), 7)])),
            (nn.ReflectionPad2d((1, 2, 2, 0))(x), np.pad(a, widths, "reflect")),
            (nn.ReplicationPad2d((1, 2, 2, 0))(x), np.pad(a, widths, "edge")),
            (nn.ConstantPad2d((1, 2, 2, 0), 3)(x), np.pad(a, widths, constant_values=3)),
            (nn.ZeroPad2d(1)(x), np.pad(a, [(0, 0), (1, 1), (1, 1)])),
        )

    def test_a_grid_of_images(self):
        images = [jt.full((1, 1, 1), value) for value in (2, 4, 6)]
        expected = np.full((1, 5, 5), 9.0)
        expected[0, [1, 1, 3], [1, 3, 1]] = 0, 0.5, 1
        self.assert_all((jt.make_grid(images, 2, 1, normalize=True, pad_value=9), expected))

    def test_gathers_and_scatters(self):
        x, src = jt.float32([[1, 2, 3], [4, 5, 6]]), jt.float32([[2, 3, 9], [9, 9, 9]])
        index, untouched = jt.array([[2, -1]]), [4, 5, 6]
        product = x.scatter(1, index, src, "multiply")
        self.assert_all(
            (x.gather(1, index), [[3, 3]]),
            (x.gather(0, [[1, 0], [0, 0], [1, 1]]), [[4, 2], [1, 2], [4, 5]]),
            (x.scatter(1, index, src), [[1, 2, 3], untouched]),
            (x.scatter(1, index, src, reduce="add"), [[1, 2, 8], untouched]),
            (x.scatter(1, index, 0, "minimum"), [[1, 2, 0], untouched]),
            (x.scatter(0, [[1, 0, 1]], jt.array(5), "maximum"), [[1, 5, 3], [5, 5, 6]], "float32"),
            (product, [[1, 2, 18], untouched]),
            (jt.grad(product, src), [[9, 6, 0], [0, 0, 0]]),
            (x.index_select(-1, [2, 0]), [[3, 1], [6, 4]]),
            (x.index_add(1, [0, 0, 2], src), [[6, 2, 12], [22, 5, 15]]),
            (x.index_fill(1, [0, 2], -1), [[-1, 2, -1], [-1, 5, -1]]),
            rtol=1e-6,
        )
        for reduce in ("add", "multiply"):
            with self.assertRaisesRegex(IndexError, "out of range"):
                x.scatter(1, [[3]], 1, reduce).numpy()

    def test_updates_in_place(self):
        x, w = jt.zeros(3), jt.float32([2, 3])
        self.assertIs(x.scatter_(0, [2, 0], w).add_(1).clamp_(max_v=3.5), x)
        jt.index_add_(x, 0, [1], w[:1])
        self.assert_all((x, [3.5, 3, 3]), (jt.grad(x, w), [2, 0]))
        with self.assertRaisesRegex(TypeError, "mul_: this would change only a temporary"):
            x[:2].mul_(2)

    def test_sorting_and_searching(self):
        x, rows = jt.int64([[3, 1, 3, 0], [2, 2, 5, 4]]), jt.float32([[1, 2, 2], [0, 4, 8]])
        self.assert_all(
            (x.sort(descending=True)[0], [[3, 3, 1, 0], [5, 4, 2, 2]], "int64"),
            (x.sort(descending=True)[1], [[0, 2, 1, 3], [2, 3, 0, 1]], "int32"),
            (x.topk(9, largest=False)[1], [[3, 1, 0, 2], [0, 1, 3, 2]], "int32"),
            (x.kthvalue(2)[1], [1, 1], "int32"),
            (x.median(1, keepdim=True), [[1], [2]]),
            (x.median(), 2),
            ((x > 3).nonzero(), [[1, 2], [1, 3]], "int32"),
            (jt.isin(x[0], [0, 1], invert=True), [1, 0, 1, 0], "bool"),
            (jt.searchsorted(rows, [[2.0, 9], [4, -1]]), [[1, 3], [1, 0]], "int32"),
            (jt.searchsorted(rows[0], [[2.0], [0]], right=True), [[3], [0]]),
            (jt.histc(rows, 4), [2, 2, 1, 1], "float32"),
            (jt.histc(rows, 2, 1, 4), [3, 1]),
        )
        self.assertEqual([5 in x, 6 in x, jt.all_equal(x, x)], [True, False, True])

    def test_unique(self):
        a = self.rng.integers(0, 2, (2, 9, 1))
        for dim in (None, 1):
            found = jt.array(a).unique(True, True, dim)
            expected = np.unique(a, return_inverse=True, return_counts=True, axis=dim)
            self.assert_all(*((x, y, "int32") for x, y in zip(found, expected, strict=True)))
        self.assert_all((jt.unique([3, 1, 3]), [1, 3]))
        self.assertEqual(jt.zeros(0, 2).unique(dim=0).shape, [0, 2])

    def test_products(self):
        a, b = self.normal(3, 2), self.normal(3, 2)
        x, y, a, b = jt.array(a), jt.array(b), wide(a), wide(b)
        self.assert_all(
            (x.cross(y, 0), np.cross(a, b, axis=0)),
            (nn.tensordot(x, y, ([0], [0])), a.T @ b),
            (nn.tensordot(x, y), np.sum(a * b)),
            (x[0].outer(y[0]), np.outer(a[0], b[0])),
            (jt.einsum("ij,kj->ik", x, y), a @ b.T),
            (nn.matmul_transpose(x, y), a @ b.T),
            (jt.baddbmm(jt.ones(1), x, y.t(), 2, 3), 2 + 3 * a @ b.T),
            (jt.baddbmm(jt.full(1, np.nan), x, y.t(), beta=0), a @ b.T),
            atol=1e-5,
        )

    def test_normalize_and_safe_functions_at_extremes(self):
        x, y = jt.float32([[3e30, -4e30], [0, 0]]), jt.float32([-1, 0.5, np.inf])
        self.assert_all(
            (x.normalize(), [[0.6, -0.8], [0, 0]]),
            (x.normalize(1, -1), [[3 / 7, -4 / 7], [0, 0]]),
            (jt.zeros(1, 2, "float16").normalize(), [[0, 0]], "float16"),
            (y.safe_clip(0), [0, 0.5, jt.finfo("float32").max]),
            (jt.grad(y.safe_clip(0, 1), y), [1, 1, 1]),
            (y.half().safe_log(), np.log([1e-30, 0.5, 1e30])),
            (jt.hypot(x[0, 0], x[0, 1]), 5e30),
            (jt.arctan2(y, -1).rad2deg(), np.degrees(np.arctan2([-1, 0.5, np.inf], -1))),
            (jt.expm1(1e-20), 1e-20),
            (y.isposinf() | (-y).isneginf(), [0, 0, 1]),
            (x[0].log_sigmoid(), [0, -4e30]),
            (x.logsumexp(1), [3e30, np.log(2)]),
            rtol=1e-6,
        )

    def test_dtypes_and_new_vars(self):
        x = jt.ones(2, "float16")
        self.assertEqual((jt.finfo(jt.bfloat16).eps, jt.finfo("half").tiny), (2**-7, 2**-14))
        self.assertEqual((jt.iinfo(jt.int).max, x.peek()), (2**31 - 1, "float16[2,]"))
        self.assert_all(
            (x.new_full([1], 3), [3], "float16"),
            (x.new(1, 2), [[0, 0]], "float16"),
            (x.new([1, 2]), [1, 2], "float16"),
            (x.to(jt.int8), [1, 1], "int8"),
            (x.to(self.device, dtype="float32").cpu(), [1, 1], "float32"),
        )

    def test_random_vars(self):
        jt.set_seed(0)
        n, weights = 4000, np.array([[0, 1, 3, 0], [2, 0, 1, 1]]) * 1e38
        mean = jt.float32([0, 100])
        drawn = jt.normal(mean, 2, (n, 2))
        self.assert_all((drawn.mean(0), [0, 100]), (drawn.std(0), [2, 2]), atol=0.15)
        self.assert_all((jt.grad(drawn, mean), [n, n]))
        with_repeats = jt.multinomial(weights, n, replacement=True).data
        without = jt.array(weights).expand(n, 2, 4).multinomial(2).data
        self.assertTrue(np.all(without[..., 0] != without[..., 1]))
        self.assertEqual(set(without[:, 0].flat), {1, 2})
        for picks in (with_repeats, without[..., 0].T):
            shares = np.array([np.bincount(row, minlength=4) / n for row in picks])
            np.testing.assert_allclose(shares, weights / 4e38, rtol=0.12)
        self.assertEqual(sorted(jt.randperm(5).tolist()), [0, 1, 2, 3, 4])
        self.assert_all((jt.bernoulli([0.0, 1]), [0, 1], "float32"))

    def test_rows_can_be_mapped(self):
        def f(x, index):
            rows = jt.from_varjit(x).gather(1, jt.from_varjit(index)).normalize(1)
            return jt.searchsorted(rows, rows * 0 + 0.5).to_varjit()

        found = vj.vmap(f)(vj.asarray([[[1.0, 3]], [[5, 1]]]), vj.asarray([[[0, 1]], [[1, 1]]]))
        self.assert_equal(found, [[[1, 1]], [[0, 0]]])

    def test_mistakes(self):
        x = jt.zeros(2, 3)
        for error, message, call in (
            (ValueError, r"expand: cannot broadcast \(2, 3\)", lambda: x.expand(-1, 2, 3)),
            (ValueError, "chunk: chunks must be at least 1", lambda: x.chunk(0)),
            (ValueError, "gather: index must have the rank", lambda: x.gather(0, [0])),
            (ValueError, "gather: .*no larger", lambda: x.gather(1, [[0]] * 3)),
            (ValueError, "scatter: src must cover", lambda: x.scatter(0, [[0] * 3], x[:, :2])),
            (ValueError, "scatter: reduce must be", lambda: x.scatter(0, [[0]], 1, "mean")),
            (ValueError, "index_add: index must be a vector", lambda: x.index_add(0, [[0]], x)),
            (ValueError, "kthvalue: needs element 4", lambda: x.kthvalue(4)),
            (ValueError, "searchsorted: needs a vector", lambda: jt.searchsorted(x, x.t())),
            (ValueError, "multinomial: cannot draw 4 of 3", lambda: x.multinomial(4)),
            (ValueError, "multinomial: weights must", lambda: x.multinomial(1).numpy()),
            (ValueError, "pad: needs a pair of widths", lambda: nn.pad(x, [1])),
            (ValueError, "pad: .* would crop more", lambda: nn.pad(x, [-2, -2])),
            (ValueError, "one width or four", lambda: nn.ZeroPad2d((1, 2))(x)),
            (TypeError, r"kron\(\) missing .*'b'", lambda: x.kron()),
            (TypeError, "kron: .*from_varjit", lambda: x.kron(vj.ones(2))),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()
