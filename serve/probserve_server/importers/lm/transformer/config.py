"""`config.json` as an architecture. What it says is either reproduced or refused."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AliasChoices, Field

from probserve_server.bundle.manifest import Size, parse
from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer.families import FAMILIES, Family
from probserve_server.importers.lm.transformer.files import read_json
from probserve_server.importers.lm.transformer.rotary import ROPES
from probserve_server.importers.sources.faults import reading
from probserve_server.models.lm.transformer.spec import Activation, BlockSpec, TransformerSpec

_ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}

# Keys that transformers heeds in every family, with what it means when one is set.
_UNSUPPORTED = {
    "quantization_config": "the weights are quantised; import the model that they were made from",
    "quantization": "the weights are quantised; import the model that they were made from",
    "auto_map": "the model has code of its own, which is never run",
    "transformers_weights": "the weights are in a file of another name",
    "per_layer_config": "the layers differ from each other",
    "attention_chunk_size": "attention is chunked",
    "pruned_heads": "attention heads were pruned",
}


def _either(*keys: str, **options: Any) -> Any:
    return Field(validation_alias=AliasChoices(*keys), **options)


class _Settings(pydantic.BaseModel):
    """The keys of all families. A default here is what a family does that has no such key."""

    model_config = pydantic.ConfigDict(strict=True, allow_inf_nan=False)

    vocab_size: Annotated[Size, Field(le=1 << 24)]
    max_position_embeddings: Size
    hidden_size: Size
    num_hidden_layers: Annotated[Size, Field(le=1 << 12)]
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Annotated[Size, Field(le=1 << 16)] | None = None
    inner: Size | None = _either("intermediate_size", "n_inner")
    activation: str = _either("hidden_act", "activation_function")
    epsilon: float = _either("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", gt=0)
    tie_word_embeddings: bool
    use_parallel_residual: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_parameters: dict[str, Any] | None = None
    rope_scaling: dict[str, Any] | None = None
    theta: float | None = _either("rope_theta", "rotary_emb_base", default=None)
    rotary_pct: float = 1.0
    original_max_position_embeddings: Size | None = None
    use_sliding_window: bool = True
    sliding_window: Size | None = None
    max_window_layers: int = 0
    layer_types: list[str] | None = None


@dataclass(frozen=True)
class Config:
    family: Family
    spec: TransformerSpec
    """Its start and end tokens are yet to come from the tokenizer."""
    tokenizer_class: str | None


def read_config(path: Path) -> Config:
    stated = read_json(path)
    with reading(path, "a Transformer's config"):
        family = _family(stated)
        _refuse_unsupported(stated, family)
        # Under both names, transformers takes the common one.
        known = {new: stated[old] for old, new in family.synonyms.items() if old in stated} | stated
        values = {key: known.get(key, default) for key, default in family.defaults.items()}
        spec = _spec(parse(_Settings, values, ""), family)
        _refuse_stray_window(stated, family, spec.context)
        return Config(family, spec, stated.get("tokenizer_class"))


def _family(stated: Mapping[str, Any]) -> Family:
    model_type, classes = stated.get("model_type"), stated.get("architectures") or []
    if model_type not in FAMILIES:
        found = f"model_type is {json.dumps(model_type)}" if model_type else "it has no model_type"
        names = ", ".join(family.name for family in FAMILIES.values())
        which = f" ({', '.join(classes)})" if classes else ""
        raise FileError(f"{found}{which}; the supported Transformers are {names}")
    family = FAMILIES[model_type]
    for name in classes if isinstance(classes, list) else [classes]:
        if name not in family.classes:
            raise FileError(
                f"the architecture {name} is not supported; "
                f"a {family.name} language model is a {family.classes[0]}"
            )
    return family


def _refuse_unsupported(stated: Mapping[str, Any], family: Family) -> None:
    for key, meaning in _UNSUPPORTED.items():
        if value := stated.get(key):
            method = isinstance(value, dict) and value.get("quant_method")
            raise FileError(f"{key}{f' ({method})' if method else ''} is not supported: {meaning}")
    for key, value in {"is_causal": True, **family.required}.items():
        if stated.get(key, value) != value:
            raise _only(key, stated[key], json.dumps(value))


def _refuse_stray_window(stated: Mapping[str, Any], family: Family, context: int) -> None:
    """transformers would heed it when it samples, and not when it scores."""
    window = stated.get("sliding_window")
    if "sliding_window" not in family.defaults and window is not None and window < context:
        raise FileError(f"sliding_window is {window}, but {family.name} has no sliding window")


def _only(key: str, value: object, supported: str) -> FileError:
    return FileError(f"{key} is {json.dumps(value)}, which is not supported; only {supported} is")


def _spec(settings: _Settings, family: Family) -> TransformerSpec:
    hidden, heads = settings.hidden_size, settings.num_attention_heads
    head_size = settings.head_dim or hidden // heads
    if settings.activation not in _ACTIVATIONS:
        key = "hidden_act" if "hidden_act" in family.defaults else "activation_function"
        raise _only(key, settings.activation, f"one of {', '.join(_ACTIVATIONS)}")
    fields = {
        "network": "transformer",
        "family": family.name,
        "words": settings.vocab_size,
        "context": settings.max_position_embeddings,
        "hidden": hidden,
        "inner": settings.inner or 4 * hidden,
        "heads": heads,
        "kv_heads": settings.num_key_value_heads or heads,
        "head_size": head_size,
        "layers": [BlockSpec(window=window) for window in _windows(settings)],
        "norm": family.norm,
        "norm_epsilon": settings.epsilon,
        "head_norm": family.head_norm,
        "activation": _ACTIVATIONS[settings.activation],
        "gated": family.gated,
        "parallel_residual": settings.use_parallel_residual,
        "biases": [p for p, key in family.biases.items() if not key or getattr(settings, key)],
        "rotary_frequencies": []
        if family.names.positions
        else _rotary(settings, family, head_size),
        "tied": settings.tie_word_embeddings,
    }
    return parse(TransformerSpec, fields | {"start": 0, "end": 0, "adds_start": False}, "")


def _windows(settings: _Settings) -> list[int | None]:
    window = settings.sliding_window if settings.use_sliding_window else None
    count, types = settings.num_hidden_layers, settings.layer_types
    if types is None:
        return [window if index >= settings.max_window_layers else None for index in range(count)]
    for kind in sorted(set(types) - {"full_attention", "sliding_attention"}):
        raise _only("one of layer_types", kind, "full_attention or sliding_attention")
    if len(types) != count:
        raise FileError(f"layer_types has {len(types)} entries, for {count} layers")
    if window is None and "sliding_attention" in types:
        raise FileError("layer_types has sliding_attention, but no sliding_window is in use")
    return [window if kind == "sliding_attention" else None for kind in types]


def _rotary(settings: _Settings, family: Family, head_size: int) -> list[float]:
    key = "rope_scaling" if settings.rope_scaling else "rope_parameters"
    stated = dict(getattr(settings, key) or {})
    kind = stated.setdefault("rope_type", stated.pop("type", "default"))
    if kind not in ROPES:
        raise _only(f"the type of {key}", kind, " or ".join(ROPES))
    values = {"rope_theta": settings.theta, "partial_rotary_factor": settings.rotary_pct} | stated
    if kind == "llama3":
        trained = "original_max_position_embeddings"
        inner = stated.get(trained, settings.max_position_embeddings)
        values[trained] = settings.original_max_position_embeddings or inner
    rope = parse(ROPES[kind], values, key)
    if "partial_rotary_factor" in family.required and rope.partial_rotary_factor != 1:
        raise _only("partial_rotary_factor", rope.partial_rotary_factor, "1")
    frequencies: list[float] = rope.frequencies(head_size).tolist()
    if not frequencies:
        raise FileError("rotary_pct or partial_rotary_factor leaves the model with no positions")
    return frequencies
