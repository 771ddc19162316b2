import numpy as np
import scipy.stats

import varjit as vj
from tests.support import DTYPES, FLOATS, DeviceTest, bfloat16, wide


class Creation(DeviceTest):
    def test_default_dtypes(self):
        for data, dtype in (
            (1.5, "float32"),
            ([[1, 2.5]], "float32"),
            ([], "float32"),
            ([1, 2], "int64"),
            (True, "bool"),
            (np.zeros(2), "float64"),
            ([np.zeros(2)], "float64"),
            (np.float16(1), "float16"),
            (np.zeros(2, bfloat16), "bfloat16"),
        ):
            self.assert_equal(vj.asarray(data), data, dtype)

    def test_dtypes_and_devices_by_any_name(self):
        for name in (vj.float16, "float16", np.float16, np.dtype("float16")):
            self.assertIs(vj.zeros(1, dtype=name).dtype, vj.float16)
        self.assertEqual(np.zeros(1, vj.bfloat16).dtype, bfloat16)
        self.assertEqual({"int32": 1}[vj.int32], 1)
        self.assertEqual(vj.zeros(1).device, self.device)

    def test_any_numpy_layout(self):
        host = self.normal(3, 4, 5)
        for view in (host.astype(">f4"), np.asfortranarray(host), host[::-1, :, ::-2]):
            self.assert_equal(vj.asarray(view), view.astype(np.float32))

    def test_host_data_is_copied_both_ways(self):
        host = np.zeros(4096)
        x = vj.asarray(host)
        host[:] = 1
        x.numpy()[:] = 2
        self.assertEqual(x.sum().item(), 0)
        self.assertFalse(x.data.flags.writeable)

    def test_constants(self):
        for dtype in DTYPES:
            self.assert_equal(vj.full((2, 3), 2.7, dtype), np.full((2, 3), 2.7).astype(dtype))
        self.assert_equal(vj.zeros(()), np.float32(0))
        self.assert_equal(vj.ones_like(vj.arange(3)), np.ones(3, np.int64))
        self.assert_equal(vj.zeros((2, 0)), np.zeros((2, 0), np.float32))
        self.assert_equal(vj.eye(3, 4, k=1), np.eye(3, 4, 1, np.float32))
        self.assert_equal(vj.linspace(0, 0.3, 7), np.linspace(0, 0.3, 7, dtype=np.float32))

    def test_integer_linspace_floors(self):
        self.assert_equal(vj.linspace(-3, 0, 3, "int32"), np.linspace(-3, 0, 3, dtype=np.int32))

    def test_arange(self):
        for bounds in ((5,), (2, 11, 3), (9, -3, -4), (3, 1), (2**62, 2**62 + 3)):
            self.assert_equal(vj.arange(*bounds), np.arange(*bounds))
        self.assert_equal(vj.arange(0, 1, 0.1), np.arange(0, 1, 0.1).astype(np.float32))

    def test_reading(self):
        x = vj.asarray([[1.5, 2]])
        self.assertEqual(
            (x.tolist(), float(x[0, 0]), int(x[0, 1]), len(x)), ([[1.5, 2]], 1.5, 2, 1)
        )
        self.assertEqual((bool(x.sum() > 3), f"{x.sum():.2f}"), (True, "3.50"))
        self.assertEqual(repr(x), f"Var([[1.5, 2. ]], dtype=float32, device='{x.device}')")
        self.assertEqual([row.tolist() for row in x.T], [[1.5], [2]])


class Random(DeviceTest):
    def draw(self):
        vj.random.seed(7)
        return [
            vj.random.uniform((50, 3)),
            vj.random.normal(999),
            vj.random.normal(99, dtype="float64"),
            vj.random.randint(-5, 5, 40),
            vj.random.permutation(3000),
        ]

    def test_numbers_depend_only_on_seed_and_order(self):
        with vj.flag_scope(device="cpu", fuse=False):
            expected = [x.numpy() for x in self.draw()]
        for x, host in reversed(list(zip(self.draw(), expected, strict=True))):
            self.assert_equal(x[::-2], host[::-2])
            self.assert_equal(x, host)
        self.assertFalse(np.array_equal(vj.random.uniform((50, 3)), expected[0]))

    def test_distributions(self):
        vj.random.seed(1)
        for dtype in ("float32", "float64"):
            uniform = vj.random.uniform(100_000, -1, 3, dtype=dtype).numpy()
            normal = vj.random.normal(100_000, 2, 3, dtype=dtype).numpy()
            self.assertGreater(
                scipy.stats.kstest(uniform, scipy.stats.uniform(-1, 4).cdf).pvalue, 1e-3
            )
            self.assertGreater(scipy.stats.kstest(normal, scipy.stats.norm(2, 3).cdf).pvalue, 1e-3)
        chances = np.array([0.1, 0.2, 0.7])
        for draws, expected in (
            (vj.random.randint(0, 4, 50_000), np.full(4, 0.25)),
            (vj.random.bernoulli(0.3, 50_000), np.array([0.7, 0.3])),
            (vj.random.categorical(vj.log(chances).broadcast_to((50_000, 3))), chances),
        ):
            counts = np.bincount(draws.numpy())
            self.assertGreater(scipy.stats.chisquare(counts, expected * 50_000).pvalue, 1e-3)

    def test_uniform_never_rounds_to_one(self):
        for dtype in FLOATS:
            self.assertLess(wide(vj.random.uniform(20_000, dtype=dtype)).max(), 1)

    def test_permutation(self):
        for length in (0, 1, 5000):
            order = vj.random.permutation(length).numpy()
            np.testing.assert_array_equal(np.sort(order), np.arange(length))
        self.assertLess(abs(np.corrcoef(order, np.arange(length))[0, 1]), 0.06)
