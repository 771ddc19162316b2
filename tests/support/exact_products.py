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
            with self.subTest(product=product, rank=rank), ranked(rank):
                vj.eval(found := results())
                for x, exact in zip(found, expected, strict=True):
                    np.testing.assert_array_equal(wide(x.numpy()), wide(exact))
