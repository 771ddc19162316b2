"""A Llama-architecture language model, read from a folder in Hugging Face's layout."""

import json
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import varjit as vj
from varjit import nn

# Settings that change the computation, and the one value of each that is implemented.
IMPLEMENTED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "rope_type": "default",
    "rope_interleaved": False,
    "partial_rotary_factor": 1.0,
    "quantization_config": None,
}
INDEX = "model.safetensors.index.json"  # of weights that are in several files


def read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return found


@dataclass(frozen=True)
class Config:
    """The entries of config.json, with the transformers library's defaults."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False

    @classmethod
    def read(cls, path: Path) -> "Config":
        given = {name: value for name, value in read_json(path).items() if value is not None}
        # transformers 5 keeps rope_theta in rope_parameters; before, it stood beside rope_scaling.
        rope = given.get("rope_scaling") or given.get("rope_parameters", {})
        if not isinstance(rope, dict):
            raise ValueError(f"{path}: the rope settings must be an object, got {rope!r}")
        given |= {"rope_type": rope.get("type", "default")} | rope
        given.setdefault("num_key_value_heads", given.get("num_attention_heads"))

        def require(name: str, implemented: object) -> None:
            if given.get(name, implemented) != implemented:
                raise ValueError(
                    f"{path}: {name} is {given[name]!r}, but only {implemented!r} is implemented"
                )

        for name, implemented in IMPLEMENTED.items():
            require(name, implemented)
        values = {}
        for field in fields(cls):
            value = values[field.name] = given.get(field.name, getattr(cls, field.name, None))
            kinds = (int, float) if field.type is float else (field.type,)
            if type(value) not in kinds or not (field.type is bool or 0 < value < math.inf):
                kind = "true or false" if field.type is bool else f"a positive {kinds[-1].__name__}"
                raise ValueError(f"{path}: {field.name} must be {kind}, got {value!r}")
        config = cls(**values)
        require("head_dim", config.head_dim)
        return config

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_attention_heads


class Place:
    """Where `count` tokens from position `start` go. It is worked out once, for all layers."""

    def __init__(self, start: vj.Var, count: int, rotary: nn.RotaryEmbedding) -> None:
        slots, positions = vj.arange(rotary.max_positions), start + vj.arange(count)
        self.turns = rotary.turns(positions)
        self.seen = slots <= positions[:, None]
        self.is_new = ((slots >= start) & (slots < start + count))[:, None]
        self.sources = vj.clip(slots - start, 0, count - 1)  # the token for each slot that is new


class Cache:
    """One layer's keys and values, each (kv_heads, capacity, head_dim)."""

    def __init__(self, config: Config, capacity: int, dtype: vj.DType) -> None:
        shape = (config.num_key_value_heads, capacity, config.head_dim)
        self.keys, self.values = vj.zeros(shape, dtype), vj.zeros(shape, dtype)
        vj.eval(self.keys, self.values)  # so that the first step has the same plan as the rest

    def store(self, keys: vj.Var, values: vj.Var, place: Place) -> None:
        for old, new in ((self.keys, keys), (self.values, values)):
            spread = new if new.shape[1] == 1 else new[:, place.sources]
            old.assign(vj.where(place.is_new, spread, old))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        width, inner = config.hidden_size, config.intermediate_size
        self.gate_proj = nn.Linear(width, inner, config.mlp_bias)
        self.up_proj = nn.Linear(width, inner, config.mlp_bias)
        self.down_proj = nn.Linear(inner, width, config.mlp_bias)

    def forward(self, x: vj.Var) -> vj.Var:
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: Config, rotary: nn.RotaryEmbedding) -> None:
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = nn.SelfAttention(
            config.hidden_size,
            config.num_attention_heads,
            config.num_key_value_heads,
            rotary=rotary,
            bias=config.attention_bias,
        )
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = MLP(config)

    def forward(self, x: vj.Var, cache: Cache, place: Place) -> vj.Var:
        q, k, v = self.self_attn.project(self.input_layernorm(x), place.turns)
        cache.store(k, v, place)
        x = x + self.self_attn.attend(q, cache.keys, cache.values, place.seen)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """The model, with a cache for one sequence of up to `capacity` tokens.

    Its attributes have the names of the checkpoint's weights.
    """

    def __init__(self, config: Config, capacity: int, dtype: vj.DType, tied: bool) -> None:
        self.config, self.capacity = config, capacity
        self.rotary = nn.RotaryEmbedding(config.head_dim, capacity, config.rope_theta)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [Block(config, self.rotary) for _ in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if tied:
            self.lm_head.weight = self.embed_tokens.weight
        for weight in self.astype(dtype).parameters():
            weight.requires_grad = False
        self._caches = [Cache(config, capacity, dtype) for _ in self.layers]

    def forward(self, tokens: vj.Var, start: vj.Var) -> vj.Var:
        """Puts `tokens` (n,) in the cache from position `start`, and gives the logits after each.

        No shape depends on `start`, so neither does any kernel or plan.
        """
        place = Place(start, len(tokens), self.rotary)
        x = self.embed_tokens(tokens)
        for layer, cache in zip(self.layers, self._caches, strict=True):
            x = layer(x, cache, place)
        return self.lm_head(self.norm(x))


def weight_files(folder: Path) -> list[str]:
    if not (index := folder / INDEX).exists():
        return ["model.safetensors"]
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict):
        raise ValueError(f"{index} has no weight_map")
    return sorted(set(map(str, shards.values())))


def read_weights(folder: Path) -> dict[str, vj.Var]:
    return {
        name.removeprefix("model."): weight
        for name, weight in vj.load(folder).items()
        if not name.endswith("rotary_emb.inv_freq")  # older checkpoints store these constants
    }


def load(folder: Path, capacity: int, dtype: vj.DType = vj.float32) -> Llama:
    config = Config.read(folder / "config.json")
    weights = read_weights(folder)
    tied = config.tie_word_embeddings and "lm_head.weight" not in weights
    model = Llama(config, capacity, dtype, tied)  # its random weights are lazy, and never drawn
    model.load_state_dict(weights)
    return model.eval()
