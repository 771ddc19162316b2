"""docs/architecture.md shows what its softmax compiles to, and names files that exist."""

import re
import textwrap
import unittest

import numpy as np

import varjit as vj
from tests.support import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text()


class ArchitecturePage(unittest.TestCase):
    def test_the_softmax(self):
        code, graph, ir, schedule, source, *_ = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
        exec(code, names := {"np": np, "vj": vj})
        kernel = names["kernel"]
        self.assertEqual((names["plan"].ir, kernel.ir), (graph, ir))
        for line in schedule.splitlines():
            self.assertIn(line, repr(kernel.schedule))
        self.assertIn(textwrap.indent(source, "    "), kernel.source)

    def test_its_paths_exist(self):
        for path in re.findall(r"`((?:src|ops|python|tests|codegen_templates)/[\w./]+)`", PAGE):
            self.assertTrue((ROOT / path).exists(), path)
