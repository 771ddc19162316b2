"""The language of index expressions. Nothing here compiles more than one kernel."""

import random
import re
import time
import unittest

import numpy as np

import varjit as vj
from tests.support import cases
from tests.support.expressions import expression

TOKENS = """i0 i1 i2 i99999999999999999999 xshape0 ystride1 XDIM @e0 @e1 @e7 @ e0p min max abs
    int std:: :: ( ( ) ) , ? : + - * / % << >> < <= == != & && | || ^ ~ ! 0 1 7 08 0x 0xff
    1.5 1e3 9223372036854775808 ; { } [ ] " ' \\ /* // # = {0} é ∞ \0 \ud800 true""".split()


class Parser(unittest.TestCase):
    def setUp(self):
        self.x = vj.asarray(np.arange(6), device="cpu")
        self.extras = [self.x, self.x.reshape(2, 3) > 1]

    def reindex(self, text):
        return self.x.reindex((4, 5), [text], extras=self.extras)

    def test_constant_expressions_have_the_values_of_c(self):
        rng = random.Random(0)
        for _ in range(cases(500)):
            text, value = expression(rng, 4, [])
            differs = f"({text}) != ({value({}) + 1} - 1)".replace(str(2**63), f"{2**63 - 1} + 1")
            self.assertEqual(self.x.reindex((), [f"({differs}) + 2"]).item(), 2, text)

    def test_fuzz(self):
        """Valid expressions with a few changes, and soups of tokens: a plan, or a clean error."""
        rng = random.Random(1)
        accepted = 0
        for _ in range(cases(6000)):
            valid = expression(rng, 3, ["i0", "i1", "xshape0"], [np.empty(6), np.empty((2, 3))])[0]
            tokens = re.findall(r"@?\w+|\S", valid) if rng.random() < 0.8 else []
            for _ in range(rng.randrange(3 if tokens else 12)):
                place = rng.randrange(len(tokens) + 1)
                tokens[place : place + rng.randrange(2)] = rng.choices(TOKENS, k=rng.randrange(2))
            text = rng.choice(["", "", " "]).join(tokens)
            try:
                y = self.reindex(text)
            except ValueError as error:
                found = re.fullmatch(
                    r"reindex: indexes\[0\], column (\d+): .+\n  [ -~]*\n  ( *)\^", str(error)
                )
                self.assertTrue(found, (text, error))
                self.assertLessEqual(int(found[1]), len(text) + 1)
                self.assertEqual(len(found[2]), min(int(found[1]) - 1, 40))
                continue
            accepted += 1
            if accepted % 4 == 0:
                total = y.reindex_reduce("add", (6,), [text], extras=self.extras)
                plan = vj.explain(total, target=rng.choice(["cpu", "sm_90"]))
                self.assertEqual(total.shape, (6,))
                self.assertNotIn("@", "".join(kernel.source for kernel in plan.kernels))
        self.assertGreater(accepted, cases(1000))

    def test_an_error_points_at_the_place(self):
        for text, column, why in (
            ("i0 + i2", 6, "there is no i2; the last is i1"),
            ("", 1, "expected a number"),
            ("(i0 + 1", 8, r"expected '\)'"),
            ("i0 i1", 4, "expected an operator"),
            ("i0 // 2", 4, "write / to divide"),
            ("i0 * 0.5", 6, "expected an integer"),
            ("1 + @e1(i0)", 5, r"@e1 takes 2 argument\(s\), got 1"),
            ("@e2(i0)", 1, "there is no @e2"),
            ("xshape1", 1, "there is no xshape1"),
            ("i0 ? 1", 7, "expected ':'"),
            ("0]; exit(1); x[0", 2, "expected an operator"),
            ("i0 + é", 6, "expected a number"),
            ("i0 + j", 6, "unknown name"),
        ):
            with self.subTest(text), self.assertRaisesRegex(ValueError, f"column {column}: {why}"):
                self.reindex(text)
        with self.assertRaisesRegex(ValueError, r"overflow_conditions\[1\], column 2"):
            self.x.reindex((2,), ["i0"], 0, ["i0", "1)"])

    def test_limits(self):
        start = time.perf_counter()
        for text, message in (
            ("i0" + " " * 10**7, "the limit is 4096"),
            ("(" * 65 + "1" + ")" * 65, "nests more than 64 deep"),
            ("-" * 4000 + "1", "nests more than 64 deep"),
            ("1?1:" * 1000 + "1", "nests more than 64 deep"),
        ):
            with self.assertRaisesRegex(ValueError, message):
                self.reindex(text)
        for text in ("(" * 64 + "i0" + ")" * 64, "i0" + "+1-1" * 1000, "i0" + "^i1" * 1300):
            self.assertEqual(vj.explain(self.reindex(text)).target, "cpu")
        self.assertLess(time.perf_counter() - start, 30)
