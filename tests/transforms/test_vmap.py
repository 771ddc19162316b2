"""vmap's axes and trees, its mistakes, and how it composes with the other transforms."""

import collections

import numpy as np

import varjit as vj
from tests.support import cases
from tests.support.mapping import MappingTest, looped, widened, with_gradients
from varjit import nn

Pair = collections.namedtuple("Pair", "first second")


class Axes(MappingTest):
    def test_random_axes(self):
        def f(x, y):
            return vj.concat([x.T * y, x[:, ::-1].cumsum(0).T]).max(1)

        for _ in range(cases(12)):
            size = self.rng.choice([1, 2, 4])
            axes = self.rng.integers(-3, 3), self.rng.choice([None, 0, -1])
            out = self.rng.integers(-2, 2)
            x = vj.moveaxis(self.values(size, 2, 3, dtype="float32"), 0, axes[0])
            y = self.values(size, 2, dtype="float32")
            y = y[0] if axes[1] is None else vj.moveaxis(y, 0, axes[1])
            (expected,) = looped(f, axes)(widened(x), widened(y))
            self.assert_close(vj.vmap(f, axes, out)(x, y), np.moveaxis(expected, 0, out), 1e-6)

    def test_trees_and_their_prefixes(self):
        def f(tree, pair, *, shift):
            return {"sum": tree["a"] + tree["b"][0] + shift, "rest": Pair(pair.first, tree["b"][1])}

        a, b, c = self.normal(2, 3), self.normal(3, 2), self.normal(2)
        mapped = vj.vmap(f, ({"b": 0, "a": 1}, None), {"sum": 1, "rest": Pair(None, 0)})
        found = mapped({"a": a, "b": [vj.asarray(b), "text"]}, Pair(vj.asarray(c), 1), shift=b)
        self.assert_equal(found["sum"], a + b.T + b.T)
        self.assert_equal(found["rest"].first, c)
        self.assertEqual(found["rest"].second, "text")

    def test_a_result_that_is_not_mapped_is_broadcast(self):
        w = self.values(2)
        found = vj.vmap(lambda x: w * 2, out_axes=-1)(vj.ones(3))
        self.assert_equal(found, np.stack([w.numpy() * 2] * 3, -1))

    def test_a_sparse_matrix_and_a_module_pass_through(self):
        matrix, layer = vj.sparse.CSR.fromdense(vj.eye(3) * 2), nn.Linear(3, 2)
        x = self.values(4, 3, dtype="float32")
        y, same = vj.vmap(lambda a, layer, x: (layer(a @ x), a * 2))(matrix, layer, x)
        self.assert_close(y, layer(x * 2).numpy(), 1e-6, 1e-6)
        self.assert_equal(same.todense(), np.eye(3, dtype=np.float32) * 4)

    def test_no_items(self):
        x, w = vj.ones((0, 3)), vj.ones((3, 2))
        y = vj.vmap(lambda x: vj.sort(vj.log(x @ w)).softmax(), out_axes=1)(x)
        self.assertEqual(y.shape, (2, 0))
        gradients = vj.grad(y.sum(), [x, w])
        self.assert_all_close(gradients, [np.zeros((0, 3)), np.zeros((3, 2))], 0)

    def test_empty_items(self):
        found = vj.vmap(lambda x: (x.T @ x, x[::-1].sum(0)))(vj.ones((3, 0, 2)))
        self.assert_all_close(found, [np.zeros((3, 2, 2)), np.zeros((3, 2))], 0)

    def test_an_update_of_an_item_leaves_the_argument(self):
        def f(x):
            x[0] = 5
            return x

        x = vj.zeros((2, 2))
        self.assert_equal(vj.vmap(f)(x), [[5, 0], [5, 0]])
        self.assert_equal(x, np.zeros((2, 2), np.float32))

    def test_random_numbers_differ_between_items_and_repeat_with_the_seed(self):
        draw = vj.vmap(vj.vmap(lambda x: (vj.random.uniform(4), vj.random.permutation(20))))
        vj.random.seed(1)
        numbers, orders = (y.numpy() for y in draw(vj.ones((3, 2))))
        self.assertEqual(len(np.unique(numbers)), 24)
        self.assertEqual(len(np.unique(orders.reshape(6, 20), axis=0)), 6)
        np.testing.assert_array_equal(np.sort(orders), np.broadcast_to(np.arange(20), (3, 2, 20)))
        vj.random.seed(1)
        self.assert_equal(draw(vj.ones((3, 2)))[0], numbers)


class Mistakes(MappingTest):
    def test_each_names_the_argument(self):
        x, y = vj.ones((2, 3)), vj.ones(4)
        for in_axes, args, message in [
            (0, (x, {"k": y}), r"2 on axis 0 of args\[0\] \(2, 3\) and 4 .* args\[1\]\['k'\]"),
            ((0, -2), (x, [y]), r"args\[1\]\[0\] has shape \(4,\), and so no axis -2"),
            (None, (x,), "nothing is mapped"),
            (0, (1.0,), "nothing is mapped"),
            ((0, 0), (x,), r"in_axes has 2 item\(s\), but args has 1"),
            (((0, 0),), (x,), r"in_axes\[0\] has 2 item\(s\), but args\[0\] is a Var"),
            (({"a": 0},), ({"b": x},), r"keys \['a'\], but args\[0\] has the keys \['b'\]"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(ValueError, message):
                vj.vmap(lambda *args: args, in_axes)(*args)
        with self.assertRaisesRegex(ValueError, r"kwargs\['y'\] \(4,\)"):
            vj.vmap(lambda x, y: x)(x, y=y)
        with self.assertRaisesRegex(TypeError, r"in_axes\[1\] must be an int or None, got float"):
            vj.vmap(vj.add, (0, 1.0))

    def test_each_names_the_result(self):
        for out_axes, message in [
            ((0, None), r"None for result\[1\], but it depends on what is mapped"),
            (2, r"out_axes is 2 for result\[0\], which has 2 axes"),
            ((0,), r"out_axes has 1 item\(s\), but result has 2"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(ValueError, message):
                vj.vmap(lambda x: (x, x + 1), 0, out_axes)(vj.ones((2, 3)))
        matrix = vj.sparse.CSR.fromdense(vj.eye(2))
        with self.assertRaisesRegex(TypeError, "result is a CSR that differs between the items"):
            vj.vmap(lambda x: matrix * x)(vj.ones(3))

    def test_a_read_or_an_outer_update(self):
        total = vj.zeros(())
        with self.assertRaisesRegex(vj.JitError, "vmap: a Var cannot be read"):
            vj.vmap(lambda x: x if x > 0 else -x)(vj.ones(3))
        with self.assertRaisesRegex(vj.JitError, "vmap: the function updates a Var"):
            vj.vmap(total.assign)(vj.ones(3))
        self.assert_equal(total, 0)


def layered(x, w):
    return vj.layer_norm(vj.tanh(x @ w), w[0], eps=0.1).softmax()[:, [0, 0]]


class Composition(MappingTest):
    def test_nested(self):
        x, w = self.values(2, 2, 3), self.values(3, 3, 3)
        expected = [[layered(a, b).numpy() for b in w] for a in x]
        found = vj.vmap(vj.vmap(layered, (None, 0)), (0, None))(x, w)
        closed = vj.vmap(lambda a: vj.vmap(lambda b: layered(a, b))(w))(x)
        self.assert_all_close([found, closed], [np.array(expected)] * 2)

    def test_gradcheck_to_order_2(self):
        def f(x, w):
            rows = vj.vmap(lambda row: vj.associative_scan(vj.multiply, row.softmax() * w))
            return vj.vmap(rows, 1)(x)

        self.assertTrue(vj.gradcheck(f, [self.values(2, 2, 3), self.values(3)], 2))

    def test_jvp_both_ways(self):
        x, w, dx, dw = (self.values(*shape) for shape in [(2, 2, 3), (3, 3)] * 2)

        def pushed(x, dx):
            return vj.jvp(layered, (x, w), (dx, dw))[1]

        outside = vj.jvp(vj.vmap(layered, (0, None)), (x, w), (dx, dw))[1]
        self.assert_all_close([vj.vmap(pushed)(x, dx), outside], looped(pushed, (0, 0))(x, dx) * 2)

    def test_a_gradient_inside_follows_an_item_back_to_where_it_came_from(self):
        w = vj.asarray([1.0, 2, 3])
        each = vj.vmap(lambda x: vj.grad(x * w.sum(), w))
        expected = np.diag([12, 24, 36]) + np.array([[1], [4], [9]])
        for f in (each, vj.jit(each)):
            self.assert_equal(f(w * w), expected, "float32")

    def test_no_gradient_passes_detach_or_no_grad(self):
        def f(x):
            with vj.no_grad():
                fixed = x.softmax().sum() * x
            return x * x.detach() + fixed

        x = self.values(2, 3)
        self.assert_close(vj.grad(vj.vmap(f)(x).sum(), x), x.numpy())

    def test_a_gradient_after_the_result_is_read(self):
        x = vj.asarray(self.values(2, 3), requires_grad=True)
        y = vj.vmap(vj.softmax)(x)
        y.numpy()
        self.assert_close(vj.grad(y[:, 0].sum(), x), vj.grad(x.softmax()[:, 0].sum(), x), 1e-12)

    def test_checkpoint_both_ways(self):
        x, w = self.values(2, 2, 3), self.values(3, 3)
        self.assert_maps_with_gradients(vj.checkpoint(layered), (0, None), x, w)
        mapped = vj.vmap(layered, (0, None))
        found, expected = (with_gradients(f)(x, w) for f in (vj.checkpoint(mapped), mapped))
        self.assert_all_close(found, expected)

    def test_a_checkpoint_draws_each_items_numbers_again(self):
        x = vj.ones((3, 4))
        y = vj.vmap(vj.checkpoint(lambda x: x * vj.random.uniform(4)))(x)
        gradient = vj.grad(y.sum(), x)
        self.assert_equal(gradient, y.numpy())
        self.assertEqual(len(np.unique(y.numpy())), 12)

    def test_under_jit_and_around_it(self):
        layer = nn.Linear(3, 2)

        def loss(layer, x):
            return layer(x).softmax()[0]

        each = vj.vmap(vj.value_and_grad(loss), (None, 0))
        jitted = self.counted(lambda x: each(layer, x))
        for _ in range(3):
            x = self.values(4, 3, dtype="float32")
            self.assert_all_close(jitted(x), each(layer, x), 1e-6)
            layer.weight.assign(layer.weight * 2)
        self.assertEqual(self.runs, 1)
        self.assert_close(vj.vmap(vj.jit(vj.softmax))(x), x.softmax().numpy(), 1e-6)

    def test_random_numbers_under_jit(self):
        draw = self.counted(vj.vmap(lambda x: x * vj.random.uniform(2)))
        self.assertEqual(len(np.unique([draw(vj.ones(3)).numpy() for _ in range(3)])), 18)
        self.assertEqual(self.runs, 1)

    def test_per_sample_gradients_of_a_module(self):
        model = nn.Sequential(nn.Linear(3, 4), vj.tanh, nn.Linear(4, 2)).astype("float64")

        def loss(model, x, label):
            return nn.cross_entropy(model(x[None]), label[None])

        x, labels = self.values(3, 3), vj.asarray([0, 1, 1])
        found = vj.vmap(vj.value_and_grad(loss), (None, 0, 0))(model, x, labels)[1]
        self.assertEqual(list(found), ["0.weight", "0.bias", "2.weight", "2.bias"])
        by_loop = looped(lambda *item: vj.grad(loss(model, *item), model.parameters()), (0, 0))
        self.assert_all_close(found, by_loop(x, labels))
