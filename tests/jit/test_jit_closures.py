"""What a recording of vj.jit finds, shares and keeps alive, beyond the Vars passed to it."""

import dataclasses
import functools
import gc
import weakref
from types import SimpleNamespace

import numpy as np

import varjit as vj
from tests.support import DeviceTest

SCALE = None


def scaled(x):
    return x * SCALE


@dataclasses.dataclass(slots=True, eq=False)
class Slotted:
    w: object


class Model:
    def __init__(self, value):
        self.layers = [{"w": vj.asarray(value)}]

    def plain(self, x):
        return x * self.layers[0]["w"]

    jitted = vj.jit(plain)


class Rebinding(DeviceTest):
    """The old Var stays alive in each of these."""

    def test_a_variable_that_names_another_container(self):
        first, second = [vj.asarray(1)], [vj.asarray(5)]
        f = self.counted(lambda: weights[0] * 2)
        for weights, expected in ((first, 2), (second, 10)) * 2:  # noqa: B007
            self.assert_equal(f(), expected)
        self.assertEqual(self.runs, 1)

    def test_items_of_attributes(self):
        for wrap in (
            lambda model: model.jitted,
            lambda model: vj.jit(model.plain),
            lambda model: vj.jit(functools.partial(Model.plain, model)),
            lambda model: vj.jit(lambda y, model=model: model.jitted(y)),
        ):
            model, x = Model(2), vj.asarray(10)
            f, old = wrap(model), model.layers[0]["w"]
            self.assert_equal(f(x), 20)
            model.layers[0]["w"] = vj.asarray([3.0, 4])
            self.assert_equal(f(x), [30, 40])
            model.layers, replays = [dict(model.layers[0])], f.info().replays
            self.assert_equal(f(x), [30, 40])
            self.assertEqual(f.info().replays, replays + 1)
            model.layers = [{"w": old}]
            self.assert_equal(f(x), 20)

    def test_a_slot_and_a_second_way_to_the_same_var(self):
        old = vj.asarray(1)
        holder = Slotted(old)
        f = vj.jit(lambda: old + 10 * holder.w)
        self.assert_equal(f(), 11)
        holder.w = vj.asarray(2)
        self.assert_equal(f(), 21)

    def test_a_global_of_a_function_that_it_calls(self):
        global SCALE
        f, scales = vj.jit(lambda x: scaled(x)), [vj.asarray(2), vj.asarray(3)]
        for SCALE, expected in zip(scales, (20, 30), strict=True):  # noqa: B007
            self.assert_equal(f(vj.asarray(10)), expected)
        SCALE = None


class Results(DeviceTest):
    def test_data_made_inside_is_a_new_var_at_each_call(self):
        make = vj.jit(lambda: vj.asarray([1.0, 2], requires_grad=True))
        a, b = make(), make()
        self.assert_equal(vj.grad((a * b).sum(), a), [1, 2])
        b -= 1
        self.assert_equal(vj.grad((b * b).sum(), b), [0, 2])

    def test_another_library_cannot_write_to_it(self):
        make = vj.jit(lambda: vj.asarray([1, 2], device="cpu")[:1])
        self.assertFalse(np.from_dlpack(make()).flags.writeable)
        self.assertTrue(np.from_dlpack(make().copy()).flags.writeable)
        self.assert_equal(make(), [1])

    def test_a_float_inside_an_object_is_not_stale(self):
        f = vj.jit(lambda s: SimpleNamespace(twice=s * 2))
        self.assertEqual([f(s).twice for s in (1.0, 2.0, 1.0)], [2, 4, 2])


class Inputs(DeviceTest):
    def test_a_nested_call_also_makes_vars_of_arrays(self):
        inner = vj.jit(lambda x, s: x.relu() * s)
        outer = vj.jit(lambda s: inner(np.array([-1.0, 2]), s))
        for s in (1.0, 3.0):
            self.assert_equal(outer(s), [0, 2 * s])

    def test_a_loss_that_was_made_outside(self):
        w = vj.asarray(8.0, requires_grad=True)
        descend = vj.jit(lambda loss: w.assign(w - vj.grad(loss, w) / 4))
        for expected in (4, 2):
            self.assert_equal(descend(w * w), expected)
        self.assertRaisesRegex(vj.GradError, "no gradient reaches", descend, vj.asarray(1.0))
        self.assert_equal(w, 2)


class Lifetimes(DeviceTest):
    def test_a_method_does_not_keep_its_object(self):
        model = Model(2)
        self.assert_equal(model.jitted(vj.asarray(3)), 6)
        references = weakref.ref(model), weakref.ref(model.layers[0]["w"])
        del model
        self.assertEqual([reference() for reference in references], [None, None])

    def test_a_replaced_var_is_freed(self):
        model = Model(2)
        f, old = vj.jit(model.plain), weakref.ref(model.layers[0]["w"])
        self.assert_equal(f(vj.asarray(3)), 6)
        model.layers = [{"w": vj.asarray(5)}]
        self.assertIsNone(old())

    def test_a_module_that_its_own_rule_holds_is_collected(self):
        class Scale(vj.Function):
            def forward(self, x, owner):
                self.owner = owner
                return x * 2

            def backward(self, seed):
                return seed * self.owner.slope, None

        model, x = Model(2), vj.asarray(1.0)
        model.slope = 3
        model.step = vj.jit(lambda x, model=model: Scale.apply(x, model))
        y, reference = model.step(x), weakref.ref(model)
        del model
        gc.collect()
        self.assert_equal(vj.grad(y, x), 3)
        del y
        gc.collect()
        self.assertIsNone(reference())

    def test_a_function_that_its_globals_hold_is_collected(self):
        names = {"vj": vj, "w": vj.asarray(2)}
        exec("f = vj.jit(lambda x: x * w)", names)
        self.assert_equal(names["f"](vj.asarray(3)), 6)
        reference = weakref.ref(names["w"])
        del names
        gc.collect()
        self.assertIsNone(reference())

    def test_a_new_sparse_matrix_at_each_call_takes_flat_memory(self):
        f, sizes = vj.jit(lambda a, v: a @ v), []
        gc.collect()
        for k in range(6):
            a = vj.sparse.CSR(([k, 1.0], [1, 0], [0, 1, 2]), shape=(2, 2))
            self.assert_equal(f(a, vj.asarray([1.0, 10])), [10 * k, 1])
            sizes.append(vj.stats()["live_bytes"])
        self.assertEqual(sizes[1], sizes[-1])
