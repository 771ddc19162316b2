"""Times the corpus of everyday programs. Prints a table in microseconds, a row at a time.

Results are checked against eager PyTorch's, or on the CPU against NumPy's. The floor is the time to
copy a program's inputs and results. The lead is the fastest peer's time over varjit's.
"""

import argparse
import collections
import contextlib
import functools
import json
import math
import multiprocessing
import operator
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import corpus
from corpus import dialects
from corpus.products import PRODUCTS
from corpus.program import TOLERANCES, Input, Kind, Program

PROGRAMS = corpus.PROGRAMS | PRODUCTS
# Only workers import the frameworks. They make the first calls side by side, and then each times
# its programs while the others are idle. One that a program crashes is replaced.
SPAWN = multiprocessing.get_context("spawn")
CACHES = "VARJIT_CACHE_DIR TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR JAX_COMPILATION_CACHE_DIR"
WORKERS = 14  # on a GPU
PRODUCT_WORKERS = 5  # each keeps the many gigabytes with which JAX has tuned its products
BATCHES = 3
# Tensor cores draw so much power that the clock sinks, so each framework goes first in a round.
PRODUCT_ROUNDS = 4
TINY_BYTES = 4 << 20  # of a pairwise sum's inputs, which are not worth rotating through
PEER_TOLERANCE = max(TOLERANCES.values())  # they may multiply float32 matrices in TF32


@dataclass
class Row:
    name: str
    floor_bytes: int | None = None  # an update of a part has none
    floor_us: float | None = None
    launches: int | None = None
    us: dict[str, float] = field(default_factory=dict)  # these three by framework
    first_call_s: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return "varjit" in self.us and not self.failures.keys() & {"varjit", "the run"}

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
        torch.backends.cudnn.benchmark = with_peers
        self.reference = Contender(peers.Torch(), dialects.for_torch("cuda"), torch.clone)
        self.contenders = []
        if with_peers:
            import jax.numpy as jnp

            def for_jax(x: Any) -> Any:
                return jnp.copy(jnp.from_dlpack(x.int() if x.dtype == torch.int64 else x))

            torch._dynamo.config.recompile_limit = len(PROGRAMS)  # they share one wrapper
            self.contenders += [
                self.reference,
                self.reference._replace(framework=peers.TorchCompile(forgets=False)),
                Contender(peers.Jax(), dialects.for_jax(), for_jax),
            ]
        ours = Contender(Varjit(), dialects.for_varjit(), lambda x: vj.array(vj.from_dlpack(x)))
        self.contenders.append(ours)

    def copy_rate(self) -> float:
        return self.measure.copy_rate()

    def draw(self, described: Input, seed: int) -> Any:
        torch, shape = self.torch, described.shape
        options = {"device": "cuda", "generator": torch.Generator("cuda").manual_seed(seed)}
        if described.are_ends:
            x = torch.from_numpy(described.draw(np.random.default_rng(seed))).cuda()
        elif described.is_distinct:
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
        return self.measure.seconds_per_call(call, sets, wait, BATCHES)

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
        # NumPy goes last, since the threads of its BLAS keep the cores busy for a while.
        self.contenders = [ours, self.reference] if with_peers else [ours]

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


@functools.cache
def prepared(machine: Machine, number: int, name: str) -> Callable[..., Any]:
    """A program for one of the machine's contenders."""
    framework, dialect, _ = machine.contenders[number]
    f = PROGRAMS[name].spelt(dialect)
    if framework.name == "JAX" and PROGRAMS[name].kind is Kind.UPDATE:
        return framework.jax.jit(f, donate_argnums=0)
    return framework.prepare(lambda _, *args: f(*args))


def adopted(contender: Contender, inputs: list[Any]) -> list[Any]:
    import varjit as vj

    copies = [contender.adopt(x) for x in inputs]
    if contender.framework.name == "varjit":
        vj.eval(copies)
    contender.framework.wait(copies)
    return copies


def drawn(machine: Machine, program: Program) -> list[Any]:
    return [machine.draw(x, seed) for seed, x in enumerate(program.inputs(machine.scale))]


def contest(
    machine: Machine, row: Row, turn: Callable[[Contender, Any], None], first: int = 0
) -> Row:
    """Gives each contender that can run the row's program a turn, and notes its errors."""
    numbered = list(enumerate(machine.contenders))
    for number, contender in numbered[first:] + numbered[:first]:
        name = contender.framework.name
        if PROGRAMS[row.name].gradients and not hasattr(contender.dialect, "vjp"):
            continue
        if name in PROGRAMS[row.name].sitting_out:
            continue
        try:
            turn(contender, prepared(machine, number, row.name))
        except Exception as error:
            row.failures[name] = describe(error)
        machine.settle()
    return row


def make_first_calls(machine: Machine, row: Row) -> Row:
    """Compiles a program, and checks its results."""
    import varjit as vj

    program = PROGRAMS[row.name]
    inputs = drawn(machine, program)
    expected = expected_results(machine, program, inputs)
    is_update = program.kind is Kind.UPDATE

    def turn(contender: Contender, call: Any) -> None:
        name, args = contender.framework.name, adopted(contender, inputs)

        def tolerance(result: Any) -> float:
            return program.tolerance(result.dtype.name) if name == "varjit" else PEER_TOLERANCE

        launches, start = vj.stats()["launches"], time.perf_counter()
        contender.framework.wait(results := call(*args))
        row.first_call_s[name] = time.perf_counter() - start
        if name == "varjit":
            row.launches = vj.stats()["launches"] - launches
            moved = sum(x.size * x.dtype.itemsize for x in (*args, *results))
            row.floor_bytes = None if is_update else moved
        before = machine.floats(inputs[0]) if is_update else 0
        if why := complaint(machine, results, expected, before, tolerance):
            row.failures[name] = why

    return contest(machine, row, turn)


def time_calls(machine: Machine, row: Row) -> Row:
    inputs, is_update = drawn(machine, PROGRAMS[row.name]), PROGRAMS[row.name].kind is Kind.UPDATE
    size = sum(x.nbytes for x in inputs)
    is_tiny = row.name in PRODUCTS and size < TINY_BYTES
    count = 1 if is_update or is_tiny else math.ceil(machine.rotated_bytes / size)

    times = collections.defaultdict(list)

    def turn(contender: Contender, call: Any) -> None:
        sets = [adopted(contender, inputs) for _ in range(max(count, 1))]
        timed = chained(call, sets[0][0]) if is_update else call
        name = contender.framework.name
        times[name].append(machine.seconds(timed, sets, contender.framework.wait))
        row.us[name] = 1e6 * statistics.median(times[name])

    for number in range(PRODUCT_ROUNDS if row.name in PRODUCTS else 1):
        contest(machine, row, turn, first=number)
    return row


def with_machine(kind: type[Machine], with_peers: bool, f: Callable[..., Any], *args: Any) -> Any:
    machine = opened(kind, with_peers)
    result = f(machine, *args)
    machine.settle()
    return result


class Worker:
    """A process that calls functions of a machine."""

    def __init__(self, kind: type[Machine], with_peers: bool) -> None:
        self.setting, self.pool = (kind, with_peers), ProcessPoolExecutor(1, SPAWN)

    def call(self, f: Callable[..., Any], *args: Any) -> Any:
        return self.pool.submit(with_machine, *self.setting, f, *args).result()

    def fill(self, f: Callable[[Machine, Row], Row], row: Row) -> Row:
        try:
            return self.call(f, row)
        except Exception as error:  # as `settle` raises, once a fault has left the GPU unusable
            row.failures["the run"] = describe(error)
            self.pool.shutdown()
            self.pool = ProcessPoolExecutor(1, SPAWN)
            return row


def compile_side_by_side(workers: list[Worker], names: list[str]) -> dict[str, tuple[Worker, Row]]:
    """Each program's row, and the worker that holds its compiled forms."""
    left = sorted(names, key=lambda name: len(PROGRAMS[name].specs))  # the slowest are taken first
    found = {}

    def work(worker: Worker) -> None:
        with contextlib.suppress(IndexError):
            while name := left.pop():
                found[name] = worker, worker.fill(make_first_calls, Row(name))

    with ThreadPoolExecutor(len(workers)) as threads:
        list(threads.map(work, workers))
    return found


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
    count = 1 if options.cpu else min(PRODUCT_WORKERS if options.products else WORKERS, len(chosen))
    workers = [Worker(kind, with_peers) for _ in range(count)]
    compiled = compile_side_by_side(workers, chosen)
    device, rate = workers[0].call(operator.attrgetter("name")), workers[0].call(kind.copy_rate)
    setting = {"device": device, "copy_rate_tb_s": round(rate / 1e12, 3)}

    names, with_aim = ["varjit", *kind.peers * bool(with_peers or recorded)], not options.cpu
    columns = ["floor", *names, "launches", "first call, s", "over floor", "lead"]
    columns += ["aim"] * with_aim
    print(f"{setting}\n\n| program | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    rows = []
    for name in chosen:
        worker, row = compiled[name]
        rows.append(row := worker.fill(time_calls, row))
        row.us |= recorded.get(name, {})
        row.floor_us = row.floor_bytes and 1e6 * row.floor_bytes / rate
        print(line(row, names, with_aim), flush=True)
        if options.json:
            listed = [asdict(each) | {"lead": each.lead} for each in rows]
            options.json.write_text(json.dumps(setting | {"rows": listed}, indent=1))
    print("", *summary(rows, names, with_aim), sep="\n", flush=True)
    for worker in workers:
        worker.pool.shutdown(wait=False)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=re.compile, default="", help="a pattern for the programs' names")
    add("--products", action="store_true", help="those around large matrix products instead")
    add("--no-peers", action="store_true", help="time varjit alone")
    add(
        "--peers-from", type=Path, metavar="FILE", help="likewise, beside an earlier --json's peers"
    )
    add("--cpu", action="store_true", help="at 1/16 of the size, beside NumPy")
    add("--json", type=Path, metavar="FILE", help="is rewritten after each program")
    add("--cache", type=Path, metavar="FOLDER", help="keeps compiled kernels between runs")
    options = parser.parse_args()
    names = PRODUCTS if options.products else corpus.PROGRAMS
    chosen = [name for name in names if options.only.search(name)]
    if not chosen:
        raise SystemExit(f"no program's name matches {options.only.pattern!r}")
    with tempfile.TemporaryDirectory() as empty:  # so that each first call compiles
        for name in CACHES.split():
            os.environ[name] = str(Path(options.cache or empty, name).absolute())
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers have the cores
        rows = run(options, chosen)
    raise SystemExit(0 if all(row.passed for row in rows) else 1)


if __name__ == "__main__":
    main()
