"""Classifies an image with one of timm's ResNets, from the hub or a folder."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from PIL import Image, ImageOps

import varjit as vj
from varjit import nn

MODEL = "timm/resnet18.a1_in1k"
NAMES = "microsoft/resnet-50"  # whose settings name ImageNet's classes, as timm's do not
DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: vj.Var) -> vj.Var:
        y = vj.relu(self.bn1(self.conv1(x)))
        return vj.relu(self.bn2(self.conv2(y)) + self.downsample(x))


def stage(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    """One that widens also halves the image."""
    first = Block(inputs, outputs, 1 if inputs == outputs else 2)
    return nn.Sequential(first, *(Block(outputs, outputs, 1) for _ in range(depth - 1)))


class ResNet(nn.Module):
    """Its attributes have the names of the checkpoint's arrays."""

    def __init__(self, depths: tuple[int, ...], classes: int, width: int = 64) -> None:
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.layer1 = stage(width, width, depths[0])
        self.layer2 = stage(width, 2 * width, depths[1])
        self.layer3 = stage(2 * width, 4 * width, depths[2])
        self.layer4 = stage(4 * width, 8 * width, depths[3])
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, images: vj.Var) -> vj.Var:
        x = nn.max_pool2d(vj.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        for layer in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = layer(x)
        return self.fc(x.mean((-2, -1)))


def find(model: str, name: str) -> Path:
    """That file of the folder, or else of the model on the hub."""
    if Path(model).is_dir():
        return Path(model) / name
    try:
        return Path(huggingface_hub.hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        raise ValueError(f"{model} is not a folder, and the hub did not give it: {error}") from None


def load(model: str) -> tuple[ResNet, dict[str, Any]]:
    """The network, ready to classify, and its settings."""
    config = json.loads(find(model, "config.json").read_text())
    if (kind := config.get("architecture")) not in DEPTHS:
        raise ValueError(f"{model} must be timm's {' or '.join(DEPTHS)}, got {kind!r}")
    network = ResNet(DEPTHS[kind], config["num_classes"], config["num_features"] // 8)
    network.load_state_dict(vj.load(find(model, "model.safetensors")))
    return network.eval(), config


def prepared(path: Path, config: dict[str, Any]) -> vj.Var:
    """As timm has it: scaled, cut to the central square, and normalised. (1, 3, side, side)."""
    settings = config["pretrained_cfg"]
    side = settings["input_size"][-1]
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    short = int(side / settings["crop_pct"])
    size = [length * short // min(image.size) for length in image.size]
    image = image.resize(size, Image.Resampling[settings["interpolation"].upper()])
    left, top = (round((length - side) / 2) for length in size)
    pixels = vj.asarray(np.asarray(image)[top : top + side, left : left + side])
    return ((pixels / 255 - settings["mean"]) / settings["std"]).permute((2, 0, 1))[None]


def class_names(config: dict[str, Any]) -> list[str]:
    """Numbers, if the names are not known or cannot be fetched."""
    if "label_names" in config:
        return list(map(str, config["label_names"]))
    if config["num_classes"] == 1000:
        try:
            names = json.loads(find(NAMES, "config.json").read_text())["id2label"]
            return [names[str(i)] for i in range(1000)]
        except ValueError as error:
            print(f"resnet.py: the classes have no names, since {error}", file=sys.stderr)
    return [f"class {i}" for i in range(config["num_classes"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("image", type=Path, help="a JPEG, a PNG or any other that Pillow opens")
    add("--model", default=MODEL, help="a folder, or a name on the hub (%(default)s)")
    add("--device", default=vj.flags.device, help="cpu, cuda or cuda:N (%(default)s)")
    args = parser.parse_args()
    vj.flags.device = args.device
    network, config = load(args.model)
    with vj.no_grad():
        chances = vj.softmax(network(prepared(args.image, config))[0]).numpy()
    names = class_names(config)
    for i in np.argsort(-chances)[:5]:
        print(f"{chances[i]:6.1%}  {''.join(filter(str.isprintable, names[i]))}")


if __name__ == "__main__":
    try:
        main()
    except (MemoryError, OSError, ValueError, vj.DeviceError) as error:
        sys.exit(f"resnet.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
