"""Runs clang-tidy on the extension and on the kernel templates. Takes CMake's build folder."""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CUDA = "-x cuda --cuda-device-only --cuda-gpu-arch=sm_80 -nocudainc -nocudalib".split()


def declaration_flags(build: Path) -> list[str]:
    """Flags that declare NVRTC's built-ins and CUB's names, and make CUB's headers empty."""
    for name in re.findall("<(cub/.*)>", Path("codegen_templates/cuda/sort/cub.h").read_text()):
        (build / "tidy" / name).parent.mkdir(parents=True, exist_ok=True)
        (build / "tidy" / name).touch()
    return [f"-I{build}/tidy", "-include.ci/nvrtc_builtins.h", "-include.ci/cub_declarations.h"]


def jobs(build: Path) -> list[list[str]]:
    """Each is a file, then its compiler flags."""
    # The bindings' flags serve every file. GCC's precompiled headers are of no use to clang.
    commands = json.loads((build / "compile_commands.json").read_text())
    words = shlex.split(next(c["command"] for c in commands if "/_core.dir/" in c["command"]))
    flags = [word for word in words if word.startswith(("-I", "-D", "-std"))]
    flags += [f"-isystem{words[i + 1]}" for i, word in enumerate(words) if word == "-isystem"]
    built = {Path(command["file"]).resolve() for command in commands}
    for unit in [path for path in built if path.parent.name == "Unity"]:
        built |= {Path(name).resolve() for name in re.findall('#include "(.*)"', unit.read_text())}
    sources = [
        path
        for folder in ("python", "tests", "ops", "src")
        for path in sorted(Path(folder).rglob("*.cpp"), key=lambda path: (path.parent, path))
        if path.resolve() in built
    ]
    # Nearly all the time goes on library headers, so a top folder's files are checked as one unit.
    # Their private names must therefore differ.
    found = [["src/backend/cuda/absent.cpp", *flags]]
    found += [[str(path), *flags] for path in sorted(Path("tests/support/shims").glob("*.cpp"))]
    for _, paths in itertools.groupby(sources, lambda path: path.parts[0]):
        last, *others = paths
        found.append([str(last), *flags, *(f"-include{path.resolve()}" for path in others)])
    devices = {"cpu": ["-x", "c++"], "cuda": [*CUDA, *declaration_flags(build)]}
    # No device's header includes these, since each_item takes them as they are.
    names = "clear", "faults", "hermitian", "loop_copies", "runs", "sort/search"
    shared = [f"codegen_templates/common/{n}.h" for n in names]
    for device, language in devices.items():
        for path in [*sorted(Path("codegen_templates", device).rglob("*.h")), *shared]:
            found.append([str(path), *language, "-std=c++20", "-Icodegen_templates"])
    return found


def passes(job: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", job[0], "--", *job[1:]]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, jobs(Path(sys.argv[1]))))
    print(f"clang-tidy: {sum(results)} of {len(results)} units pass")
    sys.exit(not all(results))
