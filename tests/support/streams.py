"""Compares streamed scores with stored ones, by their errors against float64."""

import numpy as np

import varjit as vj
from tests.support import eps, evaluate, wide
from tests.support.schedules import ranked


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
