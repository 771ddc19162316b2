"""Imports and includes point one way."""

import ast
import graphlib
import re
import unittest

from tests.support import ROOT

# From the bottom up. A folder may include from its own layer and those below, with no circle.
LAYERS = [
    {"common"},  # of codegen_templates: the sizes that kernels share with the host
    {"base"},
    {"backend", "cache"},
    {"graph"},
    {"autodiff", "simplify", "ir"},
    {"schedule"},
    {"codegen"},
    {"runtime"},
    {"jit", "debug"},
    {"ops"},
    {"bindings"},
]


def imports(package):
    """For each module of a package, those of it that it imports, also inside functions."""
    paths = {}
    for path in package.rglob("*.py"):
        parts = path.relative_to(package.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    known = {*paths, f"{package.name}._core"}  # the extension is no file of Python
    found = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names} & known
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names = {f"{node.module}.{alias.name}" for alias in node.names}
                found[module] |= {name if name in known else node.module for name in names} & known
    return found


def includes():
    """Each C++ file and its folder, with each folder that it includes from."""
    for folder in (*(ROOT / "src").iterdir(), ROOT / "ops", ROOT / "python" / "bindings"):
        for path in (*folder.rglob("*.h"), *folder.rglob("*.cpp")):
            for other in re.findall(r'^#include "(\w+)/', path.read_text(), re.M):
                if other != folder.name:
                    yield path.relative_to(ROOT), folder.name, other


class Layering(unittest.TestCase):
    def assert_no_circle(self, graph):
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            self.fail(" uses ".join(reversed(error.args[1])))

    def test_the_package_has_no_circle_of_imports(self):
        graph = imports(ROOT / "python" / "varjit")
        self.assertIn("varjit._debug.report", graph["varjit._debug.profile"])
        # jt.Var has the Jittor layer's functions as its methods, and they name it as their type.
        self.assert_no_circle({name: used - {"varjit.jittor"} for name, used in graph.items()})

    def test_tests_import_only_from_support(self):
        graph = imports(ROOT / "tests")
        self.assertEqual(graph["tests.core.test_layering"], {"tests.support"})
        pairs = [(module, other) for module, others in graph.items() for other in others]
        self.assertEqual([pair for pair in pairs if not pair[1].startswith("tests.support")], [])

    def test_includes_point_down(self):
        height = {folder: n for n, layer in enumerate(LAYERS) for folder in layer}
        graph, upward = {folder: set() for folder in height}, []
        for path, folder, other in includes():
            graph[folder].add(other)
            if height[other] > height[folder]:
                upward.append(f"{path} includes from {other}")
        self.assertEqual(upward, [])
        self.assertIn("base", graph["graph"])
        self.assert_no_circle(graph)
