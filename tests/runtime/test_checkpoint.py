"""vj.save, vj.load and the random state."""

import json
import math
import os
import re
import signal
from unittest import mock

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import varjit as vj
from tests.support import DATA, DeviceTest, bfloat16, python

ALL_DTYPES = {x for x in vars(vj).values() if isinstance(x, vj.DType)}
STORED = DATA / "version1.safetensors"


def sample():
    """What STORED holds."""
    return {
        "model": {"w": vj.asarray([[1, 2], [3, 4]], "bfloat16"), "z": vj.asarray(1j, "complex128")},
        "moments": [np.arange(3, dtype=np.int16), (np.float32(0.5), None)],
        "step": 2**70,
        7: {"rate": 0.1, "name": "é", "done": True},
    }


class Checkpoints(DeviceTest):
    def setUp(self):
        super().setUp()
        self.folder = self.temporary_folder()
        self.path = self.folder / "state.safetensors"

    def assert_same(self, got, expected):
        self.assertIs(type(got), type(expected))
        if isinstance(expected, dict):
            self.assert_same(list(got.items()), list(expected.items()))
        elif isinstance(expected, list | tuple):
            for pair in zip(got, expected, strict=True):
                self.assert_same(*pair)
        elif isinstance(expected, vj.Var | np.ndarray | np.generic):
            self.assertEqual((got.dtype, got.shape), (expected.dtype, expected.shape))
            self.assertEqual(np.asarray(got).tobytes(), np.asarray(expected).tobytes())
        else:
            self.assertEqual(repr(got), repr(expected))

    def assert_round_trip(self, state):
        vj.save(self.path, state)
        self.assert_same(vj.load(self.path), state)

    def assert_refused(self, data, pattern):
        self.path.write_bytes(data)
        with self.assertRaisesRegex(ValueError, f"load: {re.escape(str(self.path))} .*{pattern}"):
            vj.load(self.path)

    def test_every_dtype_and_layout(self):
        self.assertEqual(len(ALL_DTYPES), 17)
        for dtype in ALL_DTYPES:
            host = (self.rng.random((3, 4)) * 100).astype(dtype.dtype)
            hosts = [host, host.T, host[::-1, ::2], host[0, 0, ...], host[0, 0], host[:0]]
            x = vj.asarray(host)
            views = [x, x.T, x[::-1, ::2], x[0, 0], x[:0], x.broadcast_to((2, 3, 4))]
            with self.subTest(dtype):
                self.assert_round_trip({"vars": views, "hosts": hosts})

    def test_python_values_and_awkward_names(self):
        x = [vj.asarray([n]) for n in range(6)]
        self.assert_round_trip({})
        self.assert_round_trip(
            {
                "numbers": [0, -(2**100), True, 1.0, -0.0, 0.1, 5e-324, math.inf, math.nan],
                "others": ("", "\ud800\n\0", None, [], (), {}, ["var", "a.b", "int64"]),
                "a.b": x[0],
                "a": {"b": x[1], 1: x[2], "1": x[3]},
                "__metadata__": x[4],
                "": x[5],
            }
        )
        vj.save(self.path, {"x": np.arange(3, dtype=">i4")})
        self.assert_same(vj.load(self.path), {"x": np.arange(3, dtype=np.int32)})

    def test_files_are_plain_safetensors(self):
        arrays = {"a.bias": self.normal(3), "b/weight": self.normal(2, 3, dtype=bfloat16)}
        state = {name: vj.asarray(x) for name, x in arrays.items()}
        vj.save(self.path, state)
        self.assert_same(dict(sorted(load_file(self.path).items())), arrays)
        for metadata in (None, {"format": "pt"}):
            save_file(arrays, self.path, metadata)
            self.assert_same(vj.load(str(self.path)), state)
        self.assertEqual(vj.load(self.path)["a.bias"].device.type, self.device)
        self.assertEqual(vj.load(self.path, "cpu")["a.bias"].device.type, "cpu")

    def test_the_first_format_still_loads(self):
        self.assert_same(vj.load(STORED), sample())

    def test_a_newer_format_is_refused(self):
        with safe_open(STORED, "numpy") as file:
            entry = json.loads(file.metadata()["varjit"]) | {"varjit": 2}
        save_file(load_file(STORED), self.path, {"varjit": json.dumps(entry)})
        self.assert_refused(self.path.read_bytes(), "format version 2.*upgrade")

    def test_vars_are_evaluated_together(self):
        x = vj.asarray(self.normal(8))
        before = vj.stats()["launches"]
        vj.save(self.path, {"a": x + 1, "b": [x * 2]})
        self.assertEqual(vj.stats()["launches"] - before, 1)

    def test_no_damage_goes_unnoticed(self):
        data = STORED.read_bytes()
        for length in range(0, len(data), 7):
            self.assert_refused(data[:length], "cut short")
        for at in range(len(data)):
            flipped = bytes([data[at] ^ 1 << at % 8])
            self.assert_refused(data[:at] + flipped + data[at + 1 :], "(damaged|version)")
        self.assert_refused(data[:-1] + b"\xff", "'moments.0' does not match its checksum")
        self.assert_refused(b"PK\3\4" + bytes(100), "not a safetensors file")
        self.assert_refused(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")

    def test_bad_arguments(self):
        loop = []
        loop.append(loop)
        for state, error, pattern in (
            ([1], TypeError, "a path and a dict, got PosixPath and list"),
            ({"a": [{1}]}, TypeError, "'a.0', a set"),
            ({"a": np.array(["x"])}, TypeError, "'a', an array of <U1"),
            ({(1, 2): 0}, TypeError, "keys must be strings or ints"),
            ({"a": loop}, ValueError, "hold themselves"),
            ({"a": vj.ones(2)[vj.asarray([5])]}, IndexError, "5"),
        ):
            with self.subTest(pattern), self.assertRaisesRegex(error, pattern):
                vj.save(self.path, state)
        self.assertEqual(os.listdir(self.folder), [])
        with self.assertRaisesRegex(FileNotFoundError, "save: cannot write .*absent/x: No such"):
            vj.save(self.folder / "absent" / "x", {})
        self.assertRaisesRegex(OSError, "not a regular file", vj.save, self.folder, {})
        self.assertRaises(FileNotFoundError, vj.load, self.path)
        self.assertRaisesRegex(TypeError, "needs a path", vj.load, 0)
        self.assertRaisesRegex(ValueError, "tpu", vj.load, STORED, "tpu")

    def test_links_and_permissions_stay(self):
        (self.folder / "plain").touch()
        vj.save(self.path, {"n": 1})
        self.assertEqual(self.path.stat().st_mode, (self.folder / "plain").stat().st_mode)
        self.path.chmod(0o640)
        (self.folder / "link").symlink_to(self.path)
        vj.save(self.folder / "link", {"n": 2})
        self.assertEqual((vj.load(self.path), self.path.stat().st_mode & 0o777), ({"n": 2}, 0o640))

    def test_the_random_state_resumes(self):
        draw = vj.jit(lambda: vj.random.uniform(4))
        self.addCleanup(vj.random.set_state, vj.random.get_state())
        vj.random.seed(2**64 - 1)
        draw()
        vj.save(self.path, {"random": vj.random.get_state()})
        expected = [draw(), vj.random.uniform(4)]
        vj.random.seed(0)
        vj.random.set_state(vj.load(self.path)["random"])
        self.assert_same([draw(), vj.random.uniform(4)], expected)
        for bad in (3, {"seed": 1}, {"seed": -1, "draws": 0}, {"seed": 0, "draws": 2**64}):
            self.assertRaisesRegex(ValueError, "from get_state", vj.random.set_state, bad)
        self.assertRaises(vj.JitError, vj.jit(vj.random.get_state))


class FailedSaves(DeviceTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        self.path = self.temporary_folder() / "state"
        vj.save(self.path, {"n": 1})

    def save_past_a_size_limit(self, handler):
        code = f"""if True:
            import resource, signal, numpy, varjit as vj
            signal.signal(signal.SIGXFSZ, signal.{handler})
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
            vj.save({str(self.path)!r}, {{"x": numpy.ones(100_000)}})"""
        done = python(code, check=False)
        self.assertEqual(vj.load(self.path), {"n": 1})
        return done

    def test_an_error_leaves_the_old_file_and_no_other(self):
        done = self.save_past_a_size_limit("SIG_IGN")
        self.assertRegex(done.stderr, "OSError: save: cannot write .*state: .*too large")
        with mock.patch("os.fsync", side_effect=KeyboardInterrupt):
            self.assertRaises(KeyboardInterrupt, vj.save, self.path, {"n": 2})
        self.assertEqual(vj.load(self.path), {"n": 1})
        self.assertEqual(os.listdir(self.path.parent), ["state"])

    def test_a_kill_leaves_the_old_file(self):
        self.assertEqual(self.save_past_a_size_limit("SIG_DFL").returncode, -signal.SIGXFSZ)


class Shards(DeviceTest):
    def setUp(self):
        """As in the hub's cache, the files are links to another folder."""
        super().setUp()
        self.blobs, self.folder = self.temporary_folder(), self.temporary_folder()
        self.index = self.folder / "model.safetensors.index.json"
        self.names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
        parts = {"b": np.ones(2), "a": np.zeros(1)}, {"a": np.arange(3), "c": np.ones(1)}
        for name, arrays in zip(self.names, parts, strict=True):
            save_file(arrays, self.blobs / name)
            (self.folder / name).symlink_to(self.blobs / name)

    def write(self, **homes):
        self.index.write_text(json.dumps({"metadata": {}, "weight_map": homes}), "utf-8-sig")

    def test_the_index_or_its_folder_gives_every_array(self):
        self.write(a=self.names[1], b=self.names[0])
        for path in (self.index, self.folder, str(self.folder)):
            arrays = vj.load(path)
            self.assertEqual(list(arrays), ["a", "b", "c"])
            self.assert_equal(arrays["a"], np.arange(3))
            self.assertEqual(arrays["b"].device, self.device)

    def test_a_folder_with_one_file(self):
        self.assertRaisesRegex(FileNotFoundError, "has no model.safetensors", vj.load, self.folder)
        (self.folder / self.names[1]).unlink()
        self.assertRaisesRegex(FileNotFoundError, "it has model-00001", vj.load, self.folder)
        for name in ("adapter.safetensors", "model.safetensors"):
            (self.folder / next(iter(os.listdir(self.folder)))).rename(self.folder / name)
            self.assertEqual(list(vj.load(self.folder)), ["a", "b"])

    def test_a_bad_index(self):
        first, second = self.names
        for homes, error, message in (
            ({"a": str(self.blobs / first)}, ValueError, "no file inside its folder"),
            ({"a": f"../{self.blobs.name}/{first}"}, ValueError, "no file inside its folder"),
            ({"a": 1}, ValueError, "no file inside its folder"),
            ({"a": first, "b": "gone"}, FileNotFoundError, "'gone', which is not there"),
            ({"a": first, "b": second}, ValueError, "puts 'b' in .*, which lacks it"),
            ({"b": first, "c": second}, ValueError, "which of its files has 'a'"),
            ({}, ValueError, "has no weight_map"),
        ):
            self.write(**homes)
            self.assertRaisesRegex(error, message, vj.load, self.index)
        self.index.write_text("{")
        self.assertRaisesRegex(ValueError, "is not JSON", vj.load, self.folder)
