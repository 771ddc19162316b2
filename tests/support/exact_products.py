"""Checks of generated products on small whole numbers, whose sums do not round."""

import numpy as np

import varjit as vj
from tests.support import wide
from tests.support.schedules import product_ranks, ranked


class ExactProducts:
    """For a DeviceTest."""

    def exact(self, product, epilogue):
        """A function that gives pending results, and their values in float64."""
        drawn = []

        def draw(shape, dtype):
            is_bits = np.issubdtype(dtype, np.integer)
            least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_bits else (-1, 1)
            drawn.append(self.rng.integers(least, most + 1, shape).astype(dtype))
            return drawn[-1] if is_bits else wide(drawn[-1])

        expected = epilogue(np, *product.arrays(np, draw))
        vj.eval(given := [vj.asarray(x) for x in drawn])

        def results():
            left = iter(given)
            return epilogue(vj, *product.arrays(vj, lambda *_: next(left)))

        return results, expected

    def ranks(self, results, schedule=None):
        """Those that give such a generated product. The CPU has only its usual plan."""
        if self.device == "cpu":
            return [0]
        found = product_ranks(results, schedule)
        self.assertTrue(found, vj.explain(results()))
        return found

    def check(self, product, epilogue, pick=list, schedule=None):
        results, expected = self.exact(product, epilogue)
        for rank in pick(self.ranks(results, schedule)):
            with self.subTest(product=product, rank=rank), ranked(rank, streams=False):
                vj.eval(found := results())
                for x, exact in zip(found, expected, strict=True):
                    np.testing.assert_array_equal(wide(x.numpy()), wide(exact))

    def check_jitted_steps(self, shape, dtype, left=lambda x: x, pick=list, schedule=None):
        """Each step adds `left(x)`, rolled along its rows by a product, to x in place."""
        shift = vj.asarray(np.roll(np.eye(shape[1], dtype=np.float16), 100, 1))
        start = self.rng.integers(-1, 2, shape).astype(dtype)
        given = vj.asarray(start)

        def moved(x):
            operand = left(x)
            return x + (operand if dtype == np.float16 else operand.astype(np.float16)) @ shift

        for rank in pick(self.ranks(lambda: moved(given), schedule)):
            state, expected = vj.asarray(start), wide(start)
            with self.subTest(rank=rank), ranked(rank):
                step = vj.jit(lambda x: x.assign(moved(x)))
                for _ in range(5):
                    step(state)
                    expected = expected + np.roll(left(expected), 100, 1)
                self.assert_equal(state, expected.astype(dtype))
