"""Looking at the kernel cache: vj.cache, `varjit cache` and the log."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import signal
import sys
import tempfile
import time
import unittest
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import varjit as vj
from tests.support import has_nvrtc, python
from varjit.__main__ import main

DAY = 86400


@contextlib.contextmanager
def cache_in(folder):
    before = vj.cache.path(), vj._core._cache_capacity()
    vj._core._open_cache(folder, before[1])
    try:
        yield
    finally:
        vj._core._open_cache(*before)


def build(result, target="cpu"):
    plan = vj.explain(result, target=target)
    plan.compile()
    return plan.kernels[-1]


def ones(*shape, dtype="float32"):
    x = vj.ones(shape, dtype, device="cpu")
    vj.eval(x)
    return x


def command(*words):
    """Returns the exit status and the output."""
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["varjit", *words]),
        mock.patch.object(signal, "signal"),
        contextlib.redirect_stdout(output),
    ):
        try:
            main()
        except SystemExit as exit:
            return exit.code, output.getvalue()
    return 0, output.getvalue()


class Cache(unittest.TestCase):
    """On a cache of three kernels, last used 1, 2 and 3 days ago."""

    @classmethod
    def setUpClass(cls):
        cls.original = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.x = x = ones(100, 100)
        with cache_in(cls.original):
            cls.kernels = [build(y) for y in (vj.exp(x).sum(1), x.cumsum(1), x + 1)]
            keys = {entry.source: entry.key for entry in vj.cache.entries()}
        cls.keys = [keys[kernel.source] for kernel in cls.kernels]
        for days, key in enumerate(cls.keys, 1):
            os.utime(cls.original / f"{key}.kernel", (time.time() - days * DAY,) * 2)

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()), "é; $(x)")
        shutil.copytree(self.original, self.folder)
        self.files = [self.folder / f"{key}.kernel" for key in self.keys]
        self.enterContext(cache_in(self.folder))

    def listed(self, **options):
        return [self.keys.index(entry.key) for entry in vj.cache.entries(**options)]

    def test_an_entry(self):
        entry, kernel = vj.cache.entry(self.keys[0][:6]), self.kernels[0]
        self.assertEqual((entry.name, entry.ops), (kernel.name, ("exp", "sum")))
        self.assertEqual((entry.target, entry.registers, entry.outdated), ("cpu", None, False))
        self.assertEqual(entry.bytes, self.files[0].stat().st_size)
        self.assertGreater(entry.compile_seconds, 0)
        self.assertEqual((datetime.now(UTC) - entry.last_used).days, 1)
        self.assertEqual(vj.cache.show(entry.key), kernel.source)

    def test_loading_is_a_use_but_looking_is_not(self):
        vj.cache.verify(), vj.cache.show(self.keys[1])
        build(self.x + 1)
        self.assertEqual(self.listed(), [2, 0, 1])
        self.assertLess(datetime.now(UTC) - vj.cache.entries()[0].last_used, timedelta(hours=1))

    def test_filters_and_orders(self):
        self.assertEqual(self.listed(op="sum"), [0])
        self.assertEqual(self.listed(name="sum"), [0, 1])
        self.assertEqual(self.listed(name="r?w*exp", target="cpu"), [0])
        self.assertEqual(self.listed(target="sm_90"), [])
        self.assertEqual(
            self.listed(sort="name"), sorted(range(3), key=lambda n: self.kernels[n].name)
        )
        sizes = [entry.bytes for entry in vj.cache.entries(sort="size")]
        self.assertEqual(sizes, sorted((file.stat().st_size for file in self.files), reverse=True))
        self.assertRaisesRegex(ValueError, "one of 'used', 'name'", vj.cache.entries, sort="age")

    def test_a_key_must_name_one_entry(self):
        self.assertRaisesRegex(ValueError, "3 keys start with ''", vj.cache.show, "")
        self.assertRaisesRegex(ValueError, "no keys start with '../x'", vj.cache.show, "../x")
        self.assertRaisesRegex(ValueError, "form must be", vj.cache.show, self.keys[0], "cubin")

    def test_the_forms_of_a_cpu_kernel(self):
        self.assertIn(f"{self.kernels[2].name}:", vj.cache.show(self.keys[2], "ptx"))
        self.assertIn(f"<{self.kernels[2].name}", vj.cache.show(self.keys[2], "sass"))
        with mock.patch.dict(os.environ, PATH=""):
            self.assertRaisesRegex(vj.DeviceError, "objdump", vj.cache.show, self.keys[2], "sass")

    @unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
    def test_the_forms_and_resources_of_a_gpu_kernel(self):
        kernel = build(vj.softmax(ones(64, 4096)), "sm_90")
        (entry,) = vj.cache.entries(target="sm_90")
        self.assertIn(entry.registers, range(16, 256))
        self.assertIn(entry.shared_bytes, range(4, 1024))
        self.assertEqual(entry.spilled_bytes, 0)
        self.assertIn(f".entry {kernel.name}(", vj.cache.show(entry.key, "ptx"))
        self.assertRegex(vj.cache.show(entry.key, "sass"), r"(?s)LDG\.E.*MUFU\.EX2")

    @unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
    def test_spills_are_reported(self):
        crowded = """
            __shared__ float tile[1000];
            float held[150];
            #pragma unroll
            for (int i = 0; i < 150; ++i) held[i] = ((volatile float*)x.data)[i + threadIdx.x];
            tile[threadIdx.x] = held[0];
            __syncthreads();
            #pragma unroll
            for (int i = 0; i < 150; ++i) y[i * 1024 + threadIdx.x] = held[i] * tile[i];
        """
        y = vj.code(
            {"x": self.x}, {"y": ((150, 1024), "float32")}, cuda=crowded, cpu=";", block=1024
        )
        build(y, "sm_90")
        entry = vj.cache.entries(sort="spills")[0]
        self.assertEqual((entry.registers, entry.shared_bytes), (64, 4000))
        self.assertGreaterEqual(entry.spilled_bytes, (150 - 64) * 4)

    def test_stats(self):
        stats = vj.cache.stats()
        self.assertEqual((stats.path, stats.kernels, stats.targets), (self.folder, 3, {"cpu": 3}))
        self.assertEqual(stats.bytes, sum(file.stat().st_size for file in self.files))
        self.assertIsNone(stats.trouble)
        self.folder.chmod(0o777)
        self.assertIn("others can write", vj.cache.stats().trouble)
        for action in ("verify", "prune"):
            self.assertIn("chmod go-w", command("cache", action)[0])
        self.assertEqual(set(self.folder.iterdir()), set(self.files))

    def test_verify_and_prune(self):
        self.assertEqual(command("cache", "verify")[0], 0)
        self.files[0].write_bytes(self.files[0].read_bytes()[:-1])
        later = self.files[1].read_bytes()[64:].replace(b"2\0", b"9\0", 1)
        self.files[1].write_bytes(hashlib.sha256(later).hexdigest().encode() + later)
        draft = self.folder / f"{self.keys[2]}.kernel.123"
        draft.touch()
        expected = {
            self.files[0].name: "damaged",
            self.files[1].name: "outdated",
            draft.name: "unfinished",
        }
        self.assertEqual({problem.file: problem.kind for problem in vj.cache.verify()}, expected)
        status, text = command("cache", "verify", "--json")
        self.assertEqual(
            (status, {row["file"]: row["kind"] for row in json.loads(text)}), (1, expected)
        )
        self.assertEqual(vj.cache.prune(), 2)
        self.assertEqual(list(self.folder.iterdir()), self.files[2:])

    def test_prune_by_age_and_size(self):
        self.assertEqual((vj.cache.prune(days=2.5), self.listed()), (1, [0, 1]))
        size = str(self.files[0].stat().st_size)
        self.assertIn("removed 1 kernel from", command("cache", "prune", "--size", size)[1])
        self.assertEqual(self.listed(), [0])
        for options in ({"size": -1}, {"days": -1}, {"days": float("nan")}):
            self.assertRaisesRegex(ValueError, "0 or more", vj.cache.prune, **options)

    def test_only_varjits_files_are_removed(self):
        key = "0" * 64
        mine = ["notes.txt", "my.kernel", f"{key}.kernel.bak", f"{key}.txt", f"{key}0.kernel"]
        for name in mine:
            (self.folder / name).write_text("mine")
        (self.folder / f"{key}.kernel").mkdir()
        (self.folder / f"{'1' * 64}.kernel").symlink_to(self.folder / "notes.txt")
        others = set(self.folder.iterdir()) - set(self.files)
        self.assertEqual((vj.cache.verify(), vj.cache.prune()), ([], 0))
        self.assertEqual(json.loads(command("cache", "clear", "--json")[1]), {"removed": 3})
        self.assertEqual(set(self.folder.iterdir()), others)

    def test_an_absent_folder_is_empty_and_is_not_made(self):
        shutil.rmtree(self.folder)
        for action in ("list", "stats", "verify", "prune", "clear"):
            self.assertEqual(command("cache", action)[0], 0)
        self.assertFalse(self.folder.exists())

    def test_the_command(self):
        heading, row = command("cache", "list", "--op", "exp")[1].splitlines()
        self.assertEqual(heading.split()[:3], ["key", "target", "size"])
        self.assertRegex(
            row, rf"^{self.keys[0][:12]}  cpu .* 1 d ago +{self.kernels[0].name} +exp sum$"
        )
        rows = json.loads(command("cache", "list", "--json", "--limit", "2")[1])
        self.assertEqual([row["key"] for row in rows], self.keys[:2])
        self.assertEqual(
            datetime.fromisoformat(rows[0]["last_used"]), vj.cache.entries()[0].last_used
        )
        self.assertEqual(command("cache", "show", row[:8]), (0, self.kernels[0].source))
        shown = json.loads(command("cache", "show", "--json", row[:8])[1])
        self.assertEqual(shown, rows[0] | {"source": self.kernels[0].source})
        self.assertRegex(command("cache", "stats")[1], r"kernels +3 \(3 for cpu\)")
        self.assertEqual(
            json.loads(command("cache", "stats", "--json")[1])["path"], str(self.folder)
        )
        self.assertIn("no keys start with 'xyz'", command("cache", "show", "xyz")[0])

    def logged(self, result, target="cpu"):
        with vj.flag_scope(log=True), contextlib.redirect_stderr(io.StringIO()) as log:
            build(result, target)
        return log.getvalue()

    def test_the_log_says_why_a_kernel_is_compiled(self):
        x, doubles = self.x, ones(100, 100, dtype="float64")
        name, key = self.kernels[2].name, self.keys[2][:12]
        self.assertEqual(self.logged(x + 2), f"varjit: found {name} for cpu ({key}) in the cache\n")
        self.assertRegex(
            self.logged(x - 1),
            r"compiled \w+ for cpu \(\w+\) in [\d.]+ s, since .* no kernel of this name",
        )
        self.assertRegex(
            self.logged(doubles + 1),
            rf"other dtypes.* than {key}\n +was: .*f.*\n +now: .*(double|f64)",
        )
        self.files[2].write_bytes(b"")
        self.assertIn("since its entry is damaged", self.logged(x + 1))

    @unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
    def test_the_log_names_another_gpu_or_tiling(self):
        short, long = ones(4096, 128).sum(1), ones(64, 8192).sum(1)
        self.logged(short, "sm_80")
        self.assertIn("since the cache has it only for sm_80", self.logged(short, "sm_86"))
        self.assertIn("another schedule", self.logged(long, "sm_80"))


class Environment(unittest.TestCase):
    def test_info_says_why_a_gpu_is_unusable(self):
        text = python(["-m", "varjit", "info"], CUDA_VISIBLE_DEVICES="").stdout
        self.assertRegex(text, r"default device +cpu\n")
        self.assertRegex(text, r"\ncuda +unusable: \w+")

    def test_import_loads_no_cuda(self):
        maps = python("import varjit; print(open('/proc/self/maps').read())").stdout
        self.assertNotRegex(maps, "libcuda|libnvrtc|libcublas")

    def test_a_missing_gpu_is_no_reason_to_use_the_cpu(self):
        program = "import varjit as vj; print(vj.ones(3).sum())"
        failed = python(program, False, VARJIT_DEVICE="cuda", CUDA_VISIBLE_DEVICES="")
        self.assertIn("DeviceError", failed.stderr)

    def test_bad_variables_are_named(self):
        for name in ("VARJIT_DEVICE", "VARJIT_CHECK_NAN", "VARJIT_CACHE_SIZE"):
            self.assertIn(
                f"ValueError: {name}", python("import varjit", False, **{name: "lots"}).stderr
            )
