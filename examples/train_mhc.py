"""Trains a small mHC transformer on the bytes of a text file.

Run it again with the same --out to go on from the last checkpoint. Under mpirun, each rank takes a
part of every batch.
"""

import argparse
import dataclasses
import hashlib
import math
import signal
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from mhc_model import Config, Transformer
from tqdm import tqdm

import varjit as vj
from varjit import distributed

WARM_UP = 0.05  # the share of the steps in which the learning rate rises
READ_EVERY = 10  # steps; reading a loss waits for the device


def learning_rate(peak: float, step: int, steps: int) -> float:
    """Rises to `peak`, and falls to a tenth of it along a cosine."""
    rise = min((step + 1) / (WARM_UP * steps), 1)
    return peak * rise * (0.55 + 0.45 * math.cos(math.pi * step / steps))


def plot(losses: list[float], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, linewidth=1)
    axes.set(xlabel="step", ylabel="training loss, nats per byte")
    figure.savefig(path, dpi=120)


class Run:
    """All that a step depends on."""

    def __init__(self, args: argparse.Namespace, text: bytes) -> None:
        config = Config(
            256, args.layers, args.width, args.heads, args.streams, args.context, args.dropout
        )
        self.settings = dataclasses.asdict(config) | {
            "text": hashlib.sha256(text).hexdigest()[:16],
            **{name: getattr(args, name) for name in ("batch", "steps", "lr", "dtype", "seed")},
        }
        self.args, self.text = args, vj.asarray(np.frombuffer(text, np.uint8))
        self.losses: list[float] = []
        vj.random.seed(args.seed)
        self.model = Transformer(config).astype(args.dtype)
        weights = self.model.parameters()
        groups = [
            {"params": [w for w in weights if w.ndim > 1]},
            {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = vj.optim.AdamW(
            groups, args.lr, betas=(0.9, 0.95), weight_decay=0.1, max_grad_norm=1.0
        )

    @vj.jit
    def step(self) -> vj.Var:
        context, ranks = self.args.context, distributed.world_size()
        starts = vj.random.randint(0, len(self.text) - context, (ranks, self.args.batch // ranks))
        tokens = self.text[starts[distributed.rank(), :, None] + vj.arange(context + 1)]
        loss = vj.nn.cross_entropy(self.model(tokens[:, :-1]), tokens[:, 1:])
        self.optimizer.step(loss)
        return distributed.all_reduce(loss, "mean") if ranks > 1 else loss

    def save(self, path: Path) -> None:
        state = {
            "settings": self.settings,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "random": vj.random.get_state(),
            "losses": np.array(self.losses),
        }
        vj.save(path, state)

    def resume(self, path: Path) -> None:
        state = vj.load(path)
        for name, value in self.settings.items():
            if (old := state.get("settings", {}).get(name)) != value:
                raise ValueError(
                    f"{path} is of a run whose {name} was {old}, not {value}; choose another --out"
                )
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        vj.random.set_state(state["random"])
        self.losses = state["losses"].tolist()


def train(args: argparse.Namespace) -> None:
    vj.flags.device = args.device
    distributed.init()
    if args.batch % distributed.world_size() != 0:
        raise ValueError(f"--batch must be a multiple of the {distributed.world_size()} ranks")
    text = args.text.read_bytes()
    if len(text) <= args.context:
        raise ValueError(
            f"{args.text} has {len(text)} bytes, but --context needs {args.context + 1}"
        )
    run, checkpoint = Run(args, text), args.out / "checkpoint.safetensors"
    leads = distributed.rank() == 0
    args.out.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        run.resume(checkpoint)

    # Ctrl-C ends the run between steps, so that what is saved is whole. A second one does not wait.
    last = min(args.stop_after or args.steps, args.steps)

    def stop_soon(*_: object) -> None:
        nonlocal last
        last = 0
        signal.signal(signal.SIGINT, signal.default_int_handler)

    if distributed.world_size() == 1:
        signal.signal(signal.SIGINT, stop_soon)

    done, unread = len(run.losses), []
    with tqdm(total=args.steps, initial=done, unit="step", disable=not leads) as bar:
        while unread or done < last:
            if done < last:
                run.optimizer.lr = learning_rate(args.lr, done, args.steps)
                unread.append(run.step())
                done += 1
            saves = done % args.save_every == 0 or done >= last
            if saves or done % READ_EVERY == 0:
                run.losses += [loss.item() for loss in unread]
                if not math.isfinite(run.losses[-1]):
                    raise ValueError(
                        f"the loss is {run.losses[-1]} at step {done}; try a lower --lr"
                    )
                bar.set_postfix(loss=f"{run.losses[-1]:.3f}", refresh=False)
                bar.update(len(unread))
                unread.clear()
            if saves and leads:
                run.save(checkpoint)
                plot(run.losses, args.out / "loss.png")
    if leads and run.losses:
        print(f"step {done} of {args.steps}: loss {run.losses[-1]:.3f}; saved in {args.out}")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, help="the file to learn from")
    add("--out", type=Path, default=Path("mhc_run"), help="for the checkpoint and loss.png")
    add("--steps", type=count, default=500, help="of the whole run")
    add("--stop-after", type=count, help="a step at which to save and stop for now")
    add("--save-every", type=count, default=100, help="steps")
    add("--batch", type=count, default=16, help="sequences in a step, over all ranks")
    add("--context", type=count, default=Config.context, help="bytes in a sequence")
    add("--layers", type=count, default=Config.layers, help="each of attention and an MLP")
    add("--width", type=count, default=Config.width, help="features in a stream")
    add("--heads", type=count, default=Config.heads, help="of attention")
    add("--streams", type=count, default=Config.streams, help="residual streams")
    add("--dropout", type=float, default=0.1, help="after each branch")
    add("--lr", type=float, default=3e-3, help="the highest learning rate")
    add("--seed", type=int, default=0, help="of the weights, batches and dropout")
    add("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the weights")
    add("--device", default=vj.flags.device, help="cpu, cuda or cuda:N")
    return parser.parse_args()


if __name__ == "__main__":
    try:
        train(parse_arguments())
    except (MemoryError, OSError, ValueError, vj.DeviceError) as error:
        sys.exit(f"train_mhc.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
