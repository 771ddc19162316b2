"""Plans for einsum and tensordot: which arrays to multiply, and how to arrange each first.

A plan depends only on labels and shapes, so it is cached, and a call makes just the ops in it.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from varjit import _core
from varjit._array.dtypes import at_least_single
from varjit._array.manipulation import diagonal
from varjit._core import Var
from varjit._text import brief

Shape = tuple[int, ...]
Labels = tuple[Hashable, ...]

_MOST_PLANS = 1024

_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


def _summed(x: Var, axes: tuple[int, ...]) -> Var:
    wide = at_least_single(x)
    return wide.sum(axes).astype(wide.dtype)


def _diagonal(x: Var, axes: tuple[int, int]) -> Var:
    return diagonal(x, 0, *axes)


def _dot_products(rows: Var, columns: Var) -> Var:
    """As `matmul` of single rows and columns, but it fuses."""
    dtype = _core._result_type("matmul", rows.dtype, [columns.dtype], [])
    return _core._terms(at_least_single(rows).mT, at_least_single(columns)).sum(1).astype(dtype)


class Plan(NamedTuple):
    """How to make an array: take an operand or a product, and apply some steps to it."""

    source: "int | tuple[Callable[[Var, Var], Var], Plan, Plan]"
    shape: Shape
    steps: tuple[tuple[Callable[[Var, Any], Var], Any], ...] = ()

    def run(self, operands: Sequence[Var]) -> Var:
        source, _, steps = self
        if isinstance(source, int):
            x = operands[source]
        else:
            multiply, left, right = source
            x = multiply(left.run(operands), right.run(operands))
        for op, argument in steps:
            x = op(x, argument)
        return x

    def then(self, op: Callable[[Var, Any], Var], argument: Any, shape: Shape) -> "Plan":
        return Plan(self.source, shape, (*self.steps, (op, argument)))

    def permuted(self, axes: tuple[int, ...]) -> "Plan":
        if axes == tuple(range(len(axes))):
            return self
        return self.then(_core.permute_dims, axes, tuple(self.shape[axis] for axis in axes))

    def resized(self, op: Callable[[Var, Shape], Var], shape: Shape) -> "Plan":
        """Reshaped or broadcast."""
        return self if shape == self.shape else self.then(op, shape, shape)


class _Term(NamedTuple):
    """A planned array with a label for each axis."""

    plan: Plan
    labels: Labels

    def axes(self, labels: Labels) -> tuple[int, ...]:
        return tuple(map(self.labels.index, labels))

    def sizes(self, labels: Labels) -> Shape:
        return tuple(self.plan.shape[axis] for axis in self.axes(labels))

    def arranged(self, *groups: Labels) -> Plan:
        """With one axis for each group of labels."""
        shape = tuple(math.prod(self.sizes(group)) for group in groups)
        return self.plan.permuted(self.axes(sum(groups, ()))).resized(_core.reshape, shape)

    def reduced_to(self, wanted: set[Hashable]) -> "_Term":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in wanted)
        if not axes:
            return self
        kept = tuple(label for label in self.labels if label in wanted)
        return _Term(self.plan.then(_summed, axes, self.sizes(kept)), kept)


def _contract(a: _Term, b: _Term, wanted: set[Hashable], output: Labels = ()) -> _Term:
    """Their product, summed over the labels that are not wanted.

    If it is larger than they are, they are arranged to suit the order of the `output`.
    """
    a, b = a.reduced_to(wanted | set(b.labels)), b.reduced_to(wanted | set(a.labels))
    batch = tuple(label for label in a.labels if label in b.labels and label in wanted)
    inner = tuple(label for label in a.labels if label not in wanted)
    rows = tuple(label for label in a.labels if label not in b.labels)
    columns = tuple(label for label in b.labels if label not in a.labels)
    if output and min(map(math.prod, (a.sizes(rows), b.sizes(columns)))) > math.prod(
        a.sizes(inner)
    ):
        batch, rows, columns = (tuple(sorted(x, key=output.index)) for x in (batch, rows, columns))
    left, right = a.arranged(batch, rows, inner), b.arranged(batch, inner, columns)
    shape = (*left.shape[:2], right.shape[2])
    if not inner:
        product = Plan((_core.multiply, left, right), shape)
    elif rows or columns:
        product = Plan((_core.matmul, left, right), shape)
    else:
        product = Plan((_dot_products, left, right), shape[:2])
    sizes = a.sizes(batch + rows) + b.sizes(columns)
    return _Term(product.resized(_core.reshape, sizes), batch + rows + columns)


@lru_cache(_MOST_PLANS)
def plan_tensordot(first: Shape, second: Shape, left: Shape, right: Shape) -> Plan:
    """Sums over the axes `left` of the first shape, paired with the axes `right` of the second."""
    rank = len(first)
    labels = tuple(left[right.index(d)] if d in right else rank + d for d in range(len(second)))
    a, b = _Term(Plan(0, first), tuple(range(rank))), _Term(Plan(1, second), labels)
    return _contract(a, b, {*a.labels, *b.labels} - {*left}).plan


@lru_cache(_MOST_PLANS)
def parse_subscripts(subscripts: str, count: int) -> tuple[tuple[str, ...], str]:
    """The text for each of `count` operands, and for the output."""
    equation = _EQUATION.fullmatch("".join(subscripts.split()))
    if equation is None or equation[1].count(",") + 1 != count:
        raise ValueError(
            f"einsum: needs subscripts such as 'ij,jk->ik', with a term for each of the "
            f"{count} array(s); got {brief(subscripts)}"
        )
    inputs, output = equation.groups()
    if output is None:
        once = (letter for letter, n in Counter(inputs).items() if n == 1 and letter != ",")
        output = "..." + "".join(sorted(once))
    return tuple(inputs.split(",")), output


def _labels(text: str, dotted: int) -> Labels:
    """The axes of an ellipsis are numbered from its end."""
    before, dots, after = text.partition("...")
    return (*before, *(range(-dotted, 0) if dots else ()), *after)


def _term(text: str, plan: Plan, sizes: dict[Hashable, int]) -> _Term:
    """Without repeated labels. Notes the size of each."""
    shape = plan.shape
    labels = _labels(text, len(shape) - len(text.replace("...", "")))
    if len(labels) != len(shape):
        raise ValueError(f"einsum: {text!r} does not name the axes of shape {shape}")
    for label, size in zip(labels, shape, strict=True):
        known = sizes.setdefault(label, size)
        if size != shape[labels.index(label)] or (size != known and 1 not in (size, known)):
            name = label if isinstance(label, str) else "..."
            raise ValueError(f"einsum: {name!r} has size {size} in {shape}, but also {known}")
        sizes[label] = size if known == 1 else known
    term = _Term(plan, labels)
    while repeated := [label for label in term.labels if term.labels.count(label) > 1]:
        pair = tuple(axis for axis, label in enumerate(term.labels) if label == repeated[0])[:2]
        labels = (*(x for axis, x in enumerate(term.labels) if axis not in pair), repeated[0])
        term = _Term(term.plan.then(_diagonal, pair, term.sizes(labels)), labels)
    return term


@lru_cache(_MOST_PLANS)
def plan_einsum(subscripts: str, *shapes: Shape) -> Plan:
    """Contracts in pairs, the one with the smallest result first."""
    texts, output_text = parse_subscripts(subscripts, len(shapes))
    sizes: dict[Hashable, int] = {}
    terms = [_term(text, Plan(i, shapes[i]), sizes) for i, text in enumerate(texts)]
    terms = [
        _Term(plan.resized(_core.broadcast_to, tuple(sizes[label] for label in labels)), labels)
        for plan, labels in terms
    ]

    dotted = sum(isinstance(label, int) for label in sizes)
    output = _labels(output_text, dotted)
    if len(set(output)) < len(output) or not sizes.keys() >= {*output} >= {*range(-dotted, 0)}:
        raise ValueError(
            f"einsum: the output of {brief(subscripts)} must name labels of the inputs, once "
            "each, and keep any ellipsis"
        )

    while len(terms) > 1:
        uses = Counter(itertools.chain(output, *(term.labels for term in terms)))
        choices = []
        for i, j in itertools.combinations(range(len(terms)), 2):
            own = Counter(terms[i].labels + terms[j].labels)
            wanted = {label for label in own if uses[label] > own[label]}
            choices.append((math.prod(sizes[label] for label in wanted), i, j, wanted))
        _, i, j, wanted = min(choices, key=lambda choice: choice[0])
        terms[i] = _contract(terms[i], terms.pop(j), wanted, output if len(terms) == 1 else ())
    result = terms[0].reduced_to(set(output))
    return result.plan.permuted(result.axes(output))
