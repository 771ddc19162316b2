"""Times varjit beside its peers on a GPU. Prints a table in microseconds, and writes JSON."""

import argparse
import dataclasses
import json
import os
import re
import tempfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from workloads import WORKLOADS, Workload

# The other modules load the frameworks, which read the environment then: main sets it first.
if TYPE_CHECKING:
    from measure import Row

NEIGHBOUR_BATCHES = 3


def compare(workloads: list[Workload], rate: float, with_peers: bool) -> Iterator["Row"]:
    import report
    from frameworks import Varjit
    from measure import measure
    from peers import PEERS

    frameworks = [Varjit(), *(peer() for peer in PEERS if with_peers)]
    names = [framework.name for framework in frameworks]
    print(report.heading(names))
    rows = []
    for workload in workloads:
        rows.append(measure(workload, frameworks, rate))
        print(report.line(rows[-1], names), flush=True)
        yield rows[-1]
    print(f"\n{report.summary(rows, names)}")


def visit_neighbours(workloads: list[Workload], rate: float) -> Iterator["Row"]:
    import report
    from frameworks import Varjit
    from measure import Row, measure

    def attempt(workload: Workload) -> Row:
        try:
            return measure(workload, [Varjit()], rate, NEIGHBOUR_BATCHES)
        except Exception as error:
            failures = {"varjit": f"{type(error).__name__}: {error}"[:300]}
            return Row(workload.name, 0, workload.over_floor, None, failures=failures)

    print(report.NEIGHBOURS_HEADING)
    rows = []
    for workload in workloads:
        sizes = [attempt(sized) for sized in (workload, *workload.neighbours())]
        print(report.neighbours_line(sizes), flush=True)
        rows += sizes
        yield from sizes
    print(f"\nWithin 15% of the target: {sum(map(report.is_near_target, rows))} of {len(rows)}")
    if failures := [f"{row.name}: {why}" for row in rows for why in row.failures.values()]:
        raise SystemExit("\n".join(failures))


def run(options: argparse.Namespace) -> None:
    import torch

    from measure import copy_rate

    if not torch.cuda.is_available():
        raise SystemExit("the benchmarks need a GPU that PyTorch can use")
    workloads = [workload for workload in WORKLOADS if options.only.search(workload.name)]
    if options.neighbours:
        workloads = [each for each in workloads if each.over_floor and not each.is_sparse]
    if not workloads:
        raise SystemExit(f"no workload's name matches {options.only.pattern!r}")
    with_peers = not (options.no_peers or options.neighbours)
    rate = copy_rate()
    setting = {
        "gpu": torch.cuda.get_device_name(),
        "copy_rate_tb_s": round(rate / 1e12, 3),
        **{name: version(name) for name in ("torch", "jax") if with_peers},
    }
    print(f"{setting}\n")
    rows = []
    for row in (
        visit_neighbours(workloads, rate)
        if options.neighbours
        else compare(workloads, rate, with_peers)
    ):
        rows.append(dataclasses.asdict(row))
        options.json.write_text(json.dumps(setting | {"rows": rows}, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", type=re.compile, default="", help="a pattern for the workloads' names"
    )
    parser.add_argument("--no-peers", action="store_true", help="time varjit alone")
    parser.add_argument(
        "--neighbours", action="store_true", help="time varjit alone at sizes near the listed ones"
    )
    parser.add_argument("--json", type=Path, default=Path(__file__).with_name("results.json"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty:  # so that each first call compiles
        for name in ("VARJIT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[name] = str(Path(empty, name))
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        run(options)


if __name__ == "__main__":
    main()
