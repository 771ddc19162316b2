"""Tests of a kernel's IR and schedule."""

import contextlib
import itertools

import varjit as vj

UNROLLINGS = 8  # that are tried


@contextlib.contextmanager
def ranked(schedule=0, unrolling=0, streams=None, blocks=None, fuses_loops=True):
    """Each kernel gets its candidates of these ranks, in the place of the cheapest.

    With `streams` true or false, pairs are streamed wherever they can be, or nowhere. With
    `blocks`, a temporary of more bytes is computed in blocks of about that many; with 0, none is.
    Without `fuses_loops`, each step of a loop launches kernels.
    """
    vj._core._set_ranks(schedule, unrolling, streams, blocks, fuses_loops)
    try:
        yield
    finally:
        vj._core._set_ranks()


def product_ranks(results, expected=None):
    """Those that give the pending `results()` a matching product that no lower rank does."""
    ranks, seen = [], set()
    for rank in range(12):
        with ranked(rank, streams=False):
            kernels = vj.explain(results()).kernels
        sources = {
            k.source for k in kernels if k.template == "product" and matches(k, expected or {})
        }
        if sources - seen:
            ranks.append(rank)
        seen |= sources
    return ranks


def candidate_plans(results, target="sm_90"):
    """Each pair of ranks that gives `results` another plan, and that plan."""
    seen = set()
    for unrolling in range(UNROLLINGS):
        for rank in itertools.count():
            with ranked(rank, unrolling):
                plan = vj.explain(results, target=target)
            launches = tuple((kernel.source, kernel.blocks) for kernel in plan.kernels)
            if launches in seen:
                break
            seen.add(launches)
            yield (rank, unrolling), plan


def first_match(results, expected, target="sm_90"):
    """The first of those in which some kernel matches."""
    for ranks, plan in candidate_plans(results, target):
        if any(matches(kernel, expected) for kernel in plan.kernels):
            return ranks, plan
    raise AssertionError(f"no candidate matches {expected}: {vj.explain(results, target=target)}")


def matches(kernel, expected):
    """Whether the kernel's schedule has each of the `expected` values.

    A value may be a function that tests it. "load" and "store" name an access that some load or
    store must have. "ir" and "instance" give a part of those texts.
    """
    schedule = kernel.schedule

    def holds(key, value):
        if key in ("load", "store"):
            return value in dict(schedule.get(key + "s", ())).values()
        if key in ("ir", "instance"):
            return value in (kernel.ir if key == "ir" else schedule.get(key, ""))
        return key in schedule and (
            value(schedule[key]) if callable(value) else schedule[key] == value
        )

    return all(holds(key, value) for key, value in expected.items())
