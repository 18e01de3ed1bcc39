"""Writes `variants.json`: what transformers makes of `tests/support/transformer_folders.py`.

From the repository's root, with torch, transformers and ml_dtypes installed:

    ATEN_CPU_CAPABILITY=default PYTHONPATH=. python tests/data/transformers/make_variants.py

Without the first variable, the last bit of a few rotary frequencies depends on the CPU.
"""

import json
import tempfile
from pathlib import Path

import tokenizers
import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tests.support import transformer_folders as folders


def network(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    ids = torch.tensor(folders.IDS)
    logits = model(ids[None, :-1], use_cache=False).logits[0].detach().double()
    return [round(x, 6) for x in logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0].tolist()]


def tokenizer(folder):
    loaded = transformers.AutoTokenizer.from_pretrained(folder)
    start = loaded.eos_token_id if loaded.bos_token is None else loaded.bos_token_id
    ids = [loaded.encode(text, add_special_tokens=False) for text in folders.TEXTS]
    return {
        "start": start,
        "end": loaded.eos_token_id,
        "adds_start": loaded.encode("a")[0] == start,
        "ids": ids,
        "decoded": [loaded.decode(row) for row in ids],
    }


def frequencies(head_size, parameters):
    config = transformers.LlamaConfig(
        head_dim=head_size, rope_parameters=dict(parameters), max_position_embeddings=1 << 17
    )
    return LlamaRotaryEmbedding(config).inv_freq.tolist()


def main(scratch):
    found = {
        "producer": {m.__name__: m.__version__ for m in (transformers, torch, tokenizers)},
        "networks": {k: network(v.write(scratch / k)) for k, v in folders.NETWORKS.items()},
        "tokenizers": {k: tokenizer(v.write(scratch / k)) for k, v in folders.TOKENIZERS.items()},
        "ropes": {name: frequencies(*rope) for name, rope in folders.ROPES.items()},
    }
    Path(__file__).with_name("variants.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
