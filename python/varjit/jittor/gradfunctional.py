"""Products of a function's Jacobian with a vector. A ComplexNumber counts as its real pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import varjit as vj
from varjit import _core
from varjit.jittor._complex import ComplexNumber
from varjit.jittor._creation import from_varjit
from varjit.jittor._var import Var

Vars: TypeAlias = Var | ComplexNumber | tuple[Var | ComplexNumber, ...]


class _Form:
    """A Var or a tuple of them, as varjit's Vars."""

    def __init__(self, op: str, name: str, given: Vars) -> None:
        self._op, self._is_tuple = op, isinstance(given, tuple)
        items = given if isinstance(given, tuple) else (given,)
        for x in items:
            if not isinstance(x, Var | ComplexNumber):
                raise TypeError(
                    f"{op}: {name} must be a Var or a tuple of them, got {type(x).__name__}"
                )
        self._are_complex = [isinstance(x, ComplexNumber) for x in items]
        self.values = tuple((x if isinstance(x, Var) else x.value)._use() for x in items)

    def items(self, values: Iterable[vj.Var]) -> tuple[Var | ComplexNumber, ...]:
        pairs = zip(map(from_varjit, values), self._are_complex, strict=True)
        return tuple(
            ComplexNumber(x, is_concat_value=True) if is_pair else x for x, is_pair in pairs
        )

    def result(self, values: Iterable[vj.Var | None], create_graph: bool) -> Any:
        """Other values in this form, with zeros for None."""
        pairs = zip(values, self.values, strict=True)
        filled = (vj.zeros_like(like) if x is None else x for x, like in pairs)
        items = self.items(x if create_graph else x.detach() for x in filled)
        return items if self._is_tuple else items[0]

    def vector(self, v: Vars | None) -> tuple[vj.Var, ...]:
        shapes = [x.shape for x in self.values]
        if v is None:
            if len(shapes) != 1 or self.values[0].size != 1:
                raise ValueError(f"{self._op}: v may be None only for one element, got {shapes}")
            return (vj.ones_like(self.values[0]),)
        given = _Form(self._op, "v", v).values
        if (got := [x.shape for x in given]) != shapes:
            raise ValueError(f"{self._op}: v must have the shapes {shapes}, got {got}")
        return tuple(x.astype(like.dtype) for x, like in zip(given, self.values, strict=True))


class _Lowered:
    """A function of this layer's Vars as one of varjit's, which returns a tuple."""

    def __init__(self, op: str, func: Callable[..., Vars], inputs: Vars, strict: bool) -> None:
        self._op, self._func, self._strict = op, func, strict
        self.inputs = _Form(op, "inputs", inputs)

    def __call__(self, *inputs: vj.Var) -> tuple[vj.Var, ...]:
        self.outputs = _Form(self._op, "the result", self._func(*self.inputs.items(inputs)))
        if self._strict:
            uses = [[_core._derives_from(y, [x]) for x in inputs] for y in self.outputs.values]
            for what, lines in (("output", uses), ("input", zip(*uses, strict=True))):
                if idle := [n for n, line in enumerate(lines) if not any(line)]:
                    raise vj.GradError(
                        f"{self._op}: with strict, no gradient may be missing; {what} {idle[0]} "
                        "has none"
                    )
        return self.outputs.values


def vjp(
    func: Callable[..., Vars],
    inputs: Vars,
    v: Vars | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """func(*inputs), and `v` times its Jacobian. With `create_graph` both have gradients."""
    f = _Lowered("vjp", func, inputs, strict)
    outputs, pullback = vj.vjp(f, *f.inputs.values)
    products = pullback(f.outputs.vector(v), allow_unused=True)
    return f.outputs.result(outputs, create_graph), f.inputs.result(products, create_graph)


def jvp(
    func: Callable[..., Vars],
    inputs: Vars,
    v: Vars | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """func(*inputs), and its Jacobian times `v`. With `create_graph` both have gradients."""
    f = _Lowered("jvp", func, inputs, strict)
    outputs, products = vj.jvp(f, f.inputs.values, f.inputs.vector(v))
    return f.outputs.result(outputs, create_graph), f.outputs.result(products, create_graph)
