"""The `varjit` command."""

import argparse
import signal
import sys
from collections.abc import Callable

import varjit as vj
from varjit import _core
from varjit._libraries import locate

_KEY_DIGITS = 12


def _attempt(find: Callable[[str], str], name: str) -> str:
    try:
        return find(name)
    except (RuntimeError, ImportError, OSError) as error:
        return f"unusable: {error}"


def _info(_: argparse.Namespace) -> None:
    entries = vj.cache.entries()
    rows = {
        "varjit": vj.__version__,
        "default device": str(vj.flags.device),
        "cpu": _attempt(_core._describe_device, "cpu"),
        "cpu compiler": _attempt(_core._describe_compiler, "cpu").partition("\n")[0],
        "cpu blas": _attempt(locate, "openblas"),
        "cuda": _attempt(_core._describe_device, "cuda"),
        "cuda compiler": _attempt(_core._describe_compiler, "sm_90").partition(" --")[0],
        "cuda blas": _attempt(locate, "cublasLt"),
        "cache": f"{vj.cache.path()} ({len(entries)} kernels)",
    }
    for label, text in rows.items():
        print(f"{label:<15} {text}")


def _list(_: argparse.Namespace) -> None:
    print(f"{'key':<{_KEY_DIGITS}}  {'target':<8} {'bytes':>9}  name")
    for entry in vj.cache.entries():
        print(f"{entry.key[:_KEY_DIGITS]}  {entry.target:<8} {entry.bytes:>9,}  {entry.name}")


def _show(options: argparse.Namespace) -> None:
    print(vj.cache.show(options.key), end="")


def _clear(_: argparse.Namespace) -> None:
    print(f"removed {vj.cache.clear()} kernels from {vj.cache.path()}")


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # for `varjit cache list | head`
    parser = argparse.ArgumentParser(prog="varjit", description="A dynamic op compiler.")
    parser.add_argument("--version", action="version", version=f"varjit {vj.__version__}")
    commands = parser.add_subparsers(required=True)
    commands.add_parser("info", help="devices, compilers and libraries").set_defaults(run=_info)
    cache = commands.add_parser("cache", help="the compiled kernels").add_subparsers(required=True)
    cache.add_parser("list", help="most recently used first").set_defaults(run=_list)
    show = cache.add_parser("show", help="a kernel's source")
    show.add_argument("key", help="a key from `varjit cache list`, or the start of one")
    show.set_defaults(run=_show)
    cache.add_parser("clear", help="delete them all").set_defaults(run=_clear)

    options = parser.parse_args()
    try:
        options.run(options)
    except ValueError as error:
        sys.exit(f"varjit: {error}")


if __name__ == "__main__":
    main()
