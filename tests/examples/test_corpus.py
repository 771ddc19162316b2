"""The benchmarks' everyday programs, shrunk, against NumPy in float64."""

import sys
import unittest

import numpy as np

import varjit as vj
from tests.support import ROOT, DeviceTest, evaluate, python, wide

sys.path.append(str(ROOT / "benchmarks"))
from corpus import PROGRAMS, dialects, pending
from corpus.program import Kind

ELEMENTS = {"cpu": 10_000, "cuda": 1_000_000}  # about, in all of a program's inputs
STEP = 1e-7  # of the central differences


def reference(program, inputs):
    """The results without gradients. An update changes only a copy."""
    copies = [x.copy() if x.dtype.kind in "iu" else wide(x) for x in inputs]
    out = program.forward(dialects.for_numpy("float64"), *copies)
    return [wide(x) for x in (out if isinstance(out, tuple) else [out])]


class Corpus(DeviceTest):
    def check(self, program):
        scale = ELEMENTS[self.device] / sum(x.size for x in program.inputs())
        inputs = [x.draw(self.rng) for x in program.inputs(scale)]
        results = program.spelt(dialects.for_varjit())(*map(vj.asarray, inputs))
        evaluate(*results)
        if program.gradients:
            *inputs, seed = inputs
            self.assertEqual((results[0].shape, results[0].dtype), (seed.shape, seed.dtype))
            for index, gradient in enumerate(results[1:]):
                self.check_gradient(program, inputs, wide(seed), index, gradient)
            results = results[:1]
        before = wide(inputs[0]) if program.kind is Kind.UPDATE else 0
        for result, exact in zip(results, reference(program, inputs), strict=True):
            error = np.linalg.norm(wide(self.read(result, exact)) - exact)
            size = np.linalg.norm(exact - before)
            self.assertLess(error, program.tolerance(result.dtype.name) * size)

    def check_gradient(self, program, inputs, seed, index, gradient):
        """Along a random direction, the slope and its error are about the norms of the whole."""
        x, actual = wide(inputs[index]), wide(self.read(gradient, inputs[index]))
        direction = self.rng.standard_normal(x.shape)
        ahead, behind = (
            reference(program, [*inputs[:index], x + step * direction, *inputs[index + 1 :]])[0]
            for step in (STEP, -STEP)
        )
        slope = np.sum(seed * (ahead - behind)) / (2 * STEP)
        allowed = program.tolerance(gradient.dtype.name) * np.linalg.norm(actual)
        self.assertLess(abs(np.sum(actual * direction) - slope), allowed, f"gradient {index}")


def program_test(program):
    return lambda self: self.check(program)


for name, program in PROGRAMS.items():
    setattr(Corpus, f"test_{name}", program_test(program))


class Tools(unittest.TestCase):
    def test_a_plan_for_a_gpu_needs_none(self):
        plan = vj.explain(dict(pending())["pixel_shuffle"](), target="sm_90")
        moved = 2 * 2 * PROGRAMS["pixel_shuffle"].inputs()[0].size
        self.assertEqual(sum(kernel.bytes for kernel in plan.kernels), moved)

    def test_the_runner_compares_with_numpy(self):
        arguments = [ROOT / "benchmarks/everyday.py", "--cpu", "--only", "^cache_write$"]
        printed = python(arguments).stdout
        self.assertRegex(printed, r"\| cache_write \|.*\d \|")
        self.assertIn("Failed or wrong: none", printed)
