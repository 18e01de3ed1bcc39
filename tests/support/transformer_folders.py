"""The tiny Transformers, saved again with the quirks of published ones.

`tests/data/transformers/make_variants.py` records what transformers makes of each variant.
"""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

TINY = Path(__file__).parents[1] / "data/transformers"
ABSENT = object()


def read_tensors(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def edit_tensors(folder, edit):
    tensors = edit(read_tensors(folder))
    for path in folder.glob("model*"):
        path.unlink()
    save_file(
        {k: np.ascontiguousarray(v) for k, v in tensors.items()}, folder / "model.safetensors"
    )


def edit_json(path, changes):
    content = (json.loads(path.read_bytes()) if path.exists() else {}) | changes
    path.write_text(json.dumps({k: v for k, v in content.items() if v is not ABSENT}))


@dataclass(frozen=True)
class Variant:
    base: str
    config: dict = field(default_factory=dict)
    tensors: object = None
    """Takes and returns them all, by name."""
    settings: dict = field(default_factory=dict)
    """Changes to `tokenizer_config.json`."""
    files: dict = field(default_factory=dict)
    """Changes to other JSON files."""
    finish: object = None

    def write(self, folder):
        shutil.copytree(TINY / self.base, folder, ignore=shutil.ignore_patterns("expected.json"))
        edits = {"config.json": self.config, "tokenizer_config.json": self.settings} | self.files
        for name, changes in edits.items():
            edit_json(folder / name, changes)
        if self.tensors:
            edit_tensors(folder, self.tensors)
        if self.finish:
            self.finish(folder)
        return folder


def without(*keys):
    return dict.fromkeys(keys, ABSENT)


def dropping(*ends):
    return lambda tensors: {k: v for k, v in tensors.items() if not k.endswith(ends)}


def adding(more):
    return lambda tensors: tensors | more


def _as(dtype):
    return lambda tensors: {name: tensor.astype(dtype) for name, tensor in tensors.items()}


def _with_biases(*modules):
    def edit(tensors):
        weights = sorted(name for name in tensors if name.endswith(modules, 0, -len(".weight")))
        waves = (np.sin(i + np.arange(len(tensors[name]))) for i, name in enumerate(weights))
        names = (name.replace(".weight", ".bias") for name in weights)
        return tensors | dict(zip(names, (wave.astype("f4") / 4 for wave in waves), strict=True))

    return edit


def _with_head(scale, keep_embedding=True):
    def edit(tensors):
        embedding = (tensors.get if keep_embedding else tensors.pop)("model.embed_tokens.weight")
        return tensors | {"lm_head.weight": (embedding * scale).astype(embedding.dtype)}

    return edit


def _as_on_the_hub(tensors):
    masks = {"h.0.attn.bias": np.tri(8, dtype="f4"), "h.1.attn.masked_bias": np.float32([-1e4])}
    return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | masks


_NEOX_BUFFERS = {
    "gpt_neox.layers.0.attention.bias": np.tri(8, dtype=bool),
    "gpt_neox.layers.0.attention.masked_bias": np.float16([-np.inf]),
    "gpt_neox.layers.0.attention.rotary_emb.inv_freq": np.float16([1]),
}
_OLD = without("rope_parameters", "dtype")
_LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_SLIDING = {"use_sliding_window": True, "sliding_window": 4}
_TYPES = ["sliding_attention", "full_attention"]
_ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")

NETWORKS = {
    "gpt2-bare-names": Variant("gpt2", without("tie_word_embeddings", "n_inner"), _as_on_the_hub),
    "gpt2-defaults": Variant("gpt2", without("activation_function", "layer_norm_epsilon")),
    "gpt2-common-keys": Variant("gpt2", {"num_attention_heads": 2, "layer_norm_epsilon": 0.1}),
    "gpt2-relu-float64": Variant("gpt2", {"activation_function": "relu"}, _as(np.float64)),
    "gpt2-gelu-bfloat16": Variant("gpt2", {"activation_function": "gelu"}, _as(ml_dtypes.bfloat16)),
    "neox-old-keys": Variant(
        "gpt-neox", _OLD | {"rotary_pct": 0.5, "rotary_emb_base": 50}, adding(_NEOX_BUFFERS)
    ),
    "neox-odd-rotary": Variant("gpt-neox", _OLD | {"rotary_pct": 0.7, "rope_theta": 5}),
    "neox-defaults": Variant(
        "gpt-neox", _OLD | without("use_parallel_residual", "attention_bias", "hidden_act")
    ),
    "neox-in-series": Variant(
        "gpt-neox",
        {"use_parallel_residual": False, "hidden_act": "gelu_fast", "attention_bias": False},
        dropping("query_key_value.bias", "dense.bias"),
    ),
    "neox-tied": Variant("gpt-neox", {"tie_word_embeddings": True}, dropping("embed_out.weight")),
    "llama-defaults": Variant(
        "llama", _OLD | without("head_dim", "rms_norm_eps", "tie_word_embeddings", "mlp_bias")
    ),
    "llama-old-keys": Variant(
        "llama", _OLD | {"rope_theta": 300, "rope_scaling": _LLAMA3, "torch_dtype": "bfloat16"}
    ),
    "llama-both-keys": Variant("llama", {"rope_theta": 7.0, "rope_scaling": {"type": "default"}}),
    "llama-biases": Variant(
        "llama",
        {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu_pytorch_tanh"},
        _with_biases(*_ATTENTION, "gate_proj", "up_proj", "down_proj"),
    ),
    "mistral-no-window": Variant("mistral", {"sliding_window": None}),
    "mistral-layer-types": Variant("mistral", {"sliding_window": 4, "layer_types": _TYPES}),
    "qwen2-window-unused": Variant(
        "qwen2", without("layer_types") | {"sliding_window": 4, "max_window_layers": 0}
    ),
    "qwen2-later-layers": Variant(
        "qwen2", without("layer_types") | _SLIDING | {"max_window_layers": 1}
    ),
    "qwen2-same-head": Variant("qwen2", tensors=_with_head(1)),
    "qwen2-other-head": Variant("qwen2", tensors=_with_head(-2)),
    "qwen2-only-head": Variant("qwen2", tensors=_with_head(1, keep_embedding=False)),
    "qwen3-layer-types": Variant("qwen3", _SLIDING | {"layer_types": _TYPES}),
    "qwen3-biases": Variant("qwen3", {"attention_bias": True}, _with_biases(*_ATTENTION)),
}


def as_vocabulary_and_merges(folder):
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
    lines = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
    (folder / "merges.txt").write_text("\n".join(lines), encoding="utf-8")


def _token(content, **options):
    plain = dict.fromkeys(("lstrip", "rstrip", "normalized", "single_word"), False)
    return {"content": content, **plain, **options}


def _named(name, **more):
    return {"tokenizer_class": name, **more}


_END = "<|endoftext|>"
_UNNAMED = without("tokenizer_class", "bos_token", "eos_token", "backend")
_LISTED = {"0": _token(_END, special=True, lstrip=True), "371": _token("<x>", rstrip=True)}
_FOR_TRAINING = {
    "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 64},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": _END,
    },
}
_STARTS = {
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [
            {"SpecialToken": {"id": "s", "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ],
        "pair": [],
        "special_tokens": {"s": {"id": "s", "ids": [0], "tokens": [_END]}},
    }
}

TOKENIZERS = {
    "gpt2-unnamed": Variant("gpt2", settings=_UNNAMED),
    "gpt2-for-training": Variant("gpt2", files={"tokenizer.json": _FOR_TRAINING}),
    "gpt2-prefix": Variant("gpt2", settings=_named("GPT2TokenizerFast", add_prefix_space=True)),
    "generic-prefix": Variant("gpt2", settings={"add_prefix_space": True, "add_bos_token": True}),
    "gpt2-own-pipeline": Variant(
        "gpt2",
        settings=_named("GPT2Tokenizer"),
        files={"tokenizer.json": _STARTS | {"normalizer": {"type": "Lowercase"}}},
    ),
    "gpt2-two-files": Variant(
        "gpt2",
        settings=_UNNAMED | {"add_bos_token": True},
        files={"added_tokens.json": {"<x>": 371}},
        finish=as_vocabulary_and_merges,
    ),
    "neox-unnamed": Variant("gpt-neox", settings=_UNNAMED, files={"tokenizer.json": _STARTS}),
    "neox-listed": Variant(
        "gpt-neox", settings=_named("GPTNeoXTokenizer", added_tokens_decoder=_LISTED)
    ),
    "older-map": Variant(
        "gpt-neox",
        files={
            "special_tokens_map.json": {
                "eos_token": _token("<x>", lstrip=True),
                "additional_special_tokens": ["<y>"],
            }
        },
    ),
    "older-map-overruled": Variant(
        "gpt-neox",
        settings={"added_tokens_decoder": _LISTED, "additional_special_tokens": ["<y>"]},
        files={"special_tokens_map.json": {"eos_token": "<x>"}},
    ),
    "llama-class": Variant("llama", settings=_UNNAMED | _named("LlamaTokenizer")),
    "llama-legacy": Variant(
        "llama", settings=_named("LlamaTokenizerFast", legacy=True, add_bos_token=False)
    ),
    "llama-no-prefix": Variant("llama", settings=_named("LlamaTokenizer", add_prefix_space=False)),
    "llama-class-of-bytes": Variant("gpt2", settings=_named("LlamaTokenizerFast")),
    "mistral-llama-class": Variant("mistral", settings=_named("LlamaTokenizer", legacy=True)),
    "qwen2-other-class": Variant("qwen2", settings=_named("LlamaTokenizerFast")),
    "qwen3-listed": Variant("qwen3", settings=_UNNAMED | {"added_tokens_decoder": _LISTED}),
    "qwen3-class-in-config": Variant("qwen3", _named("GPT2Tokenizer"), settings=_UNNAMED),
}

TEXTS = [
    "The river was cold.  It costs 1984.50, isn'T it?\n\n  so",
    " cafe\N{COMBINING ACUTE ACCENT} 日本 🙂 ",
    f"a {_END} the <x> was <y> in<s>the </s> <|padding|>",
]

IDS = [(7 * position**2 + 3) % 371 for position in range(24)]

# The sizes and frequencies of Pythia, SmolLM2, Qwen2.5, Llama 3.1 and Llama 3.2.
_PUBLISHED = {"rope_theta": 5e5, **_LLAMA3, "original_max_position_embeddings": 8192}
ROPES = {
    "pythia": (16, {"rope_theta": 1e4}),
    "smollm2": (64, {"rope_theta": 1e5}),
    "qwen2.5": (128, {"rope_theta": 1e6}),
    "llama-3.1": (128, _PUBLISHED | {"factor": 8.0}),
    "llama-3.2": (64, _PUBLISHED | {"factor": 32.0}),
}
