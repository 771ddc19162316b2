"""The base of optimisers: groups of parameters, a rule's state, and master weights."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.creation import zeros
from varjit._array.dtypes import working_dtype
from varjit._core import DType, Var
from varjit._text import brief
from varjit.optim._settings import Group, Hyperparameter, Setting
from varjit.optim._stepper import Pullback, Stepper  # noqa: F401 (for the Jittor layer)
from varjit.optim._targets import Parameters, checked_groups, separate

State = dict[str, Var]


class Optimizer(Stepper):
    """The base of optimisers. A subclass defines `updated`, and `initial_state` if it keeps any.

    `params` are Vars, or dicts of "params" and the hyperparameters that differ for them. Those
    without `requires_grad` are left alone. Each 16-bit one has a float32 master copy. `defaults`
    has a value for "lr", and for each other `Hyperparameter` of the class.
    """

    lr = Hyperparameter()
    _options: ClassVar[tuple[str, ...]] = ()  # the constants that the rule reads from `_name`

    def __init__(
        self,
        params: Parameters,
        defaults: dict[str, Any],
        max_grad_norm: float | None = None,
        allow_unused: bool = False,
    ) -> None:
        name = type(self).__name__
        if "lr" not in defaults:
            raise ValueError(f'{name}: the defaults must have "lr", got {brief(defaults)}')
        described = checked_groups(name, params)
        found = [p for group in described for p in group["params"]]
        separate(found)
        self._allow_unused = allow_unused
        super().__init__(found, max_grad_norm)
        self.param_groups = [self._group(group, defaults) for group in described]
        self._defaults = self._settings(defaults) | self._defaults
        self._steps = zeros(len(found), "int64", device=found[0].device)  # that each was trained in
        self._states = [self._first_state(p, g) for g in self.param_groups for p in g.params]
        # With these in memory, the first step needs the same kernels as the rest.
        _core.eval(self._params)
        _core.eval(self._rule_state())

    def initial_state(self, weight: Var, group: Group) -> State:
        """The arrays to keep for one parameter, by name. `weight` is in float32 or more."""
        return {}

    def scalars(self, group: Group, step: Var, dtype: DType) -> dict[str, Var]:
        """What `updated` needs of a group: by default its hyperparameters, and "step", from 1.

        `step` has each parameter's count, and `updated` gets its own element of any such vector.
        The pair "betas" comes as "beta1" and "beta2".
        """
        found = {"step": step}
        for name, setting in group.settings.items():
            names = ("beta1", "beta2") if name == "betas" else (name,)
            found.update(zip(names, setting.vars, strict=True))
        return {name: x.astype(dtype) for name, x in found.items()}

    def updated(self, weight: Var, g: Var, state: State, c: dict[str, Var]) -> tuple[Var, State]:
        """The next weight and state, from the gradient `g` and the scalars `c`. It changes none."""
        raise NotImplementedError(f"{self._name} needs a method updated(self, weight, g, state, c)")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._states = [self._upgraded(arrays) for arrays in self._states]

    def _may_be_unused(self) -> list[bool]:
        return [self._allow_unused] * len(self._params)

    def _rule_state(self) -> object:
        return self._states, self._steps

    def _settings(self, values: Mapping[str, Any]) -> dict[str, Setting]:
        found = {}
        for name, value in values.items():
            if not isinstance(declared := getattr(type(self), name, None), Hyperparameter):
                raise TypeError(f"{self._name}: the class needs {name} = optim.Hyperparameter()")
            found[name] = Setting(self._name, name, value, self._norm.device, declared.below)
        return found

    def _group(self, given: dict[str, Any], defaults: dict[str, Any]) -> Group:
        own = given.keys() - {"params"}
        if unknown := own - defaults.keys():
            raise ValueError(
                f"{self._name}: a group may set {', '.join(defaults)}, got {min(unknown)!r}"
            )
        settings = self._settings({name: given.get(name, x) for name, x in defaults.items()})
        return Group(given["params"], settings, own)

    def _first_state(self, p: Var, group: Group) -> State:
        weight = p.detach().astype(working_dtype(p))
        # Each name gets a Var of its own, since a step updates them in place.
        state = {name: x.detach() for name, x in self.initial_state(weight, group).items()}
        if taken := state.keys() & {"master", "gradient"}:
            raise ValueError(f"{self._name}: initial_state cannot use the name {min(taken)!r}")
        return state if weight.dtype == p.dtype else state | {"master": weight}

    def _set(self, name: str, value: Any) -> None:
        if name == "max_grad_norm":
            super()._set(name, value)
            return
        settings = [group.settings[name] for group in self.param_groups if name not in group.own]
        for setting in settings:
            setting.check(value)
        for setting in (self._defaults[name], *settings):
            setting.set(value)

    def _set_rates(self, rates: Sequence[Any]) -> None:
        shared = []
        for group, rate in zip(self.param_groups, rates, strict=True):
            group["lr"] = rate
            shared += [] if "lr" in group.own else [rate]
        self._defaults["lr"].set((shared or rates)[0])

    def _upgraded(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Saved arrays by name, with those of an earlier release converted."""
        return dict(arrays)

    def _apply(self, gradients: dict[int, Var], skips: Var) -> None:
        marks = [p.requires_grad for p in self._params]
        more = 1 if all(marks) else asarray(marks, device=self._steps.device)
        _core._assign_unless(self._steps, skips, self._steps + more)
        numbers = iter(range(len(self._params)))
        for group in self.param_groups:
            dtypes = set(map(working_dtype, group.params))
            scalars = {dtype: self.scalars(group, self._steps, dtype) for dtype in dtypes}
            for p, i in zip(group.params, numbers, strict=False):
                if i in gradients:
                    dtype = working_dtype(p)
                    own = {name: x[i] if x.ndim else x for name, x in scalars[dtype].items()}
                    self._update(p, gradients[i].astype(dtype), self._states[i], own, skips)

    def _update(self, p: Var, g: Var, state: State, scalars: dict[str, Var], skips: Var) -> None:
        master = state.get("master")
        # A parameter that was set from outside, as by load_state_dict, overrules its master.
        weight = p if master is None else _core.where(master.astype(p.dtype) == p, master, p)
        own = {name: x.detach() for name, x in state.items() if name != "master"}
        names = set(own)
        result = self.updated(weight.detach(), g, own, dict(scalars))
        match result:
            case (Var() as weight, Mapping() as new) if new.keys() == names:
                pass
            case _:
                raise TypeError(
                    f"{self._name}: updated must return the weight and a dict of {sorted(names)}, "
                    f"got {brief(result)}"
                )
        for name, x in state.items():
            _core._assign_unless(x, skips, new.get(name, weight))
        _core._assign_unless(p, skips, weight)

    def _arrays(self, with_sums: bool) -> dict[str, Var]:
        found = {"steps": self._steps} | super()._arrays(with_sums)
        for i, state in enumerate(self._states):
            found |= {f"{i}.{name}": x for name, x in state.items()}
        return found

    def state_dict(self) -> dict[str, Any]:
        """All that the next step depends on, but for the parameters. vj.save takes it."""
        defaults = {name: setting.get() for name, setting in self._defaults.items()}
        return {
            "defaults": defaults if self._clips else defaults | {"max_grad_norm": None},
            "groups": [
                {name: group[name] for name in group.settings} for group in self.param_groups
            ],
            "members": [{"count": len(g.params), "own": sorted(g.own)} for g in self.param_groups],
            "options": {name: getattr(self, f"_{name}") for name in self._options},
            "arrays": self._saved_arrays(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the state of an optimiser of this kind, for parameters of the same shapes."""
        own = self.state_dict()
        if isinstance(state, Mapping):
            state = {name: own[name] for name in ("members", "options")} | dict(state)
        counts = [len(group.params) for group in self.param_groups]
        if not (
            isinstance(state, Mapping)
            and state.keys() == own.keys()
            and all(state[name].keys() == own[name].keys() for name in ("defaults", "options"))
            and [g.keys() for g in state["groups"]] == [g.keys() for g in own["groups"]]
            and [members["count"] for members in state["members"]] == counts
        ):
            raise ValueError(
                f"load_state_dict: needs {self._name}'s state for groups of {counts} parameters"
            )
        for name, value in state["defaults"].items():
            if (name, value) != ("max_grad_norm", None):
                self._defaults[name].check(value)
        for group, values in zip(self.param_groups, state["groups"], strict=True):
            for name, value in values.items():
                group.settings[name].check(value)
        self._load_arrays(self._upgraded(state["arrays"]))
        for name, value in state["options"].items():
            setattr(self, f"_{name}", type(own["options"][name])(value))
        for group, values, members in zip(
            self.param_groups, state["groups"], state["members"], strict=True
        ):
            group.own = set(members["own"])
            for name, value in values.items():
                group[name] = value
        for name, value in state["defaults"].items():
            if name == "max_grad_norm":
                self._set(name, value)
            else:
                self._defaults[name].set(value)
