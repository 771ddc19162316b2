"""vj.profile: its totals, its trace, its NVTX ranges, and `varjit run`."""

import itertools
import json
import threading
import time

import numpy as np

import varjit as vj
from tests.support import DeviceTest, has_nvrtc, python, shim
from varjit._libraries import locate

SCRIPT = """\
import sys
import varjit as vj
from neighbour import SIZE
print(__name__, sys.argv[1:])
print(vj.arange(SIZE).sum().item())
exec(compile(sys.argv[-1], "last", "exec"))
"""


class Profile(DeviceTest):
    def setUp(self):
        super().setUp()
        self.x = vj.asarray(self.normal(512, 512))

    def test_totals(self):
        x = self.x
        with vj.profile() as profile:
            for _ in range(3):
                vj.eval(vj.exp(x).sum(1))
            vj.eval(vj.exp(x).sum(1))
            product = x @ x
            vj.eval(product)
        vj.eval(x + 1)
        gemm, sums = sorted(profile.kernels, key=lambda kernel: kernel.calls)
        self.assertEqual((sums.calls, sums.ops, sums.bytes), (4, ("exp", "sum"), 4 * 513 * 512 * 4))
        self.assertEqual(
            (gemm.calls, gemm.name, gemm.key, gemm.device), (1, "gemm", None, x.device)
        )
        self.assertAlmostEqual(sums.bytes_per_second * sums.seconds / sums.bytes, 1)
        self.assertGreater(sums.copy_share, 0)
        self.assertEqual(vj.cache.show(sums.key), sums.source)
        self.assertEqual([line.file for line in sums.lines], [__file__] * 2)
        self.assertEqual([each.calls for each in profile.evaluations], [3, 1, 1])
        self.assertEqual(profile.evaluations[2].line.number, gemm.lines[0].number + 1)
        self.assertRegex(
            str(profile), rf"2 kernels ran 5 times(?s:.*)\n{sums.name} +4 .*% +{sums.key[:8]}"
        )
        self.assertEqual((gemm.flops, sums.flops), (2 * 512**3, 0))
        self.assertRegex(str(profile), r"of copy +TFLOP/s(?s:.*)\ngemm .*% +[\d.]+ ")
        self.assertIn("and 1 more", profile.table(1))
        self.assertFalse(vj.flags.lines)
        self.assert_close(product, self.x.numpy().astype(float) @ self.x.numpy(), atol=1e-3)

    def test_device_time_leaves_out_the_hosts(self):
        vj.eval(self.x + 1)
        start = time.perf_counter()
        with vj.profile() as profile:
            for _ in range(2):
                vj.eval(self.x + 1)
                time.sleep(0.1)
        self.assertGreater(profile.seconds, 0)
        self.assertLess(profile.seconds, time.perf_counter() - start - 0.1)

    def test_every_launch_is_counted_also_of_a_plan_that_was_a_cuda_graph(self):
        @vj.jit
        def step(y):
            for _ in range(5):
                y = vj.tanh(y @ y).cumsum(0)
            return y

        x = self.x[:64, :64].copy()
        results = [step(x).numpy() for _ in range(10)]
        launches = vj.stats()["launches"]
        with vj.profile(lines=False) as profile:
            results += [step(x).numpy() for _ in range(30)]
        self.assertEqual(sum(k.calls for k in profile.kernels), vj.stats()["launches"] - launches)
        self.assertEqual({kernel.lines for kernel in profile.kernels}, {()})
        np.testing.assert_array_equal([*results, step(x).numpy()], [results[0]] * 41)

    def test_nesting_threads_errors_and_entering_again(self):
        def work():
            vj.eval(self.x + 1)

        with self.assertRaises(KeyError), vj.profile() as outer:
            work()
            with vj.profile() as inner:
                (thread := threading.Thread(target=work)).start()
                thread.join()
            self.assertRaisesRegex(RuntimeError, "has ended", lambda: outer.kernels)
            self.assertRaisesRegex(RuntimeError, "already", outer.__enter__)
            raise KeyError
        self.assertEqual([p.kernels[0].calls for p in (outer, inner)], [2, 1])
        with inner:
            work()
        self.assertEqual([p.kernels[0].calls for p in (outer, inner)], [2, 2])

    def test_profiles_may_end_in_any_order(self):
        first, second = vj.profile().__enter__(), vj.profile().__enter__()
        first.__exit__()
        self.assertTrue(vj.flags.lines)
        second.__exit__()
        self.assertFalse(vj.flags.lines)

    def test_waiting_for_the_gil_is_not_a_kernels_time(self):
        program = """if True:
            import sys, threading, varjit as vj
            x = vj.ones(2**22)
            vj.eval(x), vj.eval(x + 1)
            sys.setswitchinterval(0.3)
            with vj.profile() as profile:
                threading.Thread(target=exec, args=["while True: pass"], daemon=True).start()
                vj.eval(x + 1)
            print(profile.seconds < 0.3, flush=True)
            import os; os._exit(0)
        """
        self.assertEqual(python(program, VARJIT_DEVICE=self.device).stdout, "True\n")

    def test_when_nothing_runs(self):
        with vj.profile() as profile:
            self.x + 1
        self.assertEqual((profile.kernels, profile.seconds), ([], 0))
        self.assertIn("Vars are lazy", str(profile))
        self.assertIn("Vars are lazy", profile.html())

    def test_the_trace(self):
        with vj.profile() as profile:
            for _ in range(100):
                vj.eval(vj.exp(self.x).cumsum(0).sum(1))
        profile.save_trace(path := self.temporary_folder() / "trace.json")
        events = json.loads(path.read_text())["traceEvents"]
        names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
        self.assertEqual(set(names.values()), {"host", str(self.x.device)})
        host, launches = (
            [e for e in events if e.get("cat") == c] for c in ("evaluation", "kernel")
        )
        self.assertEqual(len(host), 100)
        self.assertRegex(host[0]["name"], r"evaluate test_profile.py:\d+")
        for kernel in profile.kernels:
            spans = [event["dur"] for event in launches if event["name"] == kernel.name]
            self.assertAlmostEqual(sum(spans), kernel.seconds * 1e6, delta=0.1)
        for first, second in itertools.pairwise(launches):
            self.assertLessEqual(first["ts"] + first["dur"], second["ts"] + 0.002)

    def test_nvtx_ranges(self):
        if not has_nvrtc():
            self.skipTest("no CUDA toolkit")
        headers = [f"-I{folder}" for folder in locate("include").splitlines()]
        listener = shim("nvtx_listener", self.temporary_folder(), *headers)
        program = "import varjit as vj; x = vj.asarray([1, 2]); vj.eval(x + 1)\n"
        program += "with vj.profile(): vj.eval(x + 1)"
        done = python(program, NVTX_INJECTION64_PATH=listener, VARJIT_DEVICE=self.device)
        expected = ["push varjit <string>:2", "push pointwise_add", "pop", "pop"]
        self.assertEqual(done.stdout.splitlines(), expected)

    def run_script(self, *options, last="pass"):
        self.folder = folder = self.temporary_folder()
        (folder / "neighbour.py").write_text("SIZE = 5")
        (folder / "my script.py").write_text(SCRIPT)
        options = [option.format(folder) for option in options]
        words = ["-m", "varjit", "run", *options, folder / "my script.py", "--profile", last]
        return python(words, False, VARJIT_DEVICE=self.device)

    def test_the_run_command(self):
        self.assertEqual(self.run_script().stdout, "__main__ ['--profile', 'pass']\n10\n")
        done = self.run_script("--profile", "--trace", "{}/t.json", "--html", "{}/r.html")
        self.assertRegex(done.stdout, r"(?s)\n10\n1 kernel ran 1 time .* my script.py:5\n$")
        self.assertIn("traceEvents", json.loads((self.folder / "t.json").read_text()))
        self.assertIn("vj.arange(SIZE).sum()", (self.folder / "r.html").read_text())

    def test_a_script_may_fork_and_leave_work_to_threads(self):
        last = """if True:
            import os, pickle, threading
            class Own: pass
            def later():
                threading.main_thread().join()
                print(type(pickle.loads(pickle.dumps(Own()))), vj.arange(3).sum().item())
            sys.stdout.flush()
            os.wait() if os.fork() else sys.exit()
            threading.Thread(target=later).start()
        """
        text = self.run_script("--profile", last=last).stdout
        self.assertRegex(text, r"\n10\n<class '__main__.Own'> 3\n\d kernels? ran 2 times")
        self.assertEqual(text.count(" ran "), 1)

    def test_a_script_that_fails_keeps_its_status_and_its_profile(self):
        for last, status in (("sys.exit(3)", 3), ("raise KeyboardInterrupt", 130), ("int('x')", 1)):
            done = self.run_script("--profile", last=last)
            self.assertEqual(done.returncode, status)
            self.assertIn("1 kernel ran", done.stdout)
        self.assertRegex(done.stderr, r'^Traceback.*\n  File ".*my script.py", line 6')

    def test_a_report_that_cannot_be_written_is_refused_before_the_run(self):
        for path, message in (("{}/no/r.html", "cannot write"), ("{}/my script.py", "replace")):
            done = self.run_script("--html", path)
            self.assertEqual(
                (done.stdout, (self.folder / "my script.py").read_text()), ("", SCRIPT)
            )
            self.assertIn(message, done.stderr)
        self.assertIn("no script 'x.py'", python(["-m", "varjit", "run", "x.py"], False).stderr)
