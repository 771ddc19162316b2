"""The kernel cache and the command, from new processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import DeviceTest, python

PROGRAM = """
import json, varjit as vj
assert (vj.asarray([1.0, 2, 3]) * 2).sum().item() == 12
print(json.dumps(vj.stats()))
"""


class Cache(DeviceTest):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()), "my kernels; $(x) é")
        self.variables = {"VARJIT_CACHE_DIR": str(self.folder), "VARJIT_DEVICE": self.device}

    def run_program(self, **variables):
        stats = json.loads(python(PROGRAM, **(self.variables | variables)).stdout)
        return stats["compiles"], stats["disk_hits"]

    def command(self, *words, check=True):
        return python(["-m", "varjit", *words], check, **self.variables)

    def test_a_damaged_entry_is_compiled_again(self):
        self.assertEqual(self.run_program(), (1, 0))
        (entry,) = self.folder.iterdir()
        whole = entry.read_bytes()
        for damaged in (whole[: len(whole) // 2], whole[:-1] + bytes([whole[-1] ^ 1]), b""):
            entry.write_bytes(damaged)
            self.assertEqual(self.run_program(), (1, 0))
        self.assertEqual(self.run_program(), (0, 1))

    def test_many_processes_on_one_empty_cache(self):
        with ThreadPoolExecutor(16) as pool:
            counts = list(pool.map(lambda _: sum(self.run_program()), range(16)))
        self.assertEqual(counts, [1] * 16)
        self.assertEqual(len(list(self.folder.iterdir())), 1)

    def test_a_process_killed_while_it_compiles(self):
        program = "import varjit as vj; vj.zeros(1); print(flush=True)" + PROGRAM
        command, variables = [sys.executable, "-c", program], os.environ | self.variables
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as victim:
            victim.stdout.readline()
            time.sleep(0.03)
            victim.kill()
        self.assertEqual(sum(self.run_program()), 1)

    def test_an_unwritable_cache_costs_only_time(self):
        self.folder.write_text("a file in the folder's place")
        self.assertEqual(self.run_program(), (1, 0))

    def test_the_size_limit(self):
        self.run_program()
        (first,) = self.folder.iterdir()
        limit = first.stat().st_size * 3 // 2
        python(PROGRAM.replace("* 2", "+ 2"), **self.variables, VARJIT_CACHE_SIZE=limit)
        self.assertFalse(first.exists())
        self.assertEqual(len(list(self.folder.iterdir())), 1)

    def test_list_show_clear(self):
        self.run_program()
        (self.folder / "notes.txt").write_text("mine")
        _, row = self.command("cache", "list").stdout.splitlines()
        key, *_, name = row.split()
        self.assertIn(f"VJ_KERNEL({name},", self.command("cache", "show", key).stdout)
        self.assertIn("removed 1 ", self.command("cache", "clear").stdout)
        self.assertEqual([path.name for path in self.folder.iterdir()], ["notes.txt"])
        failed = self.command("cache", "show", key, check=False)
        self.assertEqual(failed.returncode, 1)
        self.assertIn(f"no keys start with '{key}'", failed.stderr)


class Environment(unittest.TestCase):
    def test_info_says_why_a_gpu_is_unusable(self):
        text = python(["-m", "varjit", "info"], CUDA_VISIBLE_DEVICES="").stdout
        self.assertRegex(text, r"default device +cpu\n")
        self.assertRegex(text, r"\ncuda +unusable: \w+")

    def test_import_loads_no_cuda(self):
        maps = python("import varjit; print(open('/proc/self/maps').read())").stdout
        self.assertNotRegex(maps, "libcuda|libnvrtc|libcublas")

    def test_a_missing_gpu_is_no_reason_to_use_the_cpu(self):
        failed = python(PROGRAM, False, VARJIT_DEVICE="cuda", CUDA_VISIBLE_DEVICES="")
        self.assertIn("DeviceError", failed.stderr)

    def test_bad_variables_are_named(self):
        for name in ("VARJIT_DEVICE", "VARJIT_FUSE", "VARJIT_CACHE_SIZE"):
            self.assertIn(
                f"ValueError: {name}", python("import varjit", False, **{name: "lots"}).stderr
            )

    def test_a_compile_error_carries_the_log(self):
        with tempfile.TemporaryDirectory() as folder:
            compiler = Path(folder, "c++")
            compiler.write_text(
                '#!/bin/sh\ncase "$*" in *-shared*) echo out of luck; exit 1;; esac\n'
            )
            compiler.chmod(0o755)
            failed = python(PROGRAM, False, VARJIT_CXX=compiler, VARJIT_DEVICE="cpu")
        self.assertRegex(failed.stderr, "(?s)CompileError.*out of luck")
