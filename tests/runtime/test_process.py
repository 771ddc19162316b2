"""Threads, forks, interrupts, exits, and running out of memory or of a compiler."""

import os
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import varjit as vj
from tests.support import DeviceTest, python, script

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import varjit as vj

def fails(error, f):
    try:
        f()
    except error as caught:
        return str(caught)
    raise AssertionError(f"no {error}")

def interrupted(f, when=lambda: time.sleep(0.2)):
    threading.Thread(target=lambda: (when(), os.kill(os.getpid(), signal.SIGINT))).start()
    fails(KeyboardInterrupt, f)

def in_a_fork(f):
    sys.stdout.flush()
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    else:
        signal.alarm(120)
        f()
        sys.exit()

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


class Process(DeviceTest):
    def run_program(self, program, **variables):
        variables |= {"VARJIT_DEVICE": self.device, "PYTHONWARNINGS": "ignore::DeprecationWarning"}
        done = python(PRELUDE + textwrap.dedent(program), **variables)
        self.assertEqual(done.stderr, "")
        return done.stdout

    def test_eight_threads_build_differentiate_and_evaluate_over_shared_vars(self):
        data = self.normal(600, 500, dtype=np.float64)
        x, counts = vj.asarray(data, requires_grad=True), vj.zeros(8, "int64")
        # Each round's pending values are reached by all the threads at once.
        rounds = [vj.tanh(x * scale).cumsum(1) for scale in range(1, 9)]

        def work(thread):
            for scale, shared in enumerate(rounds, 1):
                loss = (shared * thread).sum()
                gradient = vj.grad(loss, x)
                counts[thread] = scale
                vj.eval(loss, gradient, counts)
                tanh = np.tanh(data * scale)
                weights = thread * np.arange(500, 0, -1)
                np.testing.assert_allclose(loss.item(), (tanh * weights).sum(), 1e-9)
                expected = scale * (1 - tanh**2) * weights
                np.testing.assert_allclose(gradient.numpy(), expected, 1e-9, 1e-9)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        self.assert_equal(counts, [8] * 8)

    def test_the_cpu_works_after_a_fork(self):
        program = """
            print(vj.ones(3).sum().item())
            x = vj.arange(2**21, device="cpu") % 3
            vj.eval(x)
            m = vj.ones((300, 300), device="cpu")
            def work():
                print((x * x).sum().item(), (m @ m)[0, 0].item())
            def forever():
                while True:
                    vj.eval((x * x).sum(), m @ m)
            work()
            threading.Thread(target=forever, daemon=True).start()
            for _ in range(5):
                time.sleep(0.01)
                in_a_fork(work)
            in_a_fork(lambda: print(x.max().item()))
            work()
        """
        row = f"{int(((np.arange(2**21) % 3) ** 2).sum())} 300.0\n"
        self.assertEqual(self.run_program(program), "3.0\n" + 6 * row + "2\n" + row)

    def test_the_gpu_is_a_clear_error_after_a_fork(self):
        self.only_on("cuda")
        program = """
            x = vj.asarray([1.0, 2])
            pending, held = (x * 2).sum(), [x + 1, x[:, None] @ x[None]]
            vj.eval(held)
            def child():
                assert not vj.has_cuda()
                for f in (pending.item, x.numpy, lambda: vj.asarray([1]), vj.ones(2).sum().item):
                    assert "forked" in fails(vj.DeviceError, f)
                held.clear()
                vj.synchronize()
                with vj.profile():
                    print(vj.ones(4, device="cpu").sum().item())
            in_a_fork(child)
            print(pending.item(), held[0].tolist())
        """
        self.assertEqual(self.run_program(program), "4.0\n6.0 [2.0, 3.0]\n")

    def test_ctrl_c_in_a_long_kernel(self):
        """The first is minutes of work, so the program would time out."""
        self.only_on("cpu")
        program = """
            def total(n):
                i = vj.arange(n)
                return vj.sin((i[:, None] ^ i).astype("float64")).max(1)
            vj.explain(total(2**20)).compile()
            interrupted(total(2**20).numpy)
            y = total(2**14)
            vj.explain(y).compile()
            interrupted(y.numpy, lambda: time.sleep(0.05))
            assert np.allclose(y.numpy(), np.sin(np.arange(2**14)).max(), 1e-12, 0)
        """
        self.run_program(program)

    def test_ctrl_c_between_kernels_and_while_waiting(self):
        program = """
            n = 8192 if vj.flags.device.type == "cuda" else 1024
            shift = vj.asarray(np.roll(np.eye(n, dtype=np.float32), 1, 1))
            def power(count):
                y = shift
                for _ in range(count):
                    y = y @ shift
                return y[0].argmax()
            assert power(1).item() == 2
            y, before = power(100), vj.stats()["launches"]
            def under_way():
                while vj.stats()["launches"] < before + 2:
                    time.sleep(0.001)
                time.sleep(0.2 if vj.flags.device.type == "cuda" else 0)  # until all are queued
            interrupted(y.item, under_way)
            print(y.item())
        """
        self.assertEqual(self.run_program(program), "101\n")

    def test_ctrl_c_while_compiling(self):
        self.only_on("cpu")
        folder = self.temporary_folder()
        once = f"[ -e {folder}/id ] || {{ echo $$ >{folder}/id; sleep 900; }}"
        compiler = script(folder / "c++", f'case "$*" in *-shared*) {once};; esac\nexec c++ "$@"')
        program = f"""
            def compiling():
                while not os.path.exists("{folder}/id") or not open("{folder}/id").read():
                    time.sleep(0.01)
            y = vj.ones(3).sum()
            interrupted(y.item, compiling)
            print(y.item())
        """
        variables = {"VARJIT_CXX": compiler, "VARJIT_CACHE_DIR": folder / "cache", "TMPDIR": folder}
        self.assertEqual(self.run_program(program, **variables), "3.0\n")
        self.assertRaises(ProcessLookupError, os.kill, int((folder / "id").read_text()), 0)
        self.assertEqual({path.name for path in folder.iterdir()}, {"c++", "cache", "id"})

    def test_exit_with_live_vars(self):
        program = """
            x = vj.ones((512, 512), requires_grad=True)
            step = vj.jit(lambda y: vj.tanh(y @ x))
            cycle = [x, step(x), vj.grad(step(x).sum(), x), x.detach().__dlpack__()]
            cycle.append(cycle)
            sys.kept = vj.explain(cycle[:3]), vj.profile().__enter__(), x + 1
            vj.eval(cycle[:3])
            import atexit
            atexit.register(lambda: print(x.sum().item()))
        """
        self.assertEqual(self.run_program(program), "262144.0\n")

    def test_exit_while_daemon_threads_run_and_compile(self):
        program = """
            x = vj.ones(2**20)
            vj.eval(x)
            print((x + 1).numpy()[0])
            def run():
                while True:
                    vj.eval(x + 1)
                    vj.synchronize()
            def compile():
                y = x
                while True:
                    y = vj.sin(y)
                    vj.explain(y).compile()
            for work in (run, compile):
                threading.Thread(target=work, daemon=True).start()
            time.sleep(0.1)
        """
        self.assertEqual(
            self.run_program(program, VARJIT_CACHE_DIR=self.temporary_folder()), "2.0\n"
        )

    def test_a_graph_that_ran_out_of_memory_can_be_evaluated_again(self):
        """The CPU's memory is limited by the system, and the GPU's by what else holds it."""
        program = """
            import resource
            size = 2**26
            def result():
                first = vj.arange(size, dtype="int32").cumsum(dtype="int32")
                return first, (first[::-1] - first[::-1]).cumsum(dtype="int32")
            vj.eval(result())
            y, hogs = result(), []
            if vj.flags.device.type == "cpu":
                used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
                resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
            def fill():
                while True:
                    hogs.append(vj.empty(size, "int32"))
                    vj.eval(hogs[-1])
            assert f"{4 * size} bytes" in fails(MemoryError, fill)
            del hogs[-2:]
            fails(MemoryError, lambda: vj.eval(y))
            hogs.clear()
            print(y[0][1000].item(), y[1].max().item())
        """
        if self.device == "cuda" and os.environ.get("PYTEST_XDIST_WORKER"):
            self.skipTest("it fills the GPU, so it must run alone")
        self.assertEqual(self.run_program(program), "500500 0\n")

    def test_an_array_larger_than_the_device(self):
        x = vj.asarray([1.0, 2])
        total = x.sum()
        huge = total + vj.zeros(2**40)
        for _ in range(2):
            self.assertRaisesRegex(MemoryError, str(2**42), vj.eval, huge, x + 1)
        self.assert_equal(huge[:2] + total, [6, 6])

    def test_a_compiler_that_is_missing_or_fails(self):
        self.only_on("cpu")
        folder = self.temporary_folder()
        program = f"""
            y = vj.ones(3).sum()
            assert "install one or set VARJIT_CXX" in fails(vj.CompileError, y.item)
            os.rename("{folder}/later", "{folder}/c++")
            faults = {{
                "echo out of luck; exit 1": "out of luck",
                "kill -KILL $$": "ended by signal 9",
                "exit 0": "did not compile",
                "echo rubbish >$output; exit 0": "wrote no shared library",
            }}
            for os.environ["FAULT"], message in faults.items():
                assert message in fails(vj.CompileError, y.item), message
            os.environ["FAULT"] = r"printf '\\177ELF' >$output; exit 0"
            fails(vj.DeviceError, y.item)
            assert not vj.cache.entries()
            del os.environ["FAULT"]
            print(y.item())
        """
        output = 'for word; do [ "$last" = -o ] && output=$word; last=$word; done'
        script(folder / "later", f'{output}\n[ "$output" ] && eval "$FAULT"\nexec c++ "$@"')
        variables = {"VARJIT_CXX": folder / "c++", "VARJIT_CACHE_DIR": folder / "cache"}
        self.assertEqual(self.run_program(program, **variables), "3.0\n")

    def test_nvrtc_missing_or_failing(self):
        self.only_on("cuda")
        program = """
            import varjit._libraries as libraries
            found, libraries.locate = libraries.locate, lambda name: open("/no/such/toolkit")
            x = vj.ones(3)
            y = x.sum()
            assert "cannot find nvrtc" in fails(vj.DeviceError, y.item)
            libraries.locate = found
            bad = vj.code({"x": x}, {"z": x}, cuda="nonsense")
            assert "nonsense" in fails(vj.CompileError, lambda: vj.eval(y, bad))
            print(y.item())
        """
        self.assertEqual(self.run_program(program), "3.0\n")
