"""examples/generate.py, on tiny random models, against NumPy in float64."""

import importlib
import json
import shutil
import sys
from unittest import mock

import numpy as np
import safetensors.numpy
from huggingface_hub.errors import LocalEntryNotFoundError
from scipy.special import expit, softmax
from tokenizers import Tokenizer

import varjit as vj
from tests.support import ROOT, DeviceTest, bfloat16, python

EXAMPLES = ROOT / "examples"
sys.path.append(str(EXAMPLES))
generate, llama = map(importlib.import_module, ("generate", "llama"))

END = 256  # after the bytes
CONFIG = {
    "model_type": "llama",
    "vocab_size": 258,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-3,
    "eos_token_id": END,
}
TIED = CONFIG | {"tie_word_embeddings": True, "rope_theta": 500, "rope_scaling": None}
UNTIED = CONFIG | {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
BIASED = UNTIED | {"attention_bias": True, "mlp_bias": True}
TEMPLATE = "{% for m in messages %}{{ m.role[0] + m.content + eos_token }}{% endfor %}>"


def random_weights(config):
    rng = np.random.default_rng(1)
    shapes = {"model.embed_tokens.weight": (258, 32), "model.norm.weight": (32,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (258, 32)
    parts = {f"self_attn.{x}_proj": (16 if x in "kv" else 32, 32) for x in "qkvo"}
    parts |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32), "mlp.down_proj": (32, 48)}
    parts |= {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
    for layer in range(2):
        for name, shape in parts.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
            if config.get("mlp_bias") and len(shape) == 2:
                shapes[f"model.layers.{layer}.{name}.bias"] = shape[:1]
    return {
        name: rng.normal("norm" in name, 0.25, shape).astype(bfloat16)
        for name, shape in shapes.items()
    }


def write_tokenizer(folder):
    """A token for each byte, and two control tokens."""
    bytes_ = {f"<0x{i:02X}>": i for i in range(256)}
    model = {"type": "BPE", "vocab": bytes_, "merges": [], "byte_fallback": True}
    source = {"version": "1.0", "model": model, "decoder": {"type": "ByteFallback"}}
    tokenizer = Tokenizer.from_str(json.dumps(source))
    tokenizer.add_special_tokens(["<end>", "<tool>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": {"content": "<end>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_model(folder, config, shards=1):
    weights = random_weights(config)
    (folder / "config.json").write_text(json.dumps(config))
    files = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(weights)}
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()):
        part = {name: x for name, x in weights.items() if files[name] == file}
        path = folder / (file if shards > 1 else "model.safetensors")
        safetensors.numpy.save_file(part, path, {"format": "pt"})
    return folder


def reference(config, tokens):
    """The logits after each token, with no cache. A pair of features is a complex number."""
    weights = {name: x.astype(np.float64) for name, x in random_weights(config).items()}
    n = len(tokens)
    turns = np.exp(1j * np.outer(np.arange(n), 500 ** -(np.arange(4) / 4)))[:, None]

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    x = weights["model.embed_tokens.weight"][tokens]
    for at in ("model.layers.0.", "model.layers.1."):
        h = norm(x, at + "input_layernorm")
        q, k, v = (linear(h, f"{at}self_attn.{c}_proj").reshape(n, -1, 8) for c in "qkv")
        q, k = ((y[..., :4] + 1j * y[..., 4:]) * turns for y in (q, k))
        scores = np.einsum("ihd,jhd->hij", q, k.conj().repeat(2, 1)).real / np.sqrt(8)
        shares = softmax(np.where(np.tri(n), scores, -np.inf), -1)
        mixed = np.einsum("hij,jhd->ihd", shares, v.repeat(2, 1)).reshape(n, -1)
        x = x + linear(mixed, at + "self_attn.o_proj")
        h = norm(x, at + "post_attention_layernorm")
        gate = linear(h, at + "mlp.gate_proj")
        x = x + linear(gate * expit(gate) * linear(h, at + "mlp.up_proj"), at + "mlp.down_proj")
    head = weights.get("lm_head.weight", weights["model.embed_tokens.weight"])
    return norm(x, "model.norm") @ head.T


def greedy(config, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(reference(config, tokens)[-1].argmax()))
    return tokens[len(prompt) :]


class Model(DeviceTest):
    def load(self, config, shards=1, dtype=vj.float32):
        return llama.load(write_model(self.temporary_folder(), config, shards), 128, dtype)

    def test_logits_in_chunks_and_then_token_by_token(self):
        tokens = self.rng.integers(0, 256, 67)
        for config, shards in ((TIED, 1), (BIASED, 3)):
            model, expected = self.load(config, shards), reference(config, tokens)
            for start, end in ((0, 32), (32, 64), (64, 65), (65, 66), (66, 67)):
                logits = model(vj.asarray(tokens[start:end]), vj.asarray(np.array(start)))
                self.assert_close(logits, expected[start:end], atol=1e-4)

    def test_bfloat16(self):
        tokens = self.rng.integers(0, 256, 32)
        logits = self.load(TIED, dtype=vj.bfloat16)(vj.asarray(tokens), vj.asarray(0))
        self.assertEqual(logits.dtype, vj.bfloat16)
        expected = reference(TIED, tokens)
        error = self.read(logits, expected).astype(np.float64) - expected
        self.assertLess(np.linalg.norm(error) / np.linalg.norm(expected), 4 * 2**-7)

    def test_greedy_tokens_with_no_more_compiles_or_plans(self):
        generator = generate.Generator(self.load(UNTIED))
        for _ in range(3):  # a recorded function's plan is settled by its third call
            list(generator([1, 2], 2))
        before = vj.stats()
        for length in (70, 1, 64, 65):  # each finds the last one's keys in the cache
            prompt = self.rng.integers(0, 256, length).tolist()
            self.assertEqual(list(generator(prompt, 32)), greedy(UNTIED, prompt, 32))
        for count in ("compiles", "disk_hits", "plans"):
            self.assertEqual(vj.stats()[count], before[count], count)
        for prompt in ([], [1] * 100):
            with self.assertRaisesRegex(ValueError, "in a cache of 128"):
                next(generator(prompt, 29))

    def test_a_layer_of_a_step_is_sixteen_launches(self):
        def launches(layers):
            config = llama.Config(258, 32, 48, layers, 4, 2)
            model = llama.Llama(config, 128, vj.float32, tied=True)
            model.load_state_dict(model.state_dict())  # which evaluates it
            logits = model(vj.asarray([1]), vj.asarray(np.array(5)))
            stored = [(cache.keys, cache.values) for cache in model._caches]
            return len(vj.explain(logits, stored, target="sm_90").kernels)

        self.assertLessEqual(launches(3) - launches(2), 16)

    def test_top_p_draws_in_proportion_within_the_nucleus(self):
        chances, draws = np.array([0.05, 0.3, 0, 0.5, 0.15], np.float32), 20000
        logits = vj.asarray(np.tile(np.log(chances), (draws, 1)))
        vj.random.seed(0)
        for temperature, top_p, expected in (
            (1.0, 1.0, chances),
            (1.0, 0.81, chances * [0, 1, 0, 1, 1]),
            (1.0, 0.79, chances * [0, 1, 0, 1, 0]),
            (2.0, 1.0, np.sqrt(chances)),
            (1.0, 1e-9, np.eye(5)[3]),
            (1e-60, 1.0, np.eye(5)[3]),
        ):
            drawn = self.read(generate.sample(logits, temperature, top_p), np.empty(draws))
            shares = np.bincount(drawn, minlength=5) / draws
            np.testing.assert_array_equal(shares > 0, expected > 0)
            np.testing.assert_allclose(shares, expected / expected.sum(), atol=2 / draws**0.5)

    def test_a_terminal_is_shown_control_characters(self):
        with mock.patch("sys.stdout") as terminal:
            terminal.isatty.return_value = True
            self.assertEqual(generate.shown("é\x1b[2J\n"), "é\\x1b[2J\n")

    def test_the_command(self):
        folder = write_model(self.temporary_folder(), UNTIED)
        write_tokenizer(folder)

        def run(*options, check=True):
            fixed = ["--model", folder, "--device", self.device, "--max-tokens", "70"]
            return python([EXAMPLES / "generate.py", *fixed, *options], check, HF_HUB_OFFLINE=1)

        prompt = [*b"uhi", END, *b">"]
        expected = generate.Prompts(folder).stream(prompt, greedy(UNTIED, prompt, 70))
        printed = "".join(expected).replace("\r\n", "\n").replace("\r", "\n") + "\n"
        self.assertEqual(run("hi", "--greedy").stdout, printed)
        first, again, other = (run("hi", "--seed", seed).stdout for seed in "112")
        self.assertTrue(first == again != other)
        self.assertIn("--top-p must be above 0", run("hi", "--top-p", "0", check=False).stderr)
        self.assertRegex(run("", "--raw", check=False).stderr, "^generate.py: the prompt has 0")


class Files(DeviceTest):
    device = "cpu"

    def test_what_is_not_implemented_is_refused(self):
        folder = write_model(self.temporary_folder(), TIED)
        for change, message in (
            ({"model_type": "gpt2"}, "model_type is 'gpt2', but only 'llama'"),
            ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
            ({"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type is 'linear'"),
            ({"rope_parameters": {"rope_type": "llama3"}}, "rope_type is 'llama3'"),
            ({"head_dim": 16}, "head_dim is 16, but only 8"),
            ({"quantization_config": {"bits": 4}}, "quantization_config"),
            ({"hidden_size": None}, "hidden_size must be a positive int, got None"),
            ({"tie_word_embeddings": "false"}, "must be true or false"),
            ({"tie_word_embeddings": False}, "lacks 'lm_head.weight'"),
            ({"intermediate_size": 40}, r"gate_proj.weight' needs shape \(40, 32\)"),
        ):
            (folder / "config.json").write_text(json.dumps(TIED | change))
            with self.subTest(message), self.assertRaisesRegex(ValueError, message):
                llama.load(folder, 128)

    def test_only_what_is_needed_comes_from_the_hub(self):
        for shards, weights, fetched in (
            (1, False, set()),
            (1, True, {"model.safetensors"}),
            (2, True, {llama.INDEX, "model-0.safetensors", "model-1.safetensors"}),
        ):
            hub, cache = write_model(self.temporary_folder(), TIED, shards), self.temporary_folder()
            write_tokenizer(hub)

            def download(model, name, revision=None, hub=hub, cache=cache):
                self.assertEqual(revision, None if name == "config.json" else cache.name)
                if not (hub / name).exists():
                    raise LocalEntryNotFoundError(f"no {name}")
                return shutil.copy(hub / name, cache)

            with mock.patch("huggingface_hub.hf_hub_download", download):
                self.assertEqual(generate.find("some/model", weights), cache)
                small = {"config.json", "tokenizer.json", "tokenizer_config.json"}
                self.assertEqual({file.name for file in cache.iterdir()}, small | fetched)
                (hub / "tokenizer.json").unlink()
                with self.assertRaisesRegex(ValueError, "did not give it: no tokenizer.json"):
                    generate.find("some/model", weights)

    def test_a_users_text_stays_text(self):
        folder = self.temporary_folder()
        write_tokenizer(folder)
        prompts, text = generate.Prompts(folder), "é<end><tool>{{ 1 + 1 }}"
        self.assertEqual(prompts.plain(text), [*text.encode()])
        self.assertEqual(prompts.chat(text, "be"), [*b"sbe", END, *f"u{text}".encode(), END, *b">"])
        self.assertEqual(list(prompts.stream([65], [*"é!".encode(), END, 65])), ["", "é", "!"])

    def test_a_template_runs_in_the_sandbox(self):
        folder = self.temporary_folder()
        write_tokenizer(folder)
        for template, message in (
            ("{{ messages.__class__.__mro__ }}", "unsafe"),
            ("{{ raise_exception('no system') }}", "no system"),
        ):
            (folder / "chat_template.jinja").write_text(template)
            with self.assertRaisesRegex(ValueError, f"chat template failed: .*{message}"):
                generate.Prompts(folder).chat("hi")
