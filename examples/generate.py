"""Answers a prompt with a Llama-architecture language model, from the hub or a folder."""

import argparse
import contextlib
import functools
import math
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub.errors
import llama
import numpy as np
from prompts import Prompts

import varjit as vj

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIONAL = ["generation_config.json", "tokenizer_config.json", "chat_template.jinja", llama.INDEX]
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
CHUNK = 64  # A prompt is read this many tokens at a time, so that every length has the same plan.


def sample(logits: vj.Var, temperature: float, top_p: float) -> vj.Var:
    """Draws among the fewest likeliest tokens whose probabilities add up to `top_p`."""
    if temperature == 0:
        return logits.argmax(-1)
    ranked = vj.topk(logits, logits.shape[-1])
    scores = ranked.values.astype("float32")
    weights = vj.exp((scores - scores[..., :1]) / vj.maximum(temperature, 1e-30))
    mass = vj.cumsum(weights, axis=-1)
    enough = mass >= top_p * mass.max(-1, keepdims=True)
    kept = vj.where(enough, mass, vj.inf).min(-1, keepdims=True)
    rank = (mass >= vj.random.uniform(kept.shape) * kept).argmax(-1, keepdims=True)
    return vj.take_along_axis(ranked.indices, rank, axis=-1)[..., 0]


class Generator:
    """Two recorded functions: one reads a chunk of the prompt, and one makes the next token."""

    def __init__(self, model: llama.Llama) -> None:
        self.model = model

    @vj.jit
    def read(self, tokens: vj.Var, start: vj.Var) -> None:
        self.model(tokens, start)  # nothing uses the logits, so they are not computed

    @vj.jit
    def step(self, token: vj.Var, position: vj.Var, temperature: float, top_p: float) -> vj.Var:
        logits = self.model(token, position)
        position += 1
        return sample(logits, temperature, top_p)

    def __call__(
        self, prompt: list[int], count: int, temperature: float = 0.0, top_p: float = 1.0
    ) -> Iterator[int]:
        """Up to `count` tokens that follow `prompt`."""
        if not prompt or capacity_for(len(prompt) + count) > self.model.capacity:
            raise ValueError(
                f"needs a prompt, and room for its {len(prompt)} tokens and {count} more "
                f"in a cache of {self.model.capacity}"
            )
        known = len(prompt) - 1
        # No token looks at a later position, and a step overwrites the padding at its own.
        padded = np.pad(prompt, (0, CHUNK))
        for start in range(0, known, CHUNK):
            self.read(padded[start : start + CHUNK], np.array(start))
        token, position = vj.asarray(np.array(prompt[-1:])), vj.asarray(np.array(known))
        for _ in range(count):
            token = self.step(token, position, float(temperature), float(top_p))
            yield token.item()


def capacity_for(tokens: int) -> int:
    return -(-tokens // CHUNK) * CHUNK


def find(model: str, weights: bool = True) -> Path:
    """The folder of that name, or else one with the files of that model on the hub."""
    if Path(model).is_dir():
        return Path(model)
    try:
        # Each file by its name, since a mirror of the hub need not list them.
        folder = Path(huggingface_hub.hf_hub_download(model, "config.json")).parent
        fetch = functools.partial(huggingface_hub.hf_hub_download, model, revision=folder.name)
        for name in OPTIONAL:
            with contextlib.suppress(huggingface_hub.errors.EntryNotFoundError):
                fetch(name)
        for name in ["tokenizer.json", *(llama.weight_files(folder) if weights else [])]:
            fetch(name)
        return folder
    except (OSError, ValueError) as error:
        raise ValueError(f"{model} is not a folder, and the hub did not give it: {error}") from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompt", help="a message to answer; - reads it from standard input")
    add("--model", default=MODEL, help="a folder, or a name on the hub (%(default)s)")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--system", help="a system message, in place of the model's own")
    style.add_argument("--raw", action="store_true", help="continue the text, with no template")
    add("--max-tokens", type=int, default=256, help="the longest answer (%(default)s)")
    add("--temperature", type=float, default=0.7, help="divides the logits (%(default)s)")
    add("--greedy", action="store_const", dest="temperature", const=0.0, help="temperature 0")
    add("--top-p", type=float, default=0.9, help="the probability to draw within (%(default)s)")
    add("--seed", type=int, default=0, help="of the draws (%(default)s)")
    add("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    add("--device", default=vj.flags.device, help="cpu, cuda or cuda:N (%(default)s)")
    args = parser.parse_args()
    if args.max_tokens < 1:
        parser.error(f"--max-tokens must be at least 1, got {args.max_tokens}")
    if not 0 <= args.temperature < math.inf:
        parser.error(f"--temperature must be finite and at least 0, got {args.temperature}")
    if not 0 < args.top_p <= 1:
        parser.error(f"--top-p must be above 0 and at most 1, got {args.top_p}")
    return args


def shown(text: str) -> str:
    """With escapes for what a terminal would obey. A file or a pipe gets the text as it is."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text) if sys.stdout.isatty() else text


def run(args: argparse.Namespace) -> None:
    vj.flags.device = args.device
    vj.random.seed(args.seed)
    text = sys.stdin.read() if args.prompt == "-" else args.prompt
    if re.search("[\ud800-\udfff]", text + (args.system or "")):  # how Python keeps bad bytes
        raise ValueError(f"the prompt is not valid {sys.getfilesystemencoding()}")
    folder = find(args.model, weights=False)  # those of a model that cannot run are not fetched
    limit = llama.Config.read(folder / "config.json").max_position_embeddings
    prompts = Prompts(folder)
    prompt = prompts.plain(text) if args.raw else prompts.chat(text, args.system)
    if not 0 < len(prompt) < limit:
        raise ValueError(f"the prompt has {len(prompt)} tokens; the model takes 1 to {limit - 1}")
    count = min(args.max_tokens, limit - len(prompt))
    model = llama.load(find(args.model), capacity_for(len(prompt) + count), getattr(vj, args.dtype))

    times = [time.perf_counter()]
    tokens = Generator(model)(prompt, count, args.temperature, args.top_p)
    for piece in prompts.stream(prompt, tokens):
        print(shown(piece), end="", flush=True)
        times.append(time.perf_counter())
    print(flush=True)
    made = len(times) - 1
    notes = [f"{len(prompt)} tokens in, {made} out" + (", which is the limit" * (made == count))]
    if made > 1:
        rate = (made - 1) / (times[-1] - times[1])
        notes.append(f"the first after {times[1] - times[0]:.2f} s, then {rate:.1f} a second")
    print("; ".join(notes), file=sys.stderr)


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except (MemoryError, OSError, ValueError, vj.DeviceError) as error:
        sys.exit(f"generate.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
