"""Times each kernel's candidate schedules on a GPU, and reports the cost model's regret.

A kernel's regret is the time of the candidate that the model chose over that of the fastest.
Every candidate's results are also checked against those of the chosen one.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import varjit as vj
import workloads
from corpus import PROGRAMS, dialects, drawn
from corpus.program import BF16, F32, Input, Kind
from frameworks import Varjit

# Dense near the top, where the best usually is. `--all` times every one.
RANKS = [*range(6), 7, 9, 12, 16, 21, 28, 37, 50, 68]
UNROLLINGS = range(1, 9)
CALLS = 3
LEAST_US = 20  # a shorter kernel's time is mostly its launch
TOLERANCE = 3e-2  # on the norm of the difference, which an fp8 result may come near

ELEMENTS = 1 << 26
ROW_LENGTHS = (8, 24, 100, 384, 1000, 2047, 4096, 12288, 50257, 131072)
COLUMN_SHAPES = ((24, 1 << 21), (200, 300_001), (1024, 65536), (65537, 1001), (1 << 20, 48))
LONG_ROWS = ((1, 40_000_003), (12, 3_000_000), (300, 150_001), (1500, 30_000))
SEQUENCES = ((8, 3000, 768), (3, 8191, 1001), (256, 200, 512), (1, 400_000, 64))
TURNED = ((1, 6001, 7003), (700, 49, 1024), (40, 4096, 200), (3000, 100, 100), (9, 24, 200_000))
PLANES = ((200_000, 12, 16), (30_000, 32, 40), (9000, 64, 64), (2500, 120, 130))


@dataclass(frozen=True)
class Case:
    f: Callable[..., Any]
    inputs: list[Input]


def plain(dtype: str, *shape: int, below: int | None = None) -> Input:
    return Input(dtype, shape, below, False, False)


def norm_gradients(x: vj.Var, weight: vj.Var, seed: vj.Var) -> list[vj.Var]:
    return vj.grad(vj.layer_norm(x, weight), [x, weight], seed)


def recurrence(a: vj.Var, b: vj.Var) -> vj.Var:
    return Varjit().recurrence(vj.tanh(a), b)


def balanced(x: vj.Var) -> vj.Var:
    return x * x.mean(1, keepdims=True) + x.max(2, keepdims=True)


def all_cases() -> Iterator[tuple[str, Case]]:
    for name, program in PROGRAMS.items():
        if program.kind not in (Kind.MANY, Kind.UPDATE):
            yield name, Case(program.spelt(dialects.for_varjit()), program.inputs())
    for each in workloads.WORKLOADS:
        if (each.over_floor and not each.is_sparse) or each.name in ("sum_1d", "gather_along"):
            inputs = [
                plain(getattr(x, "dtype", "int64"), *x.shape, below=getattr(x, "below", None))
                for x in each.inputs
            ]
            yield each.name, Case(partial(each.f, Varjit()), inputs)
    for i, n in enumerate(ROW_LENGTHS):
        first, second = (F32, BF16) if i % 2 else (BF16, F32)
        x, y = plain(first, ELEMENTS // n, n), plain(second, ELEMENTS // n, n)
        yield f"sum_of_{n}", Case(partial(vj.sum, axis=1), [x])
        yield f"softmax_of_{n}", Case(vj.softmax, [x])
        yield f"rms_norm_of_{n}", Case(vj.rms_norm, [y, plain(second, n)])
        yield f"cumsum_of_{n}", Case(partial(vj.cumsum, axis=1), [y])
        if 100 <= n <= 12288:
            yield f"layer_norm_grad_of_{n}", Case(norm_gradients, [x, plain(first, n), x])
    for i, shape in enumerate(COLUMN_SHAPES):
        yield (
            f"sum_down_{shape[0]}",
            Case(partial(vj.sum, axis=0), [plain((F32, BF16)[i % 2], *shape)]),
        )
        yield (
            f"softmax_down_{shape[0]}",
            Case(partial(vj.softmax, axis=0), [plain((BF16, F32)[i % 2], *shape)]),
        )
        yield (
            f"cumsum_down_{shape[0]}",
            Case(partial(vj.cumsum, axis=0), [plain((F32, BF16)[i % 2], *shape)]),
        )
    for name, shapes, f, count in (
        ("cumsum", LONG_ROWS, partial(vj.cumsum, axis=1), 1),
        ("recurrence", LONG_ROWS[1:3] + SEQUENCES, recurrence, 2),
        ("transpose", TURNED, lambda x: x.mT.flatten() * 2, 1),
        ("plane", PLANES, balanced, 1),
        ("std", [(1, 65536, 640), (4, 10_000_000, 1), (8, 5001, 1001)], partial(vj.std, axis=1), 1),
        ("softmax", [(ELEMENTS // n, n) for n in (2, 3, 5, 12)], vj.softmax, 1),
        ("cumsum", [(ELEMENTS // n, n) for n in (2, 3, 5, 6)], partial(vj.cumsum, axis=1), 1),
    ):
        for i, shape in enumerate(shapes):
            inputs = [plain(BF16 if i % 2 and name != "plane" else F32, *shape)] * count
            yield f"{name}_{'x'.join(map(str, shape))}", Case(f, inputs)


CASES = dict(all_cases())


@contextlib.contextmanager
def ranked(ranks: tuple[int, int]) -> Iterator[None]:
    vj._core._set_ranks(*ranks)
    try:
        yield
    finally:
        vj._core._set_ranks()


def results_of(case: Case, inputs: list[vj.Var]) -> list[vj.Var]:
    found = case.f(*inputs)
    return [found] if isinstance(found, vj.Var) else list(found)


def differs(results: list[vj.Var], expected: list[vj.Var]) -> bool:
    pairs = [(x.astype(F32), y.astype(F32)) for x, y in zip(results, expected, strict=True)]
    return not all(((x - y) ** 2).sum() <= TOLERANCE**2 * (y * y).sum() for x, y in pairs)


def prepare(name: str, every: bool) -> list[dict[str, Any]]:
    """Compiles and checks a case's variants. Each is a pair of ranks that gives some new kernel."""
    case, variants, seen = CASES[name], [], set()
    inputs = [drawn(x) for x in case.inputs]
    vj.eval(expected := results_of(case, inputs))
    most = max(
        k.schedule.get("candidates", 1) for k in vj.explain(results_of(case, inputs)).kernels
    )
    schedules = [rank for rank in (range(most) if every else RANKS) if rank < most]
    for ranks in [*((rank, 0) for rank in schedules), *((0, rank) for rank in UNROLLINGS)]:
        with ranked(ranks):
            kernels = vj.explain(results := results_of(case, inputs)).kernels
            if (launches := tuple((k.source, k.blocks) for k in kernels)) in seen:
                continue
            vj.eval(results)
        seen.add(launches)
        described = [
            {"name": k.name, "loops": k.ir.partition("\n")[0], **k.schedule} for k in kernels
        ]
        variants.append({"ranks": ranks, "kernels": described, "wrong": differs(results, expected)})
    del inputs, results, expected
    vj.release_memory()
    return variants


def time_variants(name: str, variants: list[dict[str, Any]]) -> list[dict[str, Any]]:
    case = CASES[name]
    inputs = [drawn(x) for x in case.inputs]
    vj.eval(results_of(case, inputs))
    for variant in variants:
        with ranked(variant["ranks"]), vj.profile(lines=False) as profile:
            for _ in range(CALLS):
                vj.eval(results_of(case, inputs))
        (launches,) = (summary[-1] for summary in profile._profile.summaries())
        for kernel, (calls, seconds) in zip(variant["kernels"], launches, strict=False):
            kernel["us"] = 1e6 * seconds / max(calls, 1)
    del inputs
    vj.release_memory()
    return variants


def regrets(variants: list[dict[str, Any]]) -> Iterator[tuple[str, float, float]]:
    """For each long kernel: its name, its time, and the least of any candidate."""
    chosen = variants[0]["kernels"]
    alike = [each["kernels"] for each in variants if len(each["kernels"]) == len(chosen)]
    for number, kernel in enumerate(chosen):
        if "candidates" in kernel and kernel["us"] >= LEAST_US:
            yield kernel["name"], kernel["us"], min(kernels[number]["us"] for kernels in alike)


def run(names: list[str], options: argparse.Namespace) -> bool:
    """Workers compile side by side, and then each times its cases while the others are idle."""
    spawn, left = multiprocessing.get_context("spawn"), names[::-1]
    workers = [ProcessPoolExecutor(1, spawn) for _ in os.sched_getaffinity(0)]
    prepared, measured, ratios = {}, {}, {}

    def work(worker: ProcessPoolExecutor) -> None:
        with contextlib.suppress(IndexError):
            while name := left.pop():
                prepared[name] = worker, worker.submit(prepare, name, options.all)
                prepared[name][1].exception()

    with ThreadPoolExecutor(len(workers)) as threads:
        list(threads.map(work, workers))
    print("| program | kernel | chosen, µs | best, µs | regret |\n|---|---|--:|--:|--:|")
    for name in names:
        worker, variants = prepared[name]
        try:
            measured[name] = worker.submit(time_variants, name, variants.result()).result()
        except Exception as error:
            print(f"| {name} | failed: {error!r:.300} |")
            continue
        if options.json:
            print(json.dumps({name: measured[name]}), file=options.json, flush=True)
        for number, (kernel, chosen, best) in enumerate(regrets(measured[name])):
            ratios[name, number] = chosen / best
            print(f"| {name} | {kernel} | {chosen:.0f} | {best:.0f} | {chosen / best:.2f} |")
    worst = max(ratios, key=ratios.get)
    wrong = [(name, each["ranks"]) for name in measured for each in measured[name] if each["wrong"]]
    print(
        f"\nRegret: geometric mean {statistics.geometric_mean(ratios.values()):.3f} over "
        f"{len(ratios)} kernels, worst {ratios[worst]:.2f} ({worst[0]})\nWrong: {wrong or 'none'}"
    )
    return not wrong and len(measured) == len(names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=re.compile, default="", help="a pattern for the programs' names")
    add("--all", action="store_true", help="times every candidate, and not 15 of each kernel")
    add("--json", type=argparse.FileType("w"), help="gets a line for each program, with every time")
    options = parser.parse_args()
    names = [name for name in CASES if options.only.search(name)]
    if not names:
        raise SystemExit(f"no program's name matches {options.only.pattern!r}")
    if not vj.has_cuda():
        raise SystemExit("this needs a GPU")
    raise SystemExit(0 if run(names, options) else 1)


if __name__ == "__main__":
    main()
