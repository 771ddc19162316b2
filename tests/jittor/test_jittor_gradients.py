"""The Jittor layer's gradients, history and user-defined ops."""

import numpy as np

import varjit as vj
import varjit.jittor as jt
from tests.support import wide
from tests.support.jittor import JittorTest


def live():
    return vj.stats()["live_nodes"], vj.stats()["live_bytes"]


class Grad(JittorTest):
    def test_the_loss_is_summed_and_an_unused_target_gets_zeros(self):
        x, unused = jt.array([1.0, 2.0]), jt.array([5.0, 6.0])
        y = x * x * x
        dx, dy, none = jt.grad(y, [x, y, unused])
        self.assert_all((dx, [3, 12]), (dy, [1, 1]), (none, [0, 0]), (jt.grad(dx, x), [6, 12]))

    def test_any_float_var_is_a_target_after_reads(self):
        from_a_temporary, from_integers = jt.ones(2) * 3, jt.array([1, 2]).float32()
        y = from_a_temporary * from_integers
        self.assert_all((y, [3, 6]))
        first, second = jt.grad(y, [from_a_temporary, from_integers])
        self.assert_all((first, [1, 2]), (second, [3, 3]))

    def test_stopping_and_starting(self):
        x = jt.array([2.0, 3.0])
        stopped, detached = (x * x).stop_grad(), (x * x).detach()
        with jt.no_grad():
            constant = x * x
        self.assertEqual([v.requires_grad for v in (stopped, constant, detached)], [0, 0, 1])
        loss = (stopped + constant + detached) * x
        dx, *others = jt.grad(loss, [x, stopped, constant, detached])
        x.requires_grad = False
        frozen = jt.grad(x * x, x)
        x.requires_grad = True
        self.assert_all(
            (dx, [12, 27]),
            *zip(others, ([0, 0], [0, 0], [2, 3]), strict=True),
            (frozen, [0, 0]),
            (jt.grad(x * x, x), [4, 6]),
        )

    def test_stop_grad_also_stops_earlier_uses(self):
        x, w = jt.array([2.0, 3.0]), jt.array([1.0, 1.0])
        y = x * x
        z = y * w + x
        y.stop_grad()
        self.assert_all((jt.grad(z, w), [4, 9]), (jt.grad(y * x, x), [4, 9]))
        del y
        self.assert_all((jt.grad(z, x), [1, 1]))

    def test_only_floats_have_gradients(self):
        x = jt.array([1.0])
        with self.assertRaisesRegex(TypeError, "grad: target 1 must have a float dtype, got int32"):
            jt.grad(x, [x, x.int32()])
        with self.assertRaisesRegex(TypeError, "grad: the loss must be a jt.Var, got float"):
            jt.grad(1.0, x)


class Updates(JittorTest):
    def test_a_var_built_in_place_keeps_its_gradient(self):
        x, out, loss = jt.array([1.0, 2.0]), jt.zeros(2), jt.zeros(2)
        out[0] = x[1] * 3
        self.assert_all((out, [6, 0]))
        out[1] = x[0] * 5
        for _ in range(8):
            loss += out
        self.assert_all((loss, [48, 40]))
        self.assert_all((jt.grad(loss, x), [40, 24]))

    def test_a_loss_with_a_gradient_penalty(self):
        x = jt.array([1.0, 2.0])
        loss = (x * x).sum()
        loss += x.sum()
        loss += jt.grad(loss, x).sqr().sum()
        self.assert_all((jt.grad(loss, x), [15, 25]))

    def test_rows_that_come_through_numpy(self):
        x, out = jt.array([1.0, 2.0]), jt.zeros(8, 2)
        for i in range(8):
            out[i] = jt.numpy_cumsum(x * i)
        self.assert_all((jt.grad(out, x), [56, 28]))

    def test_an_updated_weight_is_a_new_leaf(self):
        w, other = jt.ones(2) * 2, jt.array([3.0, 4.0])
        w -= jt.grad(w * other, w)
        dw, dother = jt.grad(w * other, [w, other])
        with jt.no_grad():
            w *= 2
        self.assert_all((dw, [3, 4]), (dother, [-1, -2]), (jt.grad(w * w, w), [-4, -8]))

    def test_a_target_that_accumulates_hides_no_gradient(self):
        x, h, total = jt.array([1.0, 2.0]), jt.ones(2), jt.zeros(2)
        fresh = jt.ones(2)
        fresh *= x * 3
        self.assert_all((jt.grad(fresh + x, x), [4, 4]))
        for _ in range(8):
            total += x
            jt.grad(x, x)
        for factor in (x * 3, total):
            jt.grad(h * x, h)
            h *= factor
            self.assertRaisesRegex(vj.GradError, "updated in place", jt.grad, h + x, x)
            h -= jt.grad(h * x, h)
            self.assert_all((jt.grad(h + x, x), [1, 1]))

    def test_training_is_flat_in_memory(self):
        inputs, start = self.normal(8), self.normal(8)
        data, initial = jt.array(inputs), jt.array(start)
        w, momentum, total, batch = initial * 0.5, jt.zeros(8), jt.zeros(1), jt.zeros(8)
        exact_w, exact_momentum, exact_total = wide(start) * 0.5, 0, 0
        jt.clean()
        counts = []
        for _ in range(40):
            batch.assign(jt.array(inputs))
            loss = (w * data - batch).sqr().sum()
            momentum.update(0.5 * momentum + jt.grad(loss, w))
            w -= 0.01 * momentum
            total += loss
            jt.sync_all(True)
            counts.append(live())
            error = exact_w * inputs - inputs
            exact_momentum = 0.5 * exact_momentum + 2 * error * inputs
            exact_w, exact_total = exact_w - 0.01 * exact_momentum, exact_total + error @ error
        self.assertTrue((np.max(counts[25:], 0) <= np.max(counts[10:25], 0)).all(), counts)
        self.assert_all((w, exact_w), (total, exact_total), rtol=1e-5, atol=1e-6)

    def test_a_gradient_does_not_depend_on_what_was_launched(self):
        other = jt.ones(2)
        for name, read in (
            ("nothing", lambda loss: None),
            ("the loss", lambda loss: loss.sync()),
            ("another Var", lambda loss: (other * 2).sync()),
        ):
            with self.subTest(name):
                x, loss = jt.array([1.0, 2.0]), jt.zeros(2)
                for _ in range(20):
                    loss += x * x
                    read(loss)
                self.assert_all((jt.grad(loss, x), [40, 80]))

    def add_long_chain(self, total, x):
        for _ in range(250):
            x = x + 0.5
        total += x

    def test_a_long_total_is_flat_and_refuses_a_gradient_whether_or_not_it_is_read(self):
        first_refusals = []
        for reads in (False, True):
            x, total, counts = jt.array([1.0, 2.0]), jt.zeros(2), []
            for _ in range(200):
                self.add_long_chain(total, x)
                if reads:
                    total.sync(True)
                counts.append((vj._core._is_leaf(total._value), live()))
            first_refusals.append([is_leaf for is_leaf, _ in counts].index(True))
            with self.assertRaisesRegex(vj.GradError, r"may lead to target 0.*x = x \+ y"):
                jt.grad(total * x, x)
        self.assertEqual(*first_refusals)
        self.assertEqual(counts[-1], counts[-20])
        self.assert_all((total, [25200, 25400]), (jt.grad(total * x, total), [1, 2]))

    def test_only_memory_that_a_history_holds_counts_as_too_much(self):
        x, loss = jt.ones(1 << 28), jt.zeros(1)  # 1 GiB, if it were ever stored
        for _ in range(12):
            loss += (x * x).sum()
        self.assertEqual(jt.grad(loss, x).shape, x.shape)

        self.take_much_memory()
        x, loss = jt.ones(1), jt.zeros(1)
        for step in range(12):
            part = x.broadcast([1 << 27 if step > 4 else 1]) * 2
            part.sync()
            loss += part[0]
        self.assertRaisesRegex(vj.GradError, "updated in place", jt.grad, loss, x)


class Cumsum(JittorTest):
    def compare(self, shape):
        x, z = jt.random(shape), jt.random(shape)
        exact_x, exact_z = map(wide, jt.fetch_sync([x, z]))
        for axis in range(len(shape)):
            value = np.cumsum(exact_x, axis)
            gradient = np.flip(np.cumsum(np.flip(exact_z, axis), axis), axis)
            for dim in (axis, axis - len(shape), *[None] * (axis == len(shape) - 1)):
                with self.subTest(shape=shape, dim=dim):
                    sums = [jt.cub_cumsum(x, dim), jt.numpy_cumsum(x, dim=dim)]
                    found = jt.fetch_sync(sums + [jt.grad((y * z).sum(), x) for y in sums])
                    self.assertEqual({y._value.device.type for y in sums}, {self.device})
                    for (cub, numpy), exact in ((found[:2], value), (found[2:], gradient)):
                        self.assertEqual((cub.shape, numpy.shape), (exact.shape, exact.shape))
                        for a, b in ((cub, numpy), (cub, exact), (numpy, exact)):
                            self.assertTrue((np.abs(a - b) <= 1e-5 * b).all())

    def test_cub_and_numpy_agree(self):
        for shape in ([20], [3007], [5, 5], [2000, 3007], [5, 6, 7, 8]):
            self.compare(shape)

    def test_cub_and_numpy_agree_on_the_largest_shapes(self):
        if self.device == "cpu":
            self.skipTest("too slow for two cores")
        for shape in ([16, 14, 14, 2048], [16, 14, 14, 2047]):
            self.compare(shape)

    def test_numpy_cumsum_uses_no_kernel_and_has_a_second_derivative(self):
        x = jt.array([1.0, 2.0, 3.0])
        launches = vj.stats()["launches"]
        y = jt.numpy_cumsum(x)
        self.assertEqual((y.tolist(), vj.stats()["launches"]), ([1, 3, 6], launches))
        self.assert_all((jt.grad(jt.grad(y * y, x), x), [12, 10, 6]))


class Scale(jt.Function):
    """Its gradient is twice the true one, to show that it is used."""

    def execute(self, x, factor):
        self.factor, self.saved = factor, {"square": x * x}
        return self.saved["square"] * x * factor

    def grad(self, seed):
        return seed * self.saved["square"] * 6 * self.factor, None


class Pair(jt.Function):
    def execute(self, x, seen, y):
        self.inputs, self.seen = (x, y), seen
        return x * y, "label", x + y, x > y

    def grad(self, *seeds):
        self.seen.append([seed is not None for seed in seeds])
        (x, y), (product, _, total, _) = self.inputs, (0 if s is None else s for s in seeds)
        return product * y + total, None, product * x + total


class Functions(JittorTest):
    def test_each_call_keeps_its_own_state(self):
        x, scale = jt.array([1.0, 2.0]), Scale()
        y = scale(x, 1) + scale(x + 1, 10) + Scale.apply(x, 0)
        self.assert_all((y, [81, 278]))
        dx = jt.grad(y, x)
        self.assert_all((dx, [246, 564]), (jt.grad(dx, x), [252, 384]))
        self.assertEqual(scale.factor, 10)

    def test_an_output_with_no_gradient_gives_none(self):
        x, y, seen = jt.array([1.0, 2.0]), jt.array([3.0, 4.0]), []
        product, label, total, greater = Pair.apply(x, seen, y)
        both = jt.grad(product + 2 * total, [x, y])
        one = jt.grad(product.stop_grad() + total, x)
        self.assertEqual((label, seen), ("label", [[1, 0, 1, 0], [0, 0, 1, 0]]))
        self.assert_all((both[0], [5, 6]), (both[1], [3, 4]), (one, [1, 1]), (greater, [0, 0]))

    def test_host_data_is_seen_as_it_was(self):
        class Masked(jt.Function):
            def execute(self, x, mask):
                self.mask = mask
                return x * mask

            def grad(self, seed):
                return seed * self.mask, None

        def multiply(numpy, data):
            data["outputs"][0][:] = data.get("dout", data["inputs"][0]) * mask

        x, mask = jt.array([1.0, 2.0]), np.float32([1, 0])
        results = Masked.apply(x, mask), jt.numpy_code([2], x.dtype, [x], multiply, [multiply])
        mask[:] = 5
        self.assert_all(*((jt.grad(y, x), [1, 0]) for y in results))

    def test_an_incomplete_gradient_is_an_error(self):
        class Square(jt.Function):
            def execute(self, x):
                self.slope = 2 * x.item()
                return x * x * w

            def grad(self, seed):
                return seed * self.slope

        x, w = jt.array(3.0), jt.array(1.0)
        y = Square.apply(x)
        self.assert_all((dx := jt.grad(y, x), 6))
        self.assertRaisesRegex(vj.GradError, "not an argument", jt.grad, y, w)
        self.assertRaisesRegex(vj.GradError, "differentiated again", jt.grad, dx, x)
        y = jt.code([1], x.dtype, [x], "@out(0) = 1;", ["@out(0) = @in0(0) * @dout(0);"])
        self.assertRaisesRegex(vj.GradError, "has no gradient", jt.grad, jt.grad(y, x), x)

    def test_nothing_is_leaked(self):
        jt.clean()
        before = live()
        x = jt.array([1.0, 2.0])
        y = Pair.apply(Scale.apply(jt.numpy_cumsum(x), 2), [], x)[0]
        jt.grad(y, x)
        del x, y
        self.assertEqual(live(), before)

    def test_wrong_results_of_grad(self):
        class Returns(jt.Function):
            def execute(self, gradients, x, y):
                self.gradients = gradients
                return x * y

            def grad(self, seed):
                return self.gradients

        x = jt.ones(2)
        with self.assertRaisesRegex(ValueError, r"Returns.grad: .* each of 3 argument\(s\), got 2"):
            jt.grad(Returns.apply([None, x], x, x), x)
        with self.assertRaisesRegex(TypeError, "Returns.grad: argument 0 is not a Var"):
            jt.grad(Returns.apply([x, x, x], x, x), x)


def product_and_sum(numpy, data):
    (a, b), (product, total) = data["inputs"], data["outputs"]
    numpy.multiply(a, b, out=product)
    numpy.add(a, b, out=total)


def first_gradient(numpy, data):
    slope = data["f_outputs"][0] / data["inputs"][0] if data["out_index"] == 0 else 1
    numpy.copyto(data["outputs"][0], data["dout"] * slope)


class NumpyCode(JittorTest):
    def test_several_outputs_and_a_missing_backward(self):
        a, b = jt.array([1.0, 2.0]), jt.array([3.0, 4.0])
        shapes, dtypes = [a.shape, a.shape], [a.dtype, "float64"]
        product, total = jt.numpy_code(shapes, dtypes, [a, b], product_and_sum, [first_gradient])
        da = jt.grad(product * a + 10 * total, a)
        self.assert_all((product, [3, 8], "float32"), (total, [4, 6], "float64"), (da, [16, 26]))
        with self.assertRaisesRegex(vj.GradError, "numpy_code: .* input 1, which has no backward"):
            jt.grad(product, b)
        with self.assertRaisesRegex(vj.GradError, "no backward"):
            jt.grad(da, a)

    def test_inside_a_function(self):
        class Exp(jt.Function):
            def forward(self, numpy, data):
                numpy.exp(data["inputs"][0], out=data["outputs"][0])

            def execute(self, x):
                self.y = jt.numpy_code(x.shape, x.dtype, [x], self.forward)
                return self.y

            def grad(self, seed):
                return seed * self.y

        jt.clean()
        before = live()
        x = jt.array([1.0, 2.0])
        self.assert_all((jt.grad(Exp.apply(x), x), np.exp([1, 2])), rtol=1e-6)
        del x
        self.assertEqual(live(), before)

    def test_wrong_arguments(self):
        with self.assertRaisesRegex(ValueError, "numpy_code: needs a shape for each of 2 dtypes"):
            jt.numpy_code([[2]], ["float32", "int32"], [], product_and_sum)
        with self.assertRaisesRegex(TypeError, "a list of backward ones"):
            jt.numpy_code([2], "float32", [], product_and_sum, first_gradient)


class Code(JittorTest):
    def assert_all(self, *pairs, **tolerances):
        jt.sync([pair[0] for pair in pairs])  # there is no GPU body to compile as well
        super().assert_all(*pairs, **tolerances)

    def test_cpu_source_and_its_gradient(self):
        a, weights = self.normal(3, 2), self.normal(2)
        x, w = jt.array(a).transpose(), jt.array(weights)
        cells = "for (int r = 0; r < in0_shape0; r++) for (int c = 0; c < in0shape1; c++) "
        y = jt.code(
            [2],
            x.dtype,
            [x, w],
            cpu_src=cells + "@out(r) += @in0(r, c) * @in1(r);",
            cpu_grad_src=[cells + "out_p[r * out_stride0 + c] = @dout(r) * @pout(r);"],
        )
        dx, dw = jt.grad(y * 2, [x, w])
        exact = wide(a).sum(0) * weights
        self.assert_all((y, exact), (dx, np.outer(2 * exact, np.ones(3))), (dw, [0, 0]), atol=1e-6)

    def test_headers_aliases_and_several_outputs(self):
        ordered, total = jt.code(
            [[4], [1]],
            ["int32", jt.float64],
            [jt.array([3, 1, 4, 2])],
            cpu_header="""
                #include <numeric>
                @alias(values, in0)
                static float64 half(in0_type n) { return n / 2.0; }
            """,
            cpu_src="""
                @alias(b, out0)
                values_type* first = values_p;
                for (int i = 0; i < std::min(in0->num, in0->shape[0]); i++) @b(i) = @values(i);
                std::sort(&@b(0), b_p + std::min(b_shape0, 100));
                @out1(0) = half(std::accumulate(first, first + values_shape0, in0_dim));
            """,
        )
        self.assert_all((ordered, [1, 2, 3, 4], "int32"), (total, 5.5, "float64"))

    def test_what_is_left_out(self):
        x = jt.ones(2)
        for message, call in (
            ("cuda_src.*varjit.code", lambda: jt.code([2], "float32", [x], cuda_src="k<<<1,1>>>")),
            ("with outputs", lambda: jt.code(inputs=[x], outputs=[x], cpu_src=";")),
            ("no shape and dtype", lambda: jt.code([x], [x], cpu_src=";")),
            ("size that the source sets", lambda: jt.code([-2], "float32", [x], ";")),
            ("@for .*in0, out0, out", lambda: jt.code([2], "float32", [x], "@for(i, 0, 2, ;)")),
            ("float16", lambda: jt.code([2], "float16", [x], ";")),
        ):
            with self.subTest(message), self.assertRaisesRegex(NotImplementedError, message):
                call()
        with self.assertRaisesRegex(IndexError, r"in0_shape1 is used, but in0 has shape \(2,\)"):
            jt.code([2], "float32", [x], "in0_shape1;")
