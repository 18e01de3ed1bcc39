"""Mistral in float64 NumPy, with no cache, from the files that transformers writes."""

import json
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import expit, log_softmax, softmax

from tests.support import cases

TINY = cases.TRANSFORMERS["mistral"]
START, END = 1, 2


class Mistral:
    def __init__(self, folder=TINY):
        self._config = json.loads((folder / "config.json").read_text())
        stored = load_file(folder / "model.safetensors")
        self._weights = {name: array.astype(float) for name, array in stored.items()}

    def distributions(self, ids):
        """The log-probabilities of the token after each of `ids`, which are read as they are."""
        x = self._weights["model.embed_tokens.weight"][ids]
        for layer in range(self._config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            x = x + self._attend(f"{name}.self_attn", self._norm(f"{name}.input_layernorm", x))
            normed = self._norm(f"{name}.post_attention_layernorm", x)
            gate, up = (self._times(f"{name}.mlp.{p}_proj", normed) for p in ("gate", "up"))
            x = x + self._times(f"{name}.mlp.down_proj", gate * expit(gate) * up)
        return log_softmax(self._times("lm_head", self._norm("model.norm", x)), axis=1)

    def log_probs(self, ids, given=()):
        found = self.distributions([START, *given, *ids])[len(given) :]
        return found[np.arange(len(ids)), np.array(ids, int)]

    def _times(self, name, x):
        return x @ self._weights[f"{name}.weight"].T

    def _norm(self, name, x):
        size = np.sqrt((x**2).mean(1, keepdims=True) + self._config["rms_norm_eps"])
        return x / size * self._weights[f"{name}.weight"]

    def _attend(self, name, x):
        config, size, places = self._config, self._config["head_dim"], np.arange(len(x))
        q, k, v = (self._times(f"{name}.{p}_proj", x).reshape(len(x), -1, size) for p in "qkv")
        rates = config["rope_parameters"]["rope_theta"] ** -(np.arange(0, size, 2) / size)
        turns = np.exp(1j * places[:, None, None] * rates)
        q, k = ((h[..., : size // 2] + 1j * h[..., size // 2 :]) * turns for h in (q, k))
        k, v = (h.repeat(q.shape[1] // h.shape[1], axis=1) for h in (k, v))
        scores = np.einsum("qhd,khd->hqk", q, k.conj()).real / np.sqrt(size)
        back = places[:, None] - places
        scores[:, (back < 0) | (back >= (config["sliding_window"] or len(x)))] = -np.inf
        mixed = np.einsum("hqk,khd->qhd", softmax(scores, axis=2), v)
        return self._times(f"{name}.o_proj", mixed.reshape(len(x), -1))


def write_wider(folder, hidden=256, inner=512, words=2500, context=1200):
    """The tiny one with seeded weights that are large enough to run under XLA, and no window."""
    shutil.copytree(TINY, folder)
    config = json.loads((TINY / "config.json").read_text())
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "vocab_size": words}
    rng, tensors = np.random.default_rng(0), {}
    for name, array in load_file(TINY / "model.safetensors").items():
        shape = [{config[key]: size for key, size in sizes.items()}.get(n, n) for n in array.shape]
        if name.endswith(("k_proj.weight", "v_proj.weight")):
            shape[0] = array.shape[0]
        random = rng.standard_normal(shape, np.float32)
        tensors[name] = 1 + random / 8 if len(shape) == 1 else random * 1.5 / shape[1] ** 0.5
    save_file(tensors, folder / "model.safetensors")
    changes = sizes | {"sliding_window": None, "max_position_embeddings": context}
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder
