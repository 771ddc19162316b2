"""Which device a process gets. A mock takes the place of the driver, also where there is one."""

import subprocess
import sys
import textwrap

from tests.support import python
from tests.support.mock_driver import START, MockDriver
from tests.support.mpi import MPIRUN, needs_mpi


class Graphs(MockDriver):
    def test_a_step_that_updates_a_cache_in_place_is_a_graph_launch(self):
        self.needs_cuda_build()
        code = """
            import numpy as np

            cache, x = (vj.asarray(np.ones((n, 1024), np.float32)) for n in (1024, 4))

            def step(x):
                for axis in 5 * (0, 1):
                    x = vj.cumsum(x, axis).reshape(x.shape[::-1])
                cache[:4] = x
                return x

            for f in (step, vj.jit(step)):
                for _ in range(12):
                    before = vj.stats()["graph_launches"]
                    vj.eval(f(x), cache)
                print(vj.stats()["graph_launches"] - before)
        """
        self.assertEqual(self.printed(code), "context on a\n1\n1\n")

    def test_a_step_that_checks_many_indices_is_a_graph_launch(self):
        self.needs_cuda_build()
        code = """
            import numpy as np

            x, order = vj.asarray(np.ones(64, np.float32)), vj.asarray(np.arange(64))

            def step(x):
                for _ in range(300):
                    x = vj.cumsum(x[order])
                return x

            for f in (step, vj.jit(step)):
                for _ in range(12):
                    before = vj.stats()["graph_launches"]
                    vj.eval(f(x))
                print(vj.stats()["graph_launches"] - before)
        """
        self.assertEqual(self.printed(code), "context on a\n1\n1\n")

    def test_a_training_step_is_one_graph_launch_with_few_patches(self):
        self.needs_cuda_build()
        code = """
            import ctypes
            import numpy as np

            driver = ctypes.CDLL("libcuda.so.1")
            x, *weights = (vj.asarray(np.ones((64, 64), np.float32)) for _ in range(5))
            for w in weights:
                w.requires_grad = True

            def step():
                y = x
                for w in weights:
                    y = y @ w
                loss = (y * y).sum()
                for w, gradient in zip(weights, vj.grad(loss, weights)):
                    w -= gradient
                vj.eval(loss, weights)
                return loss

            def counts():
                names = "allocations", "captures", "patches"
                calls = [ctypes.c_int.in_dll(driver, name).value for name in names]
                return np.array([vj.stats()["graph_launches"], *calls])

            for f in (step, vj.jit(step)):
                for kept in (1, 100):
                    losses = []
                    for i in range(30):
                        if i == 20:
                            before = counts()
                        losses = [f(), *losses][:kept]
                    print(*(counts() - before) / 10)
        """
        rows = [list(map(float, row.split())) for row in self.printed(code).splitlines()[1:]]
        # Each loss that is kept needs a new block. Only the kernel that writes it is patched.
        for row, allocations in zip(rows, (0, 1, 0, 1), strict=True):
            self.assertEqual(row[:3], [1, allocations, 0])
            self.assertLessEqual(row[3], 1)


class OneProcess(MockDriver):
    def test_a_gpu_that_cannot_be_opened_is_an_error(self):
        code = """
            from varjit._interchange import restore
            assert vj.has_cuda() and vj.flags.device == "cuda"
            calls = [lambda: vj.asarray([1]), lambda: vj.ones(2).sum().item()] * 2
            calls.append(lambda: restore(b"1", "int8", (), "cuda:0", False))
            (message,) = set(map(failure, calls))
            print(message)
            vj.flags.device = "cpu"
            assert not vj.has_cuda() and vj.asarray([1]).tolist() == [1]
        """
        causes = {
            "full": "out of memory",
            "nearly full": "out of memory",
            "exclusive": "exclusive mode",
            "no pools": "not supported while making a memory pool",
            "old": "the driver supports CUDA 11",
            "mismatch": "unsupported combination of drivers",
        }
        if not self.is_built_with_cuda:
            causes = {"": "built without the CUDA toolkit"}
        for fault, cause in causes.items():
            with self.subTest(fault):
                self.assertRegex(
                    self.printed(code, MOCK_FAULT=fault), f"{cause}.*VARJIT_DEVICE=cpu"
                )

    def test_without_nvrtc(self):
        self.needs_cuda_build()
        code = """
            libraries.locate = lambda name: open("/no/such/toolkit")
            print(failure(vj.ones(2).sum().item))
        """
        self.assertRegex(self.printed(code), "cannot find nvrtc.*VARJIT_DEVICE=cpu")

    def test_the_cpu_is_quiet_where_there_is_no_gpu_or_it_was_chosen(self):
        for variables in (
            {"MOCK_FAULT": "absent"},
            {"MOCK_FAULT": "stub"},
            {"MOCK_FAULT": "mismatch", "CUDA_VISIBLE_DEVICES": ""},
            {"MOCK_FAULT": "mismatch", "CUDA_VISIBLE_DEVICES": "-1"},
            {"MOCK_FAULT": "full", "VARJIT_DEVICE": "cpu"},
        ):
            text = self.printed("print(vj.asarray([1]).device, vj.has_cuda())", **variables)
            self.assertEqual(text, "cpu False\n", variables)

    def test_info_explains(self):
        self.needs_cuda_build()
        text = python(["-m", "varjit", "info"], **self.variables, MOCK_FAULT="full").stdout
        self.assertRegex(text, r"default device +cuda:0\n")
        self.assertRegex(text, r"\ncuda +unusable: .*out of memory")

    def test_choosing_opens_nothing_and_a_fork_loses_the_gpu(self):
        self.needs_cuda_build()
        code = """
            vj.flags.device = vj.flags.device
            assert vj.has_cuda() and len(vj.__array_namespace_info__().devices()) == 3
            assert "sees 2 GPU" in failure(lambda: vj.ones(2, device="cuda:2"))
            vj.flags.device = None
            if os.fork() == 0:
                print(vj.has_cuda(), vj.flags.device, failure(lambda: vj.asarray([1])), flush=True)
                os._exit(0)
            os.wait()
            vj.asarray([1], device="cuda:1")
        """
        text = self.printed(code, MOCK_GPUS="ab")
        self.assertRegex(text, r"^False cuda:0 .*forked.*\ncontext on b\n$")


@needs_mpi
class TwoRanks(MockDriver):
    def job(self, code, gpus):
        """`gpus` has the ones that each rank sees."""
        self.needs_cuda_build()
        start = f"os.environ['MOCK_GPUS'] = {gpus}[int(os.environ['OMPI_COMM_WORLD_RANK'])]\n"
        program = START + start + "d = vj.distributed\n" + textwrap.dedent(code)
        command = [*MPIRUN, "env", *map("=".join, self.variables.items()), sys.executable]
        done = subprocess.run(
            [*command, "-c", program], stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_each_rank_opens_only_its_own_gpu(self):
        code = """
            assert vj.has_cuda()
            vj.flags.device = "cuda"
            d.init()
            x, y = vj.asarray([1]), vj.asarray([1], device="cuda")
            vj.flags.device = None
            assert x.device == y.device == vj.flags.device == "cuda"
        """
        for gpus in (["ab", "ab"], ["a", "b"]):
            opened = sorted(self.job(code, gpus).splitlines())
            self.assertEqual(opened, ["context on a", "context on b"])

    def test_two_ranks_on_one_gpu_are_refused(self):
        code = """
            message = failure(d.init)
            assert "ranks 0 and 1 are on one GPU" in message and "VARJIT_DEVICE=cpu" in message
            vj.flags.device = "cpu"
            d.init()
            assert d.all_gather([d.rank()]).tolist() == [[0], [1]]
        """
        self.assertEqual(self.job(code, ["a", "a"]), "")

    def test_also_when_they_choose_it_after_init(self):
        code = """
            d.init()
            total = d.all_gather(vj.asarray([1], device="cuda:0"))
            assert "ranks 0 and 1 are on one GPU" in failure(lambda: vj.eval(total))
            sys.stdout.write("refused\\n")
            sys.stdout.flush()
            from mpi4py import MPI
            MPI.Finalize()
            os._exit(0)
        """
        self.assertEqual(self.job(code, ["ab", "ab"]).count("refused"), 2)
