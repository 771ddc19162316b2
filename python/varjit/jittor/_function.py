"""Ops with a gradient of their own.

As in Jittor, `execute` is ordinary code: it may take gradients, and what it saves has a history for
second derivatives. A gradient rule then joins its results to its arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import varjit as vj
from varjit import _core
from varjit._custom.function import keep_for_rule, keeps_numbers, with_rule
from varjit._tree import as_list
from varjit.jittor._flags import flags
from varjit.jittor._handle import unwrap, wrap
from varjit.jittor._var import Var


def _is_tracked(x: object) -> bool:
    return isinstance(x, Var) and x.requires_grad


class _Record:
    """What the gradient of one call needs, apart from Vars: those must live in the graph."""

    def __init__(self, function: Function, args: Sequence[Any], outputs: list[Any]) -> None:
        self.kind = type(function)
        self.is_var = [isinstance(x, Var) for x in args]
        self.inputs = [n for n, x in enumerate(args) if _is_tracked(x)]
        self.places = [(args[n]._use().dtype, args[n]._use().device) for n in self.inputs]
        self.count = len(outputs)
        self.outputs = [
            n for n, y in enumerate(outputs) if isinstance(y, Var) and y.dtype.is_float()
        ]

    def save(self, attributes: dict[str, object]) -> list[vj.Var]:
        held = {name: x for name, x in attributes.items() if _core._flatten(x)[1]}
        plain = {name: x for name, x in attributes.items() if name not in held}
        structure, arrays, self.floats = _core._flatten(held)
        self.attributes = keep_for_rule((plain, structure))
        return arrays

    def gradients(
        self, seeds: list[vj.Var | None], _: list[vj.Var], saved: list[vj.Var]
    ) -> list[vj.Var | None]:
        given: list[Var | None] = [None] * self.count
        for n, seed in zip(self.outputs, seeds, strict=True):
            given[n] = None if seed is None else wrap(vj.asarray(seed))

        def backward(attributes: tuple[dict[str, object], Any]) -> Any:
            function, (plain, structure) = self.kind.__new__(self.kind), attributes
            restored = _core._unflatten(structure, [vj.asarray(x) for x in saved], self.floats)
            vars(function).update(plain, **restored)
            return function.grad(*given)

        found = as_list(self.attributes.give_to(backward))

        op = f"{self.kind.__name__}.grad"
        if not self.inputs[-1] < len(found) <= len(self.is_var):
            raise ValueError(
                f"{op}: must return a gradient or None for each of {len(self.is_var)} "
                f"argument(s), got {len(found)}"
            )
        for n, gradient in enumerate(found):
            if gradient is not None and not self.is_var[n]:
                raise TypeError(
                    f"{op}: argument {n} is not a Var, so it needs None, got "
                    f"{type(gradient).__name__}"
                )
        return [
            None if found[n] is None else unwrap(op, found[n]).astype(dtype, device=device)
            for n, (dtype, device) in zip(self.inputs, self.places, strict=True)
        ]


class Function:
    """An op with its own gradient. Subclass it with `execute` and `grad`, and call an instance."""

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        """Computes one result or several. What `grad` needs goes in attributes."""
        raise NotImplementedError(f"{type(self).__name__} needs an execute method")

    def grad(self, *seeds: Any, **kwargs: Any) -> Any:
        """From the gradient of each result, or None if it has none, those of the arguments."""
        raise NotImplementedError(f"{type(self).__name__} needs a grad method")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Calls a new instance."""
        return cls()(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(map(_is_tracked, kwargs.values())):
            raise TypeError(
                f"{type(self).__name__}: pass Vars by position, as grad answers by position"
            )
        inputs = {n: vj.asarray(x._use()) for n, x in enumerate(args) if _is_tracked(x)}
        given = [wrap(vj.asarray(inputs[n])) if n in inputs else x for n, x in enumerate(args)]
        attributes = dict(vars(self))
        result, read = _core._with_reads(lambda: self.execute(*given, **kwargs))
        outputs = as_list(result)
        record = _Record(self, args, outputs)
        values = [vj.asarray(outputs[n]._use()) for n in record.outputs]
        if values and not flags.no_grad:
            known = (given, kwargs, outputs, attributes)
            has_numbers = bool(read) and keeps_numbers(vars(self), known)
            saved, name = record.save(vars(self)), type(self).__name__
            rule, arguments = record.gradients, list(inputs.values())
            values = with_rule(name, arguments, saved, values, rule, False, read, has_numbers)
        for n, value in zip(record.outputs, values, strict=True):
            outputs[n] = wrap(value)
        return outputs if isinstance(result, list | tuple) else outputs[0]
