"""Times the corpus of everyday programs. Prints a table in microseconds, a row at a time.

Results are checked against eager PyTorch's, or on the CPU against NumPy's. The floor is the time to
copy a program's inputs and results. The lead is the fastest peer's time over varjit's.
"""

import argparse
import functools
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from corpus import PROGRAMS, blank, dialects
from corpus.program import TOLERANCES, Input, Kind, Program

# Only workers import the frameworks. One that a program crashes is replaced, and the run goes on.
SPAWN = multiprocessing.get_context("spawn")
CACHES = "VARJIT_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR JAX_COMPILATION_CACHE_DIR"
COMPILERS = 8  # processes that make varjit's first calls side by side, when it has no peers
QUICK_BATCHES = 3  # of calls, likewise
PEER_TOLERANCE = max(TOLERANCES.values())  # they may multiply float32 matrices in TF32


@dataclass
class Row:
    name: str
    floor_us: float | None = None  # an update of a part has none
    launches: int | None = None
    us: dict[str, float] = field(default_factory=dict)  # these three by framework
    first_call_s: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return "varjit" in self.us and "varjit" not in self.failures

    def over(self, us: float | None) -> float | None:
        """varjit's time over another."""
        return self.us["varjit"] / us if us and self.passed else None

    @property
    def lead(self) -> float | None:
        peers = [us for name, us in self.us.items() if name not in ("varjit", *self.failures)]
        behind = self.over(min(peers, default=None))
        return behind and 1 / behind


class Contender(NamedTuple):
    framework: Any  # a frameworks.Framework
    dialect: Any
    adopt: Callable[[Any], Any]  # gives a copy of the reference's array


class Gpu:
    scale = 1.0
    peers = ("PyTorch", "torch.compile", "JAX")

    def __init__(self, with_peers: bool) -> None:
        import torch

        import measure
        import peers
        import varjit as vj
        from frameworks import Varjit

        if not torch.cuda.is_available():
            raise RuntimeError("without --cpu, this needs a GPU that PyTorch can use")
        self.torch, self.vj, self.measure = torch, vj, measure
        self.name = torch.cuda.get_device_name()
        self.rotated_bytes = measure.ROTATED_BYTES
        self.batches = measure.BATCHES if with_peers else QUICK_BATCHES
        torch.backends.cudnn.benchmark = with_peers
        self.reference = Contender(peers.Torch(), dialects.for_torch("cuda"), torch.clone)
        self.contenders = []
        if with_peers:
            import jax.numpy as jnp

            def for_jax(x: Any) -> Any:
                return jnp.copy(jnp.from_dlpack(x.int() if x.dtype == torch.int64 else x))

            self.contenders += [
                self.reference,
                self.reference._replace(framework=peers.TorchCompile()),
                Contender(peers.Jax(), dialects.for_jax(), for_jax),
            ]
        ours = Contender(Varjit(), dialects.for_varjit(), lambda x: vj.array(vj.from_dlpack(x)))
        self.contenders.append(ours)

    def copy_rate(self) -> float:
        return self.measure.copy_rate()

    def draw(self, described: Input, seed: int) -> Any:
        torch, shape = self.torch, described.shape
        options = {"device": "cuda", "generator": torch.Generator("cuda").manual_seed(seed)}
        if described.is_distinct:
            x = torch.randperm(described.below, **options)[: described.size].reshape(shape)
        elif described.below:
            x = torch.randint(described.below, shape, **options)
        elif described.is_positive:
            x = torch.rand(shape, **options) + 0.1
        else:
            x = torch.randn(shape, **options)
        return x.to(getattr(torch, described.dtype))

    def floats(self, x: Any) -> Any:
        return (x if isinstance(x, self.torch.Tensor) else self.torch.from_dlpack(x)).float()

    def seconds(self, call: Callable[..., Any], sets: list[Any], wait: Any) -> float:
        return self.measure.seconds_per_call(call, sets, wait, self.batches)

    def settle(self) -> None:
        """Waits, and frees what the last framework kept for reuse."""
        self.torch.cuda.synchronize()
        self.torch.cuda.empty_cache()
        self.vj.release_memory()


class Cpu:
    scale = 1 / 16
    peers = ("NumPy",)
    rotated_bytes = 0

    def __init__(self, with_peers: bool) -> None:
        import varjit as vj
        from cpu import median_seconds
        from frameworks import Varjit
        from numpy_peer import NumPy

        def for_numpy(x: np.ndarray) -> np.ndarray:
            return x.astype(np.float32 if x.dtype.name == "bfloat16" else x.dtype)

        vj.flags.device = "cpu"
        self.median_seconds = median_seconds
        self.name = f"{len(os.sched_getaffinity(0))} cores"
        self.reference = Contender(NumPy(), dialects.for_numpy("float32"), for_numpy)
        ours = Contender(Varjit(), dialects.for_varjit(), vj.array)
        self.contenders = [self.reference, ours] if with_peers else [ours]

    def copy_rate(self) -> float:
        """That of one core."""
        source, copy = np.ones((2, 1 << 22), np.float32)
        return 2 * source.nbytes / self.median_seconds(lambda: np.copyto(copy, source))

    def draw(self, described: Input, seed: int) -> Any:
        return described.draw(np.random.default_rng(seed))

    def floats(self, x: Any) -> Any:
        return np.asarray(x).astype(np.float32)

    def seconds(self, call: Callable[..., Any], sets: list[Any], wait: Any) -> float:
        return self.median_seconds(lambda: call(*sets[0]))

    def settle(self) -> None:
        pass


Machine = Gpu | Cpu


@functools.cache
def opened(kind: type[Machine], with_peers: bool) -> Machine:
    return kind(with_peers)


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def expected_results(machine: Machine, program: Program, inputs: list[Any]) -> tuple[Any, ...]:
    """NumPy gives no gradients, so there only the value is checked."""
    _, dialect, adopt = machine.reference
    if program.gradients and not hasattr(dialect, "vjp"):
        return (program.forward(dialect, *map(adopt, inputs[:-1])),)
    return program.spelt(dialect)(*map(adopt, inputs))


def complaint(
    machine: Machine, results: Any, expected: Any, before: Any, tolerance: Callable[[Any], float]
) -> str | None:
    """An error is measured against the change from `before`, which for an update is its input."""
    for index, exact in enumerate(map(machine.floats, expected)):
        actual = machine.floats(results[index])
        if actual.shape != exact.shape:
            return f"WRONG: result {index} has shape {tuple(actual.shape)}"
        error = float(((actual - exact) ** 2).sum() / ((exact - before) ** 2).sum()) ** 0.5
        if not error < tolerance(results[index]):
            return f"WRONG: result {index} is off by {error:.2g}"
    return None


def chained(update: Callable[..., Any], state: Any) -> Callable[..., Any]:
    """Gives each call the array that the last one returned, as JAX needs to update in place."""

    def call(_: Any, *others: Any) -> Any:
        nonlocal state
        (state,) = update(state, *others)
        return state

    return call


def contend(
    machine: Machine, contender: Contender, row: Row, sets: list[Any], expected: Any
) -> int:
    """Fills in one framework's part of the row. Returns the bytes of its results."""
    import varjit as vj

    framework, dialect, adopt = contender
    program, name = PROGRAMS[row.name], framework.name
    is_ours, is_update = name == "varjit", program.kind is Kind.UPDATE
    f = program.spelt(dialect)
    if name == "JAX" and is_update:
        call = framework.jax.jit(f, donate_argnums=0)
    else:
        call = framework.prepare(lambda _, *args: f(*args))

    def adopted(inputs: list[Any]) -> list[Any]:
        copies = [adopt(x) for x in inputs]
        if is_ours:
            vj.eval(copies)
        framework.wait(copies)
        return copies

    def tolerance(result: Any) -> float:
        return program.tolerance(result.dtype.name) if is_ours else PEER_TOLERANCE

    machine.settle()
    args = adopted(sets[0])
    launches, start = vj.stats()["launches"], time.perf_counter()
    framework.wait(results := call(*args))
    row.first_call_s[name] = time.perf_counter() - start
    if is_ours:
        row.launches = vj.stats()["launches"] - launches
    before = machine.floats(sets[0][0]) if is_update else 0
    if why := complaint(machine, results, expected, before, tolerance):
        row.failures[name] = why
    result_bytes = sum(x.size * x.dtype.itemsize for x in results) if is_ours else 0
    del results, args, before

    copies = [adopted(inputs) for inputs in sets]
    timed = chained(call, copies[0][0]) if is_update else call
    row.us[name] = 1e6 * machine.seconds(timed, copies, framework.wait)
    return result_bytes


def measure_row(kind: type[Machine], with_peers: bool, name: str, rate: float) -> Row:
    machine, program, row = opened(kind, with_peers), PROGRAMS[name], Row(name)
    described = program.inputs(machine.scale)
    sets = [[machine.draw(x, seed) for seed, x in enumerate(described)]]
    input_bytes = sum(x.nbytes for x in sets[0])
    while program.kind is not Kind.UPDATE and len(sets) * input_bytes < machine.rotated_bytes:
        sets.append(sets[0])  # each framework copies each set
    expected = expected_results(machine, program, sets[0])
    for contender in machine.contenders:
        if program.gradients and not hasattr(contender.dialect, "vjp"):
            continue
        try:
            result_bytes = contend(machine, contender, row, sets, expected)
            if result_bytes and program.kind is not Kind.UPDATE:
                row.floor_us = 1e6 * (input_bytes + result_bytes) / rate
        except Exception as error:
            row.failures[contender.framework.name] = describe(error)
    return row


def open_machine(kind: type[Machine], with_peers: bool) -> str:
    """Raises if an earlier fault has left the GPU unusable. Returns the device's name."""
    machine = opened(kind, with_peers)
    machine.settle()
    return machine.name


def copy_rate(kind: type[Machine], with_peers: bool) -> float:
    return opened(kind, with_peers).copy_rate()


def first_call_seconds(name: str) -> float:
    """Of varjit on the GPU. This leaves the kernels in its cache."""
    import varjit as vj

    vj.release_memory()
    program = PROGRAMS[name]
    inputs = [blank(x, "cuda") for x in program.inputs()]
    start = time.perf_counter()
    vj.eval(program.spelt(dialects.for_varjit())(*inputs))
    vj.synchronize()
    return time.perf_counter() - start


def compile_side_by_side(names: list[str]) -> dict[str, float]:
    """A program that fails here is left out, and is reported when it is measured."""
    with ProcessPoolExecutor(min(COMPILERS, len(names)), SPAWN) as pool:
        calls = {name: pool.submit(first_call_seconds, name) for name in names}
    return {name: call.result() for name, call in calls.items() if not call.exception()}


class Worker:
    """A process that calls functions of a kind of machine and whether it has peers."""

    def __init__(self, *setting: Any) -> None:
        self.setting, self.pool = setting, ProcessPoolExecutor(1, SPAWN)

    def submit(self, f: Callable[..., Any], *args: Any) -> Future[Any]:
        return self.pool.submit(f, *self.setting, *args)

    def row(self, name: str, rate: float) -> Row:
        try:
            row = self.submit(measure_row, name, rate).result()
        except Exception as error:
            row = Row(name, failures={"the run": describe(error)})
        if row.failures:
            try:
                self.submit(open_machine).result()
            except Exception:
                self.pool.shutdown()
                self.pool = ProcessPoolExecutor(1, SPAWN)
        return row


def line(row: Row, names: list[str], with_aim: bool) -> str:
    def figure(x: float | None, digits: int) -> str:
        return "" if x is None else f"{x:.{digits}f}"

    def micros(us: float | None) -> str:
        return figure(us, 1 if us and us < 100 else 0)

    cells = [
        row.name,
        micros(row.floor_us),
        *(f"{micros(row.us.get(n))}{' failed' * (n in row.failures)}".strip() for n in names),
        figure(row.launches, 0),
        figure(row.first_call_s.get("varjit"), 2),
        figure(row.over(row.floor_us), 2),
        figure(row.lead, 2),
        *[figure(PROGRAMS[row.name].aim_us, 0)] * with_aim,
    ]
    notes = "".join(f"\n  {row.name}, {name}: {why}" for name, why in row.failures.items())
    return f"| {' | '.join(cells)} |{notes}"


def summary(rows: list[Row], names: list[str], with_aim: bool) -> Iterator[str]:
    ratios = {
        "Over the floor": (max, lambda row: row.over(row.floor_us)),
        "Over the aim": (max, lambda row: with_aim and row.over(PROGRAMS[row.name].aim_us)),
        "Lead": (min, lambda row: row.lead),
    }
    for title, (pick, ratio) in ratios.items():
        if values := {row.name: value for row in rows if (value := ratio(row))}:
            mean, worst = statistics.geometric_mean(values.values()), pick(values, key=values.get)
            yield (
                f"{title}: geometric mean {mean:.2f} over {len(values)} programs, "
                f"worst {values[worst]:.2f} ({worst})"
            )
    for name in names:
        if times := [row.first_call_s[name] for row in rows if name in row.first_call_s]:
            median = statistics.median(times)
            yield f"First call, {name}: median {median:.2f} s, longest {max(times):.1f} s"
    yield f"Failed or wrong: {', '.join(row.name for row in rows if row.failures) or 'none'}"


def recorded_peers(path: Path) -> dict[str, dict[str, float]]:
    return {
        row["name"]: {n: us for n, us in row["us"].items() if n not in ("varjit", *row["failures"])}
        for row in json.loads(path.read_text())["rows"]
    }


def run(options: argparse.Namespace, chosen: list[str]) -> list[Row]:
    kind, with_peers = Cpu if options.cpu else Gpu, not (options.no_peers or options.peers_from)
    recorded = recorded_peers(options.peers_from) if options.peers_from else {}
    worker = Worker(kind, with_peers)
    device = worker.submit(open_machine)
    first_calls = {} if with_peers or options.cpu else compile_side_by_side(chosen)
    device, rate = device.result(), worker.submit(copy_rate).result()
    setting = {"device": device, "copy_rate_tb_s": round(rate / 1e12, 3)}

    names, with_aim = ["varjit", *kind.peers * bool(with_peers or recorded)], not options.cpu
    columns = ["floor", *names, "launches", "first call, s", "over floor", "lead"]
    columns += ["aim"] * with_aim
    print(f"{setting}\n\n| program | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    rows = []
    for name in chosen:
        rows.append(row := worker.row(name, rate))
        row.us |= recorded.get(name, {})
        if name in first_calls:
            row.first_call_s["varjit"] = first_calls[name]
        print(line(row, names, with_aim), flush=True)
        if options.json:
            listed = [asdict(each) | {"lead": each.lead} for each in rows]
            options.json.write_text(json.dumps(setting | {"rows": listed}, indent=1))
    print("", *summary(rows, names, with_aim), sep="\n", flush=True)
    worker.pool.shutdown()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=re.compile, default="", help="a pattern for the programs' names")
    add("--no-peers", action="store_true", help="time varjit alone")
    add(
        "--peers-from", type=Path, metavar="FILE", help="likewise, beside an earlier --json's peers"
    )
    add("--cpu", action="store_true", help="at 1/16 of the size, beside NumPy")
    add("--json", type=Path, metavar="FILE", help="is rewritten after each program")
    add("--cache", type=Path, metavar="FOLDER", help="keeps compiled kernels between runs")
    options = parser.parse_args()
    chosen = [name for name in PROGRAMS if options.only.search(name)]
    if not chosen:
        raise SystemExit(f"no program's name matches {options.only.pattern!r}")
    with tempfile.TemporaryDirectory() as empty:  # so that each first call compiles
        for name in CACHES.split():
            os.environ[name] = str(Path(options.cache or empty, name).absolute())
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        rows = run(options, chosen)
    raise SystemExit(0 if all(row.passed for row in rows) else 1)


if __name__ == "__main__":
    main()
