"""The kernel cache under faults, from new processes. Each must still give the right result."""

import hashlib
import json
import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import DeviceTest, has_nvrtc, python, script, shim

PROGRAM = """
import json, varjit as vj
assert (vj.asarray([1.0, 2, 3]) * 2).sum().item() == 12
print(json.dumps(vj.stats()))
"""
TWO_KERNELS = "import varjit as vj; assert (vj.asarray([1, 2]) + 1).tolist() == [2, 3]" + PROGRAM
ANOTHER = PROGRAM.replace("* 2", "+ 2")


class CacheFaults(DeviceTest):
    def setUp(self):
        super().setUp()
        self.home = self.temporary_folder()
        self.folder = self.home / "my kernels; $(x) é"
        self.variables = {"VARJIT_CACHE_DIR": str(self.folder), "VARJIT_DEVICE": self.device}

    def run_program(self, program=PROGRAM, warning=None, **variables):
        """Returns the numbers of kernels compiled and found."""
        done = python(program, **(self.variables | variables))
        if warning:
            self.assertRegex(done.stderr, rf"\Avarjit: [^\n]*{warning}[^\n]*\n\Z")
        else:
            self.assertEqual(done.stderr, "")
        stats = json.loads(done.stdout)
        return stats["compiles"], stats["disk_hits"]

    def first_entry(self):
        self.assertEqual(self.run_program(), (1, 0))
        (entry,) = self.folder.iterdir()
        return entry

    def test_a_damaged_entry_is_compiled_again(self):
        entry = self.first_entry()
        whole = entry.read_bytes()
        self.run_program(ANOTHER)
        (other,) = set(self.folder.iterdir()) - {entry}
        later = whole[64:].replace(b"2\0", b"9\0", 1)
        damages = {
            "truncated": whole[: len(whole) // 2],
            "altered": whole[:-1] + bytes([whole[-1] ^ 1]),
            "empty": b"",
            "foreign": b"\x89PNG\r\n" + bytes(range(256)),
            "another kernel's": other.read_bytes(),
            "of another format": hashlib.sha256(later).hexdigest().encode() + later,
        }
        for name, damaged in damages.items():
            with self.subTest(name):
                entry.write_bytes(damaged)
                self.assertEqual(self.run_program(), (1, 0))
        self.assertEqual(self.run_program(), (0, 1))

    def test_something_else_in_an_entrys_place(self):
        entry = self.first_entry()
        elsewhere = entry.rename(self.home / "elsewhere")
        before = elsewhere.read_bytes()
        for make in (lambda: entry.symlink_to(elsewhere), lambda: os.mkfifo(entry)):
            make()
            self.assertEqual(self.run_program(), (1, 0))
            entry.unlink()
        self.assertEqual(elsewhere.read_bytes(), before)
        entry.mkdir()
        self.assertEqual(self.run_program(warning="Is a directory"), (1, 0))

    def test_a_folder_that_cannot_be_written(self):
        library = shim("failing_disk", self.home)
        for fault, reason in (("read-only", "Read-only file system"), ("full", "No space left")):
            counts = self.run_program(TWO_KERNELS, reason, LD_PRELOAD=library, DISK_FAULT=fault)
            self.assertEqual(counts, (2, 0))
            self.assertEqual(list(self.folder.iterdir()), [])
        self.run_program()
        self.assertEqual(self.run_program(LD_PRELOAD=library, DISK_FAULT="read-only"), (0, 1))

    def test_a_file_in_the_folders_place(self):
        self.folder.write_text("mine")
        self.assertEqual(self.run_program(TWO_KERNELS, "Not a directory"), (2, 0))
        self.assertEqual(self.folder.read_text(), "mine")

    def test_a_folder_that_vanishes(self):
        vanish = "import shutil; shutil.rmtree(vj.cache.path()); assert not vj.cache.entries()\n"
        self.assertEqual(self.run_program(TWO_KERNELS.replace("\n", "\n" + vanish, 1)), (2, 0))
        self.assertEqual(self.run_program(), (0, 1))

    def test_many_processes_on_one_empty_cache(self):
        with ThreadPoolExecutor(16) as pool:
            counts = list(pool.map(lambda _: sum(self.run_program()), range(16)))
        self.assertEqual(counts, [1] * 16)
        self.assertEqual(len(list(self.folder.iterdir())), 1)

    def test_a_process_killed_while_it_compiles(self):
        program = "import varjit as vj; vj.zeros(1); print(flush=True)" + PROGRAM
        command = [sys.executable, "-c", program]
        variables = os.environ | self.variables | {"TMPDIR": str(self.home)}
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as victim:
            victim.stdout.readline()
            time.sleep(0.03)
            victim.kill()
        self.assertEqual(sum(self.run_program()), 1)

    def test_a_process_killed_while_it_writes(self):
        fault = {"LD_PRELOAD": shim("failing_disk", self.home), "DISK_FAULT": "killed"}
        killed = python(PROGRAM, False, **self.variables, **fault)
        self.assertEqual(killed.returncode, -signal.SIGKILL)
        (draft,) = self.folder.iterdir()
        self.assertGreater(draft.stat().st_size, 0)
        self.assertEqual(self.run_program(), (1, 0))
        python(["-m", "varjit", "cache", "prune"], **self.variables)
        self.assertFalse(draft.exists())
        self.assertEqual(self.run_program(), (0, 1))

    def test_the_size_limit(self):
        first = self.first_entry()
        limit = first.stat().st_size * 3 // 2
        self.run_program(ANOTHER, VARJIT_CACHE_SIZE=limit)
        self.assertFalse(first.exists())
        self.assertEqual(len(list(self.folder.iterdir())), 1)
        self.assertEqual(self.run_program(VARJIT_CACHE_SIZE=100), (1, 0))
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_the_size_limit_with_many_writers(self):
        limit = self.first_entry().stat().st_size * 5 // 2

        def write(name):
            program = f"import varjit as vj; vj.{name}(vj.asarray([0.5, 1])).sum().item()" + PROGRAM
            self.run_program(program, VARJIT_CACHE_SIZE=limit)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, ("sqrt", "abs", "floor", "square")))
        sizes = [entry.stat().st_size for entry in self.folder.iterdir()]
        self.assertIn(sum(sizes), range(1, limit + 1))

    def test_the_folder_is_private(self):
        self.run_program("import os; os.umask(0)" + PROGRAM)
        modes = [
            stat.S_IMODE(path.stat().st_mode) for path in (self.folder, *self.folder.iterdir())
        ]
        self.assertEqual(modes, [0o700, 0o600])

    def test_nothing_is_loaded_that_others_could_have_written(self):
        entry = self.first_entry()
        for mode in (0o770, 0o1777):
            self.folder.chmod(mode)
            self.assertEqual(self.run_program(TWO_KERNELS, "others can write to it"), (2, 0))
            self.assertEqual(list(self.folder.iterdir()), [entry])
        self.folder.chmod(0o755)
        entry.chmod(0o666)
        self.assertEqual(self.run_program(), (1, 0))
        self.assertEqual(self.run_program(), (0, 1))
        if os.geteuid() == 0:
            os.chown(self.folder, 12345, 12345)
            self.assertEqual(self.run_program(warning="belongs to another user"), (1, 0))

    def test_an_entry_for_another_gpu(self):
        if not has_nvrtc():
            self.skipTest("no CUDA toolkit")
        total = "(vj.asarray([1.0, 2, 3]) * 2).sum()"
        python(
            f"import varjit as vj; vj.explain({total}, target='sm_75').compile()", **self.variables
        )
        self.assertEqual(self.run_program(), (1, 0))

    def test_an_entry_of_another_compiler_or_processor(self):
        if self.device != "cpu":
            self.skipTest("NVRTC cannot be disguised")
        compiler = script(self.home / "c++", 'exec c++ $DISGUISE "$@"')
        self.assertEqual(self.run_program(VARJIT_CXX=compiler), (1, 0))
        for disguise in ("-w -U__GNUC_PATCHLEVEL__ -D__GNUC_PATCHLEVEL__=77", "-D__AVX1024F__"):
            reason = "since another compiler, or one for another processor"
            counts = self.run_program(
                PROGRAM, reason, VARJIT_CXX=compiler, DISGUISE=disguise, VARJIT_LOG=1
            )
            self.assertEqual(counts, (1, 0))
        self.assertEqual(self.run_program(VARJIT_CXX=compiler), (0, 1))
