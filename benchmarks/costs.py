"""The costs other than kernel time: the host's, the compiler's and memory. Prints a table.

Runs on the default device. Peak memory is set beside PyTorch eager's if that can use a GPU.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import varjit as vj

BATCHES, BATCH_SECONDS = 9, 0.01
MIB = 2**20


@dataclass
class Cost:
    name: str
    value: float
    unit: str
    target: float | None = None
    beside: str = ""

    def line(self) -> str:
        target = "" if self.target is None else f"{self.target:.4g} {self.unit}".rstrip()
        if self.target is not None:
            target += ", met" if self.value <= self.target else ", missed"
        measured = f"{self.value:.4g} {self.unit}".rstrip()
        return f"| {self.name} | {measured} | {self.beside} | {target} |"


def normal(*shape: int, dtype: str = "float32") -> vj.Var:
    return vj.asarray(np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype))


def on_gpu() -> bool:
    return vj.flags.device.type == "cuda"


def microseconds(call: Callable[[], object]) -> float:
    """Of one call among many that are queued back to back."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        vj.synchronize()
        return (time.perf_counter() - start) / count

    batch(8)
    count = max(int(BATCH_SECONDS / batch(8)), 8)
    return round(1e6 * statistics.median(batch(count) for _ in range(BATCHES)), 2)


def host_costs() -> Iterator[Cost]:
    x = normal(4, 4, 4, dtype="float16")
    rows, weight = normal(16, 1024, dtype="float16"), normal(1024, dtype="float16")
    for name, call in {
        "x + x": lambda: x + x,
        "x + 5.0": lambda: x + 5.0,
        "vj.exp(x)": lambda: vj.exp(x),
        "x.sum(1)": lambda: x.sum(1),
    }.items():
        yield Cost(f"adding `{name}` to the graph", microseconds(call), "µs", 1)
    for name, call, target in (
        ("f16 [4,4,4] + 5.0", lambda: vj.eval(x + 5.0), 7.3),
        ("rms_norm of f16 [16,1024]", lambda: vj.eval(vj.rms_norm(rows, weight)), 8.0),
    ):
        yield Cost(f"a whole call: {name}", microseconds(call), "µs", target if on_gpu() else None)


def python(*arguments: str, **variables: str) -> Any:
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


def import_cost() -> Cost:
    code = (
        "import time, numpy; start = time.perf_counter(); import varjit; "
        "print(time.perf_counter() - start)"
    )
    # From bytecode, as an installed package is. The first run writes it.
    with tempfile.TemporaryDirectory() as folder:
        cached = {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        seconds = statistics.median([python("-c", code, **cached) for _ in range(4)][1:])
    return Cost("`import varjit`, after NumPy", round(1e3 * seconds, 1), "ms", 50)


def first_calls() -> dict[str, Any]:
    """Times programs that this process has not run. Opening the device is timed apart."""
    start = time.perf_counter()
    vj.eval(normal(1) + 1)
    vj.synchronize()
    opening = time.perf_counter() - start
    x, weight, logits = normal(256, 4096), normal(4096), normal(4096, 4, 4)

    def sinkhorn() -> object:
        value, pullback = vj.vjp(vj.sinkhorn, logits)
        return value, pullback(logits)

    seconds = []
    before = vj.stats()
    for program in (
        lambda: vj.tanh(x + weight) * x,
        lambda: x.sum(0),
        lambda: x.max(1),
        lambda: vj.cumsum(x, 0),
        lambda: vj.cumsum(x, 1),
        lambda: vj.softmax(x),
        lambda: vj.rms_norm(x, weight),
        sinkhorn,
    ):
        start = time.perf_counter()
        vj.eval(program())
        vj.synchronize()
        seconds.append(time.perf_counter() - start)
    counts = {name: vj.stats()[name] - before[name] for name in ("compiles", "disk_hits")}
    return {"opening": opening, "seconds": seconds, **counts}


def compile_costs() -> Iterator[Cost]:
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (python(__file__, "--first-calls", VARJIT_CACHE_DIR=folder) for _ in range(2))
    *kernels, sinkhorn = (round(seconds, 3) for seconds in cold["seconds"])
    yield Cost("first call of a new kernel, median", statistics.median(kernels), "s", 0.12)
    yield Cost("first call of Sinkhorn value and vjp", sinkhorn, "s", 1.5)
    each = 1e3 * sum(warm["seconds"]) / max(warm["disk_hits"], 1)
    yield Cost("new process, warm cache: each kernel", round(each, 2), "ms", 5)
    yield Cost("new process, warm cache: compiles", warm["compiles"], "", 0)
    yield Cost("new process: opening the device and its compiler", round(warm["opening"], 2), "s")


def variant_costs() -> Iterator[Cost]:
    def kernels_loaded(results: Iterator[vj.Var]) -> int:
        before = vj.stats()
        for result in results:
            vj.eval(result)
        return sum(vj.stats()[name] - before[name] for name in ("compiles", "disk_hits"))

    x, weight = normal(1000, 1024), normal(1024)
    scalars = (weight * (k / 7) for k in range(1000))
    yield Cost("kernels for 1000 Python scalars", kernels_loaded(scalars), "", 1)

    def normalized(count: int) -> vj.Var:
        vj.eval(rows := x[:count])
        return vj.rms_norm(rows, weight)

    counts = map(normalized, range(1, 1001))
    yield Cost("kernels for rms_norm of 1 to 1000 rows", kernels_loaded(counts), "", 4)


# Each of these is a loss, written for varjit or PyTorch as `lib`.
def rms_norm_loss(lib: Any, x: Any, weight: Any) -> Any:
    y = vj.rms_norm(x, weight) if lib is vj else lib.rms_norm(x, weight.shape, weight, 1e-5)
    return (y * y).mean()


def softmax_cumsum_loss(lib: Any, x: Any) -> Any:
    p = lib.softmax(x, -1)
    return (p * (1 - lib.cumsum(p, 1))).sum()


def mlp_loss(lib: Any, x: Any, *layers: Any) -> Any:
    for weight, bias in zip(layers[::2], layers[1::2], strict=True):
        x = lib.tanh(x @ weight + bias)
    return (x * x).mean()


def peak_in_varjit(loss: Callable[..., Any], shapes: list[tuple[int, ...]]) -> int:
    """The most bytes beyond the inputs that a loss and all of its gradients take."""
    inputs = [vj.full(shape, 0.01, requires_grad=True) for shape in shapes]
    vj.eval(inputs)

    def step() -> None:
        value = loss(vj, *inputs)
        vj.eval(value, vj.grad(value, inputs))

    step()  # the matrix library takes its workspace
    vj.reset_peak_bytes()
    before = vj.stats()["live_bytes"]
    step()
    return vj.stats()["peak_bytes"] - before


def peak_in_torch(loss: Callable[..., Any], shapes: list[tuple[int, ...]]) -> int | None:
    try:
        import torch
    except ImportError:
        return None
    if not (on_gpu() and torch.cuda.is_available()):
        return None
    inputs = [torch.full(shape, 0.01, device="cuda", requires_grad=True) for shape in shapes]
    torch.autograd.grad(loss(torch, *inputs), inputs)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.autograd.grad(loss(torch, *inputs), inputs)
    return int(torch.cuda.max_memory_allocated() - before)


def memory_costs() -> Iterator[Cost]:
    programs: list[tuple[str, Callable[..., Any], list[tuple[int, ...]]]] = [
        ("rms_norm, f32 [4096,2048]", rms_norm_loss, [(4096, 2048), (2048,)]),
        ("softmax and cumsum, f32 [4096,2048]", softmax_cumsum_loss, [(4096, 2048)]),
        ("4-layer MLP, f32 [4096,512]", mlp_loss, [(4096, 512), *[(512, 512), (512,)] * 4]),
    ]
    for name, loss, shapes in programs:
        ours, theirs = peak_in_varjit(loss, shapes), peak_in_torch(loss, shapes)
        target = None if theirs is None else theirs / MIB
        beside = "" if target is None else f"PyTorch eager {target:.4g} MiB"
        yield Cost(f"peak memory of value and gradients: {name}", ours / MIB, "MiB", target, beside)


def jit_costs() -> Iterator[Cost]:
    x, logits = normal(32, 64), normal(32, 4, 4)
    layers = [normal(*shape) / 8 for shape in [(64, 64), (64,)] * 4]
    vj.eval(layers)
    for layer in layers:
        layer.requires_grad = True

    def train(x: vj.Var) -> vj.Var:
        loss: vj.Var = mlp_loss(vj, x, *layers)
        for layer, gradient in zip(layers, vj.grad(loss, layers), strict=True):
            layer -= 0.01 * gradient
        vj.eval(loss, layers)
        return loss

    def scans(x: vj.Var) -> vj.Var:
        for _ in range(25):
            x = vj.cumsum(vj.softmax(x, 1), 0)
        return x

    def balance(x: vj.Var) -> vj.Var:
        for axis in (1, 2) * 5:
            x = x / (x.sum(axis, keepdims=True) + 1e-6)
        return x

    def whole_call(f: Callable[[vj.Var], vj.Var], argument: vj.Var) -> float:
        return microseconds(lambda: vj.eval(f(argument)))

    for name, f, argument in (
        ("a training step of a small MLP", train, x),
        ("25 softmaxes and scans in turn", scans, x),
        ("5 Sinkhorn iterations by hand", balance, logits),
    ):
        plain = whole_call(f, argument)
        before = vj.stats()["graph_launches"]
        replay = whole_call(vj.jit(f), argument)
        how = ", both as CUDA graphs" if vj.stats()["graph_launches"] > before else ""
        yield Cost(f"jit: {name}", replay, "µs", beside=f"plain call {plain:.4g} µs{how}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-calls", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().first_calls:
        print(json.dumps(first_calls()))
        return
    print(f"On {vj.flags.device}.\n\n| cost | measured | beside | target |\n|---|--:|---|---|")
    print(import_cost().line(), flush=True)
    for costs in (host_costs, compile_costs, variant_costs, memory_costs, jit_costs):
        for cost in costs():
            print(cost.line(), flush=True)


if __name__ == "__main__":
    main()
