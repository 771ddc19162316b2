"""Whatever Python state a function reads or writes, vj.jit gives what a plain call gives."""

import abc
import array
import collections
import contextlib
import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import io
import itertools
import json
import logging
import math
import operator
import os
import random
import statistics
import sys
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import Generic, TypeVar, cast
from unittest import mock

import einops.array_api
import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, python
from varjit import nn

SCALE = 1
T = TypeVar("T")


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass(frozen=True)
class Frozen:
    scale: object


class Mode(enum.Enum):
    ADD = 1
    MULTIPLY = 2


class StateTest(DeviceTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", RuntimeWarning)

    def follows(self, read, *changes, replays=True):
        """After each change, `read` gives another number, and so does it under jit."""
        x = vj.asarray([1.0, 2])
        jitted, found = vj.jit(lambda: x * read()), []
        for change in (lambda: None, *changes):
            change()
            found.append((x * read()).tolist())
            before = jitted.info().replays
            self.assertEqual([jitted().tolist() for _ in range(3)], found[-1:] * 3)
            if replays:
                self.assertGreater(jitted.info().replays, before, jitted.info())
        self.assertFalse(any(map(operator.eq, found, found[1:])), found)

    def assert_warns_once(self, f, cause, calls=40):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = [f() for _ in range(calls)]
        self.assertEqual([w.category for w in caught], [RuntimeWarning])
        self.assertRegex(str(caught[0].message), f"^jit: .* because {cause}")
        self.assertEqual(caught[0].filename, __file__)
        return results


def setter(x, name, value):
    return lambda: setattr(x, name, value)


def putter(x, key, value):
    return lambda: operator.setitem(x, key, value)


class Reads(StateTest):
    def test_attributes_globals_and_variables(self):
        box, scale = Box(scale=1), 1

        def rebind():
            nonlocal scale
            scale = 5

        self.addCleanup(globals().update, SCALE=1)
        self.follows(
            lambda: box.scale * SCALE * scale * globals()["SCALE"],
            setter(box, "scale", 2),
            putter(globals(), "SCALE", 3),
            rebind,
        )

    def test_a_setting_of_a_layer(self):
        layer, x = nn.LeakyReLU(0.5), vj.asarray([-1.0, 2])
        name = next(name for name, value in vars(layer).items() if value == 0.5)
        self.follows(lambda: layer(x), setter(layer, name, 0.25))

    def test_numpy_arrays(self):
        for host in (np.ones(2), np.ones(4, bfloat16)[::2], np.ones((1, 2)).view(np.recarray)):
            self.follows(lambda host=host: vj.asarray(host).reshape(2), putter(host, ..., 3))
        host = np.arange(6.0).reshape(3, 2)
        for read in (host.sum, lambda: host[1], lambda: host.T[:, 1], lambda: np.mean([host])):
            self.follows(read, lambda: operator.iadd(host[1], 1))
        self.follows(lambda: len(host), lambda: host.resize((2, 3)))
        box = Box(raw=np.float32([1, 2]), span=np.timedelta64(1, "s"))
        self.follows(lambda: float(box.raw.sum()), setter(box, "raw", box.raw.view(np.int32)))
        minute = setter(box, "span", np.timedelta64(1, "m"))
        self.follows(lambda: box.span / np.timedelta64(1, "s"), minute, replays=False)

    def test_numpys_settings(self):
        def precision():
            self.enterContext(np.printoptions(precision=2))

        self.follows(lambda: len(str(np.array([1 / 3]))), precision)
        jitted = vj.jit(lambda: vj.ones(1) * float(np.float64(1) / 0))
        self.assertEqual([jitted().item() for _ in range(2)], [math.inf] * 2)
        with np.errstate(divide="raise"):
            self.assertRaises(FloatingPointError, jitted)

    def test_other_buffers(self):
        for data in (bytearray([1]), array.array("d", [1]), memoryview(bytearray([1]))):
            self.follows(lambda data=data: sum(data), putter(data, 0, 2))

    def test_vars_that_are_replaced(self):
        class Holder:
            w = vj.asarray(1.0)

        old, many = Holder.w, [vj.asarray(1.0)] * 6000
        by_tuple, module = {(0, 1): old}, ModuleType("module")
        module.w = old
        self.follows(
            lambda: Holder().w * many[5500] * many[-1] * by_tuple[0, 1] * module.w,
            setter(Holder, "w", vj.asarray(2.0)),
            putter(many, 5500, vj.asarray(3.0)),
            lambda: many.append(vj.asarray(5.0)),
            putter(by_tuple, (0, 1), vj.asarray(7.0)),
            setter(module, "w", vj.asarray(11.0)),
        )

    def test_a_bias_that_appears(self):
        layer, x = nn.Linear(2, 2, bias=False), vj.ones(2)
        self.follows(lambda: layer(x), setter(layer, "bias", vj.ones(2, requires_grad=True)))

    def test_what_was_absent(self):
        box, table, names = Box(), {}, {}
        exec("def read(): return abs(-1)", names)
        self.follows(
            lambda: (
                getattr(box, "a", 1) * table.get("b", 1) * (1 + ("c" in table)) * names["read"]()
            ),
            setter(box, "a", 2),
            putter(table, "b", 3),
            putter(table, "c", None),
            putter(names, "abs", lambda _: 5),
        )

    def test_code_that_is_replaced(self):
        class Base:
            def value(self, factor=1, *, more=0):
                return factor + more

        class Derived(Base):
            def value(self):
                return super().value() * (1 if self else 10)

        x = Derived()
        self.follows(
            x.value,
            setter(Base.value, "__defaults__", (2,)),
            putter(Base.value.__kwdefaults__, "more", 1),
            setter(Base.value, "__code__", (lambda self, factor, *, more: 5).__code__),
            setter(Base, "value", lambda self: 7),
            setter(Base, "__bool__", lambda self: False),
        )
        self.follows(lambda: x.value(), setter(x, "value", lambda: 11))
        patch = mock.patch.object(vj, "exp", vj.sqrt)
        self.addCleanup(patch.stop)
        self.follows(lambda: vj.exp(vj.asarray([1.0, 4])), patch.start)

    def test_which_objects_are_the_same(self):
        a = Box(mode=Mode.ADD, w=vj.asarray(1.0))
        box = Box(left=a, right=a)
        self.follows(
            lambda: 1 + (box.left is box.right) + 2 * (box.left.mode is Mode.ADD),
            setter(box, "right", copy.copy(a)),
            setter(a, "mode", Mode.MULTIPLY),
        )
        table = {id(a): 2}
        self.follows(lambda: table.get(id(box.left), 1), setter(box, "left", copy.copy(a)))
        f, x, y = vj.jit(lambda q, k: q * (1 + (q is k))), vj.asarray(1), vj.asarray(1)
        self.assertEqual([f(x, x).item(), f(x, y).item(), f(y, y).item()], [2, 1, 2])

    def test_containers_that_c_code_reads(self):
        rows = [[1, 2], [3]]
        for read in (
            lambda: sum(map(sum, rows)),
            lambda: sum(itertools.chain(*(row for row in rows))),
            lambda: max(zip(rows, "ab", strict=True))[0][-1],
            lambda: len(str([rows[1]])),
            lambda: (lambda *args: sum(map(len, args)))(rows[1]),
            lambda: functools.partial(sum, rows[1])(),
            lambda: sum(map(rows[1].count, range(1000))),
            lambda: np.array(rows[1:]).sum(),
            lambda: len(copy.deepcopy(rows)[1]),
        ):
            self.follows(read, lambda: rows[1].append(max(rows[1]) + 1))

    def test_attributes_that_c_code_reads(self):
        def matched():
            match box:
                case Box(scale=scale):
                    return scale

        box = Box(scale=1)
        for read in (
            lambda: sum(vars(box).values()),
            lambda: box.__dict__["scale"],
            lambda: copy.copy(box).scale,
            lambda: object.__getattribute__(box, "scale"),
            matched,
        ):
            self.follows(read, lambda: setattr(box, "scale", box.scale + 1))
        for read in (
            lambda: operator.attrgetter("scale")(box),
            lambda: int("{x.scale}".format_map({"x": box})),
            lambda: sum(map(getattr, [box], ["scale"])),
            lambda: eval("box.scale", {"box": box}),
        ):
            self.follows(read, lambda: setattr(box, "scale", box.scale + 1), replays=False)

    def test_what_c_code_finds_in_a_class(self):
        class Table:
            shape, scale = (1,), 1

            def keys(self):
                return names

            def __getitem__(self, name):
                return 1

            def method(self):
                pass

        class Interface(abc.ABC):  # noqa: B024
            pass

        def matched():
            match table:
                case Table(scale=scale):
                    return scale

        table, names, Table.method.scale = Table(), ["a"], 1
        for read, change in (
            (lambda: len({**table}), lambda: names.append("b")),
            (lambda: len({**table}), setter(table, "keys", lambda: "abc")),
            (lambda: np.shape(table)[0], setter(Table, "shape", (2,))),
            (matched, setter(Table, "scale", 2)),
            (lambda: table.method.scale, setter(Table.method, "scale", 2)),
            (lambda: 1 + isinstance(table, Interface), lambda: Interface.register(Table)),
        ):
            self.follows(read, change)

    def test_state_behind_the_standard_library(self):
        variable, local = contextvars.ContextVar("scale", default=1), threading.local()
        table, target = {"a": 1}, Box(scale=1)
        view, values, reference = MappingProxyType(table), table.values(), weakref.ref(target)
        cached = functools.cache(lambda: table["a"])
        self.enterContext(mock.patch.dict(os.environ, VARJIT_TEST_SCALE="1"))
        for read, change in (
            (lambda: variable.get(), lambda: variable.set(2)),
            (lambda: getattr(local, "scale", 1), setter(local, "scale", 2)),
            (lambda: view["a"], putter(table, "a", 2)),
            (lambda: sum(values), putter(table, "a", 3)),
            (lambda: reference().scale, setter(target, "scale", 2)),
            (lambda: cached(), lambda: (table.update(a=4), cached.cache_clear())),
            (
                lambda: int(os.getenv("VARJIT_TEST_SCALE")),
                putter(os.environ, "VARJIT_TEST_SCALE", "2"),
            ),
            (lambda: 1 + vj.flags.fuse, lambda: self.enterContext(vj.flag_scope(fuse=False))),
        ):
            self.follows(read, change)

    def test_a_rule_sees_the_object_of_its_own_call(self):
        class Scaled(vj.Function):
            def forward(self, x, settings):
                self.settings = settings
                return x * 1

            def backward(self, seed):
                return seed * self.settings.scale, None

        f, x = vj.jit(lambda x, settings: Scaled.apply(x, settings)), vj.asarray(1.0)
        for settings in (Box(scale=2), Box(scale=3)):
            self.assert_equal(vj.grad(f(x, settings), x), settings.scale)

    def test_a_rule_may_use_up_what_its_call_made(self):
        class Scaled(vj.Function):
            def forward(self, x):
                self.stack, self.scale = [2], np.ones((), np.float32)
                return x * 6

            def backward(self, seed):
                self.scale *= 3
                return seed * self.stack.pop() * self.scale

        f, x = vj.jit(Scaled.apply), vj.asarray(1.0)
        for _ in range(4):
            self.assert_equal(vj.grad(f(x), x), 6)
        self.assertGreater(f.info().replays, 1)


class Arguments(StateTest):
    def test_equal_ones_that_are_not_alike(self):
        x = vj.asarray([100], "int8")
        for wrap, unwrap in (
            (Frozen, lambda a: a.scale),
            (lambda v: frozenset([v]), max),
            (lambda v: {v: None}, max),
            (lambda v: {(v,): None}, lambda a: max(a)[0]),
            (lambda v: {v}, max),
        ):
            f = vj.jit(lambda a, unwrap=unwrap: x * unwrap(a))
            self.assert_equal(f(wrap(2)), [-56], np.int8)
            self.assert_equal(f(wrap(2.0)), [200], np.float32)
        sign = vj.jit(lambda a: math.copysign(1, a.scale.imag))
        self.assertEqual([sign(Frozen(complex(1, zero))) for zero in (0.0, -0.0)], [1, -1])

    def test_new_objects_of_one_form_share_a_recording(self):
        f, kept = self.counted(lambda batch: batch.x * batch.scale), []
        for i in range(6):
            kept.append(Box(x=vj.asarray(i), scale=2))
            self.assert_equal(f(kept[-1]), 2 * i)
        self.assertEqual(self.runs, 1)

    def test_a_containers_own_attributes(self):
        class Named(list):
            pass

        f = vj.jit(lambda items, table: (items[0] * items.scale + table["new"], table))
        for scale, default in ((2, lambda: 0), (3, lambda: 0), (3, lambda: 1)):
            items, table = Named([vj.asarray(1)]), collections.defaultdict(default, new=default())
            items.scale = scale
            y, same = f(items, table)
            self.assert_equal(y, scale + default())
            self.assertEqual(same["other"], default())

    def test_subclasses_with_constructors_of_their_own(self):
        class Shape(tuple):
            def __new__(cls, *sizes):
                return super().__new__(cls, sizes)

        class Config(dict):
            def __init__(self, name):
                super().__init__(default=1)
                self.__dict__ = self

        config = Config("a")
        config.clear()
        config.w = vj.asarray(5)
        f = vj.jit(lambda shape, config: (Shape(config.w * len(shape), len(config)), config))
        for _ in range(2):
            (y, count), same = f(Shape(2, 3, 4), config)
            self.assertEqual((y.item(), count, type(same), same.w.item()), (15, 1, Config, 5))

    def test_an_update_of_a_numpy_array_is_refused(self):
        @vj.jit
        def f(a):
            a += 1

        f(x := vj.asarray([0]))
        self.assertRaisesRegex(vj.JitError, "updated its ndarray argument", f, np.array([0]))
        self.assert_equal(x, [1])


class Results(StateTest):
    def test_those_that_are_new_are_new_at_each_call(self):
        for make in (lambda: np.zeros(2), lambda: Box(), lambda: {1}, lambda: iter([1])):
            f = vj.jit(make)
            self.assertEqual(len(set(map(id, [f(), f(), f()]))), 3)

    def test_those_that_are_not_are_the_objects_themselves(self):
        box = Box(items=[1], host=np.zeros(2))
        f = vj.jit(lambda: (box, box.items, box.host))
        for _ in range(3):
            self.assertTrue(all(map(operator.is_, f(), (box, box.items, box.host))))
            box.items = [1]
        self.assertEqual(f.info().replays, 2)


class Writes(StateTest):
    def test_a_counter(self):
        box, x = Box(t=0), vj.ones(2)

        @vj.jit
        def f():
            box.t += 1
            return x * box.t

        results = self.assert_warns_once(f, "it changes Box.t")
        self.assertEqual([y.tolist()[0] for y in results], list(range(1, 41)))
        self.assertLess(f.info().recordings, 10)

    def test_each_kind_of_write_happens_at_each_call(self):
        def swap(s):
            s.a, s.b = s.b, s.a

        def in_cell(_):
            nonlocal count
            count += 1

        def state():
            vars = {"a": vj.asarray(1), "b": vj.asarray(2), "host": np.zeros(2), "items": []}
            vars["pair"] = collections.deque([vj.asarray(3), vj.asarray(4)])
            return SimpleNamespace(**vars, table=collections.Counter(), queue=collections.deque())

        for write in (
            swap,
            lambda s: s.items.append(1),
            lambda s: (s.pair[0], s.pair[1], s.pair.rotate()) is None,
            lambda s: s.table.update("a"),
            lambda s: s.queue.appendleft(len(s.queue)),
            lambda s: operator.iadd(s.host[1:], 1) is None,
            lambda s: np.add(s.host, 1, out=s.host) is None,
            lambda s: setattr(s, f"a{len(vars(s))}", 0),
        ):
            states = state(), state()
            for f, s in zip((write, vj.jit(write)), states, strict=True):
                for _ in range(4):
                    f(s)
            self.assertEqual(*map(repr, states))
        count, f = 0, vj.jit(in_cell)
        self.assertEqual([f(0) or count for _ in range(3)], [1, 2, 3])

    def test_a_write_that_changes_nothing_is_replayed(self):
        model, box, x = nn.Dropout(0.5), Box(), vj.ones(64)

        def f():
            if not hasattr(box, "table"):
                box.table = np.ones(64, np.float32)
            model.eval()
            y = model(x) * box.table
            model.train()
            return y

        jitted = self.counted(f)
        for _ in range(5):
            self.assert_equal(jitted(), [1] * 64)
        self.assertEqual(self.runs, 2)
        model.eval()
        jitted()
        self.assertTrue(model.training)

    def test_a_float_that_is_stored_is_a_float(self):
        class Settings:
            rate = 0.0

        box = Box(log=[])

        @vj.jit
        def always(rate):
            Settings.rate = rate
            box.log.append((1, rate))

        @vj.jit
        def late(rate):
            if rate > 2:
                Settings.late = box.rate = rate / 2
                box.log.append(rate)

        for rate in (1.0, 2.0, 3.0):
            always(rate)
            late(rate)
        stored = json.dumps([Settings.rate, Settings.late, box.rate, box.log])
        self.assertEqual(stored, "[3.0, 1.5, 1.5, [[1, 1.0], [1, 2.0], [1, 3.0], 3.0]]")

    def test_a_library_that_needs_a_real_float_gets_one(self):
        host, cached = np.float32([1, 2]), functools.cache(lambda s: [s])
        for f in (
            lambda s: statistics.mean([s, 1.0]),
            lambda s: np.where(*(host > 1, host, s)),
            lambda s: type(cached(s)[0]),
        ):
            jitted = vj.jit(f)
            for s in (1.0, 2.0, 3.0):
                self.assertEqual(repr(jitted(s)), repr(f(s)))

    def test_the_python_runs_once_when_a_gradient_leaves_the_function(self):
        w, box = vj.asarray(8.0, requires_grad=True), Box(t=0)

        @vj.jit
        def descend(loss, rate):
            box.t += 1
            twice = loss * 2 + vj.random.uniform(()) * 0
            w.assign(w - rate * vj.grad(twice, w))

        for expected in (4, 2):
            descend(w * w, 1 / 8)
            self.assert_equal(w, expected)
        self.assertEqual(box.t, 2)


class Effects(StateTest):
    def test_random_numbers_of_other_libraries(self):
        x, generator = vj.zeros(2, "float64"), np.random.default_rng(0)
        for draw, cause in (
            (lambda: np.random.randn(2), "it uses .*RandomState"),
            (lambda: generator.normal(size=2), "it uses the variable generator"),
            (lambda: np.random.default_rng().normal(), "it calls .*default_rng"),
            (lambda: random.random(), "it uses .*Random"),
            (lambda: time.perf_counter_ns(), "it calls time.perf_counter_ns"),
        ):
            results = self.assert_warns_once(vj.jit(lambda draw=draw: x + draw()), cause, 10)
            self.assertEqual(len({y.tolist()[0] for y in results}), 10)

    def test_the_finaliser_of_a_cycle_that_it_makes(self):
        class Cycle:
            def __del__(self):
                finalised.append(True)

        finalised, x, model = [], vj.ones(2), Cycle()
        for make in (Cycle, lambda: object.__new__(Cycle), lambda: copy.copy(model)):

            def f(make=make):
                made = make()
                made.itself = made
                return x * 2

            finalised.clear()
            self.assert_warns_once(vj.jit(f), "it makes a Cycle, which has a __del__", 10)
            gc.collect()
            self.assertEqual(len(finalised), 10)

    def test_iterators_files_and_printing(self):
        numbers, path = itertools.count(), self.temporary_folder() / "scale.npy"
        f = vj.jit(lambda: next(numbers))
        self.assertEqual([f(), f(), f()], [0, 1, 2])
        np.save(path, 1.0)
        self.follows(lambda: np.load(path), lambda: np.save(path, 2.0), replays=False)
        with contextlib.redirect_stdout(io.StringIO()) as out:
            self.assert_warns_once(vj.jit(lambda: print("step")), "it calls print", 10)
        self.assertEqual(out.getvalue(), "step\n" * 10)

    def test_state_that_is_too_large_to_compare(self):
        rows, data = [{"a": i} for i in range(20_000)], np.zeros(40 << 20, np.uint8)
        for read in (lambda: next(iter(rows))["a"], lambda: data.reshape(-1)[0]):
            self.assert_warns_once(vj.jit(read), "the variable .* is too large", 10)
        picks = np.array([3, 5])
        self.follows(lambda: data[picks], putter(data, 5, 1), putter(picks, 0, 5))

    def test_an_argument_that_is_never_the_same(self):
        f, steps = vj.jit(lambda step: step), itertools.count()
        self.assert_warns_once(lambda: f(next(steps)), "its shapes, or its arguments", 300)
        self.assertLess(f.info().recordings, 70)

    def test_replays_resume_once_the_state_settles(self):
        box = Box(n=0)
        f = vj.jit(lambda: box.n)

        def changed():
            box.n += 1
            return f()

        self.assert_warns_once(changed, "Box.n keeps changing")
        self.assertEqual([f() for _ in range(60)], [40] * 60)
        self.assertGreater(f.info().replays, 15)


class Replays(StateTest):
    """What must not make the Python run again."""

    def test_state_that_is_not_read(self):
        data, state = np.ones((100, 2)), {"w": vj.ones(2), "step": 0, "losses": []}
        box = Box(scale=2, step=0)
        f = self.counted(lambda: state["w"] * box.scale * data[3:4][0] * len(data) * data.ndim)
        for step in range(4):
            state["step"] = box.step = data[50] = step
            state["losses"].append(step)
            self.assert_equal(f(), [400, 400])
        self.assertEqual(self.runs, 1)

    def test_a_first_use_of_numpy_is_recorded_once(self):
        code = (
            "import numpy as np, varjit as vj\n"
            "x, data = vj.ones(2, device='cpu'), np.ones(2)\n"
            "f = vj.jit(lambda: x * data)\n"
            "f(), f(), print(f.info().recordings)"
        )
        self.assertEqual(python(code).stdout, "1\n")

    def test_garbage_that_is_collected_during_a_recording(self):
        class Garbage:
            def __del__(self):
                finalised.append(True)

        finalised, x = [], vj.ones(2)
        f = vj.jit(lambda: x * len([[] for _ in range(20_000)]))
        vj.jit(lambda: x * len([]))()  # so that little is allocated before the next one is traced
        gc.collect()
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        for _ in range(3):
            self.assert_equal(f(), [20_000, 20_000])
            self.assertEqual(finalised, [True])
        self.assertEqual(f.info().recordings, 1)

    def test_the_collectors_callbacks_are_no_part_of_a_recording(self):
        counts, box, x = {"start": 0, "stop": 0}, Box(scale=2), vj.ones(2)

        def count(phase, _info):
            counts[phase] += 1

        vj.jit(lambda: x * 2)()
        gc.callbacks.insert(0, count)  # before those that a recording left
        self.addCleanup(gc.callbacks.remove, count)
        f = vj.jit(lambda: x * len([[] for _ in range(20_000)]) * box.scale)
        for _ in range(3):
            self.assert_equal(f(), [40_000, 40_000])
            gc.collect()
        self.assertEqual(f.info().recordings, 1)
        box.scale = 3  # what is read after a collection is still guarded
        self.assert_equal(f(), [60_000, 60_000])

    def test_a_float_that_keeps_changing_is_read_at_each_call(self):
        class Settings:
            decay = 0.5

        box, table, x = Box(rate=1.0), {"shift": 0.0}, vj.asarray([1.0, 2])

        def f():
            return x * (box.rate / 2) * Settings.decay + (table["shift"] if box.rate < 30 else 0)

        jitted = self.counted(f)
        for step in range(40):
            box.rate, Settings.decay, table["shift"] = 1.0 + step, 0.5**step, -1.0 * step
            self.assert_equal(jitted(), f().numpy())
        self.assertEqual(self.runs, 5)

    def test_ordinary_python(self):
        log, settings = logging.getLogger("varjit.test"), Frozen((1, 2))
        shared = np.float32([1, 2])

        class Holder(Generic[T]):
            def get(self, x):
                return cast(Holder[T], cast(T, x))

        holder = Holder()

        @functools.singledispatch
        def halve(x):
            return x / 2

        def f(x):
            class Local:
                def __call__(self):
                    return x

            import math as maths

            log.debug(f"{settings} in {Path('a') / 'b'}")
            assert sys.version_info >= (3, 11) and settings != "auto" and vj.float32(1).ndim == 0
            with contextlib.suppress(KeyError), vj.no_grad(), np.errstate(all="ignore"):
                {}["absent"]
            noise = np.random.default_rng(0).normal(size=2).astype(np.float32)
            first, *_ = dataclasses.replace(settings).scale
            y = einops.array_api.rearrange(Local()(), "(a b) -> (b a)", a=first)
            lent = vj.from_dlpack(shared).to_device(x.device)
            return (
                halve(holder.get(y)) * maths.sqrt(4)
                + noise * 0
                + np.linspace(0, 0, 2, dtype="f")
                + lent
            )

        jitted = self.counted(f)
        for step in range(6):
            shared[:] = step
            self.assert_equal(jitted(vj.asarray([1.0, 2])), [1 + step, 2 + step])
        self.assertLessEqual(self.runs, 2, jitted.info())

    def test_every_layer(self):
        images, rows = vj.ones((2, 2, 4, 4)), vj.ones((2, 4, 8))
        by_rank = {1: rows, 2: images, 3: images[None]}
        made = {
            "BatchNorm": (images, 2),
            "GroupNorm": (images, 1, 2),
            "Linear": (rows, 8, 2),
            "Embedding": (vj.zeros(2, "int64"), 3, 2),
            "RMSNorm": (rows, 8),
            "LayerNorm": (rows, 8),
            "SelfAttention": (rows, 8, 2),
            "RotaryEmbedding": (rows, 8, 4),
            "HyperConnection": (rows, nn.Identity(), 8),
            "Fold": (rows, (3, 5), 2),
            "Unfold": (images, 2),
            "PixelShuffle": (images, 1),
            "PixelUnshuffle": (images, 2),
            "Upsample": (images, 6),
        }
        for name in ("RNN", "LSTM", "GRU"):
            made |= {name: (rows, 8, 3), f"{name}Cell": (rows[0], 8, 3)}
        for rank, x in by_rank.items():
            for kind in ("Conv", "ConvTranspose"):
                made[f"{kind}{rank}d"] = x, x.shape[1], 2, 2
            for kind in ("MaxPool", "AvgPool", "AdaptiveAvgPool", "AdaptiveMaxPool"):
                made[f"{kind}{rank}d"] = x, 2
            for kind in ("BatchNorm", "InstanceNorm"):
                made[f"{kind}{rank}d"] = x, x.shape[1]
            made[f"Dropout{rank}d"] = (x,)
            made[f"MaxUnpool{rank}d"] = (x, vj.zeros_like(x, "int64")), 2
        labelled = (rows[0], vj.zeros(4, "int64"))
        made |= {"CrossEntropyLoss": (labelled,), "NLLLoss": (labelled,)}
        for name, cls in vars(nn).items():
            is_layer = isinstance(cls, type) and issubclass(cls, nn.Module)
            if is_layer and cls not in (nn.Module, nn.ModuleList, nn.ParameterList):
                x, *args = made.get(name, ((rows / 2, rows),) if "Loss" in name else (rows,))
                f = vj.jit(cls(*args))
                for _ in range(3):
                    f(*x) if isinstance(x, tuple) else f(x)
                self.assertGreater(f.info().replays, 0, f"{name}: {f.info()}")

    def test_a_long_function(self):
        names = {f"a{i}": Box(**{f"b{i}": 1}) for i in range(300)}
        exec(f"def read(): return {' + '.join(f'a{i}.b{i}' for i in range(300))}", names)
        self.follows(
            names["read"], setter(names["a299"], "b299", 2), putter(names, "a298", Box(b298=3))
        )

    def test_threads_that_record_and_run_the_same_code(self):
        def read(box):
            return sum(box.n for _ in range(200))

        def work(n):
            box = Box(n=n)
            f = vj.jit(lambda: read(box)) if n % 2 else lambda: read(box)
            first, box.n = f(), n + 1
            return first, f()

        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(work, range(40)))
        self.assertEqual(found, [(200 * n, 200 * n + 200) for n in range(40)])

    def test_a_debugger_goes_on_getting_its_events(self):
        box, lines = Box(n=1), []

        def read():
            return box.n

        def trace(frame, event, _):
            if frame.f_code is read.__code__:
                lines.append(event)
            return trace

        self.addCleanup(sys.settrace, sys.gettrace())
        f = vj.jit(read)
        sys.settrace(trace)
        first, box.n = f(), 2
        self.assertIs(sys.gettrace(), trace)
        self.assertEqual((first, f(), f()), (1, 2, 2))
        self.assertEqual(lines, ["call", "line", "return"] * 2)
