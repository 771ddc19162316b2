"""What each rank of a job of any size checks. test_distributed.py starts it."""

import sys
import threading
import unittest
from contextlib import nullcontext
from unittest import mock

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16
from varjit import distributed as dist


class Collectives(DeviceTest):
    def setUp(self):
        super().setUp()
        dist.init()
        self.rank, self.size = dist.rank(), dist.world_size()

    def each(self, *shape, dtype=np.float32):
        """Small whole numbers for every rank, and this one's as a Var."""
        hosts = self.rng.integers(0, 50, (self.size, *shape)).astype(dtype)
        return hosts, vj.asarray(hosts[self.rank])

    def test_reductions(self):
        hosts, x = self.each(2, 3)
        for op in ("sum", "mean", "max", "min"):
            self.assert_close(dist.all_reduce(x, op), getattr(hosts, op)(0), 1e-6)
        hosts[-1, 0, 0] = np.nan
        self.assert_equal(dist.all_reduce(hosts[self.rank], "max"), hosts.max(0))
        self.assert_equal(dist.all_reduce(self.rank), sum(range(self.size)))

    def test_all_skip_a_step_that_is_bad_on_one(self):
        for wrap in (lambda f: f, vj.jit):
            w, is_last = vj.zeros(2, requires_grad=True), self.rank == self.size - 1
            optimizer = vj.optim.SGD([w], 1.0)
            step = wrap(lambda i, x, w=w, o=optimizer: o.step((w[i] * x).sum()))
            step(vj.asarray([0]), vj.asarray([np.nan if is_last else 1.0]))
            step(vj.asarray([7 if is_last else 0]), vj.asarray([1.0]))
            self.assertEqual((w.tolist(), optimizer.skipped_steps), ([0, 0], 1))
            with self.assertRaises(IndexError) if is_last else nullcontext():
                step(vj.asarray([1]), vj.asarray([1.0]))
            self.assertEqual(w.tolist(), [0, -1])

    def test_dtypes(self):
        for name in "int8 int32 uint32 int64 uint64 float16 float64 complex64".split():
            hosts, x = self.each(5, dtype=name)
            self.assert_equal(dist.all_reduce(x), hosts.sum(0, dtype=name))
        self.assert_equal(dist.all_reduce([True, False]), np.array([self.size, 0]))
        self.assert_equal(dist.all_reduce(self.rank, "mean"), np.float32((self.size - 1) / 2))
        big = np.full(5, 60000, np.float16)
        self.assert_equal(dist.all_reduce(big, "mean"), big)
        for dtype in (bool, bfloat16, vj.float8_e5m2.dtype, np.complex128):
            hosts, x = self.each(3, dtype=dtype)
            self.assertEqual(dist.all_gather(x).numpy().tobytes(), hosts.tobytes())
            self.assertEqual(
                dist.broadcast(x, self.size - 1).numpy().tobytes(), hosts[-1].tobytes()
            )

    def test_layouts(self):
        hosts, x = self.each(4, 6)
        for view in (lambda a: a.T, lambda a: a[1], lambda a: a[::-1, 0], lambda a: a[:0]):
            expected = np.stack([view(host) for host in hosts])
            self.assert_equal(dist.all_gather(view(x)), expected)
            self.assert_equal(dist.all_reduce(view(x)), expected.sum(0))
        self.assert_equal(dist.broadcast(x[0, 0].broadcast_to(3)), np.full(3, hosts[0, 0, 0]))
        self.assert_equal(x, hosts[self.rank])

    def test_long_arrays_go_in_chunks(self):
        if self.size == 1:
            return
        hosts, x = self.each(101)
        with mock.patch("varjit.distributed._mpi._CHUNK_BYTES", 64):
            self.assert_equal(dist.all_gather(x), hosts)
            self.assert_equal(dist.all_reduce(x), hosts.sum(0))

    def test_gradients_are_of_the_sum_of_all_losses(self):
        (hosts, x), (weights, w) = self.each(6), self.each(6)
        x.requires_grad, total = True, weights.sum(0)
        tops = hosts == hosts.max(0)
        for f, expected in (
            (dist.all_reduce, total),
            (lambda x: dist.all_reduce(x, "mean"), total / self.size),
            (lambda x: dist.all_reduce(x, "max"), total * tops[self.rank] / tops.sum(0)),
            (dist.broadcast, total * (self.rank == 0)),
            (lambda x: dist.all_gather(x)[-1], total * (self.rank == self.size - 1)),
            (lambda x: dist.average_gradients([x * x, x])[1], total / self.size),
        ):
            y = f(x)
            vj.eval(y)
            self.assert_close(vj.grad((y * w).sum(), x), expected, 1e-6)
        self.assert_equal(vj.jvp(dist.broadcast, x, w)[1], weights[0])

    def test_ranks_may_read_in_any_order_or_not_at_all(self):
        hosts, x = self.each(6)
        results = [dist.all_reduce(x * n) for n in (1.0, 2.0, 3.0)]
        results.append(dist.all_reduce(results[0] * 4.0))
        for n in [0, 1, 2, 3] if self.rank == 0 else [3, 1]:
            self.assert_equal(results[n], hosts.sum(0) * [1, 2, 3, 4 * self.size][n])
        for n in range(1100):
            total = dist.all_reduce(x)
            if self.rank == 0 and n % 500 == 0:
                self.assert_equal(total, hosts.sum(0))
        dist.barrier()

    def test_unread_results_do_not_pile_up(self):
        _, x = self.each(6)
        before = vj.stats()["live_nodes"]
        for _ in range(200):
            vj.eval(y := x * 2.0)
            dist.all_reduce(y)
        self.assertLess(vj.stats()["live_nodes"] - before, 100)

    def test_threads_may_read_at_once(self):
        hosts, x = self.each(6)
        results = [dist.all_reduce(x * float(n)) for n in range(8)]
        threads = [threading.Thread(target=y.numpy) for y in results]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
        for n, y in enumerate(results):
            self.assert_equal(y, hosts.sum(0) * n)

    def test_jit_replays_them_in_order(self):
        def f(x):
            first, second = dist.all_reduce(x * 2.0), dist.all_reduce(x * 3.0)
            return first if self.rank == 0 else second

        f = self.counted(f)
        for _ in range(3):
            hosts, x = self.each(6)
            before, y = dist.broadcast(x), f(x)
            self.assert_equal(y, hosts.sum(0) * (2 if self.rank == 0 else 3))
            self.assert_equal(before, hosts[0])
        self.assertEqual(self.runs, 1)
        kept = []
        self.assertRaises(vj.JitError, vj.jit(lambda: kept.append(dist.all_reduce(vj.ones(2)))))
        self.assertRaises(vj.JitError, kept[0].numpy)
        self.assertRaises(vj.JitError, vj.jit(dist.barrier))

    def test_they_are_lazy_and_their_inputs_share_a_plan(self):
        dist.barrier()
        hosts, x = self.each(6)
        launches = vj.stats()["launches"]
        shared = vj.exp(x * 0.0) + x
        results = [dist.all_reduce(shared * n) + 1.0 for n in (2.0, 3.0)] + [shared * 4.0]
        self.assertIn("exp", str(vj.explain(results)))
        self.assertEqual(vj.stats()["launches"], launches)
        with vj.profile() as measured:
            vj.eval(results)
        self.assertEqual(sum(k.calls for k in measured.kernels if "exp" in k.ops), 1)
        self.assert_equal(results[1], (hosts + 1).sum(0) * 3 + 1)

    def test_a_bad_index_is_reported_where_it_is_read(self):
        hosts, x = self.each(6)
        self.assertRaises(IndexError, dist.all_reduce(x[vj.asarray([9])]).numpy)
        self.assert_equal(dist.all_reduce(x), hosts.sum(0))

    def test_average_gradients(self):
        shapes = [(3,), (2, 4), (), (0, 2), (64,)] * 60
        pairs = [self.each(*s, dtype=bfloat16 if s == (3,) else np.float32) for s in shapes]
        given = [x for _, x in pairs]
        for bucket_bytes, collectives in ((1 << 20, 2), (4096, 6)):
            with mock.patch.object(vj._core, "_sum_across", wraps=vj._core._sum_across) as counted:
                means = dist.average_gradients(given, bucket_bytes)
            self.assertEqual(counted.call_count, collectives)
            for mean, (hosts, x) in zip(means, pairs, strict=True):
                self.assertEqual(mean.dtype, x.dtype)
                rtol = 1e-2 if x.dtype == bfloat16 else 1e-6
                self.assert_close(mean, hosts.astype(float).mean(0), rtol)
        means = dist.average_gradients({"a": None, "b": given[1]})
        self.assertEqual((list(means), means["a"]), (["a", "b"], None))
        self.assertEqual(dist.average_gradients([]), [])

    def test_bad_arguments(self):
        x = vj.ones(3)
        for call, error, pattern in (
            (lambda: dist.all_reduce(x, "prod"), ValueError, "op must be"),
            (lambda: dist.all_reduce("x"), TypeError, "all_reduce"),
            (lambda: dist.all_reduce(x.astype("float8_e5m2")), TypeError, "float8"),
            (lambda: dist.broadcast(x, self.size), ValueError, "root must be from 0"),
            (lambda: dist.broadcast(x, 0.5), TypeError, "root"),
            (lambda: dist.average_gradients(x), TypeError, "list or dict"),
            (lambda: dist.average_gradients([x, x > 0]), TypeError, "item 1 .* got bool"),
            (lambda: dist.average_gradients([x], 0), ValueError, "positive"),
            (lambda: vj.associative_scan(lambda a, b: dist.all_reduce(a), x), ValueError, "scan"),
        ):
            self.assertRaisesRegex(error, pattern, call)


def train(path, device):
    """Saves the weights that each way of training ends with, from this rank's part of the batch."""
    vj.flags.device = device
    rng, weights = np.random.default_rng(0), {}
    batches = rng.standard_normal((4, 12, 6), np.float32)
    for way, wrap in {"plain": lambda f: f, "jit": vj.jit}.items():
        vj.random.seed(1)
        model = vj.nn.Sequential(vj.nn.Linear(4, 8), vj.tanh, vj.nn.Linear(8, 2))
        optimizer = vj.optim.AdamW(model.parameters(), 0.01)

        def step(batch, model=model, optimizer=optimizer):
            loss = ((model(batch[:, :4]) - batch[:, 4:]) ** 2).mean()
            optimizer.step(loss)
            return dist.all_reduce(loss, "mean") if dist.is_initialized() else loss

        step, losses = wrap(step), []
        for batch in batches:
            loss = step(vj.asarray(np.split(batch, dist.world_size())[dist.rank()]))
            if dist.rank() == 0:
                losses.append(loss.item())
        weights[way] = [np.array(losses), *(p.numpy() for p in model.parameters())]
    vj.save(f"{path}{dist.rank()}", weights)


if __name__ == "__main__":
    dist.init()
    name, path, device = sys.argv[1:]
    if not unittest.main(argv=["ranks", "-f", name], exit=False).result.wasSuccessful():
        sys.exit(1)
    train(path, device)
