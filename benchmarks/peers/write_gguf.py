"""A bundle of GPT-2 or of a Llama as a float32 GGUF file, for llama.cpp."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file

_NAMES = {
    "attention_norm": "attn_norm",
    "qkv": "attn_qkv",
    "attention_out": "attn_output",
    "mlp_norm": "ffn_norm",
    "mlp_in": "ffn_up",
    "mlp_out": "ffn_down",
    "final_norm": "output_norm",
    "layers": "blk",
    "scale": "weight",
    "positions": "position_embd.weight",
}


def _tensors(bundle: Path, spec: dict) -> dict[str, np.ndarray]:
    stored = load_file(bundle / "weights.safetensors")
    count = sum(name.startswith("softmax.") for name in stored)
    embedding = np.concatenate([stored.pop(f"softmax.weights.{i}") for i in range(count)])
    tensors = {".".join(_NAMES.get(p, p) for p in n.split(".")): t for n, t in stored.items()}
    for layer in range(len(spec["layers"]) if spec["gated"] else 0):
        parts = _llama_parts(
            spec, *(tensors.pop(f"blk.{layer}.{n}.weight") for n in ("attn_qkv", "ffn_up"))
        )
        tensors |= {f"blk.{layer}.{name}.weight": part for name, part in parts.items()}
    return tensors | {"token_embd.weight": embedding}


def _llama_parts(spec: dict, qkv: np.ndarray, mlp_in: np.ndarray) -> dict[str, np.ndarray]:
    def paired(rows: np.ndarray) -> np.ndarray:
        """llama.cpp turns neighbouring numbers of a head together."""
        halves = rows.reshape(-1, 2, spec["head_size"] // 2, spec["hidden"])
        return halves.swapaxes(1, 2).reshape(rows.shape)

    sizes = np.cumsum([spec["heads"], spec["kv_heads"]]) * spec["head_size"]
    (queries, keys, values), (gate, up) = np.split(qkv, sizes), np.split(mlp_in, 2)
    attention = {"attn_q": paired(queries), "attn_k": paired(keys), "attn_v": values}
    return attention | {"ffn_gate": gate, "ffn_up": up}


def _describe(writer: gguf.GGUFWriter, spec: dict) -> None:
    writer.add_context_length(spec["context"])
    writer.add_embedding_length(spec["hidden"])
    writer.add_feed_forward_length(spec["inner"])
    writer.add_block_count(len(spec["layers"]))
    writer.add_head_count(spec["heads"])
    writer.add_head_count_kv(spec["kv_heads"])
    if frequencies := spec["rotary_frequencies"]:
        writer.add_layer_norm_rms_eps(spec["norm_epsilon"])
        writer.add_rope_freq_base(frequencies[1] ** -len(frequencies))
    else:
        writer.add_layer_norm_eps(spec["norm_epsilon"])
    writer.add_bos_token_id(spec["start"])
    writer.add_eos_token_id(spec["end"])


def main(bundle: Path, path: Path) -> None:
    spec = json.loads((bundle / "model.json").read_bytes())["architecture"]
    bpe = json.loads((bundle / "tokenizer.json").read_bytes())["model"]
    writer = gguf.GGUFWriter(path, "llama" if spec["gated"] else "gpt2")
    _describe(writer, spec)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in bpe["merges"]])
    for name, tensor in _tensors(bundle, spec).items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
