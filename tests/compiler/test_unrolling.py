"""What unrolling, regrouping and batching make of large programs, and that the values are right."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, evaluate, wide

N = 1 << 16


def on_gpu(*results):
    return vj.explain(*results, target="sm_90").kernels


def accesses(kernel):
    return {access for _, access in (*kernel.schedule["loads"], *kernel.schedule["stores"])}


class Unrolling(DeviceTest):
    def whole(self, *shape):
        return self.rng.integers(-4, 5, shape).astype(np.float32)

    def assert_at_floor(self, f, *arrays):
        """One GPU kernel that moves each array once, in wide accesses, and NumPy's results."""
        results, expected = f(vj, *map(vj.asarray, arrays)), f(np, *arrays)
        (kernel,) = on_gpu(*results)
        self.assertEqual(kernel.bytes, sum(x.nbytes for x in (*arrays, *expected)))
        self.assertNotIn("strided", accesses(kernel))
        evaluate(*results)
        for result, exact in zip(results, expected, strict=True):
            self.assert_equal(result, exact)
        return kernel

    def test_short_axes_change_places_in_registers(self):
        def shuffled(xp, x):
            return (xp.permute_dims(x, (0, 3, 1, 4, 2)).reshape(-1, 256, 512) * 2,)

        self.assert_at_floor(shuffled, self.whole(8, 2, 2, 128, 256))

    def test_results_whose_axes_do_not_line_up(self):
        a, b, c, seed = (
            self.whole(*shape)
            for shape in ((8, 195, 200), (195, 200, 8), (200, 8, 203), (200, 195, 8))
        )
        x, y, z = (vj.asarray(host, requires_grad=True) for host in (a + 0.5, b, c))
        value = vj.permute(vj.maximum(x, vj.permute(y, (2, 0, 1))), (2, 0, 1)) - z[..., 5:200]
        dx, dz = vj.grad(value, [x, z], vj.asarray(seed).mT)
        for kernel in on_gpu(dx, dz, value):
            self.assertNotRegex(kernel.ir, r"store %\d+\[[^]]*v")
        evaluate(dx, dz, value)
        b, seed = b.transpose(2, 0, 1), seed.mT
        self.assert_equal(value, np.maximum(a + 0.5, b).transpose(2, 0, 1) - c[..., 5:200])
        self.assert_equal(dx, seed.transpose(1, 2, 0) * (a + 0.5 > b))
        self.assert_equal(dz, np.pad(-seed, ((0, 0), (0, 0), (5, 3))))

    def test_interleaved_parts_need_no_test(self):
        def crossed(xp, a, b):
            turns = ((1, 2), (2, 0), (0, 1))
            return (xp.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in turns], axis=-1),)

        kernel = self.assert_at_floor(crossed, self.whole(8 * N + 1, 3), self.whole(8 * N + 1, 3))
        self.assertNotIn(" if ", kernel.ir)

    def test_a_chain_of_small_products_stays_in_a_thread(self):
        self.assert_at_floor(lambda xp, a, b: (a @ b @ a,), *self.whole(2, N + 3, 3, 3))

    def test_matrices_smaller_than_a_librarys_tile_fuse(self):
        self.assert_at_floor(lambda xp, a, b: (a @ b + 1,), *self.whole(2, 2001, 12, 12))

    def test_many_parts_along_a_short_outer_axis_are_unrolled(self):
        def moments(xp, f):
            total = f.sum(0)
            return (xp.stack([(f[i] - f[8 - i]) * total for i in range(9)]) + f[::-1],)

        self.assert_at_floor(moments, self.whole(9, 16 * N))

    def test_a_long_series_stores_none_of_its_terms(self):
        def series(xp, x):
            terms = [x, x + 1]
            for _ in range(38):
                terms.append(x * terms[-1] - terms[-2])
            return sum(terms), sum(i * term for i, term in enumerate(terms))

        self.assert_at_floor(series, np.sign(self.whole(32 * N)))

    def test_sums_with_and_without_a_short_axis_share_their_gathers(self):
        def forces(xp, points, neighbours):
            d = points[neighbours] - points[:, None]
            squares = (d * d).sum(2)
            return (squares[..., None] * d).sum(1), squares.sum(1)

        arrays = self.whole(20_000, 3), self.rng.integers(20_000, size=(20_000, 50))
        results = forces(vj, *map(vj.asarray, arrays))
        self.assertEqual(len(on_gpu(*results)), 1)
        evaluate(*results)
        for result, exact in zip(results, forces(np, *arrays), strict=True):
            self.assert_equal(result, exact)

    def test_sums_along_a_long_axis_join_a_mix_across_a_short_one(self):
        def mixed(xp, x, g, mix):
            return mix @ x, mix.mT @ g, g @ x.mT

        self.assert_at_floor(mixed, *self.whole(2, 300, 4, 1024), self.whole(300, 4, 4))

    def test_the_stages_of_a_stencil_share_their_taps(self):
        def blurred(xp, x):
            p = xp.pad(x, 1)
            rows = p[:-2] + 2 * p[1:-1] + p[2:]
            return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:],)

        for shape in ((1000, 1000), (1001, 999)):
            self.assertIn("window", accesses(self.assert_at_floor(blurred, self.whole(*shape))))

    def test_a_roll_of_a_roll_is_one_index(self):
        def biharmonic(xp, u):
            for _ in range(2):
                u = sum(xp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u
            return (u,)

        for shape in ((2000, 2000), (2003, 1999)):
            kernel = self.assert_at_floor(biharmonic, self.whole(*shape))
            self.assertIn("wrap(", kernel.ir)
            self.assertNotIn(" if ", kernel.ir)

    def test_padding_with_an_arrays_own_elements_needs_no_test(self):
        for mode in ("edge", "reflect", "symmetric", "wrap"):

            def blurred(xp, x, mode=mode):
                p = xp.pad(x, 2, mode)
                return (sum(p[i : i + 1001, j : j + 999] for i in (0, 2, 4) for j in (0, 2, 4)),)

            kernel = self.assert_at_floor(blurred, self.whole(1001, 999))
            self.assertIn(f"{mode}(", kernel.ir)
            self.assertNotIn(" if ", kernel.ir)

    def test_a_thread_writes_a_row_of_many_narrow_parts(self):
        def encoded(xp, x):
            return (xp.concat([abs(x - k) * (k + 1) for k in range(30)], axis=1),)

        kernel = self.assert_at_floor(encoded, self.whole(N + 1, 3))
        self.assertNotIn(" if ", kernel.ir)

    def test_unrolled_sums_of_short_rows_stay_within_their_own_results(self):
        x, w = self.whole(3, N + 1, 8), self.whole(N + 1, 8)
        for f in (lambda x, w: (x * w).sum(2), lambda x, w: x * w - (x * w).max(2, keepdims=True)):
            self.assert_equal(f(vj.asarray(x), vj.asarray(w)), f(x, w))

    def test_a_matrix_times_a_vector_fuses(self):
        self.assert_at_floor(
            lambda xp, a, x: (xp.maximum(a @ (x + 1), 0),), self.whole(700, 900), self.whole(900)
        )

    def test_a_broadcast_operand_of_a_product_is_not_copied(self):
        for left, right in (
            ((4, 16, 1, 24), (4, 1, 24, 40)),
            ((4, 1, 12, 24), (4, 5, 24, 10)),
            ((3, 1, 12, 24), (1, 5, 24, 10)),
        ):
            a, b = self.whole(*left), self.whole(*right)
            x, w = vj.asarray(a, requires_grad=True), vj.asarray(b)
            y, exact = x @ w, a @ b
            moved = sum(kernel.bytes for kernel in vj.explain(y).kernels)
            self.assertLessEqual(moved, a.nbytes + 3 * (b.nbytes + exact.nbytes))
            self.assert_equal(y, exact)
            (gradient,) = vj.grad(y.sum(), [x])
            self.assertEqual((gradient * x).sum().item(), exact.sum())


class Batches(DeviceTest):
    def test_small_independent_kernels_share_a_launch(self):
        arrays = [self.normal(4 * n + 100) for n in range(20)]
        results = [vj.asarray(a) * (n + 0.5) for n, a in enumerate(arrays)]
        (kernel,) = on_gpu(*results)
        self.assertEqual(kernel.schedule["joined"], 20)
        evaluate(*results)
        for n, (result, a) in enumerate(zip(results, arrays, strict=True)):
            self.assert_equal(result, a * np.float32(n + 0.5))

    def test_split_sums_have_scratch_and_counters_of_their_own(self):
        arrays = [self.normal(4 * N + 4096 * n) for n in range(5)]
        for _ in range(2):
            totals = [vj.asarray(a).sum() for a in arrays]
            self.assertEqual([k.schedule["strategy"] for k in on_gpu(*totals)], ["split"])
            evaluate(*totals)
            for total, a in zip(totals, arrays, strict=True):
                self.assert_close(total, wide(a).sum(), atol=2e-3)

    def test_dependent_kernels_do_not(self):
        a = self.normal(8, 8)
        x = vj.asarray(a)
        for _ in range(5):
            x, a = vj.cumsum(x.T * 0.5, axis=1), np.cumsum(wide(a).T * 0.5, axis=1)
        self.assertEqual(len(on_gpu(x)), 5)
        self.assert_close(x, a, 1e-4, 1e-4)

    def test_a_fault_reaches_only_its_own_result(self):
        table = vj.asarray(self.normal(4))
        results = [table[vj.asarray(np.array([0, index]))] for index in (1, 2, 9, 3)]
        evaluate(*results)
        with self.assertRaisesRegex(IndexError, "index 9"):
            results.pop(2).numpy()
        self.assertEqual([y[1].item() for y in results], table[1:].tolist())
