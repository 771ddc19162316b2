"""Which instructions of a function can read or write state, and where their operands lie.

The tracer (python/bindings/tracer.cpp) shows those *sites* to the methods of `Observer`.
"""

import dis
import functools
import inspect
import sys
from itertools import pairwise
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from varjit import _core
from varjit._jit.natives import CACHED, Role, Unsure, role_of

_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELLS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_CALLS = {"PRECALL"} if sys.version_info < (3, 12) else {"CALL", "CALL_KW"}
_TESTS = {"TO_BOOL", "UNARY_NOT"}
# These move references about, and do not look at what they refer to.
_MOVES = (
    *("LOAD_FAST", "STORE_FAST", "DELETE_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_CLOSURE"),
    *("POP_TOP", "COPY", "SWAP", "PUSH_NULL", "NOP", "NOT_TAKEN", "RESUME", "KW_NAMES", "IS_OP"),
    *("MAKE_CELL", "JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_CONST", "DELETE_NAME"),
)
_ENDS = (
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE_VARARGS",
    "RERAISE",
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
)
_JUMPS = {*dis.hasjrel, *dis.hasjabs}

_Row = tuple[int, str, object, int, int, bool, int, int]  # an offset, and the tracer's Site


class _Site(NamedTuple):
    handler: str
    argument: object
    operands: int  # how many, from the top of the stack
    always: bool = True  # or else only if an operand is pending
    slot: int | None = None  # where they start instead, for a variable


def _effect(instruction: dis.Instruction, jump: bool = False) -> int:
    if instruction.opname == "RETURN_GENERATOR":  # it goes on with the value that is sent
        return 1
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _depths(bytecode: Any, instructions: list[dis.Instruction]) -> dict[int, int]:
    """By offset, how many values are on the stack before each instruction that can be reached."""
    numbers = {instruction.offset: i for i, instruction in enumerate(instructions)}
    starts = [(0, 0), *((e.target, e.depth + 1 + e.lasti) for e in bytecode.exception_entries)]
    depths: dict[int, int] = {}
    while starts:
        offset, depth = starts.pop()
        for i in range(numbers[offset], len(instructions)):
            instruction = instructions[i]
            if instruction.offset in depths:
                break
            depths[instruction.offset] = depth
            if instruction.opcode in _JUMPS:
                starts.append((instruction.argval, depth + _effect(instruction, jump=True)))
            if instruction.opname.startswith(_ENDS):
                break
            depth += _effect(instruction)
    return depths


def _site(instruction: dis.Instruction, keywords: tuple[str, ...]) -> _Site | None:
    op, name, number = instruction.opname, instruction.argval, instruction.arg or 0
    if op in _GLOBALS:
        return _Site("load_global", name, 0)
    if op in ("STORE_GLOBAL", "DELETE_GLOBAL"):
        return _Site("store_global", name, 0)
    if op in _CELLS:
        return _Site("load_cell", name, 1, slot=number)
    if op in ("STORE_DEREF", "DELETE_DEREF"):
        return _Site("store_cell", name, 1, slot=number)
    if op == "LOAD_METHOD" or (op == "LOAD_ATTR" and _effect(instruction) == 1):
        return _Site("load_method", name, 1)
    if op in ("LOAD_ATTR", "IMPORT_FROM"):
        return _Site("load_attribute", name, 1)
    if op in ("STORE_ATTR", "DELETE_ATTR"):
        return _Site("store_attribute", name, 1 + (op == "STORE_ATTR"))
    if op == "LOAD_SUPER_ATTR":
        return _Site("load_inherited", name, 2)
    if op == "IMPORT_NAME":
        return _Site("load_module", name, 0)
    if op in _CALLS:
        is_named = op == "CALL_KW"
        return _Site("call", None if is_named else keywords, number + 2 + is_named)
    if op == "CALL_FUNCTION_EX":
        return _Site("call_unpacked", None, 1 - _effect(instruction))
    if op == "BINARY_SUBSCR" or (op == "BINARY_OP" and instruction.argrepr == "[]"):
        return _Site("load_item", None, 2, always=False)
    if op == "BINARY_SLICE":
        return _Site("load_slice", None, 3, always=False)
    if op == "STORE_SUBSCR":
        return _Site("store_item", None, 3)
    if op == "CONTAINS_OP":
        return _Site("contains", None, 2, always=False)
    if op in _TESTS or "_IF_TRUE" in op or "_IF_FALSE" in op:
        return _Site("test", None, 1, always=False)
    if op == "MAKE_FUNCTION":
        return _Site("make_function", None, 1 - _effect(instruction))
    if op == "MATCH_CLASS":
        return _Site("match", None, 3)
    if op.startswith(_MOVES) or op.endswith("_NONE") or op == "CALL":  # seen at its PRECALL
        return None
    if instruction.opcode in (*dis.hasname, *dis.hasfree) and op != "STORE_NAME":
        raise Unsure(f"it has the instruction {op}")
    # The rest leave at most one value in the place of several.
    return _Site("use", None, max(1, 1 - _effect(instruction)), always=False)


def _is_fixed(value: object) -> bool:
    return isinstance(value, (FunctionType, BuiltinFunctionType, CACHED, ModuleType, type))


def _fixed_loads(instructions: list[dis.Instruction], names: dict[str, Any]) -> set[int]:
    """The offsets at which varjit's own code finds a function, class or module by its name.

    Those are taken never to change, which spares each call most of its guards.
    """
    found, last = set(), None
    for instruction in instructions:
        if instruction.is_jump_target:
            last = None
        if instruction.opname == "LOAD_GLOBAL":
            last = names.get(instruction.argval, len)  # or another builtin
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(last, ModuleType):
            last = vars(last).get(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            last = None
        if _is_fixed(last):
            found.add(instruction.offset)
    return found


def _entry_row(code: CodeType, role: Role, offset: int) -> _Row:
    """Where a function starts. No instruction made its `*args` and `**kwargs`."""
    named = code.co_argcount + code.co_kwonlyargcount
    packed = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    if role is Role.NUMPY:
        return offset, "enter_numpy", None, 0, named + packed, True, 0, 0
    return offset, "enter", role is Role.USER, named, packed, True, 0, 0


def _rows(code: CodeType, role: Role, names: dict[str, Any]) -> list[_Row]:
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    start = next(i for i, x in enumerate(instructions) if x.opname == "RESUME") + 1
    rows = [_entry_row(code, role, instructions[start].offset)]
    if role is Role.NUMPY:
        return rows

    variables = _core._count_variables(code)
    depths = _depths(bytecode, instructions)
    if not all(0 <= depth <= code.co_stacksize for depth in depths.values()):
        raise Unsure(f"the bytecode of {code.co_qualname} is not understood")
    fixed = _fixed_loads(instructions, names) if role is Role.VARJIT else set()
    keywords: tuple[str, ...] = ()
    # An instruction is seen at its first EXTENDED_ARG, since 3.11 reports nothing after that.
    offsets = [0, *(b.offset for a, b in pairwise(instructions) if a.opname != "EXTENDED_ARG"), -1]
    instructions = [x for x in instructions if x.opname != "EXTENDED_ARG"]
    for i, instruction in enumerate(instructions):
        site, offset = _site(instruction, keywords), offsets[i]
        if instruction.opname == "KW_NAMES":
            keywords = code.co_consts[instruction.arg or 0]
        elif instruction.opname in _CALLS:
            keywords = ()
        if site is None or offset not in depths or instruction.offset in fixed:
            continue
        first, count = site.slot, site.operands
        if first is None:
            count = min(count, depths[offset])
            first = variables + depths[offset] - count
        following = offsets[i + (2 if instruction.opname == "PRECALL" else 1)]
        top = variables + depths.get(following, 0) - 1
        rows.append(
            (offset, site.handler, site.argument, first, count, site.always, following, top)
        )
    return rows


@functools.lru_cache(maxsize=4096)
def _sites(code: CodeType, role: Role, module: str) -> _core._Sites:
    names = vars(sys.modules[module]) if role is Role.VARJIT else {}
    return _core._Sites([] if role is Role.SILENT else _rows(code, role, names))


def sites_of(function: FunctionType) -> _core._Sites:
    module = str(function.__globals__.get("__name__"))
    return _sites(function.__code__, role_of(module, function.__code__.co_name), module)
