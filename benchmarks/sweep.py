"""Times row kernels on a GPU at lengths from 3 to 262,144. Prints a table, and draws a plot."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import torch

import varjit as vj
import workloads
from frameworks import Varjit
from measure import copy_rate, measure
from workloads import Workload, dense

INPUT_BYTES = 256 << 20
BATCHES = 3
DTYPES = {"float32": 4, "bfloat16": 2}
OPS = {
    "sum": lambda xp, x: xp.sum(x, 1),
    "softmax": workloads.softmax,
    "rms_norm": workloads.rms_norm,
    "cumsum": workloads.scan(1),
}
# Powers of two, and between each pair a length that is odd or round.
BETWEEN = [3, 5, 12, 17, 33, 65, 100, 201, 384, 1000, 2047, 3072, 5001, 12288, 24000, 50001]
LENGTHS = sorted([*(2**k for k in range(2, 19)), *BETWEEN, 100000, 200001])

Ratios = dict[tuple[str, str], list[float]]  # by dtype and op, for each length


def rows_of(dtype: str, op: str, length: int) -> Workload:
    weight = [dense(dtype, lambda shape: shape[-1:])] if op == "rms_norm" else []
    shape = INPUT_BYTES // DTYPES[dtype] // length, length
    return Workload(op, OPS[op], shape, [dense(dtype), *weight])


def compile_all(cases: list[Workload]) -> None:
    def build(case: Workload) -> None:
        inputs = [vj.zeros(x.shape, dtype=x.dtype) for x in case.inputs]
        vj.eval(inputs)
        vj.explain(case.f(Varjit(), *inputs)).compile()

    with ThreadPoolExecutor() as pool:
        list(pool.map(build, cases))


def measure_all() -> Ratios:
    series = {
        (dtype, op): [rows_of(dtype, op, n) for n in LENGTHS] for dtype in DTYPES for op in OPS
    }
    compile_all([case for cases in series.values() for case in cases])
    rate = copy_rate()

    def over_floor(case: Workload) -> float:
        row = measure(case, [Varjit()], rate, BATCHES)
        return row.us["varjit"] / row.floor_us

    return {key: [over_floor(case) for case in cases] for key, cases in series.items()}


def table(ratios: Ratios) -> str:
    heading = " | ".join(f"{op} {dtype}" for dtype, op in ratios)
    lines = [f"| length | {heading} |", "|--:" * (len(ratios) + 1) + "|"]
    for length, *row in zip(LENGTHS, *ratios.values(), strict=True):
        lines.append(f"| {length} | {' | '.join(f'{ratio:.2f}' for ratio in row)} |")
    return "\n".join(lines)


def plot(ratios: Ratios, path: Path) -> None:
    figure, panels = plt.subplots(len(DTYPES), sharex=True, sharey=True, figsize=(8, 5.5))
    for dtype, panel in zip(DTYPES, panels, strict=True):
        for op in OPS:
            panel.semilogx(LENGTHS, ratios[dtype, op], ".-", label=op, base=2, linewidth=1)
        panel.axhline(1, color="gray", linewidth=0.5)
        panel.set(title=dtype, ylabel="time over floor")
    panels[0].set_ylim(0, max(2, *map(max, ratios.values())))
    panels[0].legend(ncols=len(OPS), loc="lower center")
    panels[-1].set_xlabel(f"row length, on an {torch.cuda.get_device_name()}")
    figure.savefig(path, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("sweep.png"))
    path = parser.parse_args().plot
    if not torch.cuda.is_available():
        raise SystemExit("the benchmarks need a GPU that PyTorch can use")
    ratios = measure_all()
    print(table(ratios))
    plot(ratios, path)


if __name__ == "__main__":
    main()
