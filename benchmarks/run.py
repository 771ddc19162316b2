"""Times varjit beside its peers on a GPU. Prints a table in microseconds, and writes JSON."""

import argparse
import dataclasses
import json
import os
import re
import tempfile
from importlib.metadata import version
from pathlib import Path


def run(options: argparse.Namespace) -> None:
    # These read the environment as they load.
    import torch

    import report
    from frameworks import PEERS, Varjit
    from measure import copy_rate, measure
    from workloads import NEIGHBOURS, WORKLOADS

    if not torch.cuda.is_available():
        raise SystemExit("the benchmarks need a GPU that PyTorch can use")
    workloads = NEIGHBOURS if options.neighbours else WORKLOADS
    workloads = [workload for workload in workloads if options.only.search(workload.name)]
    if not workloads:
        raise SystemExit(f"no workload's name matches {options.only.pattern!r}")
    frameworks = [Varjit(), *(() if options.no_peers else (peer() for peer in PEERS))]
    names = [framework.name for framework in frameworks]
    rate = copy_rate()
    setting = {
        "gpu": torch.cuda.get_device_name(),
        "copy_rate_tb_s": round(rate / 1e12, 3),
        **({} if options.no_peers else {name: version(name) for name in ("torch", "jax")}),
    }
    print(f"{setting}\n\n{report.heading(names)}")
    rows = []
    for workload in workloads:
        rows.append(measure(workload, frameworks, rate))
        print(report.line(rows[-1], names), flush=True)
        results = setting | {"rows": [dataclasses.asdict(row) for row in rows]}
        options.json.write_text(json.dumps(results, indent=1))
    print(f"\n{report.summary(rows, names)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", type=re.compile, default="", help="a pattern for the workloads' names"
    )
    parser.add_argument("--no-peers", action="store_true", help="time varjit alone")
    parser.add_argument("--neighbours", action="store_true", help="sizes near the listed ones")
    parser.add_argument("--json", type=Path, default=Path(__file__).with_name("results.json"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty:  # so that each first call compiles
        for name in ("VARJIT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[name] = str(Path(empty, name))
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        run(options)


if __name__ == "__main__":
    main()
