"""The rule of each op under vmap. Those of tests/support/differentiable.py are all here."""

import itertools

import numpy as np

import varjit as vj
from tests.support import bfloat16, cases, eps
from tests.support import differentiable as listed
from tests.support.mapping import MappingTest, with_gradients
from varjit._tree import leaves

SIZE = 2
SHAPES_BY_VALUE = ("getitem", "unique", "bincount")
# The listed forms of these read a size from an array.
WITH_SIZES = {
    "segments": lambda x, y: [
        f(x * y, [1, 0, 1], 2) for f in (vj.segment_sum, vj.segment_max, vj.segment_softmax)
    ],
    "segment_min": lambda x, y: vj.segment_min(x * y, [1, 0, 1], 2),
    "repeat": lambda x, y: x.repeat(2, 0) * y.roll(1, 1).flip(0).repeat(2, 0),
}
PAIRS_OF_AXES = [(0, None), (None, 1), (2, 0)]


def listed_functions():
    """Each takes two (3, 3) arrays."""
    found = listed.OTHERS | listed.WITH_OPTIONS | WITH_SIZES
    for name in [*listed.UNARY, *listed.ON_ONE, *listed.REDUCTIONS]:
        found[name] = lambda x, y, name=name: getattr(vj, name)(x * y)
    for name in [*listed.BINARY, *listed.ON_TWO]:
        found[name] = getattr(vj, name)
    for name in listed.ON_A_LIST:
        found[name] = lambda x, y, name=name: getattr(vj, name)([x, y])
    for name in listed.SCANS:
        found[name] = lambda x, y, name=name: getattr(vj, name)(x * y, 1)
    return {name: f for name, f in found.items() if name not in SHAPES_BY_VALUE}


def some_batched(count):
    """Each choice of the arguments that are mapped."""
    return [axes for axes in itertools.product((0, None), repeat=count) if 0 in axes]


class Listed(MappingTest):
    def arguments(self, axes):
        shapes = [np.insert([3, 3], axis, SIZE) if axis is not None else (3, 3) for axis in axes]
        return [self.values(*shape) for shape in shapes]

    def test_each_has_a_rule_and_so_has_its_gradient(self):
        """This compiles nothing."""
        for (name, f), axes in itertools.product(listed_functions().items(), PAIRS_OF_AXES):
            with self.subTest(name, axes=axes):
                args = self.arguments(axes)
                mapped = with_gradients(vj.vmap(with_gradients(f), axes))(*args)
                item = leaves(with_gradients(f)(*self.arguments((None, None))))
                self.assertEqual(
                    [(y.shape, y.dtype) for y in leaves(mapped[0])],
                    [((SIZE, *y.shape), y.dtype) for y in item],
                )
                self.assertTrue(vj.explain(*leaves(mapped)).kernels)

    def test_values_and_gradients(self):
        functions = listed_functions()
        names = self.rng.permutation(list(functions))
        for k, name in enumerate(names[: cases(24)]):
            axes = PAIRS_OF_AXES[k % len(PAIRS_OF_AXES)]
            with self.subTest(name, axes=axes):
                args, tolerance = (
                    self.arguments(axes),
                    2 * eps(np.float16) if name == "astype" else 1e-9,
                )
                self.assert_maps_with_gradients(functions[name], axes, *args, tolerance=tolerance)

    def test_a_shape_cannot_depend_on_values(self):
        for name in SHAPES_BY_VALUE:
            with self.assertRaisesRegex(
                vj.JitError, "which vmap cannot|vmap: a Var cannot be read"
            ):
                vj.vmap((listed.OTHERS | listed.WITH_OPTIONS)[name])(*self.arguments((0, 0)))


class Families(MappingTest):
    def check(self, f, *batches, gradients=True, tolerance=1e-9, choices=None):
        """With each choice of the arguments mapped, or a few. The others are the first items."""
        check = self.assert_maps_with_gradients if gradients else self.assert_maps
        for axes in choices or some_batched(len(batches)):
            args = [x[0] if axis is None else x for x, axis in zip(batches, axes, strict=True)]
            with self.subTest(axes=axes):
                check(f, axes, *map(vj.asarray, args), tolerance=tolerance)

    def indices(self, limit, *shape):
        return vj.asarray(self.rng.integers(-limit, limit, shape))

    def test_a_scatter_mapped_over_axis_2(self):
        x, updates, at = self.values(4, 2, 3), self.values(3, 2, 3), self.indices(4, 3, 2, 3)
        found = vj.vmap(lambda x, at, y: x.scatter_add(at, y, 0), 2, 2)(x, at, updates)
        expected = x.numpy()
        np.add.at(expected, (at.numpy(), *np.ogrid[:2, :3]), updates.numpy())
        self.assert_close(found, expected, 1e-12)

    def test_scatters(self):
        self.check(
            lambda x, at, y: [x.scatter(at, y), x.scatter_max(at, y)],
            *(self.values(3, 4), self.indices(4, 3, 5), self.values(3, 5)),
            choices=[(None, 0, None), (0, None, 0)],
        )

    def test_gathers(self):
        self.check(lambda x, at: x[at], self.values(3, 4, 2), self.indices(4, 3, 5))

    def test_an_index_of_one_item_is_out_of_range(self):
        found = vj.vmap(lambda at: vj.ones(3)[at])(vj.asarray([0, 7, 2]))
        with self.assertRaisesRegex(IndexError, r"index 7 is out of range for axis 0 of \(3,\)"):
            found.numpy()

    def test_sorts(self):
        self.check(lambda x: [vj.sort(x, 0), x.topk(2, 0).values], self.values(3, 70, 2))
        self.check(lambda x: x.argsort(), self.values(2, 9000), gradients=False)

    def test_searches(self):
        rows, probes = vj.sort(self.values(3, 6)), self.values(3, 2, 4)
        self.check(vj.searchsorted, rows, probes, gradients=False)
        nested = vj.vmap(vj.vmap(vj.searchsorted, (0, None)), (None, 0))(rows, probes)
        expected = [[np.searchsorted(row, p) for row in rows.numpy()] for p in probes.numpy()]
        self.assert_equal(nested, np.array(expected))

    def test_an_associative_scan_with_a_parameter(self):
        def f(a, b, w):
            join = lambda x, y: (x[0] * y[0], x[1] * y[0] * w / w + y[1])  # noqa: E731
            return vj.associative_scan(join, (a, b))[1]

        batches = self.values(2, 5), self.values(2, 5), self.values(2)
        self.check(f, *batches, choices=[(None, 0, None), (None, None, 0)])

    def test_sinkhorn(self):
        self.check(lambda x: vj.sinkhorn(x, 3), self.values(3, 2, 3))

    def test_reindex(self):
        def f(x, at):
            taken = x.reindex((3, 2), ["@e0(i0) + i1"], extras=[at])
            return taken.reindex_reduce("add", (4,), ["i0 + i1"])

        self.check(f, self.values(2, 4), self.indices(3, 2, 3), choices=[(0, None), (None, 0)])

    def test_products(self):
        for left, right in [((2, 3, 4), (2, 4, 5)), ((3, 4), (4, 17)), ((3, 4), (4,))]:
            self.check(vj.matmul, self.values(3, *left), self.values(3, *right))
        self.check(vj.matmul, self.values(2, 2, 16, 3), self.values(2, 2, 3, 17))
        self.check(lambda x, w: x.T @ w, self.values(3, 4, 17), self.values(3, 4, 2))

    def test_the_gradient_of_a_product_of_halves(self):
        x, w = self.values(3, 2, 4, dtype="float16"), self.values(4, 5, dtype="float16")
        f = with_gradients(lambda x, w: vj.matmul(x, w, dtype=vj.result_type(x, vj.float32)))
        self.assert_maps(f, (0, None), x, w, tolerance=4e-3)

    def test_convolutions(self):
        self.check(
            lambda x, w: vj.nn.conv2d(x, w, stride=2, padding=1, groups=2),
            *(self.values(3, 2, 32, 5, 4), self.values(3, 34, 16, 3, 2)),
        )

    def test_grouped_products(self):
        ends = vj.asarray([[1, 1, 4], [0, 3, 5]])
        self.check(
            vj.grouped_matmul,
            *(self.values(2, 5, 3), self.values(2, 3, 3, 2), ends),
            choices=[(0, None, 0), (None, 0, None)],
        )

    def test_fp8_products(self):
        side = 256 if self.device == "cuda" else 4  # which is large enough for its own kernel

        def f(a, scale, b):
            return vj.scaled_matmul(a, scale, b, vj.ones((-(-side // 128), 1)))

        a, b = (vj.asarray(self.rng.integers(-2, 3, (2, side, side)), "float32") for _ in "ab")
        scales = vj.asarray(2.0 ** self.rng.integers(0, 2, (2, side, -(-side // 128))), "float32")
        batches = a.astype("float8_e4m3fn"), scales, b.astype("float8_e4m3fn")
        for axes in [(0, None, None), (None, 0, 0)]:
            pairs = list(zip(batches, axes, strict=True))
            found = vj.vmap(f, axes)(*(x[0] if axis is None else x for x, axis in pairs))
            for i in range(2):
                x, scale, y = (x[0 if axis is None else i].astype("float64") for x, axis in pairs)
                exact = (x * scale.repeat(min(side, 128), 1)).numpy() @ y.numpy()
                self.assert_equal(found[i], exact.astype(bfloat16))

    def test_sparse_matrices(self):
        """The second pattern has padding."""

        def f(data, indices, indptr, x):
            a = vj.sparse.CSR((data, indices, indptr), (3, 4))
            return a.softmax() @ x

        indices, indptr = [[0, 3, 1, 2], [2, 1, 3, 0]], [[0, 2, 2, 4], [0, 0, 1, 3]]
        self.check(
            f,
            *(self.values(2, 4), vj.asarray(indices), vj.asarray(indptr), self.values(2, 4, 2)),
            choices=[(None, None, None, 0), (0, None, None, None), (0, 0, 0, 0)],
        )

    def test_code(self):
        body = "for (i64 i : each(x.size)) y[i] = a * x[i] * w[i], large[i] = x[i] > 1;"

        def f(x, w):
            return vj.code(
                {"x": x, "w": w, "a": 2.0},
                {"y": x, "large": (x.shape, "bool")},
                cuda=body,
                cpu=body,
            )

        self.check(f, self.values(3, 4), self.values(3, 4), gradients=False)

    def test_a_function_sums_the_gradients_of_shared_weights(self):
        def inner(x, at, table, filters, w):
            y = vj.nn.conv2d((x * table[at])[None], filters).reshape(3, 4)
            return y @ w.T + y[:, :3] @ w.astype("float32").astype("float64")[:, :3] + w[:, 0]

        class Again(vj.Function):
            def forward(self, *args):
                self.args = args
                return inner(*args)

            def backward(self, seed):
                x, at, *shared = map(vj.asarray, self.args)
                by_x, *by_shared = vj.grad(inner(x, at, *shared), [x, *shared], seed)
                return by_x, None, *by_shared

        batches = self.values(2, 2, 3, 3), self.indices(4, 2, 2, 3)
        shared = self.values(4, 3), self.values(3, 2, 2, 2), self.values(3, 4)
        axes = (0, 0, None, None, None)
        self.assert_maps_with_gradients(Again.apply, axes, *batches, *shared, tolerance=1e-6)
        mapped = vj.vmap(Again.apply, axes)
        self.assertTrue(
            vj.gradcheck(
                lambda x, *rest: mapped(x, batches[1], *rest) ** 2, [batches[0], *shared], 2
            )
        )

    def test_a_function_keeps_its_own_rule(self):
        class Scaled(vj.Function):
            def forward(self, x, w):
                self.x, self.w, self.y = x, w, vj.exp(x * w)
                return self.y, w * 2

            def backward(self, g, h):
                return 3 * g * self.y * self.w, (g * self.y * self.x).sum(0) + h.clip(0, 0.5)

        self.check(Scaled.apply, self.values(3, 2, 4), self.values(3, 4))
