"""`hf://` sources, against a hub on loopback."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants, file_download

from probserve import Client
from probserve_server import load, publish
from probserve_server.bundle.reading import read_manifest
from tests.support import cases
from tests.support import transformer_folders as folders
from tests.support.hub import COMMIT, Hub
from tests.support.server import Server, cli

SOURCE = "hf://owner/tiny"
SHARD = "model-00002-of-00003.safetensors"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The library reads HF_ENDPOINT and its other variables once, into these constants."""
    hub = Hub(folders.TINY / "llama")
    settings = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(file_download, "time", SimpleNamespace(sleep=lambda seconds: None))
    yield hub
    hub.close()


def refusal(tmp_path, source=SOURCE):
    return cli("import", "lm", source, "--to", tmp_path / "model", ok=False).output


@pytest.mark.parametrize("is_mirror", [False, True])
def test_only_what_is_needed_is_downloaded_and_only_once(hub, tmp_path, is_mirror):
    hub.is_mirror = is_mirror
    needed = sorted(set(hub.files) - {"expected.json", "generation_config.json"})
    hub.files |= {"pytorch_model.bin": b"1", "vocab.json": b"2", "consolidated.safetensors": b"3"}
    publish(folders.TINY / "llama", tmp_path / "model")
    cli("import", "lm", SOURCE, "--to", tmp_path / "model")
    here, there = (read_manifest(tmp_path / "model" / version) for version in "12")
    assert (there.files, there.architecture) == (here.files, here.architecture)
    assert there.provenance.source == f"{SOURCE}@{COMMIT}"
    assert f"source:     {SOURCE}@{COMMIT}" in cli("inspect", SOURCE).output
    assert sorted(hub.downloaded) == needed


def test_telemetry_is_off_but_only_meanwhile(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr("huggingface_hub.utils._headers.detect_agent", lambda: "telling")
    publish(SOURCE, tmp_path / "model")
    assert ["telling" in agent for agent in hub.agents] == [False]
    assert not constants.HF_HUB_DISABLE_TELEMETRY


def test_a_revision(hub, tmp_path):
    assert "hf://owner/tiny has no revision refs/pr/1" in refusal(tmp_path, f"{SOURCE}@refs/pr/1")
    hub.revisions = {"refs/pr/1", COMMIT}
    assert publish(f"{SOURCE}@refs/pr/1", tmp_path / "model") == 1


def test_the_cached_copy_needs_no_hub(hub, tmp_path, caplog):
    publish(SOURCE, tmp_path / "model")
    hub.close()
    assert publish(SOURCE, tmp_path / "model") == 2
    assert publish(f"{SOURCE}@{COMMIT}", tmp_path / "model") == 3
    assert "Using the cached copy: cannot reach the hub" in caplog.text


def test_a_hub_that_cannot_be_reached(hub, tmp_path, monkeypatch):
    hub.close()
    assert f"cannot reach the hub at {hub.url} for {SOURCE}" in refusal(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "not in the cache, and HF_HUB_OFFLINE is set" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ((401, "GatedRepo"), "is gated: accept its terms"),
        ((401, "RepoNotFound"), "does not exist; if it is private"),
        ((503, ""), "answered 503 Service Unavailable"),
    ],
)
def test_a_hub_that_refuses(hub, tmp_path, failure, cause):
    hub.failure = failure
    assert cause in refusal(tmp_path)


def test_a_cut_download(hub, tmp_path):
    hub.cut = SHARD
    assert f"the download of {SHARD} from {SOURCE} was cut short" in refusal(tmp_path)
    hub.failure = (503, "")
    assert "503" in refusal(tmp_path)  # The part that did arrive is no cached copy.
    hub.cut = hub.failure = None
    assert publish(SOURCE, tmp_path / "model") == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"config.json": json.dumps({"model_type": "t5"}).encode()}, 'model_type is "t5"'),
        ({"tokenizer_config.json": b"{}"}, "no eos_token"),
        ({"tokenizer.json": None, "tokenizer.model": b"1"}, "SentencePiece"),
        ({"config.json": None, "adapter_config.json": b"{}"}, "LoRA"),
        ({"config.json": None, "q4.gguf": b"GGUF"}, "GGUF is not supported"),
        ({"model.safetensors.index.json": None, "pytorch_model.bin": b"1"}, "pytorch_model.bin"),
    ],
)
def test_a_model_is_refused_before_its_weights_are_downloaded(hub, tmp_path, changes, cause):
    hub.files = {name: content for name, content in (hub.files | changes).items() if content}
    assert cause in refusal(tmp_path)
    assert all(name.endswith(".json") for name in hub.downloaded)


@pytest.mark.slow
def test_serving_and_loading_from_the_hub(hub, tmp_path):
    text = cases.expected(folders.TINY / "llama")["texts"][0]
    variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    with (
        Server("--model", f"m={SOURCE}", env=variables) as server,
        Client(server.address) as client,
    ):
        served = client.score("m", [text["text"]]).log_prob
    with load(SOURCE) as model:
        loaded = model.score([text["text"]]).log_prob
    wanted = sum(text["logprobs"]) + text["end_logprob"]
    np.testing.assert_allclose([*served, *loaded], [wanted] * 2, rtol=0, atol=1e-3)
