"""The `varjit` command."""

import argparse
import signal
import sys
from collections.abc import Callable

import varjit as vj
from varjit import _core
from varjit._cli import cache, run
from varjit._libraries import locate
from varjit._text import counted, printable_lines, table


def _attempt(find: Callable[[str], str], name: str) -> str:
    try:
        return find(name)
    except (RuntimeError, ImportError, OSError) as error:
        return f"unusable: {error}".partition("\n")[0]


def _describe_mpi(_: str) -> str:
    import mpi4py

    mpi4py.rc(initialize=False)
    from mpi4py import MPI

    return MPI.Get_library_version().partition("\n")[0].partition(",")[0]


def _info(_: argparse.Namespace) -> None:
    state = _core._cache_trouble() or counted(len(_core._cache_files()), "kernel")
    rows = {
        "varjit": vj.__version__,
        "default device": str(vj.flags.device),
        "cpu": _attempt(_core._describe_device, "cpu"),
        "cpu compiler": _attempt(_core._describe_compiler, "cpu").partition("\n")[0],
        "cpu blas": _attempt(locate, "openblas"),
        "cuda": _attempt(_core._describe_device, "cuda"),
        "cuda compiler": _attempt(_core._describe_compiler, "sm_90").partition(" --")[0],
        "cuda blas": _attempt(locate, "cublasLt"),
        "nccl": _attempt(locate, "nccl"),
        "mpi": _attempt(_describe_mpi, "mpi"),
        "cache": f"{vj.cache.path()} ({state})",
    }
    print("\n".join(table("<<", rows.items())))


def main() -> None:
    parser = argparse.ArgumentParser(prog="varjit", description="A dynamic op compiler.")
    parser.add_argument("--version", action="version", version=f"varjit {vj.__version__}")
    commands = parser.add_subparsers(required=True, dest="name_of_command", metavar="command")
    commands.add_parser("info", help="devices, compilers and libraries").set_defaults(run=_info)
    cache.configure(commands.add_parser("cache", help="the compiled kernels"))
    run.configure(commands.add_parser("run", help="a script, with a profile"))

    options = parser.parse_args()
    if options.name_of_command != "run":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # for `varjit cache list | head`
    try:
        options.run(options)
    except (ValueError, OSError, vj.CompileError, vj.DeviceError) as error:
        sys.exit(printable_lines(f"varjit: {error}"))


if __name__ == "__main__":
    main()
