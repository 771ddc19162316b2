"""An optimiser's parameters: as they are given, and as the targets of a gradient."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from varjit import _core
from varjit._array.creation import ones_like, zeros_like
from varjit._core import Var
from varjit._errors import GradError
from varjit.nn._derived import Derived
from varjit.nn._module import Module, living

Parameters = Iterable[Var] | Iterable[Mapping[str, Any]]


def checked_groups(owner: str, params: Parameters) -> list[dict[str, Any]]:
    """The groups that `params` describes, each with a list of "params"."""
    if isinstance(params, Var | Mapping) or not isinstance(params, Iterable):
        raise TypeError(
            f"{owner}: needs a list of Vars, such as model.parameters(), "
            f"got a {type(params).__name__}"
        )
    items = list(params)
    are_groups = all(isinstance(item, Mapping) and "params" in item for item in items)
    given: list[Any] = items if are_groups else [{"params": items}]
    groups = [
        {**group, "params": [ps] if isinstance(ps := group["params"], Var) else list(ps)}
        for group in given
    ]
    found = [p for group in groups for p in group["params"]]
    for p in found:
        if not isinstance(p, Var) or not p.dtype.is_float or p.dtype.itemsize < 2:
            got = p.dtype if isinstance(p, Var) else type(p).__name__
            raise TypeError(f"{owner}: needs float Vars of 16 bits or more, got {got}")
    if not any(p.requires_grad for p in found):
        raise ValueError(f"{owner}: needs at least one Var with requires_grad")
    if len(set(map(id, found))) < len(found):
        raise ValueError(f"{owner}: a parameter is given twice")
    if len(devices := {str(p.device) for p in found}) > 1:
        raise ValueError(f"{owner}: the parameters are on {' and '.join(sorted(devices))}")
    return groups


def separate(params: list[Var]) -> None:
    """Makes a leaf of each that was computed from another, which would get its first gradient."""
    marked = [p for p in params if p.requires_grad]
    for p in [p for p in marked if not _core._is_leaf(p) and _core._derives_from(p, marked)]:
        p.assign(p.detach())


class Names:
    """What the living modules call some parameters, so that a replaced one can be noticed."""

    def __init__(self, params: Sequence[object]) -> None:
        self._params = params
        self._names: list[tuple[weakref.ref[Module], dict[str, int]]] = []
        numbers = {id(p): i for i, p in enumerate(params)}
        walks, met = [], set[int]()
        for module in list(living.values()):
            if params and id(module) not in met:
                walks.append((module, parts := module._walk()))
                met.update(id(x.value) for x in parts)
        covered: set[int] = set()
        for module, parts in sorted(walks, key=lambda walk: -len(walk[1])):
            names = {x.name: numbers[id(x.value)] for x in parts if id(x.value) in numbers}
            if names and id(module) not in covered:
                self._names.append((weakref.ref(module), names))
                covered.update(id(x.value) for x in parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Names, ([],)  # a copy's parameters are not those of these modules

    def check(
        self, op: str, numbers: set[int], matters: Callable[[Module, object], bool] | None = None
    ) -> None:
        """Raises if another Var, which `matters`, has taken the place of one of those numbered."""
        for reference, names in self._names:
            module = reference()
            if module is None or numbers.isdisjoint(names.values()):
                continue
            parts = module._walk()
            held = {id(part.value) for part in parts}
            for name, value, *_ in parts:
                if names.get(name) not in numbers or id(self._params[names[name]]) in held:
                    continue
                if matters is None or matters(module, value):
                    raise GradError(
                        f"{op}: {type(module).__name__}.{name} was replaced after the optimiser "
                        "was made, and would not be trained; make a new optimiser"
                    )


class Targets:
    """With `allow_unused`, a parameter that a module has replaced would look merely unused."""

    def __init__(self, params: list[Var], allow_unused: list[bool]) -> None:
        self._params, self._allow_unused = params, allow_unused
        self._names = Names(params if any(allow_unused) else [])
        self._derived = Derived(params)

    def gradients(self, op: str, loss: Var, wanted: list[int], factor: Var | None) -> list[Var]:
        """Those of `loss`, times `factor`, for the parameters with these numbers."""
        self._derived.check(op, loss)
        seed = ones_like(loss) if factor is None else factor.reshape(loss.shape)
        params = [self._params[i] for i in wanted]
        found = _core._grad([loss], [seed], params)
        if unused := {i for i, g in zip(wanted, found, strict=True) if g is None}:
            self._check_unused(op, unused)
        return [
            zeros_like(p) if g is None else g.detach() for p, g in zip(params, found, strict=True)
        ]

    def _check_unused(self, op: str, unused: set[int]) -> None:
        if needed := [i for i in unused if not self._allow_unused[i]]:
            raise GradError(
                f"{op}: no gradient reaches parameter {min(needed)} (shape "
                f"{self._params[min(needed)].shape}). If its module has replaced it, as astype and "
                "to_device do, make a new optimiser. If the loss need not use it, pass "
                "allow_unused=True"
            )
        self._names.check(op, unused)
