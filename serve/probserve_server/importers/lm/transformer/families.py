"""The families that can be imported: what each one's config and tensors are called."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from probserve_server.models.lm.transformer.spec import Projection


@dataclass(frozen=True)
class Names:
    """A family's modules. Each has a `.weight`, and perhaps a `.bias`."""

    body: str
    """The prefix of all but the head. A model that was saved without its head lacks it."""
    heads: tuple[str, ...]
    embedding: str
    final_norm: str
    layer: str
    """What comes before a layer's number."""
    in_layer: Mapping[str, tuple[str, ...]]
    """Each of a bundle's modules, with those whose outputs it gives in turn."""
    buffers: str
    """A pattern for the stored masks and frequencies, which transformers computes anew."""
    positions: str = ""
    transposed: bool = False
    """Whether a layer's weights are [inputs, outputs]."""
    interleaved: bool = False
    """Whether `qkv` gives the first head's query, key and value, and then the next head's."""


@dataclass(frozen=True)
class Family:
    name: str
    classes: tuple[str, ...]
    """What a config's `architectures` may hold."""
    names: Names
    defaults: Mapping[str, Any]
    """Every key that the family reads, with the value that transformers gives an absent one."""
    norm: Literal["layer", "rms"]
    gated: bool
    biases: Mapping[Projection, str | None]
    """The projections that may have a bias, each with the key that says so, if one does."""
    tokenizer: str
    """The class for a folder that names none."""
    overrules_tokenizer: bool = False
    """Whether it is also taken in place of a class that the folder names."""
    head_norm: bool = False
    synonyms: Mapping[str, str] = field(default_factory=dict)
    """The family's own keys, with the names that the other families have for them."""
    required: Mapping[str, Any] = field(default_factory=dict)
    """Keys for which only one value is supported."""


_GPT2 = Family(
    name="GPT-2",
    classes=("GPT2LMHeadModel", "GPT2Model"),
    names=Names(
        body="transformer.",
        heads=("lm_head",),
        embedding="wte",
        positions="wpe",
        final_norm="ln_f",
        layer="h",
        in_layer={
            "attention_norm": ("ln_1",),
            "qkv": ("attn.c_attn",),
            "attention_out": ("attn.c_proj",),
            "mlp_norm": ("ln_2",),
            "mlp_in": ("mlp.c_fc",),
            "mlp_out": ("mlp.c_proj",),
        },
        buffers=r"h\.\d+\.attn\.(masked_)?bias",
        transposed=True,
    ),
    defaults={
        "vocab_size": 50257,
        "max_position_embeddings": 1024,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "n_inner": None,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": True,
    },
    norm="layer",
    gated=False,
    biases=dict.fromkeys(("qkv", "attention_out", "mlp_in", "mlp_out")),
    tokenizer="GPT2Tokenizer",
    synonyms={
        "n_positions": "max_position_embeddings",
        "n_embd": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
    },
    required={
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    },
)

_GPT_NEOX = Family(
    name="GPT-NeoX",
    classes=("GPTNeoXForCausalLM", "GPTNeoXModel"),
    names=Names(
        body="gpt_neox.",
        heads=("embed_out", "lm_head"),
        embedding="embed_in",
        final_norm="final_layer_norm",
        layer="layers",
        in_layer={
            "attention_norm": ("input_layernorm",),
            "qkv": ("attention.query_key_value",),
            "attention_out": ("attention.dense",),
            "mlp_norm": ("post_attention_layernorm",),
            "mlp_in": ("mlp.dense_h_to_4h",),
            "mlp_out": ("mlp.dense_4h_to_h",),
        },
        buffers=r"layers\.\d+\.attention\.(masked_)?bias|(.+\.)?rotary_emb\.inv_freq",
        interleaved=True,
    ),
    defaults={
        "vocab_size": 50432,
        "max_position_embeddings": 2048,
        "hidden_size": 6144,
        "num_hidden_layers": 44,
        "num_attention_heads": 64,
        "head_dim": None,
        "intermediate_size": 24576,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "use_parallel_residual": True,
        "attention_bias": True,
        "rope_parameters": None,
        "rope_scaling": None,
        "rotary_emb_base": 10000.0,
        "rotary_pct": 0.25,
    },
    norm="layer",
    gated=False,
    biases={
        "qkv": "attention_bias",
        "attention_out": "attention_bias",
        "mlp_in": None,
        "mlp_out": None,
    },
    tokenizer="GPTNeoXTokenizer",
)

_LLAMA_NAMES = Names(
    body="model.",
    heads=("lm_head",),
    embedding="embed_tokens",
    final_norm="norm",
    layer="layers",
    in_layer={
        "attention_norm": ("input_layernorm",),
        "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        "query_norm": ("self_attn.q_norm",),
        "key_norm": ("self_attn.k_norm",),
        "attention_out": ("self_attn.o_proj",),
        "mlp_norm": ("post_attention_layernorm",),
        "mlp_in": ("mlp.gate_proj", "mlp.up_proj"),
        "mlp_out": ("mlp.down_proj",),
    },
    buffers=r"(.+\.)?rotary_emb\.inv_freq",
)

_LLAMA_DEFAULTS = {
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": None,
    "head_dim": None,
    "intermediate_size": 11008,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "rope_parameters": None,
    "rope_scaling": None,
    "rope_theta": 10000.0,
    "original_max_position_embeddings": None,
}

_LLAMA = Family(
    name="Llama",
    classes=("LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"),
    names=_LLAMA_NAMES,
    defaults=_LLAMA_DEFAULTS | {"attention_bias": False, "mlp_bias": False},
    norm="rms",
    gated=True,
    biases={
        "qkv": "attention_bias",
        "attention_out": "attention_bias",
        "mlp_in": "mlp_bias",
        "mlp_out": "mlp_bias",
    },
    tokenizer="TokenizersBackend",
    required={"partial_rotary_factor": 1, "rope_interleaved": False},
)

_MISTRAL = replace(
    _LLAMA,
    name="Mistral",
    classes=("MistralForCausalLM", "MistralModel"),
    defaults={
        **_LLAMA_DEFAULTS,
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "intermediate_size": 14336,
        "sliding_window": 4096,
        "layer_types": None,
    },
    biases={},
    overrules_tokenizer=True,
)

_QWEN2 = replace(
    _LLAMA,
    name="Qwen2",
    classes=("Qwen2ForCausalLM", "Qwen2Model"),
    defaults={
        **_LLAMA_DEFAULTS,
        "vocab_size": 151936,
        "max_position_embeddings": 32768,
        "num_key_value_heads": 32,
        "intermediate_size": 22016,
        "use_sliding_window": False,
        "sliding_window": 4096,
        "max_window_layers": 28,
        "layer_types": None,
    },
    biases={"qkv": None},
    tokenizer="Qwen2Tokenizer",
    overrules_tokenizer=True,
)

_QWEN3 = replace(
    _QWEN2,
    name="Qwen3",
    classes=("Qwen3ForCausalLM", "Qwen3Model"),
    defaults={**_QWEN2.defaults, "head_dim": 128, "attention_bias": False},
    biases={"qkv": "attention_bias", "attention_out": "attention_bias"},
    overrules_tokenizer=False,
    head_norm=True,
)

FAMILIES = {
    "gpt2": _GPT2,
    "gpt_neox": _GPT_NEOX,
    "llama": _LLAMA,
    "mistral": _MISTRAL,
    "qwen2": _QWEN2,
    "qwen3": _QWEN3,
}
"""By a config's `model_type`."""
