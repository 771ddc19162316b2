"""A message is short, evaluates nothing, and sends a terminal no commands."""

import inspect
import json
import unittest

import numpy as np

import varjit as vj
from tests.support import DeviceTest, python
from tests.support.namespace import functions

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b\r"


class WrongCalls(unittest.TestCase):
    def setUp(self):
        self.x = vj.ones((30, 30), device="cpu") * 0.123456
        launches = vj.stats()["launches"]
        self.addCleanup(lambda: self.assertEqual(vj.stats()["launches"], launches))

    def message(self, f, *args, **kwargs):
        with self.assertRaises(TypeError) as caught:
            f(*args, **kwargs)
        self.assertLess(len(str(caught.exception)), 400)
        return str(caught.exception)

    def test_the_message_has_the_signature(self):
        self.assertEqual(
            self.message(self.x.sum, dim=1),
            "sum: takes (self, axis=None, keepdims=False, *, out=None, dtype=None), "
            "got (Var, dim=int)",
        )
        text = self.message(setattr, self.x, "requires_grad", self.x.shape)
        self.assertRegex(text, r"^requires_grad: takes .*bool.*, got \(Var, tuple\)")
        self.assertIn("shape", self.message(vj.random.uniform, 0, 1, (3,)))

    def test_every_bound_function_and_method(self):
        classes = [kind for kind in vars(vj._core).values() if isinstance(kind, type)]
        count = 0
        for owner in (vj._core, *classes):
            for name in vars(owner).keys() - {"__new__", "_pybind11_conduit_v1_", "eval"}:
                if inspect.isbuiltin(f := getattr(owner, name)):
                    with self.subTest(name):
                        count += 1
                        self.message(f, *[self.x] * 99, **{"no such " * 99: self.x})
        self.assertGreater(count, 300)

    def test_operators_may_still_decline(self):
        self.assertIs(self.x.__matmul__("a"), NotImplemented)
        self.assertIs(self.x.__rmatmul__("a"), NotImplemented)

    def test_an_array_or_a_long_text_in_the_place_of_an_option(self):
        options = "dtype device mode side indexing axis axes target shape".split()
        count = 0
        for name, f in functions().items():
            parameters = inspect.signature(f).parameters.values()
            names = [p.name for p in parameters if p.kind != p.POSITIONAL_ONLY]
            needed = [p.name for p in parameters if p.default is p.empty and p.kind < 2]
            for option in set(options) & set(names) - set(needed):
                arguments = [self.x if n[0] in "xyav" else 2 for n in needed]
                for value in (self.x, "x" * 9999, [0.5] * 9999):
                    with self.subTest(name, option=option, value=type(value)):
                        with self.assertRaises((TypeError, ValueError, IndexError)) as caught:
                            f(*arguments, **{option: value})
                        self.assertLess(len(str(caught.exception)), 400)
                        count += 1
        self.assertGreater(count, 300)


class Terminal(DeviceTest):
    def assert_shown(self, text):
        self.assertIn(r"\x1b", text)
        self.assertNotRegex(text, r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

    def test_the_cache_command_the_log_and_compile_errors(self):
        folder = self.temporary_folder()
        script = folder / "a\x1b[2Jb.py"
        comment = f"/* {ESCAPES} */"
        script.write_text(f"""if True:
            import sys, varjit as vj
            def run(body):
                x = vj.asarray([1.0])
                return vj.code({{"x": x}}, {{"z": x}}, **{{{self.device!r}: body}})
            print(vj.explain(run({comment!r})))
            vj.eval(run({comment!r}))
            try:
                vj.eval(run({"#error " + ESCAPES[:-1]!r}))
            except vj.CompileError as error:
                sys.stderr.write(f"caught {{error}}")""")
        variables = {"VARJIT_CACHE_DIR": folder / "cache\x1b", "VARJIT_DEVICE": self.device}

        def command(*words, **more):
            return python(["-m", "varjit", *words], **variables, **more)

        done = command("run", "--profile", script, VARJIT_LOG=1, VARJIT_LINES=1)
        for text in (done.stdout, done.stderr):
            self.assert_shown(text)
        self.assertIn("caught", done.stderr)
        entries = json.loads(command("cache", "list", "--json").stdout)
        key = next(entry["key"] for entry in entries if "code" in entry["name"])
        self.assert_shown(command("cache", "show", key).stdout)
        self.assertIn(ESCAPES, json.loads(command("cache", "show", key, "--json").stdout)["source"])

    def test_errors_that_quote_their_input(self):
        folder = self.temporary_folder()
        (folder / ESCAPES).write_bytes(b"no checkpoint")
        for f in (
            lambda: vj.ones(2, device=ESCAPES),
            lambda: vj.ones(2).sum(**{ESCAPES: 1}),
            lambda: vj.save(folder / "a", {ESCAPES: np.array(["a"])}),
            lambda: vj.save(folder / ESCAPES / "a", {}),
            lambda: vj.load(folder / ESCAPES),
        ):
            with self.assertRaises((TypeError, ValueError, OSError)) as caught:
                f()
            self.assert_shown(str(caught.exception))
