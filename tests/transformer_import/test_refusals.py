"""What cannot be reproduced is refused by name, and leaves no version behind."""

import gzip

import ml_dtypes
import numpy as np
import pytest

import probserve
from probserve_server import publish
from tests.support import cases
from tests.support import transformer_folders as folders
from tests.support.server import cli
from tests.support.transformer_folders import ABSENT, Variant, adding, dropping

NORM = "model.norm.weight"
SHARD = "model-00002-of-00003.safetensors"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def rewriting(name, edit):
    return lambda folder: (folder / name).write_bytes(edit((folder / name).read_bytes()))


def renaming(name, to):
    return lambda folder: (folder / name).rename(folder / to)


def refusal(source, tmp_path, *flags):
    output = cli("import", "lm", source, "--to", tmp_path / "model", *flags, ok=False).output
    assert not list(tmp_path.glob("model/*"))
    return output


CONFIGS = [
    ("llama", {"model_type": "gemma2"}, 'model_type is "gemma2"'),
    ("llama", {"model_type": ABSENT}, "no model_type"),
    ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
    ("llama", {"auto_map": {"AutoModel": "code.Model"}}, "auto_map"),
    ("llama", {"quantization_config": {"quant_method": "awq"}}, "quantization_config (awq)"),
    ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0}}, 'rope_scaling is "linear"'),
    ("qwen3", {"rope_parameters": {"rope_type": "yarn"}}, 'rope_parameters is "yarn"'),
    ("qwen3", {"rope_parameters": {"mrope_section": [2, 2]}}, "mrope_section"),
    ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling: factor"),
    ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
    ("qwen2", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor is 0.5"),
    ("gpt-neox", {"rope_parameters": None, "rotary_pct": 0.0}, "no positions"),
    ("llama", {"hidden_act": "relu2"}, 'hidden_act is "relu2"'),
    ("gpt2", {"activation_function": "quick_gelu"}, 'activation_function is "quick_gelu"'),
    ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights is false"),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
    ("llama", {"is_causal": False}, "is_causal"),
    ("llama", {"sliding_window": 8}, "Llama has no sliding window"),
    ("qwen3", {"layer_types": ["linear_attention"] * 2}, "linear_attention"),
    ("qwen3", {"layer_types": ["sliding_attention"] * 2}, "no sliding_window is in use"),
    ("qwen3", {"layer_types": ["full_attention"]}, "1 entries, for 2 layers"),
    ("llama", {"tie_word_embeddings": "false"}, "tie_word_embeddings"),
    ("llama", {"num_attention_heads": 0}, "num_attention_heads:"),
    ("llama", {"num_key_value_heads": 3}, "4 heads cannot share 3"),
    ("llama", {"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight and 8 more"),
    ("llama", {"num_hidden_layers": 3}, "lacks the tensor layers.2."),
    ("llama", {"intermediate_size": 64}, "has shape [72, 32], but config.json implies [64, 32]"),
    ("qwen3", {"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
    ("qwen2", {"model_type": "llama", "architectures": None}, "k_proj.bias and 5 more"),
]

TENSORS = [
    (dropping("model.norm.weight"), "lacks the tensor norm.weight"),
    (adding({"score.weight": np.ones((2, 32), "f4")}), "has score.weight"),
    (adding({"norm.weight": np.ones(32, "f4")}), "has both"),
    (adding({NORM: np.ones(32, np.int8)}), f"{NORM} is I8; quantised"),
    (adding({NORM: np.ones(32, ml_dtypes.float8_e4m3fn)}), f"{NORM} is F8_E4M3; quantised"),
    (adding({NORM: np.full(32, np.nan, ml_dtypes.bfloat16)}), f"{NORM} holds NaN"),
    (adding({NORM: np.full(32, 1e300)}), f"{NORM} holds NaN or infinite"),
    (lambda tensors: {f"_orig_mod.{k}": v for k, v in tensors.items()}, "it has _orig_mod."),
]

SETTINGS = [
    ({"tokenizer_class": "BertTokenizer"}, "BertTokenizer is not supported"),
    ({"tokenizer_class": "GPT2Tokenizer"}, "is byte-level, and tokenizer.json is not"),
    ({"auto_map": {"AutoTokenizer": ["a.B", None]}}, "auto_map"),
    ({"split_special_tokens": True}, "split_special_tokens"),
    ({"add_prefix_space": "false"}, "neither true nor false"),
    ({"eos_token": None}, "no eos_token"),
    ({"eos_token": "<new>"}, "the start or end token is 390"),
    ({"bos_token": None}, "puts <s> before every text"),
    ({"added_tokens_decoder": {"395": {"content": "<x>"}}}, "'<x>' is listed as 395"),
]

DAMAGE = [
    (rewriting(SHARD, lambda data: data[:-1]), f"{SHARD} is cut short"),
    (rewriting(SHARD, lambda data: b""), f"{SHARD} is cut short"),
    (rewriting(SHARD, lambda data: POINTER), f"{SHARD} is a Git LFS pointer"),
    (renaming(SHARD, "other"), f"{SHARD}: No such file"),
    (renaming("model.safetensors.index.json", "other"), "shards need their"),
    (rewriting("model.safetensors.index.json", lambda d: d.replace(b'"model-', b'"../')), "'../"),
    (rewriting("config.json", lambda data: data[:99]), "config.json is cut short"),
    (renaming("config.json", "other"), "config.json: No such file"),
    (rewriting("tokenizer.json", lambda data: POINTER), "tokenizer.json is a Git LFS pointer"),
    (rewriting("tokenizer.json", lambda d: d.replace(b"Metaspace", b"X")), "tokenizer is damaged"),
    (renaming("tokenizer.json", "tokenizer.model"), "SentencePiece"),
    (renaming("tokenizer.json", "other"), "no tokenizer.json"),
    (renaming("config.json", "adapter_config.json"), "LoRA"),
]

REFUSED = [
    *((Variant(base, config), cause) for base, config, cause in CONFIGS),
    *((Variant("qwen3", tensors=edit), cause) for edit, cause in TENSORS),
    *((Variant("llama", settings=settings), cause) for settings, cause in SETTINGS),
    *((Variant("llama", finish=damage), cause) for damage, cause in DAMAGE),
    (Variant("gpt2", finish=renaming("model.safetensors", "pytorch_model.bin")), "pytorch_model"),
    (Variant("gpt2", finish=renaming("model.safetensors", "q4.gguf")), "GGUF"),
    (
        Variant("gpt2", {"vocab_size": 9}, adding({"transformer.wte.weight": np.ones((9, 32))})),
        "371 tokens, and the model only 9",
    ),
]


@pytest.mark.parametrize(("variant", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_folder(variant, cause, tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("refused")  # pytest's own would be named for the cause.
    assert cause in refusal(variant.write(tmp_path / "saved"), tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.bin", b"GGUF\x03\0\0\0", "a GGUF file"),
        ("3gram", b"\n\\data\\\nngram 1=2\n", "an ARPA file"),
        ("lm.arpa.gz", gzip.compress(b"\\data\\"), "an ARPA file"),
        ("lm.binary", b"mmap lm http://kheafield.com/code format version 5\n", "KenLM"),
    ],
    ids=range(4),
)
def test_another_format(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name, tmp_path)
    assert cause in cli("inspect", tmp_path / name, ok=False).output


@pytest.mark.parametrize("flag", ["--vocab", "--weights", "--encoding"])
@pytest.mark.parametrize("source", [folders.TINY / "gpt2", "hf://owner/name"], ids=["here", "hub"])
def test_a_flag_of_the_lstm_s(source, flag, tmp_path):
    assert f"{flag} is for an LSTM, and {source} is" in refusal(source, tmp_path, flag, "raw")


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (cases.LM["tiny-no-ema"], ["--average", "mean"], "is a TensorFlow checkpoint"),
        (folders.TINY / "gpt2", ["--average", "mean"], "needs checkpoint-STEP folders"),
        ("hf://owner/name", ["--average", "0.5"], "hf://owner/name is one model"),
        ("hf://owner/name", ["--watch"], "hf://owner/name is not a folder"),
        ("hf://owner/name/file", [], "not of the form hf://owner/name[@revision]"),
        *((".", ["--average", decay], "expected mean, or a decay") for decay in ("1", "nan", "x")),
    ],
)
def test_a_flag_that_does_not_fit(source, flags, cause, tmp_path):
    assert cause in refusal(source, tmp_path, *flags)


def test_publish_refuses_in_its_own_terms(tmp_path):
    with pytest.raises(probserve.Error, match="`vocab` is for an LSTM"):
        publish(folders.TINY / "gpt2", tmp_path / "model", vocab="vocab.txt")
    with pytest.raises(probserve.Error, match="average: got True; expected mean"):
        publish(folders.TINY / "gpt2", tmp_path / "model", average=True)


def test_another_trainer_s_config_makes_no_transformer(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gmm"}')
    (tmp_path / "result.json").symlink_to(cases.MIXTURE["categorical-2x2"] / "result.json")
    assert "mixture:" in cli("inspect", tmp_path).output
