"""An update in place reaches its Var and no other, or is an error."""

import ctypes
import operator
import sys
import types

import numpy as np

import varjit as vj
import varjit.jittor as jt
from tests.support import DeviceTest
from tests.support.interchange import address_of, peer
from tests.support.jittor import JittorTest

LOST = """
x[0][1] = 5
x[0][1] += 1
x[0][:] = 1
x[:1][0][1] = 5
x.T[0] = 1
x.reshape(-1)[3] = 1
x.flatten()[3] = 1
x[[0, 1]][0] = 1
x[np.eye(2, dtype=bool)][0] = 1
x.detach()[0] = 1
x[0].assign(1)
x[[0]].assign(1)
(lambda: x.T[0].assign(1))()
x.detach().assign(1)
x[0].__setitem__(1, 5)
x[0].requires_grad = True
""".strip().splitlines()

LOST_IN_VARJIT = """
x.real[...] = 0
x.astype("complex64").imag[0] = 1
x.diagonal().fill(1)
x[0].sort()
vj.asarray(x)[0] = 1
operator.setitem(x[0], 1, 5)
vj.sparse.COO.fromdense(x, 2).row[0] = 1
vj.sparse.COO.fromdense(x, 2).T.data[0] = 1
vj.sparse.COO.fromdense(x, 2).T.data *= 2
""".strip().splitlines()


def function_of(statement):
    names = {"np": np, "vj": vj, "jt": jt, "operator": operator}
    exec(f"def f(x):\n    {statement}\n    return x", names)
    return names["f"]


def update_by_every_name(x):
    local, listed, holder = vj.asarray(x), [vj.asarray(x)], types.SimpleNamespace(x=vj.asarray(x))
    captured, row = vj.asarray(x), x[0]
    local[0] = 1
    listed[0][0] = 1
    holder.x[0] += 1
    (lambda: captured.assign(2))()
    operator.setitem(local, 1, 3)
    row[1] = 4
    (named := x[1])[0] = 5
    made = vj.zeros(4).reshape(2, 2).assign(6), x.copy().assign(7), (x + 1).assign(8)
    return [local, listed[0], holder.x, captured, row, named, *made, x]


class Temporaries(DeviceTest):
    def test_an_update_that_would_be_lost_is_refused(self):
        for statement in LOST + LOST_IN_VARJIT:
            for f in (function_of(statement), vj.jit(function_of(statement))):
                with self.subTest(statement), self.assertRaisesRegex(TypeError, "a temporary"):
                    f(vj.zeros((2, 2)))

    def test_the_error_shows_the_spelling_however_the_code_runs(self):
        def trace(frame, event, argument):
            frame.f_trace_opcodes = True
            return trace

        f, x = function_of("x[0][1] = 5"), vj.asarray(np.zeros((2, 2)))
        self.addCleanup(sys.settrace, sys.gettrace())
        for tracer in [None] * 100 + [trace]:  # the interpreter specialises code that is hot
            sys.settrace(tracer)
            self.assertRaisesRegex(TypeError, r"x\[i, j\] = v", f, x)
        with vj.flag_scope(lazy=False):
            self.assertRaisesRegex(TypeError, r"x\[key\] = v", function_of("x[0].assign(1)"), x)

    def test_whatever_has_a_name_is_updated_alone(self):
        expected = [[1, 1, 3, 3], [1, 1, 0, 0], [1, 1, 0, 0], [2] * 4, [0, 4], [5, 0]]
        expected += [[6] * 4, [7] * 4, [8] * 4, [0] * 4]
        for f in (update_by_every_name, vj.jit(update_by_every_name)):
            found = f(vj.zeros((2, 2)))
            vj.eval(found)
            self.assertEqual([y.numpy().ravel().tolist() for y in found], expected)

    def test_the_values_of_a_sparse_matrix(self):
        m = vj.sparse.CSR(([2.0, 5.0], [1, 0], [0, 1, 2]), (2, 2))
        m.data[0] = 1
        m.data *= 2
        self.assert_equal(m.data, [2, 10])


class JittorTemporaries(JittorTest):
    def test_an_update_arrives_or_is_refused(self):
        more = ["x.T[0][1] = 1", "x[0].data = [1, 1]", "jt.init.constant_(x[0], 1)"]
        for statement in LOST[3:] + more:
            f = function_of(statement.replace(".T", ".transpose()"))
            if "__setitem__" not in statement:
                with self.subTest(statement), self.assertRaisesRegex(TypeError, "a temporary"):
                    f(jt.zeros(2, 2))
        x = jt.zeros(2, 2, 2)
        x[0][1][1] = 5
        made = x.clone().assign(jt.ones(1)), jt.init.constant_(jt.zeros(1), 1)
        self.assert_all((x, [[[0, 0], [0, 5]], [[0, 0], [0, 0]]]), *((y, 1) for y in made))


class Exports(DeviceTest):
    """Another library writes 9 through what it was lent."""

    def lenders(self):
        if self.device == "cpu":
            return [np.from_dlpack]
        torch = peer(self, "torch")
        return [torch.from_dlpack, lambda x: torch.as_tensor(x, device="cuda")]

    def write(self, lent):
        lent[...] = 9
        if self.device == "cuda":
            sys.modules["torch"].cuda.synchronize()

    def test_the_write_reaches_the_var_and_nothing_that_was_taken_from_it(self):
        takers = (vj.asarray, vj.Var.copy, vj.Var.detach, lambda x: x[:], lambda x: x * 1)
        for lend in self.lenders():
            for host in (np.float32([1, 2, 3]), np.int32([1, 2, 3])):
                for take in takers:
                    for evaluated in (False, True):
                        x = vj.asarray(host)
                        taken = take(x)
                        vj.eval([taken] * evaluated)
                        self.write(lend(x))
                        self.assertEqual((x.tolist(), taken.tolist()), ([9] * 3, [1, 2, 3]))

    def test_nor_what_it_was_taken_from(self):
        for lend in self.lenders():
            x, layer = vj.asarray([1.0, 2, 3]), vj.nn.LayerNorm(3)
            for part in (x[1:], x[::-1], x.broadcast_to((2, 3)), layer.state_dict()["weight"]):
                self.write(lend(part))
                self.assertEqual(set(part.numpy().flat), {9})
            self.assertEqual((x.tolist(), layer.weight.tolist()), ([1, 2, 3], [1, 1, 1]))

    def test_nor_views_and_copies_that_are_made_while_it_is_lent(self):
        for lend in self.lenders():
            x, assigned = vj.asarray([1.0, 2, 3]), vj.zeros(3)
            lent, replayed = lend(x), vj.jit(lambda x: x[:])(x)
            taken = [vj.asarray(x), x.copy(), x.detach(), x[:], assigned.assign(x), replayed]
            vj.eval(replayed)
            self.assert_equal(vj.grad(taken[1].sum(), x), [1, 1, 1])
            self.write(lent)
            self.assertEqual([y.tolist() for y in (x, *taken)], [[9] * 3] + [[1, 2, 3]] * 6)

    def test_nor_history_and_the_var_stays_a_target(self):
        for lend in self.lenders():
            for marked in (True, False):
                x = vj.asarray([1.0, 2, 3], requires_grad=marked)
                before = x * x
                vj.eval([before] * marked)
                self.write(lend(x))
                self.assert_equal(vj.grad((before + x * x).sum(), x), [20, 22, 24])
            x = vj.asarray([0.0, 0, 0], requires_grad=True)
            y = vj.exp(x)  # whose gradient reads y
            self.write(lend(y))
            self.assert_equal(vj.grad(y.sum(), x), [1, 1, 1])

    def test_a_weight_that_is_lent_at_each_step_stays_a_leaf(self):
        def step(w):
            w -= 0.25 * vj.grad((w * w).sum(), w)

        for f in (step, vj.jit(step)):
            w, counts = vj.asarray([1.0, 2, 3], requires_grad=True), []
            for _ in range(6):
                pending = w * 1
                w.__dlpack__()
                f(w)
                vj.eval(w, pending)
                counts.append(vj.stats()["live_nodes"])
            self.assertEqual((w.tolist()[0], counts[-1]), (2**-6, counts[2]))

    def test_nothing_is_copied_if_nothing_else_refers_to_the_memory(self):
        x = vj.asarray([1.0, 2, 3], requires_grad=True)
        y = x.detach() * 1
        vj.eval(y)
        launches = vj.stats()["launches"]
        addresses = [address_of(x), address_of(y)]
        lent, pending = [x.__dlpack__(), y.__dlpack__()], x * y
        self.assertEqual([address_of(x), address_of(y)], addresses)
        self.assertEqual(vj.stats()["launches"], launches)
        del lent, pending

    def test_a_consumer_that_ignores_the_read_only_flag(self):
        make = vj.jit(lambda: vj.asarray([1, 2], device="cpu"))
        lent = np.from_dlpack(make())
        ctypes.memset(lent.ctypes.data, 0, lent.nbytes)
        self.assertEqual(make().tolist(), [1, 2])
