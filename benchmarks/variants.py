"""Times the value and gradients of corpus/variants.py beside PyTorch on a GPU, in microseconds.

The peers are FlexAttention and torch.compile of the same plain program. Flex's block masks are
built ahead of the timing, which for block_mixture spares it the choice of blocks too. All results
are checked against the plain program in eager float32.
"""

import argparse
import functools
import gc
import json
import math
import re
import statistics
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import flex_attention as flex

import varjit as vj
from corpus.variants import (
    LAMBDA_INIT,
    MOBA_BLOCKS,
    MOBA_CHOSEN,
    T5_MAX_DISTANCE,
    VARIANTS,
    Variant,
)

OURS, FLEX, COMPILED = "varjit", "Flex", "torch.compile"
ROUNDS, BATCH_SECONDS, LIMIT_SECONDS = 6, 0.05, 0.5  # the limit is for each contender
TOLERANCE = 3e-2  # or twice the error of torch.compile, for a sum that cancels
SMALL_TILES = {"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_M1": 32, "BLOCK_N1": 64}
SMALL_TILES |= {"BLOCK_M2": 64, "BLOCK_N2": 32}

Function = Callable[..., Any]
Tensors = dict[str, Tensor]


def grid(n: int, like: Tensor) -> tuple[Tensor, Tensor]:
    positions = torch.arange(n, device=like.device)
    return positions[:, None], positions[None, :]


def bucket(relative: Tensor, count: int) -> Tensor:
    half, exact, distance = count // 2, count // 4, relative.abs()
    ratio = torch.log(distance.clamp(min=1).float() / exact) / math.log(T5_MAX_DISTANCE / exact)
    far = (exact + (ratio * (half - exact) + 1e-4).long()).clamp(max=half - 1)
    return torch.where(relative > 0, half, 0) + torch.where(distance < exact, distance, far)


def slopes(h: int, like: Tensor) -> Tensor:
    return torch.exp2(-8.0 * torch.arange(1, h + 1, device=like.device) / h)


def share(lambdas: Tensor) -> Tensor:
    first, second = (lambdas[0] * lambdas[1]).sum(), (lambdas[2] * lambdas[3]).sum()
    return first.exp() - second.exp() + LAMBDA_INIT


def normed(y: Tensor) -> Tensor:
    return functional.rms_norm(y, y.shape[-1:], eps=1e-5) * (1 - LAMBDA_INIT)


def is_near(i: Tensor, j: Tensor, side: int, size: int) -> Tensor:
    top = (i // side - size // 2).clamp(0, side - size)
    left = (i % side - size // 2).clamp(0, side - size)
    y, x = j // side, j % side
    return (y >= top) & (y < top + size) & (x >= left) & (x < left + size)


def offsets(i: Tensor, j: Tensor, side: int, size: int) -> tuple[Tensor, Tensor]:
    dy, dx = j // side - i // side, j % side - i % side
    return (dy + size - 1).clamp(0, 2 * size - 2), (dx + size - 1).clamp(0, 2 * size - 2)


def chosen_blocks(q: Tensor, k: Tensor) -> Tensor:
    b, h, n, d = q.shape
    own = grid(n, q)[0] // (n // MOBA_BLOCKS)
    blocks = torch.arange(MOBA_BLOCKS, device=q.device)
    means = k.detach().float().reshape(b, h, MOBA_BLOCKS, -1, d).mean(3)
    affinity = torch.where(blocks < own, q.detach().float() @ means.mT, -math.inf)
    affinity = torch.where(blocks == own, math.inf, affinity)
    return affinity >= affinity.topk(MOBA_CHOSEN).values[..., -1:]


class Plain:
    """The variants line for line, but that a 16-bit product is rounded before it is widened."""

    @staticmethod
    def t5_buckets(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
        i, j = grid(q.shape[1], q)
        bias = table[bucket(j - i, table.shape[0])].permute(2, 0, 1)
        padding = (j >= lengths[:, None]).float() * -1e9
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) + bias + padding[:, None, None, :]
        return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1).to(v.dtype), v)

    @staticmethod
    def alibi_prefix(q: Tensor, k: Tensor, v: Tensor, prefix: Tensor) -> Tensor:
        _, h, n, d = q.shape
        i, j = grid(n, q)
        scores = q @ k.mT / math.sqrt(d)
        scores = scores - (slopes(h, q)[:, None, None] * (i - j).abs()).to(q.dtype)
        hidden = (j > i) & (j >= prefix[:, None, None, None])
        scores = scores.masked_fill(hidden, torch.finfo(q.dtype).min)
        return scores.float().softmax(-1).to(q.dtype) @ v

    @staticmethod
    def learned_sinks(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
        n, groups, members, d = q.shape
        mask = q.new_full((n, n), -math.inf).triu(1)
        scores = torch.einsum("qhmd,khd->hmqk", q, k) * d**-0.5 + mask
        column = sinks.reshape(groups, members, 1, 1).expand(-1, -1, n, -1)
        weights = torch.cat([scores, column], -1).softmax(-1)[..., :-1]
        return torch.einsum("hmqk,khd->qhmd", weights, v)

    @staticmethod
    def differential(q: Tensor, k: Tensor, v: Tensor, lambdas: Tensor) -> Tensor:
        b, h, n, _ = v.shape
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        scores = torch.where(q.new_ones((n, n), dtype=torch.bool).tril(), scores, -math.inf)
        maps = scores.float().softmax(-1).reshape(b, h, 2, n, n)
        return normed((maps[:, :, 0] - share(lambdas) * maps[:, :, 1]).to(v.dtype) @ v)

    @staticmethod
    def sigmoid(q: Tensor, k: Tensor, v: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        scores = (q @ k.mT) * q.shape[-1] ** -0.5
        weights = torch.sigmoid(scores * gain[:, None, None] + bias[:, None, None])
        return (weights.to(v.dtype) @ v).transpose(1, 2)

    @staticmethod
    def forgetting(q: Tensor, k: Tensor, v: Tensor, gates: Tensor) -> Tensor:
        n, d = q.shape[-2:]
        i, j = grid(n, q)
        kept = gates.sigmoid().log().cumsum(-1)
        scores = (q @ k.mT).float() / math.sqrt(d) + kept[..., :, None] - kept[..., None, :]
        scores = torch.where(i >= j, scores, -math.inf)
        weights = torch.exp(scores - scores.amax(-1, keepdim=True).detach())
        return ((weights.to(v.dtype) @ v) / weights.sum(-1, keepdim=True)).to(v.dtype)

    @staticmethod
    def neighbourhood(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
        b, h, side, _, d = q.shape
        size = (table.shape[-1] + 1) // 2
        q, k, v = (x.flatten(2, 3) for x in (q, k, v))
        i, j = grid(side * side, q)
        dy, dx = offsets(i, j, side, size)
        scores = (q * d**-0.5) @ k.mT + table[:, dy, dx]
        weights = torch.where(is_near(i, j, side, size), scores, -math.inf).softmax(-1)
        return (weights @ v).reshape(b, h, side, side, d)

    @staticmethod
    def stick_breaking(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        n, d = q.shape[-2:]
        i, j = grid(n, q)
        z = torch.einsum("bhid,bhjd->bhij", q, k).float() / math.sqrt(d)
        softplus = functional.softplus(z) * (j < i)
        weights = torch.where(j < i, torch.exp(z - softplus.flip(-1).cumsum(-1).flip(-1)), 0.0)
        return torch.einsum("bhij,bhjd->bhid", weights.to(v.dtype), v)

    @staticmethod
    def block_mixture(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        _, h, n, d = q.shape
        k, v = (x.repeat_interleave(h // x.shape[1], 1) for x in (k, v))
        i, j = grid(n, q)
        seen = chosen_blocks(q, k).repeat_interleave(n // MOBA_BLOCKS, -1) & (j <= i)
        scores = torch.where(seen, (q @ k.mT).float() * d**-0.5, -math.inf)
        return scores.softmax(-1).to(v.dtype) @ v

    @staticmethod
    def pair_bias(
        q: Tensor, k: Tensor, v: Tensor, pair: Tensor, gate: Tensor, present: Tensor
    ) -> Tensor:
        logits = torch.einsum("sqhc,skhc->shqk", q * q.shape[-1] ** -0.5, k).float()
        logits = logits + 1e9 * (present.float() - 1) + pair.movedim(-1, 0)
        weights = torch.exp(logits - logits.logsumexp(-1, keepdim=True))
        return torch.einsum("shqk,skhc->sqhc", weights.to(v.dtype), v) * gate.sigmoid()


def block_mask(
    seen: Function, n: int, like: Tensor, b: int | None = None, h: int | None = None
) -> flex.BlockMask:
    return flex.create_block_mask(seen, b, h, n, n, device=like.device)


def causal(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return j <= i


def with_logsumexp(attend: Function, *args: Any, **options: Any) -> tuple[Tensor, Tensor]:
    if not hasattr(flex, "AuxRequest"):  # before PyTorch 2.9
        return attend(*args, return_lse=True, **options)
    y, extra = attend(*args, return_aux=flex.AuxRequest(lse=True), **options)
    return y, extra.lse


def heads_first(*tensors: Tensor) -> list[Tensor]:
    return [x.transpose(1, 2) for x in tensors]


class Flex:
    """Each builds its block mask, and gives a function of flex_attention and the inputs.

    Flex cannot express stick_breaking, which scans its scores.
    """

    @staticmethod
    def t5_buckets(q: Tensor, lengths: Tensor, **_: Tensor) -> Function:
        batch, n = q.shape[:2]
        mask = block_mask(lambda b, h, i, j: j < lengths[b], n, q, batch)

        def run(
            attend: Function, q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor
        ) -> Tensor:
            # A bias for each distance spares the logarithms, and spreads the atomic additions.
            relative = torch.arange(1 - n, n, device=q.device)
            bias = table[bucket(relative, table.shape[0])].T.contiguous()
            return attend(
                *heads_first(q, k, v),
                score_mod=lambda s, b, h, i, j: s + bias[h, j - i + (n - 1)],
                block_mask=mask,
                scale=1.0,
            ).transpose(1, 2)

        return run

    @staticmethod
    def alibi_prefix(q: Tensor, prefix: Tensor, **_: Tensor) -> Function:
        batch, heads, n = q.shape[:3]
        mask = block_mask(lambda b, h, i, j: (j <= i) | (j < prefix[b]), n, q, batch)
        slope = slopes(heads, q)

        def score(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return s - slope[h] * (i - j).abs()

        return lambda attend, q, k, v, prefix: attend(q, k, v, score_mod=score, block_mask=mask)

    @staticmethod
    def learned_sinks(q: Tensor, **_: Tensor) -> Function:
        mask = block_mask(causal, q.shape[0], q)

        def run(attend: Function, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor) -> Tensor:
            operands = heads_first(q.flatten(1, 2)[None], k[None], v[None])
            y, total = with_logsumexp(attend, *operands, block_mask=mask, enable_gqa=True)
            y = y * torch.sigmoid(total - sinks[:, None])[..., None]
            return y.to(q.dtype).transpose(1, 2).reshape(q.shape)

        return run

    @staticmethod
    def differential(q: Tensor, **_: Tensor) -> Function:
        mask = block_mask(causal, q.shape[2], q)

        def run(attend: Function, q: Tensor, k: Tensor, v: Tensor, lambdas: Tensor) -> Tensor:
            y = attend(q, k, v.repeat_interleave(2, 1), block_mask=mask).unflatten(1, (-1, 2))
            y = y.float()
            return normed(y[:, :, 0] - share(lambdas) * y[:, :, 1]).to(v.dtype)

        return run

    @staticmethod
    def sigmoid(**_: Tensor) -> Function:
        def run(
            attend: Function, q: Tensor, k: Tensor, v: Tensor, gain: Tensor, bias: Tensor
        ) -> Tensor:
            # The softmax of the weights' logarithms, times its divisor. With a gain in the queries
            # and a bias for each key, few atomic additions meet.
            scaled = (q * gain[:, None]).to(q.dtype)
            biases = bias[None, :, None].repeat(q.shape[0], 1, q.shape[1])

            def score(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
                return torch.log(torch.sigmoid(s + biases[b, h, j]))

            y, total = with_logsumexp(attend, *heads_first(scaled, k, v), score_mod=score)
            return (y * total.exp()[..., None]).to(v.dtype).transpose(1, 2)

        return run

    @staticmethod
    def forgetting(q: Tensor, **_: Tensor) -> Function:
        mask = block_mask(causal, q.shape[2], q)

        def run(attend: Function, q: Tensor, k: Tensor, v: Tensor, gates: Tensor) -> Tensor:
            # A tensor with a gradient may be indexed only once.
            rows = gates.sigmoid().log().cumsum(-1)
            columns = -rows

            def score(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
                return s + rows[b, h, i] + columns[b, h, j]

            return attend(q, k, v, score_mod=score, block_mask=mask)

        return run

    @staticmethod
    def neighbourhood(q: Tensor, table: Tensor, **_: Tensor) -> Function:
        side, size = q.shape[2], (table.shape[-1] + 1) // 2
        mask = block_mask(lambda b, h, i, j: is_near(i, j, side, size), side * side, q)

        def run(attend: Function, q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
            wide = table.float()  # its gradient is added up in this dtype

            def score(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
                dy, dx = offsets(i, j, side, size)
                return s + wide[h, dy, dx]

            operands = [x.flatten(2, 3) for x in (q, k, v)]
            return attend(*operands, score_mod=score, block_mask=mask).reshape(q.shape)

        return run

    @staticmethod
    def block_mixture(q: Tensor, k: Tensor, **_: Tensor) -> Function:
        batch, heads, n = q.shape[:3]
        chosen = chosen_blocks(q, k.repeat_interleave(heads // k.shape[1], 1))
        size = n // MOBA_BLOCKS

        def seen(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return chosen[b, h, i, j // size] & (j <= i)

        mask = block_mask(seen, n, q, batch, heads)
        return lambda attend, q, k, v: attend(q, k, v, block_mask=mask, enable_gqa=True)

    @staticmethod
    def pair_bias(q: Tensor, present: Tensor, **_: Tensor) -> Function:
        mask = block_mask(lambda b, h, i, j: present[j], q.shape[1], q)

        def run(
            attend: Function, q: Tensor, k: Tensor, v: Tensor, pair: Tensor, **rest: Tensor
        ) -> Tensor:
            bias = pair.movedim(-1, 0).contiguous()
            y = attend(
                *heads_first(q, k, v),
                score_mod=lambda s, b, h, i, j: s + bias[h, i, j],
                block_mask=mask,
            )
            return y.transpose(1, 2) * rest["gate"].sigmoid()

        return run


@dataclass
class Row:
    us: dict[str, float] = field(default_factory=dict)  # these four by contender
    first_call_s: dict[str, float] = field(default_factory=dict)
    errors: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    lead: float | None = None

    def fail(self, name: str, error: Exception) -> None:
        traceback.print_exception(error, limit=-3)
        self.notes[name] = " ".join(f"{type(error).__name__}: {error}".split())[:200]


def synchronize() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def tensors_of(variant: Variant, device: str, tiny: bool) -> Tensors:
    described = variant.inputs(tiny)
    return {
        name: torch.from_numpy(x.astype("float32")).to(
            device, getattr(torch, described[name].dtype)
        )
        for name, x in variant.draw(tiny).items()
    }


def with_gradients(variant: Variant, f: Function, tensors: Tensors) -> Function:
    given = {
        name: x.detach().requires_grad_(name in variant.gradients) for name, x in tensors.items()
    }
    seed, targets = given.pop("seed"), [given[name] for name in variant.gradients]

    def call() -> list[Tensor]:
        y = f(**given)
        return [y.detach(), *torch.autograd.grad(y, targets, seed)]

    return call


def in_varjit(variant: Variant, tensors: Tensors) -> Function:
    arrays = {name: vj.array(vj.from_dlpack(x)) for name, x in tensors.items()}
    vj.eval(list(arrays.values()))
    vj.synchronize()

    def call() -> list[vj.Var]:
        vj.eval(results := variant.results(**arrays))
        return results

    return call


def in_flex(variant: Variant, tensors: Tensors, whole: bool, **options: Any) -> Function:
    run = getattr(Flex, variant.name)(**tensors)
    if whole:
        f = functools.partial(torch.compile(run, dynamic=False), flex.flex_attention)
    else:
        attend = torch.compile(flex.flex_attention, dynamic=False)
        f = functools.partial(run, functools.partial(attend, **options))
    return with_gradients(variant, f, tensors)


def in_compiled(variant: Variant, tensors: Tensors) -> Function:
    f = torch.compile(getattr(Plain, variant.name), dynamic=False)
    return with_gradients(variant, f, tensors)


# A contender's later ways are tried only if the earlier ones fail.
WAYS: dict[str, dict[str, Function]] = {
    COMPILED: {"": in_compiled},
    FLEX: {
        "": functools.partial(in_flex, whole=True),
        "compiled alone": functools.partial(in_flex, whole=False),
        "compiled alone, with small tiles": functools.partial(
            in_flex, whole=False, kernel_options=SMALL_TILES
        ),
    },
    OURS: {"": in_varjit},
}


def reference(variant: Variant, tensors: Tensors) -> Tensors:
    wide = {name: x.float() if x.is_floating_point() else x for name, x in tensors.items()}
    results = with_gradients(variant, getattr(Plain, variant.name), wide)()
    return dict(zip(("value", *variant.gradients), results, strict=True))


def errors_of(results: list[Any], expected: Tensors) -> dict[str, float]:
    errors = {}
    for result, (name, exact) in zip(results, expected.items(), strict=True):
        found = result if isinstance(result, Tensor) else torch.from_dlpack(result)
        if found.shape != exact.shape:
            raise ArithmeticError(f"{name} has the shape {tuple(found.shape)}")
        errors[name] = float((found.float() - exact).norm() / exact.norm())
    return errors


def wrong(row: Row, name: str) -> str:
    """Names the results that are too far off."""
    usual = row.errors.get(COMPILED, {}) if name != COMPILED else {}
    return ", ".join(
        f"{result} is OFF by {error:.2g}"
        for result, error in row.errors.get(name, {}).items()
        if not error < max(TOLERANCE, 2 * usual.get(result, 0))
    )


def seconds(call: Function, count: int = 1) -> float:
    synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    synchronize()
    return (time.perf_counter() - start) / count


def time_all(calls: dict[str, Function], row: Row) -> None:
    """The clock sinks under such work, so the contenders take turns to go first."""
    names = list(calls)
    times: dict[str, list[float]] = {name: [] for name in names}
    spent = dict.fromkeys(names, 0.0)
    for number in range(ROUNDS + 1):
        first = number % max(len(names), 1)
        for name in names[first:] + names[:first]:
            if spent[name] > LIMIT_SECONDS:
                continue
            count = max(int(BATCH_SECONDS / times[name][-1]), 1) if number else 1
            try:
                times[name].append(seconds(calls[name], count))
                spent[name] += count * times[name][-1]
            except Exception as error:
                row.fail(name, error)
                spent[name] = math.inf
    row.us = {name: 1e6 * statistics.median(t[1:] or t) for name, t in times.items() if t}


def fill(row: Row, variant: Variant, device: str, tiny: bool, warm: bool) -> None:
    tensors, expected, calls = tensors_of(variant, device, tiny), None, {}
    if not warm:
        try:
            expected = reference(variant, tensors)
        except Exception as error:
            row.fail("unchecked", error)
    for name, ways in WAYS.items():
        if name == FLEX and not hasattr(Flex, variant.name):
            row.notes[name] = "cannot express it"
            continue
        if name == OURS and warm:
            continue
        for way, build in ways.items():
            try:
                torch.cuda.empty_cache()
                call = build(variant, tensors)
                synchronize()
                start = time.perf_counter()
                results = call()
                synchronize()
                row.first_call_s[name] = time.perf_counter() - start
                if expected:
                    row.errors[name] = errors_of(results, expected)
            except Exception as error:
                row.fail(name, error)
                continue
            calls[name] = call
            row.notes[name] = ", ".join(filter(None, (way, wrong(row, name))))
            break
    if not warm:
        time_all(calls, row)
        peers = [us for name, us in row.us.items() if name != OURS]
        if peers and OURS in row.us:
            row.lead = min(peers) / row.us[OURS]


def line(name: str, row: Row) -> str:
    def cell(x: float | None, form: str) -> str:
        return "" if x is None else format(x, form)

    cells = [name, *(cell(row.us.get(each), ".0f") for each in (OURS, FLEX, COMPILED))]
    cells += [cell(row.first_call_s.get(OURS), ".1f"), cell(row.lead, ".2f")]
    cells.append(cell(max(row.errors.get(OURS, {}).values(), default=None), ".1e"))
    notes = "; ".join(f"{each}: {note}" for each, note in row.notes.items() if note)
    return f"| {' | '.join(cells)} | {notes.replace('|', '/')} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the names")
    parser.add_argument("--json", type=Path, metavar="FILE", help="is rewritten after each row")
    parser.add_argument("--warm", action="store_true", help="only fill Inductor's disk cache")
    parser.add_argument("--tiny", action="store_true", help="use the tiny sizes, for a trial")
    options = parser.parse_args()
    device, rows = "cuda" if torch.cuda.is_available() else "cpu", {}
    if device == "cpu" and not options.tiny:
        parser.error("without a GPU, only --tiny runs")
    print(f"| variant | {OURS} | {FLEX} | {COMPILED} | first call, s | lead | error | notes |")
    print(f"|---|{'--:|' * 6}---|")
    for name in filter(options.only.search, VARIANTS):
        row = Row()
        try:
            torch.compiler.reset()
            gc.collect()
            fill(row, VARIANTS[name], device, options.tiny, options.warm)
        except Exception as error:
            row.fail("run", error)
        print(line(name, row), flush=True)
        rows[name] = asdict(row)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
