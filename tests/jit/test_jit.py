"""vj.jit, against NumPy and against the same function without it."""

import collections
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import varjit as vj
from tests.support import DeviceTest, wide

Pair = collections.namedtuple("Pair", "left right")


class JitTest(DeviceTest):
    device = "cpu"

    def assert_graph_launches(self, before):
        self.assertEqual(vj.stats()["graph_launches"] > before, self.device == "cuda")


class Signatures(JitTest):
    def test_python_runs_once_for_each_signature(self):
        f = self.counted(lambda x, axis=0: (x * x).sum(axis))
        for shape, dtype, axis, runs in [
            ((3, 4), np.float32, 0, 1),
            ((3, 4), np.float32, 0, 1),
            ((5, 4), np.float32, 0, 2),
            ((3, 4), np.float64, 0, 3),
            ((3, 4), np.float32, 1, 4),
            ((5, 4), np.float32, 0, 4),
        ]:
            x = self.normal(*shape, dtype=dtype)
            self.assert_close(f(vj.asarray(x), axis=axis), (wide(x) ** 2).sum(axis), rtol=1e-6)
            self.assertEqual(self.runs, runs)

    def test_equal_values_of_other_types_differ(self):
        f = vj.jit(lambda value: vj.full(2, value))
        self.assertEqual([f(v).dtype for v in (1, True, 1.0)], ["int64", "bool", "float32"])

    def test_containers_go_in_and_come_out(self):
        def f(tree, scale):
            total = tree["pair"].left + tree["list"][0]
            return {"sum": Pair(total, total), "rest": [tree["name"], None, scale / 2]}

        jitted = self.counted(f)
        for k in (1, 2, 3):
            x = vj.asarray([k, 2 * k])
            result = jitted({"pair": Pair(x, 7), "list": [np.array([10, k])], "name": "a"}, k * 1.0)
            self.assert_equal(result["sum"].left, [k + 10, 3 * k])
            self.assertIs(result["sum"].left, result["sum"].right)
            self.assertEqual(result["rest"], ["a", None, k / 2])
            self.assertIs(type(result["rest"][2]), float)
        self.assertEqual(self.runs, 2)

    def test_modes_are_part_of_the_signature(self):
        f, x = vj.jit(lambda x: x * x), vj.asarray(3.0)
        with vj.no_grad():
            frozen = f(x)
        self.assertRaises(vj.GradError, vj.grad, frozen, x)
        self.assert_equal(vj.grad(f(x), x), 6)
        make = vj.jit(lambda: vj.ones(2))
        self.assertEqual(make().device.type, self.device)
        with vj.flag_scope(device="cpu"):
            self.assertEqual(make().device, "cpu")

    def test_a_replay_has_the_same_kernels(self):
        def f(x, w):
            return vj.cumsum(vj.rms_norm(x, w) @ x.T, 1)

        x, w = vj.asarray(self.normal(6, 32)), vj.asarray(self.normal(32))
        self.assertEqual(vj.explain(vj.jit(f)(x, w) + 1).kernels, vj.explain(f(x, w) + 1).kernels)

    def test_methods_and_nesting(self):
        class Scaled:
            def __init__(self, scale):
                self.scale = vj.asarray(scale)

            @vj.jit
            def __call__(self, x, shift):
                return x * self.scale + shift

        double, triple = Scaled(2.0), Scaled(3.0)
        both = self.counted(lambda x, shift: triple(double(x, shift), -shift))
        x = vj.asarray([1.0, 2])
        self.assert_equal(double(x, 1.0), [3, 5])
        self.assert_equal(both(x, 1.0), [8, 14])
        double.scale += 1
        self.assert_equal(both(x, 1.0), [11, 20])
        self.assertEqual(self.runs, 1)

    def test_threads_record_and_replay_at_once(self):
        w = vj.asarray([1, 2])
        f = vj.jit(lambda x, n: sum(x * w for _ in range(n)))
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(lambda k: f(vj.asarray([k, k]), 1 + k % 3).tolist(), range(48))
            self.assertEqual(
                list(results), [[k * (1 + k % 3), 2 * k * (1 + k % 3)] for k in range(48)]
            )


class Floats(JitTest):
    """The first recording is for the first value, and the second for any."""

    def test_they_are_read_at_each_call(self):
        def f(x, rate, decay):
            kept = vj.where(x > rate, x * (1 - decay) ** 2, -rate)
            kept[0] = decay
            return kept + vj.full(4, rate / 3, x.dtype) - vj.asarray(decay, x.dtype)

        for dtype in (np.float16, np.float32, np.float64):
            jitted, x = self.counted(f), vj.asarray(self.normal(4, dtype=dtype))
            for floats in ((0.5, 0.25), (0.1, 0.9), (-1 / 3, 0.0)):
                self.assert_equal(jitted(x, *floats), f(x, *floats).numpy())
            self.assertEqual(self.runs, 2)

    def test_an_exponent_gives_the_bits_of_a_plain_call(self):
        f, x = self.counted(lambda x, p: x**p), vj.asarray(abs(self.normal(200)))
        for p in (1.7, 3.0, 0.5, 2.3, 3.0):
            self.assert_equal(f(x, p), (x**p).numpy())
        self.assertEqual(self.runs, 4)

    def test_a_whole_one_may_go_into_integers(self):
        f, x = self.counted(lambda x, s: x.assign(s)), vj.asarray([1, 2], "int8")
        self.assertEqual([f(x, s).tolist() for s in (3.0, 5.0, 7.0)], [[3, 3], [5, 5], [7, 7]])
        self.assertEqual(self.runs, 2)
        self.assertRaisesRegex(TypeError, "cannot put float32", f, x, 1.5)
        self.assertRaisesRegex(ValueError, "does not fit", f, x, 300.0)

    def test_they_keep_their_types(self):
        host = np.float32([1, 2])

        def f(s):
            kinds = type(s) is float, isinstance(s, float), isinstance(s, np.generic)
            return kinds, s * 3, s * 1j, np.where(host > 1, host, s), vj.asarray(s).dtype

        jitted = vj.jit(f)
        for s in (0.1, np.float32(0.1), np.float64(0.1), 0.7, np.float32(0.7)):
            self.assertEqual(repr(jitted(s)), repr(f(s)))

    def test_one_that_is_put_in_an_argument(self):
        def put(x, s):
            x[1] = s

        f, x = self.counted(put), vj.zeros(2)
        for s in (1.0, 2.0, 3.0):
            f(x, s)
            self.assert_equal(x, [0, s])
        self.assertEqual(self.runs, 2)

    def test_numpy_ones_are_read_at_each_call(self):
        f = self.counted(lambda x, s: x * (s / 2))
        for s in np.float64([2, 4, 6]):
            self.assert_equal(f(vj.asarray(3.0), s), 1.5 * float(s))
        self.assertEqual(self.runs, 2)

    def test_each_branch_is_recorded_once(self):
        f = self.counted(lambda x, s: x * s if s > 0 else x - s)
        for s, expected in ((2.0, 6), (-1.0, 4), (5.0, 15), (-4.0, 7), (0.0, 3)):
            self.assert_equal(f(vj.asarray(3.0), s), expected)
        self.assertEqual(self.runs, 3)

    def test_a_use_that_needs_the_value_records_again(self):
        x = vj.asarray([3.0, 4])
        for f in (
            lambda s: x * math.sqrt(s),
            lambda s: x * np.sqrt(s),
            lambda s: x * int(s),
            lambda s: x * float(f"{s:.1f}"),
            lambda s: x * vj.asarray([s, 1.0]),
            lambda s: vj.rms_norm(x, eps=s),
        ):
            jitted = self.counted(f)
            for s in (4.0, 9.0, 4.0):
                self.assert_equal(jitted(s), f(s).numpy())
            self.assertEqual(self.runs, 2)

    def test_an_error_that_is_caught_is_a_branch(self):
        def f(x, s):
            try:
                return x * (1 / s)
            except ZeroDivisionError:
                return -x

        for cases in (((0.0, -8), (2.0, 4), (4.0, 2)), ((2.0, 4), (0.0, -8), (0.0, -8))):
            jitted = self.counted(f)
            for s, expected in cases:
                self.assert_equal(jitted(vj.asarray(8.0), s), expected)
            self.assertEqual(self.runs, 2)

    def test_a_numpy_array_beside_one_keeps_its_dtype(self):
        host = np.array([1, 2], np.float32)
        f = vj.jit(lambda s: vj.asarray(host * s) + s * host)
        for s in (0.5, 3.0):
            self.assert_equal(f(s), 2 * s * host, np.float32)


class State(JitTest):
    def test_vars_closed_over_are_current(self):
        w, host = vj.asarray([1.0, 2]), np.ones(2, np.float32)
        f = self.counted(lambda x: x * w + host)
        self.assert_equal(f(vj.asarray([1.0, 1])), [2, 3])
        w[0] = 5
        self.assert_equal(f(vj.asarray([2.0, 2])), [11, 5])
        self.assertEqual(self.runs, 1)

    def test_a_name_bound_to_another_var_is_followed(self):
        first = w = vj.asarray(1)
        held = {"b": vj.asarray(10)}
        f = vj.jit(lambda: w + held["b"])
        self.assert_equal(f(), 11)
        w = first + 1
        self.assert_equal(f(), 12)
        held["b"] = vj.asarray(20)
        self.assert_equal(f(), 22)

    def test_an_argument_is_not_mistaken_for_a_var_closed_over(self):
        w = vj.asarray(2)
        f = vj.jit(lambda x: x * 10 + w)
        self.assert_equal(f(w), 22)
        self.assert_equal(f(vj.asarray(3)), 32)

    def test_updates_are_replayed(self):
        total = vj.zeros(2, "int64")

        def f(x):
            nonlocal total
            before = total * 1
            x[0] += 1
            total += x
            return before, x

        jitted, x = self.counted(f), vj.asarray([0, 5])
        for step in range(3):
            before, same = jitted(x)
            self.assertIs(same, x)
            self.assert_equal(before, [step * (step + 1) // 2, 5 * step])
        self.assert_equal(x, [3, 5])
        self.assert_equal(total, [6, 15])
        self.assertEqual(self.runs, 1)

    def test_one_var_in_two_places(self):
        @vj.jit
        def f(a, b):
            a += 1
            return a + b

        x = vj.asarray(1)
        self.assert_equal(f(x, vj.asarray(1)), 3)
        self.assert_equal(f(x, x), 6)

    def test_random_numbers_are_those_of_plain_calls(self):
        def f(x, p):
            noise = vj.random.normal(x.shape, std=p) + vj.random.uniform(x.shape)
            kept = vj.random.bernoulli(0.5, x.shape)
            return x * kept + noise + vj.random.randint(0, 9) + vj.random.permutation(len(x))

        def draws(g):
            found = []
            for seed in (1, 2**63):
                vj.random.seed(seed)
                found += [g(vj.ones(8), 0.5), vj.random.uniform(8), g(vj.ones(8), 2.0)]
            return np.array([x.numpy() for x in found])

        expected = draws(f)
        np.testing.assert_array_equal(draws(self.counted(f)), expected)
        self.assertEqual(len(np.unique(expected)), expected.size)
        self.assertEqual(self.runs, 2)

    def test_seeding_inside(self):
        def f():
            first = vj.random.uniform(4)
            vj.random.seed(7)
            return first, vj.random.uniform(4)

        def draws(g):
            vj.random.seed(0)
            return [x.tolist() for x in (*g(), *g(), vj.random.uniform(4))]

        self.assertEqual(draws(vj.jit(f)), draws(f))


class Gradients(JitTest):
    def test_through_a_replay(self):
        w = vj.asarray(self.normal(5, dtype=np.float64))
        f = self.counted(lambda x: (vj.sin(x) * w * x.detach()).sum())
        for _ in range(2):
            host = self.normal(5, dtype=np.float64)
            x = vj.asarray(host)
            dx, dw = vj.grad(f(x), [x, w])
            self.assert_close(dx, np.cos(host) * w.numpy() * host, rtol=1e-12)
            self.assert_close(dw, np.sin(host) * host, rtol=1e-12)
        self.assertEqual(self.runs, 1)

    def test_twice_through_composed_ops(self):
        f = vj.jit(lambda x, w: vj.softmax(vj.rms_norm(x, w) @ x.T))
        self.assertTrue(vj.gradcheck(f, [self.normal(2, 3), self.normal(3)], order=2))

    def test_the_first_call_of_a_new_function_class_is_kept(self):
        class Twice(vj.Function):
            def forward(self, x):
                return x * 2

        step = self.counted(lambda x: Twice.apply(x) + 1)
        for _ in range(2):
            self.assert_equal(step(vj.ones(2)), [3, 3])
        self.assertEqual(self.runs, 1)

    def test_of_a_function_that_takes_one(self):
        slope = vj.jit(vj.value_and_grad(lambda x: x**3))
        for value in (2.0, 5.0):
            x = vj.asarray(value)
            _, first = slope(x)
            self.assert_equal(vj.grad(first, x), 6 * value)
            self.assert_equal(first, 3 * value**2)

    def test_a_path_between_two_inputs_is_not_lost(self):
        f = vj.jit(lambda a, b: vj.grad(a * b, a))
        a = vj.asarray(3.0, requires_grad=True)
        self.assert_equal(f(a, vj.asarray(5.0)), 5)
        self.assert_equal(f(a, 2 * a), 12)
        self.assert_equal(f(a, a), 6)

    def test_an_updated_leaf_is_a_new_one(self):
        w = vj.asarray(1.0, requires_grad=True)
        vj.jit(lambda: w.assign(w * 3))()
        self.assertTrue(w.requires_grad)
        self.assert_equal(vj.grad(w * w, w), 6)

    def test_training_gives_the_same_bits_in_flat_memory(self):
        shapes = [(8, 16), (16,), (16, 16), (16,), (16, 1), (1,)]
        start = [self.normal(*shape) / 4 for shape in shapes]
        batches = [self.normal(32, 8) for _ in range(24)]

        def train(wrap):
            weights = [vj.asarray(w, requires_grad=True) for w in start]
            momenta = [vj.asarray(np.zeros_like(w)) for w in start]

            @wrap
            def step(x, rate):
                y = x
                for w, b in zip(weights[::2], weights[1::2], strict=True):
                    y = vj.tanh(y @ w + b)
                loss = ((y - vj.sin(x[:, :1])) ** 2).mean()
                for w, m, g in zip(weights, momenta, vj.grad(loss, weights), strict=True):
                    m.assign(0.5 * m + g.detach())
                    w -= rate * m
                vj.eval(loss, weights, momenta)
                return loss

            losses, sizes = [], []
            for i, x in enumerate(batches):
                losses.append(step(vj.asarray(x), 0.1 / (1 + i / 16)).item())
                sizes.append((vj.stats()["live_nodes"], vj.stats()["live_bytes"]))
            self.assertEqual(sizes[4], sizes[-1])
            return losses

        before = vj.stats()["graph_launches"]
        losses = train(self.counted)
        self.assert_graph_launches(before)
        self.assertEqual(self.runs, 2)
        self.assertEqual(losses, train(lambda f: f))
        self.assertLess(sum(losses[-4:]), sum(losses[:4]) / 2)


class Faults(JitTest):
    def test_a_bad_index_is_reported_by_its_own_call(self):
        f, x = self.counted(lambda x, i: x[i] * 2), vj.asarray([1, 2, 3])
        results = [f(x, np.array(i)) for i in ([0, 1], [0, 7], [2, -3])]
        vj.eval(results)
        self.assert_equal(results[0], [2, 4])
        self.assertRaisesRegex(IndexError, "index 7 is out of range", results[1].numpy)
        self.assert_equal(results[2], [6, 2])
        self.assertEqual(self.runs, 1)

    def test_reading_is_an_error_that_changes_nothing(self):
        count = vj.asarray([0])
        for read in (vj.Var.numpy, vj.Var.item, bool, repr, np.asarray, np.from_dlpack):

            def f(x, read=read):
                count.assign(count + 1)
                return read(x + 1)

            with self.subTest(read), self.assertRaisesRegex(vj.JitError, "cannot be read inside"):
                vj.jit(f)(vj.asarray([1]))
        self.assert_equal(count, [0])

    def test_a_refusal_that_is_caught_is_still_an_error(self):
        def f(x):
            try:
                return x / x.max().item()
            except RuntimeError:
                return x

        for _ in range(12):
            self.assertRaisesRegex(vj.JitError, "cannot be read inside", vj.jit(f), vj.ones(2))

    def test_updates_before_an_error_stay(self):
        count = vj.asarray([0])

        @vj.jit
        def f():
            count.assign(count + 1)
            raise KeyError(count * 10)

        for calls in (1, 2):
            with self.assertRaises(KeyError) as caught:
                f()
            self.assert_equal(caught.exception.args[0], [10 * calls])
        self.assert_equal(count, [2])

    def test_what_a_replay_cannot_do_is_refused(self):
        kept, x = [], vj.asarray([1.0])
        with self.assertRaisesRegex(vj.JitError, "kept a Var"):
            vj.jit(lambda x: kept.append(x * 2))(x)
        self.assertRaisesRegex(vj.JitError, "has no value", kept[0].numpy)
        with self.assertRaisesRegex(vj.JitError, "changed a list, dict"):
            vj.jit(lambda state: state.update(w=state["w"] + 1))({"w": x})
        self.assertRaisesRegex(TypeError, "jit: needs a function, got int", vj.jit, 3)


class LongPlans(JitTest):
    """On a GPU these are launched as graphs, whose arguments change from run to run."""

    def test_new_inputs_outputs_scalars_and_faults(self):
        def f(lib, x, order, shift):
            x = x[order]
            for _ in range(8):
                x = lib.cumsum(x, 0) / 8 + shift
                x = x - x.mean(1, keepdims=True) / 2
            return x

        jitted, before, cases = vj.jit(f), vj.stats()["graph_launches"], []
        for run in range(12):
            case = self.normal(24, 40, dtype=np.float64), self.rng.permutation(24), run / 4
            if run == 9:
                case[1][3] = 24
            vj.eval(y := jitted(vj, *case))
            cases.append((case, y))
        self.assertRaisesRegex(IndexError, "index 24", cases.pop(9)[1].numpy)
        for case, y in cases:
            self.assert_close(y, f(np, *case), atol=1e-10)
        self.assert_graph_launches(before)

    def test_library_calls_among_the_kernels(self):
        def f(lib, x, w, scale):
            for _ in range(6):
                x = lib.tanh(x @ w) * scale
            return x

        jitted, before = vj.jit(f), vj.stats()["graph_launches"]
        w = self.normal(32, 32, dtype=np.float64) / 4
        for run in range(12):
            case = self.normal(16, 32, dtype=np.float64), w, 1 + run / 16
            self.assert_close(jitted(vj, *case), f(np, *case), atol=1e-10)
        self.assert_graph_launches(before)

    def test_rows_that_several_blocks_share(self):
        def f(x, scale):
            for _ in range(6):
                x = vj.softmax(x * scale, 1) * 2**17
                x = x - x.mean(0, keepdims=True) / 2
            return x

        jitted, before, cases = vj.jit(f), vj.stats()["graph_launches"], []
        for run in range(6):  # each with a scalar and an output of its own
            expected = x = self.normal(3, 2**17) / 4
            for _ in range(6):
                weights = np.exp(wide(expected) * (run + 1) / 16)
                expected = weights / weights.mean(1, keepdims=True)
                expected -= expected.mean(0) / 2
            vj.eval(y := jitted(x, (run + 1) / 16))
            cases.append((y, expected))
        for y, expected in cases:
            self.assert_close(y, expected, atol=1e-4)
        self.assert_graph_launches(before)
