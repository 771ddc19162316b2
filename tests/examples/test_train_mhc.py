"""examples/train_mhc.py, on a tiny model."""

import numpy as np

import varjit as vj
from tests.support import ROOT, DeviceTest, python

SCRIPT = ROOT / "examples" / "train_mhc.py"
TINY = "--layers 1 --width 16 --heads 2 --context 8 --batch 4 --steps 60 --lr 0.02".split()


class Training(DeviceTest):
    def setUp(self):
        super().setUp()
        self.folder = self.temporary_folder()
        self.text = self.folder / "text.txt"
        self.text.write_text("the quick brown fox jumps over the lazy dog\n" * 20)

    def train(self, out, *options, check=True):
        arguments = [self.text, "--out", self.folder / out, "--device", self.device]
        return python([SCRIPT, *arguments, *TINY, "--dtype", "bfloat16", *options], check)

    def test_a_resumed_run_equals_an_unbroken_one(self):
        self.assertIn("60/60", self.train("whole").stderr)
        self.assertIn("step 23 of 60", self.train("parts", "--stop-after", "23").stdout)
        self.train("parts")
        whole, parts = (self.folder / out / "checkpoint.safetensors" for out in ("whole", "parts"))
        self.assertEqual(whole.read_bytes(), parts.read_bytes())
        losses = vj.load(whole)["losses"]
        self.assertAlmostEqual(losses[0], np.log(256), delta=0.1)
        self.assertLess(losses[-5:].mean(), 2.5)  # letter frequencies alone give 3.1
        self.assertEqual((self.folder / "parts" / "loss.png").read_bytes()[1:4], b"PNG")

        refused = self.train("parts", "--width", "32", check=False)
        self.assertIn("whose width was 16, not 32", refused.stderr)
        self.assertEqual(whole.read_bytes(), parts.read_bytes())

    def test_a_short_text(self):
        self.text.write_text("short")
        self.assertIn("has 5 bytes, but --context needs 9", self.train("out", check=False).stderr)
