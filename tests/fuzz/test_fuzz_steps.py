"""Random steps that update state under jit, against NumPy.

A step that repeats shares one arena between its temporaries, and on a GPU overwrites its state. So
these read state in other places, and after it is replaced. Values are small whole numbers.
"""

import random

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases

STEPS = {"cpu": 8, "cuda": 32}
SIDES = (3, 32, 33, 515, 768)
STATE = "abcd"
VIEWS = ("{}", "{}", "{}.T", "{}[::-1]", "{}[:, ::-1]", "{}[1]", "{}[:, :1]", "{}[-1, 0]")
TERMS = (
    *["{0}"] * 8,
    "{0}.sum(0)",
    "{0}.max(1, keepdims=True)",
    "xp.cumsum({0}, axis=1)",
    "xp.roll({0}, 1, 0)",
    "({0} @ {1}.T)",
    "xp.where({0} > 6, {1}, 1)",
    "{0}[{1}[0].astype('int64') % 3]",
)


def write_step(choice):
    names, lines = list(STATE), [f"def step(xp, {', '.join(STATE)}):"]

    def term():
        form = choice.choice(TERMS)
        if form == "{0}":
            form = choice.choice(VIEWS)
        return form.format(choice.choice(names), choice.choice(names))

    for number in range(choice.randint(2, 7)):
        target, kind = choice.choice(STATE), choice.random()
        value = f"({choice.choice([target, target, *names])} + 2 * {term()} + 1) % 13"
        if kind < 0.25:
            value = choice.choice([value, choice.choice(names), f"{choice.choice(names)}.T"])
            names.append(f"t{number}")
            lines.append(f"{names[-1]} = ({value}).copy()")
        elif kind < 0.35:
            lines.append(f"{target}[...] = {choice.choice(names)}")
        elif kind < 0.45:
            lines.append(f"{target}[1:] = ({value})[:-1]")
        else:
            lines.append(f"{target}[...] = {value}")
    lines += ["a[...] = (a + 1) % 13", f"return ({term()}).copy()"]
    return "\n    ".join(lines)


class FuzzSteps(DeviceTest):
    def check(self, source, side, keeps_results):
        names = {}
        exec(source, names)
        step = names["step"]
        recorded = vj.jit(lambda *state: step(vj, *state))
        hosts = [self.rng.integers(0, 13, (side, side)).astype(np.float64) for _ in STATE]
        arrays, pairs = [vj.asarray(x, dtype=np.float32) for x in hosts], []
        for _ in range(8):
            if not keeps_results:
                pairs.clear()
            pairs.append((recorded(*arrays), step(np, *hosts)))
        for actual, expected in (*pairs, *zip(arrays, hosts, strict=True)):
            self.assert_equal(actual, expected, np.float32)

    def test_random_steps(self):
        rerun, count = 0, cases(STEPS[self.device])
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            choice, before = random.Random(seed), vj.stats()["reruns"]
            source, side = write_step(choice), choice.choice(SIDES)
            try:
                self.check(source, side, keeps_results=seed % 2 == 0)
            except Exception as error:
                error.add_note(f"# seed {seed}, side {side}, on {self.device}\n{source}")
                raise
            rerun += vj.stats()["reruns"] > before
        self.assertGreater(rerun, count / 2)
