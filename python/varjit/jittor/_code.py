"""`jt.code`: Jittor's CPU source, translated to a body for varjit.code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import varjit as vj
from varjit._text import brief
from varjit._tree import as_list
from varjit._types import DTypeLike, Ints
from varjit.jittor._external import External, Spec, spec_of, specs_of
from varjit.jittor._flags import flag_scope, flags
from varjit.jittor._handle import as_vars, wrap
from varjit.jittor._missing import left_out
from varjit.jittor._types import Data
from varjit.jittor._var import Var

# One line, so that the user's header keeps its line numbers.
_TYPES = (
    "using int8 = signed char; using int16 = short; using int32 = int; using int64 = long long; "
    "using uint8 = unsigned char; using uint16 = unsigned short; using uint32 = unsigned; "
    "using uint64 = unsigned long long; using float32 = float; using float64 = double; "
    "using index_t = int; "
)
# What Jittor's own headers bring in.
_INCLUDES = "\n#include <algorithm>\n#include <cmath>\n#include <cstring>\n"
_ALIAS = re.compile(r"@alias\(\s*(\w+)\s*,\s*(\w+)\s*\)")
_WORD = re.compile(
    r"@(?P<element>\w+)"
    r"|\b(?P<array>\w+?)(?:_?(?P<table>shape|stride)(?P<axis>\d+)|_(?P<part>p|type|dim))\b"
    r"|\b(?P<object>\w+)->(?P<member>num\b|shape(?=\[))"
)


def _translated(source: str, specs: dict[str, Spec], names: dict[str, str]) -> str:
    """`names` maps each of the user's names for an array to its key in `specs`."""

    def replace(word: re.Match[str]) -> str:
        name = word["element"] or word["array"] or word["object"]
        if word["element"] and name not in names:
            if name == "PRECALC":
                return ""
            raise left_out(
                f"code: @{name}", f"the arrays are {', '.join(names)}, and the rest is plain C++"
            )
        if name not in names:
            return word[0]
        array = names[name]
        shape, dtype = specs[array]
        if word["table"]:
            if int(word["axis"]) >= len(shape):
                raise IndexError(f"code: {word[0]} is used, but {name} has shape {shape}")
            return f"index_t({array}.{word['table']}[{word['axis']}])"
        return {
            None: array,
            "p": f"(({dtype}*){array}.data)",
            "type": str(dtype),
            "dim": str(len(shape)),
            "num": f"{array}.size",
            "shape": f"{array}.shape",
        }[word["part"] or word["member"]]

    return _WORD.sub(replace, _ALIAS.sub("", source))


def _launch(
    outputs: list[Spec], inputs: list[Var], source: str, header: str, aliases: dict[str, str]
) -> list[Var]:
    with flag_scope(use_cuda=0), vj.flag_scope(device="cpu"):
        read = {f"jt_in{n}": x._use() for n, x in enumerate(inputs)}
        written = {f"jt_out{n}": spec for n, spec in enumerate(outputs)}
        specs = {name: (x.shape, x.dtype) for name, x in read.items()} | written
        for _, dtype in specs.values():
            if dtype != vj.bool and f"using {dtype} " not in _TYPES:
                raise left_out(f"code: an array of {dtype}", "cast it, or use varjit.code")
        names = {name.removeprefix("jt_"): name for name in specs}
        for alias, name in (("out", "out0"), *aliases.items(), *_ALIAS.findall(header + source)):
            if name not in names:
                raise ValueError(f"code: @alias needs one of {', '.join(names)}, got {name!r}")
            names[alias] = names[name]
        made = vj.code(
            read,
            written,
            cpu=_translated(source, specs, names),
            cpu_header=_INCLUDES + _TYPES + _translated(header, specs, names),
            zeroed=True,
        )
    return [wrap(y) for y in as_list(made)]


def code(
    shape: Ints | Sequence[Ints] | None = None,
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
    inputs: Sequence[Data] = (),
    cpu_src: str = "",
    cpu_grad_src: Sequence[str] = (),
    cpu_header: str = "",
    cuda_src: str = "",
    cuda_grad_src: Sequence[str] = (),
    cuda_header: str = "",
    **others: object,
) -> Any:
    """Runs C++ on the CPU. Returns a Var, or for lists of shapes and dtypes a list.

    `cpu_src` reads @in0(i, ...) and writes @out(i, ...). cpu_grad_src[n] writes the gradient of
    input n to @out, from @dout and the output @pout; an input with none gets no gradient.
    """
    if cuda_src and (flags.use_cuda or not cpu_src):
        raise left_out(
            "code: cuda_src, which launches kernels from the host,",
            "pass the kernel's body to varjit.code(cuda=..., grid=..., block=...)",
        )
    if others or shape is None or dtype is None or any(isinstance(d, Var) for d in as_list(dtype)):
        raise left_out(
            f"code: a call {'with ' + ', '.join(others) if others else 'with no shape and dtype'}",
            "give the outputs' shapes and dtypes, or use varjit.code",
        )
    if not cpu_src or isinstance(cpu_grad_src, str):
        raise ValueError(
            f"code: needs a string as cpu_src and a list as cpu_grad_src, got {brief(cpu_src)} and "
            f"{brief(cpu_grad_src)}"
        )
    specs, arguments = specs_of("code", shape, dtype), as_vars("code", inputs)
    if any(size < 0 for wanted, _ in specs for size in wanted):
        raise left_out(
            "code: a size that the source sets", "return the count as another output, and slice"
        )
    sources, arity = tuple(cpu_grad_src), len(arguments)

    def pullback(position: int, output: int, values: list[Var]) -> Var | None:
        if position >= len(sources) or not sources[position]:
            return None
        aliases = {f"pout{n}": f"in{arity + 1 + n}" for n in range(len(specs))}
        aliases |= {"dout": f"in{arity}", "pout": f"pout{output}"}
        like = [spec_of(values[position])]
        return _launch(like, values, sources[position], cpu_header, aliases)[0]

    outputs = External(lambda xs: _launch(specs, xs, cpu_src, cpu_header, {}), pullback)(*arguments)
    return outputs if isinstance(dtype, list | tuple) else outputs[0]
