"""Times attention in plain ops beside PyTorch's own kernels for it, on a GPU, in microseconds.

The peers are cuDNN's attention, FlashAttention-2, the memory-efficient kernel for float32, and
FlexAttention, whose block masks are built ahead of the timing. varjit's results are checked against
the first peer that runs.
"""

import argparse
import functools
import itertools
import json
import math
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import measure
import varjit as vj

ROUNDS, BATCHES = 4, 3  # the clock sinks under such work, so each contender goes first in a round
TOLERANCE = 2e-2
DOCUMENTS, WINDOW, CAP = 12, 1024, 50.0

Function = Callable[..., Any]


def causal(i: Any, j: Any, ids: Any) -> Any:
    return j <= i


def window(i: Any, j: Any, ids: Any) -> Any:
    return (j <= i) & (i - j < WINDOW)


def documents(i: Any, j: Any, ids: Any) -> Any:
    return (j <= i) & (ids[i] == ids[j])


class Case(NamedTuple):
    shape: tuple[int, int, int, int]  # batch, heads, positions, features
    seen: Function | None = None
    caps: bool = False
    gradients: bool = False
    group: int = 0  # in decoding: the heads, of one query each, that share their keys
    dtype: torch.dtype = torch.bfloat16
    main_loop: str = ""  # in the place of the quickest


LONG, SHORT, FAR = (2, 16, 4096, 128), (16, 12, 1024, 64), (1, 16, 8192, 128)
CASES = {
    "full": Case(LONG),
    "causal": Case(LONG, causal),
    "causal_grad": Case(LONG, causal, gradients=True),
    "d64_grad": Case(SHORT, causal, gradients=True),
    "window_cap": Case(FAR, window, caps=True),
    "window_cap_grad": Case(FAR, window, caps=True, gradients=True),
    "documents": Case(FAR, documents),
    "odd_causal_grad": Case((3, 10, 3001, 96), causal, gradients=True),
    "short_grad": Case((128, 12, 197, 64), gradients=True),
    "d256": Case((2, 8, 4096, 256)),
    "decode": Case((16, 8, 8192, 128), group=4),
    "causal_mma_sync": Case(LONG, causal, main_loop="warps"),
    "float32_grad": Case((4, 8, 2048, 64), causal, gradients=True, dtype=torch.float32),
}


def choose_main_loop(name: str, result: Callable[[], vj.Var]) -> None:
    for rank in itertools.count():
        vj._core._set_ranks(rank)
        if not name or vj.explain(result()).kernels[-1].schedule["main_loop"] == name:
            return


def in_varjit(case: Case, ids: vj.Var, arrays: list[vj.Var]) -> Function:
    _, _, length, features = case.shape

    def attend(q: vj.Var, k: vj.Var, v: vj.Var) -> vj.Var:
        rows = q.reshape((*k.shape[:2], -1, features))
        scores = vj.matmul(rows, k.mT, dtype="float32") * features**-0.5
        if case.caps:
            scores = CAP * vj.tanh(scores / CAP)
        if case.seen:
            i, j = vj.arange(length)[:, None], vj.arange(length)
            scores = vj.where(case.seen(i, j, ids), scores, -math.inf)
        return (vj.softmax(scores, -1).astype(v.dtype) @ v).reshape(q.shape)

    def call(q: vj.Var, k: vj.Var, v: vj.Var, seed: vj.Var) -> list[vj.Var]:
        y = attend(q, k, v)
        results = [y, *vj.grad(y, [q, k, v], seed)] if case.gradients else [y]
        vj.eval(results)
        return results

    choose_main_loop(case.main_loop, lambda: attend(*arrays[:3]))
    return call


def peers_of(case: Case, ids: torch.Tensor) -> dict[str, Function]:
    def library(backend: SDPBackend, *operands: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(*operands, is_causal=case.seen is not None, enable_gqa=case.group > 0)

    def call(attend: Function, *arrays: torch.Tensor) -> list[torch.Tensor]:
        operands = [x.detach().requires_grad_(case.gradients) for x in arrays[:3]]
        y = attend(*operands)
        return [y, *torch.autograd.grad(y, operands, arrays[3])] if case.gradients else [y]

    if case.dtype == torch.float32:
        found = {"Efficient": functools.partial(library, SDPBackend.EFFICIENT_ATTENTION)}
    elif case.seen is None or case.seen is causal:
        found = {
            "cuDNN": functools.partial(library, SDPBackend.CUDNN_ATTENTION),
            "Flash 2": functools.partial(library, SDPBackend.FLASH_ATTENTION),
        }
    else:
        seen, length = case.seen, case.shape[2]
        mask = create_block_mask(lambda b, h, i, j: seen(i, j, ids), None, None, length, length)
        cap = (lambda s, *_: CAP * torch.tanh(s / CAP)) if case.caps else None
        compiled = torch.compile(flex_attention, dynamic=False)
        found = {"Flex": functools.partial(compiled, score_mod=cap, block_mask=mask)}
    return {name: functools.partial(call, attend) for name, attend in found.items()}


def timed(case: Case) -> dict[str, float]:
    torch.manual_seed(0)
    batch, heads, _, features = case.shape
    queries = (batch, heads * case.group, 1, features) if case.group else case.shape
    shapes = queries, case.shape, case.shape, queries
    tensors = [torch.randn(shape, device="cuda", dtype=case.dtype) for shape in shapes]
    ids = torch.randint(DOCUMENTS, case.shape[2:3], device="cuda").sort().values.int()
    *arrays, own_ids = (vj.array(vj.from_dlpack(x)) for x in (*tensors, ids))
    vj.eval(arrays, own_ids)
    ours, peers = in_varjit(case, own_ids, arrays), peers_of(case, ids)

    start = time.perf_counter()
    results = ours(*arrays)
    vj.synchronize()
    first_call = time.perf_counter() - start
    for found, expected in zip(results, next(iter(peers.values()))(*tensors), strict=True):
        error = (torch.from_dlpack(found).float() - expected).norm() / expected.float().norm()
        if not error < TOLERANCE:
            raise RuntimeError(f"a result is off by {error:.2g}")

    contenders = [("varjit", ours, arrays), *((name, f, tensors) for name, f in peers.items())]
    times: dict[str, list[float]] = {name: [] for name, *_ in contenders}
    for number in range(ROUNDS):
        first = number % len(contenders)
        for name, f, given in contenders[first:] + contenders[:first]:
            seconds = measure.seconds_per_call(
                f, [given], lambda _: torch.cuda.synchronize(), BATCHES
            )
            times[name].append(1e6 * seconds)
    return {name: statistics.median(us) for name, us in times.items()} | {"first": first_call}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the names")
    parser.add_argument("--json", type=Path, metavar="FILE", help="is rewritten after each case")
    options = parser.parse_args()
    names, rows = ("cuDNN", "Flash 2", "Efficient", "Flex"), {}
    print(f"| program | shape | varjit | {' | '.join(names)} | first call, s | lead |")
    print(f"|---|---|{'--:|' * (3 + len(names))}")
    for name in filter(options.only.search, CASES):
        row = rows[name] = timed(CASES[name])
        lead = min(row[peer] for peer in names if peer in row) / row["varjit"]
        cells = [f"{row[each]:.0f}" if each in row else "" for each in ("varjit", *names)]
        shape = " x ".join(map(str, CASES[name].shape))
        print(f"| {name} | {shape} | {' | '.join(cells)} | {row['first']:.1f} | {lead:.2f} |")
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
