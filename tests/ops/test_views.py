import copy

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import varjit as vj
from tests.support import DTYPES, DeviceTest, seeded, wide

SHAPE_AND_KEY = array_shapes(min_side=0, max_side=6, max_dims=3).flatmap(
    lambda shape: st.tuples(st.just(shape), basic_indices(shape, allow_newaxis=True))
)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


class Views(DeviceTest):
    def test_rearranging(self):
        host = counting(2, 3, 4)
        for f in (
            lambda x: x.reshape(4, -1),
            lambda x: x.transpose(2, 0, 1).reshape(6, 4).T,
            lambda x: x.T.reshape(-1)[3:20:2],
            lambda x: x.mT.flatten(),
            lambda x: x.swapaxes(0, -1)[:, :1].squeeze(1),
        ):
            self.assert_equal(f(vj.asarray(host)), f(host))
            self.assert_equal(f(vj.asarray(host) + 1) * 2, f(host + 1) * 2)
        repeated = vj.expand_dims(host, 1).broadcast_to((2, 2, 3, 4))
        self.assert_equal(repeated, np.stack([host, host], 1))

    def test_views_of_memory_need_no_kernel(self):
        self.assert_kernels(0, vj.asarray(counting(6, 8)).reshape(3, 2, 8).T[1:, ::-1])

    @seeded(200)
    @given(SHAPE_AND_KEY)
    def test_slicing(self, case):
        shape, key = case
        self.assert_equal(vj.asarray(counting(*shape))[key], counting(*shape)[key])

    @seeded(25)
    @given(SHAPE_AND_KEY)
    def test_assigning_to_a_slice(self, case):
        shape, key = case
        host = counting(*shape)
        x = vj.asarray(host)
        x[key] = -x[key] - 1
        host[key] = -host[key] - 1
        self.assert_equal(x, host)

    def test_vars_are_values(self):
        x = vj.asarray([3, 4])
        same, doubled, first = x, 2 * x, x[:1]
        x[0] = 0
        x += 1
        self.assert_equal(same, [1, 5])
        self.assert_equal(doubled, [6, 8])
        self.assert_equal(first, [3])
        kept = copy.deepcopy(x)
        self.assert_equal(x.assign([[7]]), np.array([7, 7]))
        self.assert_equal(kept[: vj.asarray(1)], [1])

    def test_concat(self):
        for axis in (0, 1, -1):
            parts = [np.take(self.normal(3, 4, 5), range(n), axis) for n in (2, 0, 3, 1)]
            self.assert_equal(
                vj.concat([vj.asarray(p) for p in parts], axis), np.concat(parts, axis)
            )
        self.assert_equal(vj.concat([vj.arange(2), vj.ones(1, "float16")]), [0, 1, 1], "float16")
        rows = list(counting(100, 3))
        self.assert_equal(vj.stack([vj.asarray(row) for row in rows], 1), np.stack(rows, 1))

    def test_take(self):
        indices = np.array([[2, -1, 0], [0, -3, 2]], np.int32)
        for dtype in DTYPES:
            host = counting(3, 4).astype(dtype)
            self.assert_equal(vj.take(vj.asarray(host), indices, 1), np.take(host, indices, 1))
        host = counting(3, 4, 5)
        for key in (indices, (slice(1, None), indices), (1, ..., [4, 0]), (None, 1, [2, 2])):
            self.assert_equal(vj.asarray(host)[key], host[key])
        self.assert_equal(vj.take(host, indices), np.take(host, indices))

    def test_an_index_is_checked_even_if_no_address_depends_on_it(self):
        for x in (vj.asarray([[1, 2]]), vj.zeros((5, 2)), vj.asarray([1, 2]).broadcast_to((5, 2))):
            self.assertRaisesRegex(IndexError, "index 9", x[[0, 9]].numpy)
            self.assertEqual(x[[]].numpy().shape, (0, 2))

    def test_the_gradient_of_take_is_reproducible(self):
        indices, seed = self.rng.integers(0, 700, 9000), self.normal(9000, 12)
        expected = np.zeros((700, 12))
        np.add.at(expected, indices, wide(seed))
        table = vj.zeros((700, 12))
        first, second = (vj.grad(table[indices], table, seed) for _ in range(2))
        self.assert_close(first, expected, atol=1e-5)
        self.assert_equal(second, first.numpy())

    def test_a_bad_index_is_raised_by_the_values_that_depend_on_it(self):
        x = vj.asarray(counting(4))
        for index in (4, -5, 2**40):
            picked = x[[1, index]]
            bad, good, gradient = picked.sum() * 2, x + 1, vj.grad(picked.sum(), x)
            vj.eval(bad, good)
            for read in (bad.item, bad.item, (bad + 1).numpy, bad.__dlpack__, gradient.numpy):
                with self.assertRaisesRegex(IndexError, f"index {index} is out of range"):
                    read()
            self.assert_equal(good, [1, 2, 3, 4])
