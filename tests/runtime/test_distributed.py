"""vj.distributed. Each job has processes of its own, since joining one cannot be undone."""

import subprocess
import sys
import textwrap
import unittest

import numpy as np

import varjit as vj
from tests.support import ROOT, DeviceTest, python, ranks
from tests.support.mpi import MPIRUN, needs_mpi


def mpirun(*arguments):
    command = [*MPIRUN, sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=ROOT
    )


class Training:
    def assert_trained_as_without_a_job(self, path):
        ranks.train(path.with_name("whole"), self.device)
        expected = vj.load(path.with_name("whole0"))["plain"]
        for arrays in vj.load(f"{path}0").values():
            for pair in zip(arrays, expected, strict=True):
                np.testing.assert_allclose(*pair, 1e-5, 1e-6)


class OneRank(Training, DeviceTest):
    def test_needs_no_mpi(self):
        """On a GPU this goes through NCCL."""
        path, on_gpu = self.temporary_folder() / "rank", self.device == "cuda"
        code = f"""if True:
            import runpy, sys
            sys.modules["mpi4py"] = None
            sys.path.append({str(ROOT)!r})
            runpy.run_module("tests.support.ranks", run_name="__main__", alter_sys=True)
            assert ("libnccl" in open("/proc/self/maps").read()) == {on_gpu}"""
        python(["-c", code, "CollectivesCuda" if on_gpu else "Collectives", path, self.device])
        self.assert_trained_as_without_a_job(path)


class NoJob(unittest.TestCase):
    def test_before_init(self):
        dist = vj.distributed
        place = dist.is_initialized(), dist.rank(), dist.local_rank(), dist.world_size()
        self.assertEqual(place, (False, 0, 0, 1))
        for call in (dist.all_reduce, dist.broadcast, dist.all_gather, lambda _: dist.barrier()):
            self.assertRaisesRegex(ValueError, r"init\(\) first", call, 1.0)

    def test_a_launcher_without_mpi4py(self):
        code = "import sys, varjit as vj; sys.modules['mpi4py'] = None; vj.distributed.init()"
        done = python(code, check=False, OMPI_COMM_WORLD_SIZE=2)
        self.assertRegex(done.stderr, r"DeviceError: init: .*varjit\[mpi\]")


@needs_mpi
class TwoRanks(Training, DeviceTest):
    device = "cpu"

    def job(self, code):
        start = "import os, sys, time, varjit as vj\nd = vj.distributed\nd.init()\n"
        return mpirun("-c", start + "x = vj.asarray([1.0, 2.0])\n" + textwrap.dedent(code))

    def assert_fails(self, code, pattern):
        done = self.job(code)
        self.assertNotIn(done.returncode, (0, 110), done.stderr)  # the second is a timeout
        self.assertRegex(done.stderr, pattern)
        return done

    def test_collectives_and_training(self):
        path = self.temporary_folder() / "rank"
        done = mpirun("-m", ranks.__name__, "Collectives", path, "cpu")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assert_trained_as_without_a_job(path)
        first, second = vj.load(f"{path}0"), vj.load(f"{path}1")
        for way in first:
            np.testing.assert_equal(first[way][1:], second[way][1:])

    def test_exit_runs_what_is_left(self):
        done = self.job("""
            try:
                sys.exit(2)
            except SystemExit as caught:
                assert caught.code == 2
            assert (d.world_size(), d.local_rank()) == (2, d.rank())
            total = d.all_reduce(x)
            if d.rank() == 0:
                print(total.tolist())
            sys.exit()""")
        self.assertEqual((done.returncode, done.stdout), (0, "[2.0, 4.0]\n"), done.stderr)

    def test_a_failure_ends_a_rank_that_is_busy(self):
        code = "if d.rank() == 1: {}\ntime.sleep(600)"
        self.assert_fails(code.format("1 / 0"), "(?s)Traceback.*rank 1 raised ZeroDivisionError")
        done = self.assert_fails(code.format("sys.exit(3)"), "rank 1 exited with status 3")
        self.assertEqual(done.returncode, 3)
        self.assert_fails(code.format("os.kill(os.getpid(), 9)"), "rank 1 .*signal 9")

    def test_an_early_exit(self):
        code = "if d.rank() == 1: raise SystemExit\nd.all_reduce(x).numpy()"
        self.assert_fails(code, "rank 1 is at its exit")

    def test_a_disagreement_is_final(self):
        for call, pattern in (
            ("d.all_reduce(x.reshape(1, 2) if d.rank() else x).numpy()", r"float32 \(1, 2\)"),
            ("d.barrier() if d.rank() else d.all_gather(x).numpy()", "rank 1 is at barrier"),
            ("vj.eval(d.average_gradients([x] * 99 + [x[d.rank() :]]))", "checksum"),
        ):
            code = f"""
                try:
                    {call}
                except ValueError:
                    d.barrier()"""
            self.assert_fails(code, f"ValueError: distributed: .*{pattern}")
