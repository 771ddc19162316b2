"""Reductions over pairs of points, which a GPU never stores."""

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases, eps, wide
from tests.support.points import SUMS, distances, shared_costs, with_gradients
from tests.support.schedules import ranked


def streams_of(results):
    return [k for k in vj.explain(results, target="sm_90").kernels if k.template == "stream"]


class PointStreams(DeviceTest):
    def clouds(self, n=150, m=2500, d=3, e=4, batch=(), dtype=np.float32):
        if self.device == "cpu":
            n, m = min(n, 40), min(m, 70)
        return [self.normal(*batch, *s, dtype=dtype) for s in ((n, d), (m, d), (m, e))]

    def check(self, name, hosts, ranks=(0,), gradients=True):
        def results(arrays):
            points = [vj.asarray(x) for x in arrays]
            return with_gradients(SUMS[name], *points) if gradients else [SUMS[name](*points)]

        with ranked(streams=False):
            vj.eval(exact := results(map(wide, hosts)))
        for rank in ranks if self.device == "cuda" else ranks[:1]:
            with self.subTest(name=name, rank=rank), ranked(rank, streams=True):
                self.assertTrue(streams_of(found := results(hosts)))
                vj.eval(found)
                vj.eval(again := results(hosts))
                for x, same, right in zip(found, again, exact, strict=True):
                    self.assert_equal(x, same.numpy())
                    error, size = (np.linalg.norm(y) for y in (x.numpy() - right.numpy(), right))
                    self.assertLessEqual(error, 64 * eps(hosts[0].dtype) * size)

    def sums(self, first):
        for name in list(SUMS)[first::3][: None if self.device == "cuda" else 1]:
            self.check(name, self.clouds())

    def test_sums(self):
        self.sums(0)

    def test_more_sums(self):
        self.sums(1)

    def test_a_third_set_of_sums(self):
        self.sums(2)

    def test_each_number_of_rows_in_a_thread(self):
        self.check("smoothed", self.clouds(n=333, m=1027, d=2, e=1), range(3), gradients=False)

    def test_the_gradient_of_rounds_that_share_a_batch_of_costs(self):
        self.check("shared_costs", self.clouds(90, 700, d=2, e=1, batch=(3,)))

    def test_a_batch_with_more_features(self):
        self.check("expanded", self.clouds(70, 300, d=8, e=9, batch=(3,)))

    def test_doubles(self):
        self.check("smoothed", self.clouds(dtype=np.float64), gradients=False)

    def test_random_sizes(self):
        self.only_on("cuda")
        for seed in range(cases(6)):
            rng = np.random.default_rng(FIRST_SEED + seed)
            n, m, d, e = (
                int(rng.integers(*ends)) for ends in ((33, 900), (33, 4000), (1, 7), (1, 7))
            )
            hosts = self.clouds(n, m, d, e, [(), (2,), (20,)][seed % 3])
            self.check(rng.choice(list(SUMS)), hosts, [int(rng.integers(3))], gradients=False)

    def test_the_nearest_of_equal_points_is_the_first(self):
        x, y, _ = (np.round(2 * points) for points in self.clouds())
        with ranked(streams=True):
            self.assertTrue(streams_of(found := distances(*map(vj.asarray, (x, y))).argmin(-1)))
            self.assert_equal(found, distances(x, y).argmin(-1))

    def test_infinities_and_nans(self):
        x, y, b = self.clouds(d=1, e=2)
        x[:4, 0], y[:60, 0] = (np.nan, np.inf, 1e18, 300), np.inf

        def results():
            points = [vj.asarray(points) for points in (x, y, b)]
            return SUMS["smoothed"](*points).numpy(), distances(*points[:2]).sum(-1).numpy()

        with ranked(streams=False):
            stored = results()
        with ranked(streams=True):
            for found, expected in zip(results(), stored, strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)

    def test_a_long_row_keeps_its_digits(self):
        self.only_on("cuda")
        x, y = vj.full((140_000, 1), 0.3), vj.zeros((400_000, 1))
        vj.eval(x, y)
        np.testing.assert_allclose(distances(x, y).sum(-1).numpy(), 0.3**2 * 400_000, rtol=1e-6)

    def test_a_million_points_store_no_pair(self):
        points = [vj.asarray(self.normal(1_000_000, d)) for d in (3, 3, 4)]
        for name in ("transport", "forces", "gaussian")[: 3 if self.device == "cuda" else 2]:
            kernels = vj.explain(with_gradients(SUMS[name], *points), target="sm_90").kernels
            self.assertLess(max(kernel.bytes for kernel in kernels), 200 * 1_000_000)

    def test_each_round_of_sinkhorn_takes_two_streams_and_two_more_for_its_gradient(self):
        points = [vj.asarray(self.normal(20_000, d)) for d in (3, 3, 1)]
        self.assertEqual(len(streams_of(shared_costs(*points, rounds=40))), 80)
        both = with_gradients(lambda *given: shared_costs(*given, rounds=8), *points)
        self.assertLessEqual(len(streams_of(both)), 4 * 8 + 1)
        self.assertLess(max(k.bytes for k in vj.explain(both, target="sm_90").kernels), 20_000_000)

    def test_a_sinkhorn_step_on_a_million_points_with_its_gradient(self):
        """The clouds repeat a thousand points, which give the reference."""
        self.only_on("cuda")

        def step(x, y):
            f = -0.5 * (vj.logsumexp(distances(x, y) / -0.5, 1) - np.log(len(y)))
            return [f, *vj.grad(f.sum(), [x, y])]

        few = [self.normal(1000, 3) for _ in range(2)]
        exact = step(*(vj.asarray(wide(x)) for x in few))
        many = [vj.asarray(np.tile(x, (1000, 1))) for x in few]
        vj.eval(exact, many)
        vj.reset_peak_bytes()
        before = vj.stats()["live_bytes"]
        vj.eval(found := step(*many))
        self.assertLess(vj.stats()["peak_bytes"] - before, 100 * 1_000_000)
        for x, right in zip(found, exact, strict=True):
            np.testing.assert_allclose(x.numpy()[-1000:], right.numpy(), rtol=1e-4, atol=1e-5)
