"""Imported bundles, against what transformers computes from the same folders."""

import json
import tracemalloc

import numpy as np
import pytest
from tokenizers import Tokenizer

from probserve_server import publish
from probserve_server.bundle.reading import Bundle, read_manifest
from probserve_server.importers.lm.transformer.config import read_config
from probserve_server.models.kinds import read_spec
from tests.support import cases
from tests.support import transformer_folders as folders
from tests.support.plain_transformer import PlainTransformer
from tests.support.server import cli
from tests.support.transformer_folders import Variant

EXPECTED = json.loads((folders.TINY / "variants.json").read_bytes())


def imported(source, tmp_path):
    return tmp_path / "model" / str(publish(source, tmp_path / "model"))


def tokenizer_of(bundle):
    return Tokenizer.from_file(str(bundle / "tokenizer.json"))


@pytest.mark.parametrize("name", cases.TRANSFORMERS)
def test_a_family(name, tmp_path):
    case = cases.expected(cases.TRANSFORMERS[name])
    bundle = imported(cases.TRANSFORMERS[name], tmp_path)
    model, tokenizer = PlainTransformer(bundle), tokenizer_of(bundle)
    ends = (model.spec.start, model.spec.end, model.spec.adds_start)
    assert ends == (case["start_id"], case["eos_id"], case["adds_start"])
    for text in case["texts"]:
        assert tokenizer.encode(text["text"], add_special_tokens=False).ids == text["ids"]
        found = model.log_probs(text["context_ids"] + text["ids"])
        np.testing.assert_allclose(found, text["logprobs"], rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", folders.NETWORKS)
def test_a_network_s_variant(name, tmp_path):
    model = PlainTransformer(imported(folders.NETWORKS[name].write(tmp_path / "saved"), tmp_path))
    found = model.log_probs(folders.IDS)
    np.testing.assert_allclose(found, EXPECTED["networks"][name], rtol=0, atol=2e-5)
    if name.endswith("-head"):
        assert model.spec.tied == (name != "qwen2-other-head")


@pytest.mark.parametrize("name", folders.TOKENIZERS)
def test_a_tokenizer_s_variant(name, tmp_path):
    bundle = imported(folders.TOKENIZERS[name].write(tmp_path / "saved"), tmp_path)
    tokenizer, spec = tokenizer_of(bundle), read_spec(Bundle(bundle))
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in folders.TEXTS]
    decoded = [tokenizer.decode(row, skip_special_tokens=False) for row in ids]
    found = spec.model_dump(include={"start", "end", "adds_start"})
    assert found | {"ids": ids, "decoded": decoded} == EXPECTED["tokenizers"][name]


def test_dropout_is_taken_out_of_a_tokenizer(tmp_path):
    source = Variant("gpt2").write(tmp_path / "saved")
    model = json.loads((source / "tokenizer.json").read_bytes())["model"]
    folders.edit_json(source / "tokenizer.json", {"model": model | {"dropout": 1.0}})
    text = cases.expected(folders.TINY / "gpt2")["texts"][0]
    assert tokenizer_of(imported(source, tmp_path)).encode(text["text"]).ids == text["ids"]


@pytest.mark.parametrize("name", folders.ROPES)
def test_rotary_frequencies_are_the_same_float32_values(name, tmp_path):
    head_size, parameters = folders.ROPES[name]
    stated = {"model_type": "llama", "head_dim": head_size, "rope_parameters": parameters}
    (tmp_path / "config.json").write_text(json.dumps(stated))
    found = read_config(tmp_path / "config.json").spec.rotary_frequencies
    assert list(found) == EXPECTED["ropes"][name]


def test_a_large_vocabulary_is_never_all_in_memory(tmp_path):
    matrix = np.random.default_rng(0).random((50_000, 32), np.float32)
    tensors = folders.adding({"transformer.wte.weight": matrix})
    source = Variant("gpt2", {"vocab_size": len(matrix)}, tensors).write(tmp_path / "saved")
    imported(folders.TINY / "gpt2", tmp_path)  # So that no module is first imported below.
    tracemalloc.start()
    try:
        bundle = Bundle(imported(source, tmp_path))
        assert tracemalloc.get_traced_memory()[1] < matrix.nbytes / 4
    finally:
        tracemalloc.stop()
    last = bundle.tensor("softmax.weights.24", np.float32, 50_000 - 24 * 2048, 32)
    np.testing.assert_array_equal(last, matrix[24 * 2048 :])


def test_only_a_transformer_s_bundle_has_format_2(tmp_path):
    assert read_manifest(imported(folders.TINY / "gpt2", tmp_path)).format == 2
    other = imported(cases.MIXTURE["categorical-2x2"] / "result.json", tmp_path)
    manifest = json.loads((other / "model.json").read_bytes())
    assert manifest["format"] == 1
    assert list(manifest["provenance"]) == ["source", "format", "averaged", "created"]


@pytest.mark.parametrize("part", ["", "config.json", "model-00002-of-00003.safetensors"])
def test_inspecting_a_folder_or_one_of_its_files(part):
    output = cli("inspect", folders.TINY / "llama" / part).output
    assert "Llama Transformer, 390 tokens" in output
    assert "precision:  bfloat16" in output
