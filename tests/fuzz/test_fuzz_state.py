"""Random Python state around a jitted function, changed at random, against the plain call.

A state is a tree whose every edge is some way in which Python can hold a value. Two equal trees are
built, one for each side, and the function may write to its own.
"""

import collections
import contextvars
import dataclasses
import functools
import operator
import random
import threading
import types
import warnings
import weakref

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases
from varjit import nn

Pair = collections.namedtuple("Pair", "left right")


class Plain:
    pass


class Slotted:
    __slots__ = ("value",)


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


class WithProperty:
    @property
    def value(self):
        return self._value

    @value.setter
    def value(self, value):
        self._value = value


class Forwarding:
    def __init__(self):
        vars(self)["table"] = {}

    def __getattr__(self, name):
        return self.table[name]

    def __setattr__(self, name, value):
        self.table[name] = value


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


# A holder gives (an object, the ways to read its value, a way to write it or None).


def attribute(make):
    def holder(value):
        x = make()
        x.value = value
        reads = [lambda x: x.value, lambda x: getattr(x, "val" + "ue")]
        return x, reads, lambda x, new: setattr(x, "value", new)

    return holder


def class_attribute(value):
    base = type("Base", (), {"value": value})
    x = type("Derived", (base,), {"inherited": lambda self: super(type(self), self).value})()
    reads = [lambda x: x.value, lambda x: type(x).value, lambda x: x.inherited()]
    return x, reads, lambda x, new: setattr(type(x).__base__, "value", new)


def mapping(make):
    def holder(value):
        reads = [
            lambda x: x["b"],
            lambda x: x.get("b"),
            lambda x: dict(x)["b"],
            lambda x: next(v for k, v in x.items() if k == "b"),
            lambda x: (lambda b, **_: b)(**x),
        ]
        return make({"a": 0, "b": value}), reads, lambda x, new: operator.setitem(x, "b", new)

    return holder


def sequence(make, write):
    def holder(value):
        reads = [
            lambda x: x[-1],
            lambda x: x[len(x) - 1],
            lambda x: [*x][-1],
            lambda x: next(reversed(x)),
            lambda x: max(enumerate(x), key=operator.itemgetter(0))[1],
            lambda x: (lambda *items: items[-1])(*x),
        ]
        return make([0, value]), reads, write

    return holder


def member(make):
    def write(x, new):
        x.clear()
        x.add(Keeper(new))

    def holder(value):
        return (
            make([Keeper(value)]),
            [lambda x: next(iter(x)).value],
            write if make is set else None,
        )

    return holder


class Keeper:
    def __init__(self, value):
        self.value = value


def closure(value):
    def access(*new):
        nonlocal value
        if new:
            (value,) = new
        return value

    return access, [lambda x: x()], lambda x, new: x(new)


def global_name(value):
    names = {"value": value}
    exec("def read(): return value\ndef write(new):\n global value; value = new", names)
    return names["read"], [lambda x: x()], lambda x, new: x.__globals__["write"](new)


def default(value):
    return (
        lambda value=value: value,
        [lambda x: x()],
        lambda x, new: setattr(x, "__defaults__", (new,)),
    )


def keyword(value):
    x = functools.partial(lambda value: value, value=value)
    return x, [lambda x: x()], lambda x, new: x.keywords.update(value=new)


def submodule(value):
    def write(x, new):
        x.layers[-1] = nn.Module()
        x.layers[-1].held = [new]

    x = nn.Sequential(nn.Identity(), nn.Identity())
    write(x, value)
    return x, [lambda x: x[1].held[0], lambda x: list(x)[-1].held[0]], write


def context(value):
    return (
        contextvars.ContextVar("x", default=value),
        [lambda x: x.get()],
        lambda x, new: x.set(new),
    )


def weak(value):
    target = Keeper(value)
    reads = [lambda x: x.right().value]
    return Pair(target, weakref.ref(target)), reads, lambda x, new: setattr(x.left, "value", new)


def proxy(value):
    table = {"b": value}
    x = Pair(table, types.MappingProxyType(table))
    return x, [lambda x: x.right["b"]], lambda x, new: x.left.update(b=new)


def put_last(x, new):
    x[-1] = new


HOLDERS = [
    *map(attribute, (Plain, Slotted, WithProperty, Forwarding, AttributeDict, threading.local)),
    *map(attribute, (types.SimpleNamespace, lambda: types.ModuleType("m"), lambda: lambda: 0)),
    *map(mapping, (dict, collections.OrderedDict, collections.ChainMap, collections.UserDict)),
    *map(mapping, (collections.Counter, functools.partial(collections.defaultdict, int))),
    *(sequence(make, put_last) for make in (list, collections.deque, collections.UserList)),
    *(sequence(make, lambda x, new: x.append(new)) for make in (list, collections.deque)),
    *(sequence(make, None) for make in (tuple, Pair._make)),
    *map(member, (set, frozenset)),
    lambda value: (Frozen(value), [lambda x: x.value], None),
    *(class_attribute, closure, global_name, default, keyword, submodule, context, weak, proxy),
]


def leaf(rng):
    n = rng.randrange(1, 9)
    makers = [int, float, bool, np.float32, lambda n: np.full(2, n, np.float32), lambda _: None]
    return rng.choice([*makers, lambda n: vj.asarray([n, -n], "float32")])(n)


class Chain:
    """Holders within holders, around a leaf. The choices are a function of the seed alone."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.holders = [attribute(Plain), *rng.choices(HOLDERS, k=rng.randrange(1, 4))]
        self.root, reads, self.writes = self.build(0, rng)
        self.reads = tuple(map(rng.choice, reads))

    def build(self, level, rng):
        x, reads, writes = leaf(rng), (), ()
        for holder in reversed(self.holders[level:]):
            x, ways, write = holder(x)
            reads, writes = (ways, *reads), (write, *writes)
        return x, reads, writes

    def find(self, depth=None):
        x = self.root
        for read in self.reads[:depth]:
            x = read(x)
        return x

    def change(self, rng):
        """Replaces one holder's value, or else updates an array in place."""
        level, x = rng.randrange(len(self.holders)), self.find()
        if isinstance(x, np.ndarray | vj.Var) and rng.random() < 0.4:
            x += 1
        elif self.writes[level] is not None:
            self.writes[level](self.find(level), self.build(level + 1, rng)[0])


def make_function(chains, write):
    def f(x):
        results = [x * (0 if (value := chain.find()) is None else value) for chain in chains]
        chain = chains[0]
        if write is not None and chain.writes[-1] is not None:
            chain.writes[-1](chain.find(len(chain.holders) - 1), write(chain.find()))
        return results

    return f


class RandomState(DeviceTest):
    def test_a_jitted_function_gives_what_a_plain_call_gives(self):
        self.enterContext(warnings.catch_warnings(action="ignore", category=RuntimeWarning))
        x, replays, calls = vj.asarray([1.0, 2]), 0, 0
        for seed in range(FIRST_SEED, FIRST_SEED + cases(120)):
            rng = random.Random(seed)
            seeds = [rng.random() for _ in range(3)]
            write = rng.choice([None] * 6 + [lambda _: 3, lambda n: n + 1 if type(n) is int else 1])
            sides = [[Chain(seed) for seed in seeds] for _ in range(2)]
            plain, jitted = make_function(sides[0], write), vj.jit(make_function(sides[1], write))
            for step in range(12):
                number, change = rng.randrange(3), rng.random()
                for chains in sides if step % 3 == 2 else ():
                    chains[number].change(random.Random(change))
                found = [[y.tolist() for y in f(x)] for f in (plain, jitted)]
                self.assertEqual(*found, f"seed {seed}, step {step}")
            if write is None:
                self.assertLessEqual(jitted.info().recordings, 5, f"seed {seed}: {jitted.info()}")
                replays, calls = replays + jitted.info().replays, calls + 12
        self.assertGreater(replays, calls * 0.65)
