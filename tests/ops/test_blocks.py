"""Huge temporaries that are computed a block at a time, here with tiny blocks."""

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, attention, bfloat16, cases, eps, points, wide
from tests.support.heads import LOSSES, descent, logits, with_gradients
from tests.support.schedules import ranked
from varjit import nn

SIZES = attention.Sizes(2, 4, 2, 43, 53, 8, 8, np.float32)


def in_blocks(budget=4096):
    return ranked(streams=False, blocks=budget)


def loops_of(results):
    return vj.explain(results).ir.count(" = loop(")


def values(results):
    vj.eval(results)
    return [wide(x.numpy()) for x in results]


class Blocks(DeviceTest):
    def head(self, rows=(75,), classes=131, dtype=np.float32):
        x, w = self.normal(*rows, 8, dtype=dtype), self.normal(classes, 8, dtype=dtype)
        return [x, w, self.rng.integers(0, classes, rows)]

    def check(self, results, hosts, budget=4096, loops=None):
        """Against float64, blocks have at most twice the error of storing. They repeat exactly."""

        def pending(arrays):
            vj.random.seed(1)
            return results(*map(vj.asarray, arrays))

        with in_blocks(0):
            exact = values(pending(wide(x) if x.dtype.kind in "fV" else x for x in hosts))
            stored = values(pending(hosts))
        with in_blocks(budget):
            count = loops_of(blocked := pending(hosts))
            found, again = values(blocked), values(pending(hosts))
        self.assertGreater(count, 0) if loops is None else self.assertEqual(count, loops)
        unit = eps(np.float64 if hosts[0].dtype == np.float64 else np.float32)
        for x, same, usual, right in zip(found, again, stored, exact, strict=True):
            np.testing.assert_array_equal(x, same)
            error, allowed, size = (np.linalg.norm(y) for y in (x - right, usual - right, right))
            self.assertLessEqual(error, 2 * allowed + 8 * unit * size)

    def check_loss(self, name, hosts, **options):
        with self.subTest(name=name):
            self.check(lambda *given: with_gradients(LOSSES[name], *given), hosts, **options)

    def test_losses(self):
        for name in LOSSES:
            self.check_loss(name, self.head(), loops=2 if name in ("both_axes", "squared") else 1)

    def test_batches_of_sequences(self):
        for rows in ((16, 6), (2, 45)):
            self.check_loss("library", self.head(rows), loops=1)

    def test_each_dtype(self):
        for dtype in (np.float16, bfloat16, np.float64):
            self.check_loss("library", self.head(dtype=dtype), loops=1)

    def test_odd_and_even_numbers_of_rounds(self):
        for rows in (64, 80, 96, 97):
            self.check_loss("bias", self.head((rows,)), budget=17000)

    def test_blocks_that_reach_the_tensor_cores(self):
        self.only_on("cuda")
        for classes in (4096, 4099):
            x, w = (self.normal(n, 320, dtype=bfloat16) for n in (2500, classes))
            hosts = [x, w, self.rng.integers(0, classes, 2500)]
            self.check_loss("library", hosts, budget=16 << 20, loops=1)

    def test_a_total_is_rounded_once(self):
        """In 16 bits, it would stop growing at 256 times a block's share."""
        x, w = vj.ones((4096, 8), bfloat16), vj.ones((64, 8), bfloat16)
        vj.eval(x, w)
        with in_blocks(1024):
            total = vj.relu(x @ w.T).T @ x + 0
            self.assertEqual(loops_of(total), 1)
            self.assert_equal(total, np.full((64, 8), 8 * 4096, bfloat16))

    def test_diagonals(self):
        def loss(x, w, offset):
            s = logits(x, w)
            return vj.logsumexp(s, 0).sum() + (vj.logsumexp(s, 1) * s.diagonal(offset)).sum()

        for classes, offset in ((75, 0), (131, 0), (131, 56)):
            with self.subTest(classes=classes, offset=offset):
                self.check(
                    lambda x, w, _, offset=offset: with_gradients(loss, x, w, offset),
                    self.head(classes=classes),
                )

    def learned(self, name, *arrays):
        g = attention.Given(*arrays)
        return attention.with_gradients(attention.LEARNED[name], g, g.bias, g.table)

    def test_gradients_of_a_table_and_a_bias(self):
        """Each block sorts its own indices."""
        for name, batch in (("table", 1), ("table", 9), ("bias", 9), ("with_sink", 1)):
            hosts = SIZES._replace(batch=batch, heads=2, shared=1).draw(self.rng)
            with self.subTest(name=name, batch=batch):
                self.check(lambda *given, name=name: self.learned(name, *given), hosts)

    def test_streams_within_a_loop(self):
        self.only_on("cuda")
        hosts = attention.Sizes(9, 2, 2, 600, 700, 32, 32).draw(self.rng)
        for name in ("table", "bias"):

            def results(arrays, name=name):
                return self.learned(name, *map(vj.asarray, arrays))

            with in_blocks(0):
                exact = values(results(wide(x) if x.dtype.kind in "fV" else x for x in hosts))
                stored = values(results(hosts))
            with ranked(streams=True, blocks=12 << 20):
                kernels = vj.explain(results(hosts)).kernels
                found = values(results(hosts))
            self.assertTrue(any(k.template == "stream" and k.rounds for k in kernels))
            for x, usual, right in zip(found, stored, exact, strict=True):
                self.assertLessEqual(np.linalg.norm(x - right), 2 * np.linalg.norm(usual - right))

    def test_a_second_derivative(self):
        def results(x, w, t):
            (slope,) = vj.grad(LOSSES["library"](x, w, t), [x])
            return vj.grad((slope * slope).sum(), [x, w])

        self.check(results, self.head())

    def test_the_loss_is_read_first(self):
        def results(x, w, t):
            x.requires_grad = w.requires_grad = True
            loss = loss_of(x, w, t)
            loss.item()
            return vj.grad(loss, [x, w])

        for name in ("library", "by_hand", "both_axes"):
            loss_of = LOSSES[name]
            with self.subTest(name=name):
                self.check(results, self.head())

    def test_jit(self):
        step = self.counted(lambda *given: with_gradients(LOSSES["bias"], *given))
        for _ in range(5):
            given = [vj.asarray(x) for x in self.head()]
            with in_blocks():
                expected = values(with_gradients(LOSSES["bias"], *given))
                np.testing.assert_equal(values(step(*given)), expected)
        self.assertEqual(self.runs, 1)

    def test_a_compiled_step_updates_what_its_loop_reads(self):
        hosts = self.head()

        def train(wrap):
            x, w, t = map(vj.asarray, hosts)
            step = wrap(descent(w))
            with in_blocks():
                return [step(x, t).item() for _ in range(8)]

        expected, before = train(lambda f: f), vj.stats()["reruns"]
        self.assertEqual(train(vj.jit), expected)
        self.assertGreater(vj.stats()["reruns"], before)
        self.assertLess(expected[-1], expected[0])

    def test_a_bad_target_is_raised(self):
        x, w, t = self.head()
        t[40] = 131
        with in_blocks():
            results = with_gradients(LOSSES["library"], *map(vj.asarray, (x, w, t)))
            self.assertEqual(loops_of(results), 1)
            vj.eval(results)
            for result in results:
                self.assertRaises(IndexError, result.numpy)

    def test_a_bad_index_of_one_pair_reaches_only_what_depends_on_it(self):
        x, w, _ = map(vj.asarray, self.head())
        table, i, j = vj.asarray(self.normal(204)), vj.arange(75)[:, None], vj.arange(131)
        with in_blocks():
            s = logits(x, w)
            bad, good = (s + table[i + j]).sum(1), s.sum(1)
            self.assertEqual(loops_of([bad, good]), 1)
            vj.eval(bad, good)
        self.assertRaises(IndexError, bad.numpy)
        self.assert_close(good, wide(x.numpy()) / 4 @ wide(w.numpy()).sum(0), atol=1e-4)

    def attend(self, name, variant, sizes=SIZES, budget=8192):
        with self.subTest(name=name, budget=budget):
            self.check(
                lambda *given: attention.with_gradients(variant, attention.Given(*given)),
                sizes.draw(self.rng),
                budget,
            )

    def variants(self, first):
        names = [name for name in attention.VARIANTS if name != "bias"][first::3]
        for name in names[: cases(len(names))]:
            self.attend(name, attention.VARIANTS[name])

    def test_attention(self):
        self.variants(0)

    def test_more_attention(self):
        self.variants(1)

    def test_a_third_set_of_attention(self):
        self.variants(2)

    def test_attention_by_rows(self):
        for name in ("library", "table", "keys_first"):
            self.attend(name, attention.VARIANTS[name], SIZES._replace(batch=1, shared=1))

    def test_dropout_draws_the_same_bits(self):
        def dropped(g):
            return nn.attention(g.q, g.k, g.v, dropout_p=0.25)

        self.attend("batch", dropped)
        self.attend("rows", dropped, SIZES._replace(batch=1, shared=1))

    def test_pairs_of_points(self):
        hosts = [self.normal(*shape) for shape in ((90, 3), (110, 3), (110, 4))]
        for name, f in points.SUMS.items():
            with self.subTest(name=name):
                self.check(lambda *given, f=f: points.with_gradients(f, *given), hosts)

    def test_a_maximum_is_found_again_by_the_loop_that_compares_with_it(self):
        def results(x, w, t):
            return with_gradients(lambda *_: logits(x, w).max(-1).sum() ** 2, x, w, t)

        self.check(results, self.head(), loops=2)

    def test_maxima_of_a_product_along_both_axes_leave_it_stored(self):
        def loss(x, w, _):
            s = logits(x, w)
            return s.max(0).sum() + s.max(1).sum()

        self.check(lambda *given: with_gradients(loss, *given), self.head(), loops=0)

    def test_a_profile_counts_each_round(self):
        with in_blocks():
            loss = LOSSES["library"](*map(vj.asarray, self.head()))
            with vj.profile() as profile:
                loss.item()
        (evaluation,) = profile.evaluations
        rounds = [kernel.rounds or 1 for kernel in evaluation.plan.kernels]
        self.assertEqual([calls for calls, _ in evaluation.launches], rounds)
        self.assertGreater(max(rounds), 4)

    def test_random_programs(self):
        """Their values are whole numbers, so only a gradient's shares of a tie are rounded."""
        looped, count = 0, cases(16)
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            with self.subTest(seed=seed):
                with in_blocks(0):
                    expected = values(random_program(seed))
                with in_blocks(2048):
                    looped += loops_of(results := random_program(seed)) > 0
                    for x, right in zip(values(results), expected, strict=True):
                        np.testing.assert_allclose(x, right, 0, 1e-12 * (1 + abs(right).max()))
        self.assertGreater(looped, count // 2)


def random_program(seed):
    rng = np.random.default_rng(seed)

    def draw(*shape):
        return vj.asarray(rng.integers(-2, 3, shape), dtype=vj.float64)

    def along(s, axis):
        return draw(*(size if d == axis else 1 for d, size in enumerate(s.shape)))

    def sliced(s, axis, *bounds):
        return s[(slice(None),) * axis + (slice(*bounds),)]

    def split(s, axis):
        size = s.shape[axis]
        factor = rng.choice([f for f in range(1, 7) if size % f == 0])
        return s.reshape((*s.shape[:axis], factor, size // factor, *s.shape[axis + 1 :]))

    def gathered(s, axis):
        return vj.take(s, vj.asarray(rng.integers(0, s.shape[axis], s.shape[axis])), axis=axis)

    steps = [
        lambda s, axis: s * along(s, axis),
        lambda s, axis: s - s.max(axis, keepdims=True),
        lambda s, axis: s + s.sum(axis, keepdims=True) % 5,
        lambda s, axis: vj.where(s > along(s, axis), s, 1),
        lambda s, axis: s + vj.arange(s.size).reshape(s.shape) % 7,
        lambda s, axis: s.swapaxes(axis, -1),
        lambda s, axis: s.reshape((-1, s.shape[-1])),
        lambda s, axis: vj.cumsum(s, axis),
        lambda s, axis: vj.concat([s, sliced(s, axis, 1) * 2], axis=axis),
        lambda s, axis: sliced(s, axis, None, None, -1),
        lambda s, axis: sliced(s, axis, s.shape[axis] // 2, None),
        split,
        gathered,
    ]
    sinks = [
        lambda s, axis: s.sum(axis),
        lambda s, axis: s.min(axis),
        lambda s, axis: s.sum(),
        lambda s, axis: s.argmax(axis),
        lambda s, axis: sliced(s, axis, 1),
        lambda s, axis: s @ draw(s.shape[-1], 5),
        lambda s, axis: draw(5, s.shape[-2]) @ s,
    ]
    batch, n, m = rng.choice([1, 4, 6]), *rng.integers(24, 60, 2)
    x, y = draw(batch, n, 5), draw(batch, 5, m)
    s = x @ y if rng.random() < 0.7 else abs(x[..., None] - y[:, None]).sum(2)
    results = []
    for options in [steps] * rng.integers(1, 5) + [sinks] * rng.integers(1, 4):
        axis = int(rng.choice([d for d, size in enumerate(s.shape) if size > 6 or d == s.ndim - 1]))
        made = options[rng.integers(len(options))](s, axis)
        if options is sinks:
            results.append(made)
        else:
            s = made
    if rng.random() < 0.5 and results[0].dtype.is_float:
        results += vj.grad(results[0], [x, y], draw(*results[0].shape))
    return results
