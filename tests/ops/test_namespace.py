"""Every public name has a type and says what it does."""

import inspect
import re
import unittest
from pathlib import Path

import varjit as vj
from tests.support import ROOT, python

DOCS = ROOT / "docs"


def public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


class Namespace(unittest.TestCase):
    def test_the_stubs_name_what_the_extension_has(self):
        stubs = Path(vj.__file__).with_name("_core.pyi").read_text()
        functions, methods = (
            re.findall(rf"^{indent}(?:def |class )?(\w+)[(:]", stubs, re.M)
            for indent in ("", "    ")
        )
        for owner, declared in ((vj._core, functions), (vj.Var, methods)):
            names = {name for name in dir(owner) if not name.startswith(("__", "_pybind"))}
            self.assertEqual(names - set(declared), set())

    def test_each_function_has_a_docstring(self):
        for owner in (vj, vj.Var, vj.random, vj.cache):
            for name, f in public(owner).items():
                own = getattr(f, "__module__", None) or "varjit"
                if (inspect.isroutine(f) or isinstance(f, property)) and own.startswith("varjit"):
                    with self.subTest(name):
                        # pybind11 puts the signature first.
                        self.assertTrue(re.sub(r"^\w+\(.*\) -> .*", "", f.__doc__ or "").strip())

    def test_the_manual_names_each_function(self):
        manual = set(re.findall(r"\w+", "".join(page.read_text() for page in DOCS.glob("*.md"))))
        names = {name for name, f in public(vj).items() if inspect.isroutine(f)}
        self.assertEqual(names - manual, set())

    def test_importing_leaves_out_what_few_programs_need(self):
        loaded = set(python("import sys, varjit; print(*sys.modules)").stdout.split())
        late = {"safetensors", "mpi4py", "varjit.nn", "varjit.optim", "varjit.distributed"}
        late |= {"varjit._jit.dispatch"}
        self.assertEqual(loaded & late, set())
        self.assertFalse(hasattr(vj, "no_such_name"))
