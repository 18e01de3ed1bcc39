"""A Transformer's bundle, run in NumPy as docs/bundles.md describes it."""

import numpy as np
from safetensors.numpy import load_file
from scipy import special

from probserve_server.bundle.reading import Bundle
from probserve_server.models.kinds import read_spec

_ACTIVATIONS = {
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * special.expit(x),
}


class PlainTransformer:
    def __init__(self, folder):
        self.spec = read_spec(Bundle(folder))
        self.tensors = load_file(folder / "weights.safetensors")
        assert {name: t.shape for name, t in self.tensors.items()} == self.spec.tensor_shapes()

    def log_probs(self, ids):
        """Of each token after the first."""
        output = self._matrix("softmax.weights")
        x = (output if self.spec.tied else self._matrix("embedding"))[ids[:-1]].astype(float)
        if not self.spec.rotary_frequencies:
            x += self.tensors["positions"][: len(x)]
        for index, block in enumerate(self.spec.layers):
            layer = f"layers.{index}"
            attended = x + self._attend(layer, self._norm(f"{layer}.attention_norm", x), block)
            x = attended + self._mlp(layer, x if self.spec.parallel_residual else attended)
        logits = self._norm("final_norm", x) @ output.T
        return special.log_softmax(logits, axis=1)[np.arange(len(x)), ids[1:]]

    def _matrix(self, name):
        count = sum(key.startswith(f"{name}.") for key in self.tensors)
        return np.concatenate([self.tensors[f"{name}.{chunk}"] for chunk in range(count)])

    def _project(self, name, x):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors.get(f"{name}.bias", 0)

    def _norm(self, name, x):
        x = x - x.mean(-1, keepdims=True) if self.spec.norm == "layer" else x
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + self.spec.norm_epsilon)
        return x * self.tensors[f"{name}.scale"] + self.tensors.get(f"{name}.bias", 0)

    def _mlp(self, layer, x):
        inner = self._project(f"{layer}.mlp_in", self._norm(f"{layer}.mlp_norm", x))
        gates, values = np.split(inner, 2, axis=1) if self.spec.gated else (inner, 1)
        return self._project(f"{layer}.mlp_out", _ACTIVATIONS[self.spec.activation](gates) * values)

    def _attend(self, layer, x, block):
        spec = self.spec
        heads = self._project(f"{layer}.qkv", x).reshape(len(x), -1, spec.head_size).swapaxes(0, 1)
        q, k, v = np.split(heads, [spec.heads, spec.heads + spec.kv_heads])
        if spec.head_norm:
            q, k = self._norm(f"{layer}.query_norm", q), self._norm(f"{layer}.key_norm", k)
        k, v = (np.repeat(part, spec.heads // spec.kv_heads, axis=0) for part in (k, v))
        scores = self._rotate(q) @ self._rotate(k).swapaxes(1, 2) / np.sqrt(spec.head_size)
        back = np.subtract.outer(np.arange(len(x)), np.arange(len(x)))
        scores[:, (back < 0) | (back >= (block.window or len(x)))] = -np.inf
        mixed = (special.softmax(scores, axis=2) @ v).swapaxes(0, 1).reshape(len(x), -1)
        return self._project(f"{layer}.attention_out", mixed)

    def _rotate(self, heads):
        n = len(self.spec.rotary_frequencies)
        angles = np.outer(np.arange(heads.shape[1]), self.spec.rotary_frequencies)
        turned = (heads[..., :n] + 1j * heads[..., n : 2 * n]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag, heads[..., 2 * n :]], axis=2)
