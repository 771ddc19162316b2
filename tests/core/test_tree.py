"""The walker of nested lists, tuples and dicts."""

import unittest
from collections import OrderedDict, namedtuple

import varjit as vj
from varjit._tree import leaves, map_leaves, named_leaves, paired_leaves

Pair = namedtuple("Pair", "first second")


class Trees(unittest.TestCase):
    def test_leaves_and_their_paths(self):
        ordered = OrderedDict(b=3, a={4})
        ordered.move_to_end("b")
        tree = [1, Pair((), {"k": None}), ordered]
        self.assertEqual(leaves(tree), [1, None, {4}, 3])
        paths = [path for path, _ in named_leaves(tree, "x")]
        self.assertEqual(paths, ["x[0]", "x[1][1]['k']", "x[2]['a']", "x[2]['b']"])
        mapped = map_leaves(str, tree)
        self.assertEqual(mapped, ["1", ((), {"k": "None"}), {"a": "{4}", "b": "3"}])
        self.assertIsInstance(mapped[1], Pair)

    def test_pairs_go_as_deep_as_both_have_one_form(self):
        tree = {"a": [1, 2], "b": [3], "c": {"k": 4}, "d": (5,)}
        other = {"d": None, "c": {"j": 0}, "b": [7, 8], "a": (6, [9])}
        self.assertEqual(
            paired_leaves(tree, other, ""),
            [
                ("['a'][0]", 1, 6),
                ("['a'][1]", 2, [9]),
                ("['b']", [3], [7, 8]),
                ("['c']", {"k": 4}, {"j": 0}),
                ("['d']", (5,), None),
            ],
        )

    def test_a_list_that_holds_itself_is_refused(self):
        x, endless = vj.ones((), requires_grad=True), []
        endless.append(endless)
        for f in (vj.eval, vj.explain, vj.jit(len), lambda tree: vj.grad(x, tree)):
            self.assertRaisesRegex(ValueError, "nest more than 100 deep", f, endless)
