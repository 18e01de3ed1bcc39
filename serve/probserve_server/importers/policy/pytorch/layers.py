"""The dense layers of a state dict, and the networks that are known not to be made of them."""

import re

from probserve_server.errors import FileError
from probserve_server.importers.policy.chains import Layer
from probserve_server.importers.policy.conventions import is_gsde
from probserve_server.importers.sources.state_dicts import StateDict

# A weight's ending, with that of its gain if it is only a direction.
_WEIGHTS = {
    "weight": None,
    "weight_v": "weight_g",
    "parametrizations.weight.original1": "parametrizations.weight.original0",
}
_EMBEDDING = re.compile(r"(?i)emb")
_TRANSFORMER = re.compile(
    r"(^|\.)(embed_tokens|embed_in|wte|lm_head|self_attn|attn|attention|in_proj_weight)(\.|$)"
)
_USE_ZIP = "for a Stable-Baselines3 agent, import the zip that `model.save` wrote"
_OTHER_NETWORKS = {
    r"weight_(ih|hh)(_l\d+)?$": f"a recurrent layer (LSTM or GRU); {_USE_ZIP}",
    r"(^|\.)(atoms|support)$": "C51, whose Q-values are a softmax over atoms",
    r"(^|\.)quantile_net\.": f"QR-DQN, and its number of quantiles is not recorded; {_USE_ZIP}",
    r"(?i)(^|[._])adv(antages?)?\d*[._]": "a dueling Q-network",
    r"_packed_params": "a quantised layer",
    r"\.weight_(mu|sigma|epsilon)$": "a noisy layer",
}


def dense_layers(file: StateDict) -> dict[str, Layer]:
    """Every weight [outputs, inputs] with any bias beside it, in the order of their numbers."""
    found = (_layer(name, ending, file) for name in file.tensors for ending in _WEIGHTS)
    layers = sorted(filter(None, found), key=_natural_order)
    return {layer.name: layer for layer in layers}


def _natural_order(layer: Layer) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), layer.name)


def _layer(weight: str, ending: str, file: StateDict) -> Layer | None:
    name, shape = weight.removesuffix(f".{ending}"), file.tensors[weight].shape
    if name == weight or len(shape) != 2 or not all(shape):
        return None

    def beside(last: str | None, *sizes: int) -> str | None:
        found = file.tensors.get(f"{name}.{last}")
        return f"{name}.{last}" if found and found.shape == sizes else None

    bias, gain = beside("bias", shape[0]), beside(_WEIGHTS[ending], shape[0], 1)
    if (_WEIGHTS[ending] and not gain) or (_EMBEDDING.search(name) and not bias):
        return None
    return Layer(name, weight, bias, gain, shape[1], shape[0], separator=".")


def is_transformer(file: StateDict) -> bool:
    return any(map(_TRANSFORMER.search, file.tensors))


def refuse_other_networks(file: StateDict, layers: dict[str, Layer]) -> None:
    if is_transformer(file):
        raise FileError(
            "these are a Transformer's weights, and no dense policy's; a language model goes to "
            "`probserve import lm`, as the folder that has its config.json and tokenizer"
        )
    for name, tensor in file.tensors.items():
        if name.endswith("weight") and len(tensor.shape) > 2:
            raise _unsupported(name, f"a convolutional layer; {_USE_ZIP}")
        if is_gsde(name, tensor.shape):
            raise _unsupported(name, f"state-dependent exploration (gSDE); {_USE_ZIP}")
        for pattern, what in _OTHER_NETWORKS.items():
            if re.search(pattern, name):
                raise _unsupported(name, what)
    if not layers:
        raise FileError(
            "it has no dense layers (such as NAME.weight); `probserve inspect` lists what it has"
        )


def _unsupported(name: str, what: str) -> FileError:
    return FileError(
        f"only dense policies are read from a state dict, and {name} belongs to {what}"
    )
