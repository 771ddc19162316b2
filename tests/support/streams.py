"""Compares streamed scores with stored ones, by their errors against float64."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, eps, evaluate, wide
from tests.support.attention import LEARNED, SCANNED, VARIANTS, Sizes, with_gradients
from tests.support.schedules import ranked

SMALL = Sizes(2, 2, 1, 40, 56, 16, 8)  # for the CPU, which has no tiles to fill


class Inaccurate(AssertionError):
    pass


def values(results):
    evaluate(*results)
    return [wide(x.numpy()) for x in results]


def streams_of(results):
    return [k for k in vj.explain(results).kernels if k.template == "stream"]


def compare(results, place, *draws, ranks=(0,), must_stream=False):
    """A stream's error is at most twice that of the stored scores, and its results repeat.

    A draw is a list of NumPy's arrays, and `results(place(draw))` a list of Vars. Those of several
    draws are joined. Returns the stored results and the exact ones.
    """

    def joined(givens, must_stream=False):
        parts = []
        for given in givens:
            pending = results(given)
            if must_stream and not streams_of(pending):
                raise AssertionError("nothing is streamed")
            parts.append(values(pending))
        return [np.concatenate(x) if len(x) > 1 else x[0] for x in zip(*parts, strict=True)]

    doubles = (place([wide(x) if x.dtype.kind in "fV" else x for x in hosts]) for hosts in draws)
    givens = [place(hosts) for hosts in draws]
    with ranked(streams=False):
        exact, stored = joined(doubles), joined(givens)
    for rank in ranks:
        with ranked(rank, streams=True):
            found, again = joined(givens, must_stream), joined(givens)
        for number, (x, usual, right) in enumerate(zip(found, stored, exact, strict=True)):
            name = f"result {number} at rank {rank}"
            np.testing.assert_array_equal(x, again[number], f"{name} does not repeat")
            np.testing.assert_array_equal(np.isfinite(x), finite := np.isfinite(usual), name)
            error, allowed = (np.linalg.norm((y - right)[finite]) for y in (x, usual))
            least = eps(np.float32) * 4 * np.linalg.norm(right[finite])
            if not error <= 2 * allowed + least:
                raise Inaccurate(f"{name} is off by {error:.3g}, and by {allowed:.3g} if stored")
    return stored, exact


class StreamTest(DeviceTest):
    def setUp(self):
        super().setUp()
        target = vj.explain(vj.ones(1) + 1).target
        self.can_stream = target != "cpu" and int(target.strip("sm_a")) >= 80

    def compare(self, results, hosts, sizes, ranks=(0,)):
        ranks = ranks if self.can_stream else ()
        return compare(results, sizes.place, hosts, ranks=ranks, must_stream=True)

    def ranks_for(self, results, *decisions):
        """Those that give the first or the last stream these `decisions` as no lower rank does."""
        ranks, seen = [], set()
        for rank in range(40 if self.can_stream else 0):
            with ranked(rank, streams=True):
                streams = streams_of(results())
            kinds = {
                (
                    end,
                    *(
                        min(x, 2) if name == "splits" else x
                        for name in decisions
                        for x in [streams[end].schedule[name]]
                    ),
                )
                for end in {0, len(streams) - 1}
            }
            ranks += [rank] if kinds - seen else []
            seen |= kinds
        return ranks

    def check(self, name, sizes, ranks=(0,), gradients=True):
        """`ranks` may be the names of decisions, for each combination of those."""
        sizes = sizes if self.device == "cuda" else SMALL._replace(dtype=sizes.dtype)
        variant, hosts = (VARIANTS | LEARNED | SCANNED)[name], sizes.draw(self.rng)

        def results(g):
            learned = (g.bias, g.table) if gradients == "all" else ()
            return with_gradients(variant, g, *learned) if gradients else [variant(g)]

        if isinstance(ranks[0], str):
            ranks = self.ranks_for(lambda: results(sizes.place(hosts)), *ranks)
        with self.subTest(name=name, sizes=sizes):
            stored, exact = self.compare(results, hosts, sizes, ranks)
            for x, right in zip(stored, exact, strict=True):
                self.assertLessEqual(
                    np.linalg.norm(x - right), 8 * eps(bfloat16) * np.linalg.norm(right)
                )
