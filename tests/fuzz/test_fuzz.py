"""Random programs, fused and not, against the bounds that a model in NumPy puts on their results.

A failure prints the program, ready to run. VARJIT_TEST_EFFORT multiplies the number of programs,
and VARJIT_TEST_SEED gives other ones.
"""

import unittest

import numpy as np

import varjit as vj
from tests.support import ALSO_COMPILE_FOR, FIRST_SEED, DeviceTest, bfloat16, cases
from tests.support.fuzz import model
from tests.support.fuzz.programs import FAMILIES, Program

SHARDS = 4  # tests for each family, so that processes can share them out
PROGRAMS = {"cpu": 1, "cuda": 4}  # in a shard
UNFUSED_EVERY = 3  # programs; a kernel for each op would take most of the time to compile


def run(program, fuse):
    """The outputs, by name."""
    names = {}
    with vj.flag_scope(fuse=fuse):
        *steps, evaluation = program.source.splitlines()
        exec("\n".join(steps), names)
        if ALSO_COMPILE_FOR:
            vj.explain([names[name] for name in program.outputs], target=ALSO_COMPILE_FOR).compile()
        exec(evaluation, names)
        return {name: names[name].numpy() for name in program.outputs}


def complaint(actual, expected):
    """What is wrong with an array, if anything, given the model's value."""
    if (actual.shape, actual.dtype.name) != (expected.shape, expected.dtype):
        return f"is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    low, high = expected.bounds.low, expected.bounds.high
    actual = actual.astype(low.dtype)
    wrong = np.argwhere(~((low <= actual) & (actual <= high)))
    if len(wrong) == 0:
        return None
    first, last = tuple(wrong[0].tolist()), tuple(wrong[-1].tolist())
    return (
        f"is wrong in {len(wrong)} of {actual.size} places, from {first} to {last}: "
        f"the first is {actual[first]}, outside [{low[first]}, {high[first]}]"
    )


class Fuzz(DeviceTest):
    def check(self, program, also_unfused):
        runs = {fuse: run(program, fuse) for fuse in ([True, False] if also_unfused else [True])}
        for name in program.outputs:
            for fuse, outputs in runs.items():
                if why := complaint(outputs[name], program[name]):
                    self.fail(f"with fuse={fuse}, {name} {why}")
            if also_unfused and not program[name].depends_on_order:
                same = np.array_equal(runs[True][name], runs[False][name])
                self.assertTrue(same, f"fusion changes {name}")

    def check_shard(self, family, shard):
        for index in range(shard, SHARDS * cases(PROGRAMS[self.device]), SHARDS):
            seed = FIRST_SEED + index
            program = Program(family, seed)
            try:
                self.check(program, also_unfused=index % UNFUSED_EVERY == 0)
            except Exception as error:
                error.add_note(f"# Program({family!r}, {seed}) on {self.device}\n{program.source}")
                raise


def shard_test(family, shard):
    return lambda self: self.check_shard(family, shard)


for family in FAMILIES:
    for shard in range(SHARDS):
        setattr(Fuzz, f"test_{family}_{shard}", shard_test(family, shard))


class Sharpness(unittest.TestCase):
    """The model must notice small faults."""

    def test_one_element_lost_in_a_million(self):
        host = np.random.default_rng(0).integers(1, 4, 10**6).astype(np.float32)
        expected = model.cumsum(model.asarray(host), 0)
        self.assertIsNone(complaint(host.cumsum(), expected))
        host[-5] = 0
        self.assertIn("wrong in 5 of", complaint(host.cumsum(), expected))

    def test_a_contracted_product(self):
        host = np.random.default_rng(0).standard_normal(100).astype(np.float32)
        x = model.asarray(host)
        expected = model.add(model.multiply(x, x), x)
        self.assertIsNone(complaint(host * host + host, expected))
        contracted = host.astype(np.float64) ** 2 + host
        self.assertIn("wrong", complaint(contracted.astype(np.float32), expected))

    def test_a_total_kept_in_sixteen_bits(self):
        host = np.random.default_rng(0).random(100).astype(bfloat16)
        expected = model.cumsum(model.asarray(host), 0)
        self.assertIsNone(complaint(host.astype(np.float32).cumsum().astype(bfloat16), expected))
        self.assertIn("wrong", complaint(host.cumsum(), expected))
