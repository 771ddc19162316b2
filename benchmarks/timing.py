"""The time of calls that are queued back to back. It needs no PyTorch."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

BATCHES, BATCH_SECONDS = 7, 0.02


def seconds_per_call(
    call: Callable[..., Any], sets: list[Any], wait: Callable[[Any], None], batches: int = BATCHES
) -> float:
    inputs = itertools.cycle(sets)

    def batch(count: int) -> float:
        start = time.perf_counter()
        for args in itertools.islice(inputs, count - 1):
            call(*args)
        wait(call(*next(inputs)))
        return (time.perf_counter() - start) / count

    batch(len(sets) + 2)
    count = max(int(BATCH_SECONDS / batch(4)), 4)
    return statistics.median(batch(count) for _ in range(batches))
