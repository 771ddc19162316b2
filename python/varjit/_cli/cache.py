"""`varjit cache`: the functions of vj.cache, as text or JSON."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from varjit import _core, cache
from varjit._text import counted, few, printable, printable_lines, size_text, table, time_text

_KEY_DIGITS = 12
_COLUMNS = ("key", "target", "size", "compile", "used", "regs", "shared", "spills", "name", "ops")
_AGES = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))

_Options = argparse.Namespace


def _report(options: _Options, data: object, text: Iterable[str]) -> None:
    def encode(value: object) -> str:
        return value.isoformat() if isinstance(value, datetime) else str(value)

    print(json.dumps(data, indent=2, default=encode) if options.json else "\n".join(text))


def _fields(entry: cache.Entry) -> dict[str, Any]:
    return {name: value for name, value in vars(entry).items() if name != "source"}


def _row(entry: cache.Entry) -> tuple[str, ...]:
    age = (datetime.now(UTC) - entry.last_used).total_seconds()
    used = next((f"{age // unit:.0f} {name} ago" for unit, name in _AGES if age >= unit), "now")
    resources = entry.registers, entry.shared_bytes, entry.spilled_bytes
    return (
        entry.key[:_KEY_DIGITS],
        entry.target,
        size_text(entry.bytes),
        time_text(entry.compile_seconds),
        used,
        *("" if count is None else str(count) for count in resources),
        entry.name,
        few(entry.ops, 8),
    )


def _list(options: _Options) -> None:
    found = cache.entries(
        name=options.name, op=options.op, target=options.target, sort=options.sort
    )
    found = found[: options.limit]
    _report(options, list(map(_fields, found)), table("<<>>>>>><<", [_COLUMNS, *map(_row, found)]))


def _show(options: _Options) -> None:
    entry = cache.entry(options.key)
    text = cache.show(entry.key, options.form)
    _report(
        options, _fields(entry) | {options.form: text}, [printable_lines(text.removesuffix("\n"))]
    )


def _stats(options: _Options) -> None:
    stats = cache.stats()
    targets = ", ".join(f"{count:,} for {target}" for target, count in stats.targets.items())
    rows = [
        ("folder", str(stats.path)),
        ("kernels", f"{stats.kernels:,}" + (f" ({targets})" if targets else "")),
        ("size", f"{size_text(stats.bytes)} of at most {size_text(stats.capacity)}"),
        ("compile time", time_text(stats.compile_seconds)),
    ]
    _report(options, asdict(stats), table("<<", rows))


def _verify(options: _Options) -> None:
    problems = cache.verify()
    text = table("<<", [(problem.kind, problem.file) for problem in problems])
    advice = "; `varjit cache prune` deletes such files" if problems else ""
    text.append(f"{counted(len(problems), 'problem')} in {printable(str(cache.path()))}{advice}")
    _report(options, list(map(asdict, problems)), text)
    if problems:
        sys.exit(1)


def _removed(options: _Options, count: int) -> None:
    text = f"removed {counted(count, 'kernel')} from {printable(str(cache.path()))}"
    _report(options, {"removed": count}, [text])


def _prune(options: _Options) -> None:
    _removed(options, cache.prune(size=options.size, days=options.days))


def _clear(options: _Options) -> None:
    _removed(options, cache.clear())


def count(text: str) -> int:
    """For argparse, whose messages hold this name."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def _run(options: _Options) -> None:
    trouble = _core._cache_trouble()
    if trouble and options.action not in (_verify, _prune):  # which raise it
        print(printable(f"varjit: cannot use {cache.path()}: {trouble}"), file=sys.stderr)
    options.action(options)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)
    actions = parser.add_subparsers(required=True)

    def add(name: str, action: Callable[[_Options], None], text: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=text, description=text)
        added.add_argument("--json", action="store_true", help="print JSON")
        added.set_defaults(action=action)
        return added

    listing = add("list", _list, "the kernels, most recently used first")
    listing.add_argument("--name", help="part of the name; it may hold * and ?")
    listing.add_argument("--op", help="an op that the kernel has, such as cumsum")
    listing.add_argument("--target", help="cpu, or an architecture such as sm_90")
    listing.add_argument("--sort", choices=cache._ORDERS, default="used", help="greatest first")
    listing.add_argument("--limit", type=count, metavar="N", help="only the first N")

    show = add("show", _show, "a kernel's source, PTX or SASS")
    show.add_argument("key", help="a key from `varjit cache list`, or the start of one")
    show.set_defaults(form="source")
    forms = show.add_mutually_exclusive_group()
    for form, text in (("ptx", "the compiler's assembly"), ("sass", "the machine code")):
        forms.add_argument(f"--{form}", dest="form", action="store_const", const=form, help=text)

    add("stats", _stats, "the totals")
    add("verify", _verify, "find damaged and outdated files; the status is 1 if there are any")
    prune = add("prune", _prune, "delete those, and what is too old or does not fit")
    prune.add_argument("--size", type=count, metavar="BYTES", help="keep at most this much")
    prune.add_argument("--days", type=float, help="delete kernels unused for so many days")
    add("clear", _clear, "delete them all")
