"""examples/resnet.py: a tiny random model against NumPy, and the hub's against PyTorch's logits."""

import functools
import importlib
import json
import sys

import huggingface_hub
import matplotlib.cbook
import numpy as np
from PIL import Image
from scipy.special import softmax

import varjit as vj
from tests.support import ROOT, DeviceTest, python, wide

sys.path.append(str(ROOT / "examples"))
resnet = importlib.import_module("resnet")

SETTINGS = {"input_size": [3, 32, 32], "crop_pct": 0.8, "interpolation": "bicubic"}
CONFIG = {
    "architecture": "resnet18",
    "num_classes": 6,
    "num_features": 16,
    "label_names": list("abcdef"),
    "pretrained_cfg": SETTINGS | {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]},
}
# Every hundredth logit of PATTERN, from timm 1.0.27 on PyTorch 2.13 in float64.
PATTERN = np.float32(2 * np.sin(np.arange(3 * 224 * 224) ** 1.5 / 9000)).reshape(1, 3, 224, 224)
LOGITS = [
    *(-9.49119, -6.127181, -9.865572, -9.806681, -8.137195),
    *(-9.03181, -6.473073, -6.439624, -8.217272, -7.615532),
]


def windows(x, size, stride):
    padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2])
    found = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    return found[:, ::stride, ::stride]


def reference(state, x):
    def layer(x, conv, norm, stride):
        w = state[f"{conv}.weight"]
        y = np.einsum("chwij,fcij->hwf", windows(x, w.shape[-1], stride), w)
        y = (y - state[f"{norm}.running_mean"]) / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        return np.moveaxis(y * state[f"{norm}.weight"] + state[f"{norm}.bias"], -1, 0)

    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2).max((-2, -1))
    for at in (f"layer{stage}.{block}." for stage in (1, 2, 3, 4) for block in (0, 1)):
        halves = f"{at}downsample.0.weight" in state
        y = layer(
            layer(x, at + "conv1", at + "bn1", 1 + halves).clip(0), at + "conv2", at + "bn2", 1
        )
        x = (y + (layer(x, at + "downsample.0", at + "downsample.1", 2) if halves else x)).clip(0)
    return state["fc.weight"] @ x.mean((1, 2)) + state["fc.bias"]


@functools.cache
def hub_answers():
    url = huggingface_hub.hf_hub_url(resnet.MODEL, "config.json")
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=5)
    except Exception:  # the type depends on the version of the hub's HTTP client
        return False
    return True


class ResNet(DeviceTest):
    def command(self, *arguments, check=True):
        line = [ROOT / "examples" / "resnet.py", "--device", self.device, *arguments]
        return python(line, check, HF_HUB_OFFLINE=1)

    def test_a_model_in_a_folder(self):
        folder, pixels = self.temporary_folder(), self.rng.integers(0, 256, (40, 60, 3), np.uint8)
        state = resnet.ResNet((2, 2, 2, 2), 6, 2).state_dict()
        for name, x in state.items():
            if x.ndim == 1:
                state[name] = vj.asarray(np.float32(self.rng.uniform(0.5, 1.5, x.shape)))
            elif x.ndim:
                state[name] = vj.asarray(self.normal(*x.shape) / x[0].size ** 0.5)
        vj.save(folder / "model.safetensors", state)
        (folder / "config.json").write_text(json.dumps(CONFIG))
        Image.fromarray(pixels).save(image := folder / "image.png")

        x = (pixels[4:36, 14:46] / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.3, 0.4]
        logits = reference({name: wide(w) for name, w in state.items()}, np.moveaxis(x, -1, 0))
        network, config = resnet.load(str(folder))
        with vj.no_grad():
            self.assert_close(network(resnet.prepared(image, config))[0], logits, 1e-4, 1e-4)
        lines = [
            line.split() for line in self.command(image, "--model", folder).stdout.splitlines()
        ]
        self.assertEqual(
            [name for _, name in lines], ["abcdef"[i] for i in np.argsort(-logits)[:5]]
        )
        self.assertAlmostEqual(float(lines[0][0][:-1]), 100 * softmax(logits).max(), delta=0.06)

    def test_a_model_that_is_nowhere(self):
        done = self.command("image.png", "--model", "no/such-model", check=False)
        self.assertRegex(done.stderr, "^resnet.py: no/such-model is not a folder")

    def test_the_hub_s_model(self):
        if not hub_answers():
            self.skipTest("the hub cannot be reached")
        network, config = resnet.load(resnet.MODEL)
        photo = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
        with vj.no_grad():
            logits, seen = (
                network(x).numpy()[0] for x in (vj.asarray(PATTERN), resnet.prepared(photo, config))
            )
        np.testing.assert_allclose(logits[::100], LOGITS, 0, 1e-4)
        self.assertIn("bow tie", resnet.class_names(config)[seen.argmax()])
