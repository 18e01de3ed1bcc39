"""The commands that call a model, with `--models DIR` in place of a server."""

import shutil

import pytest

from probserve_server.repository.loader import Loader
from probserve_server.server.config import DEMO
from tests.support.server import cli

pytestmark = pytest.mark.slow

STATES = "0.1,0,-0.2,0.3\n1.5,2,0,0\n"


@pytest.mark.parametrize(
    ("command", "stdin"),
    [
        (["score", "small-lm", "--no-end"], "w3 w4\nwho\n"),
        (["sample", "cartpole:1", "-", "-n", 3, "--seed", 7, "--format", "jsonl"], STATES),
        (["responsibilities", "pets", "--impute"], "species;weight\ncat;3,5\n;20\n"),
        (["models", "cartpole"], None),
    ],
)
def test_the_output_is_a_servers(server, repository, command, stdin):
    wanted = cli(*command, "--server", server.address, stdin=stdin)
    found = cli(*command, "--models", repository, stdin=stdin)
    assert (found.stdout, found.stderr) == (wanted.stdout, wanted.stderr)


def test_a_bad_row_is_named_as_with_a_server(server, repository):
    found, wanted = (
        cli("score", "cartpole", *flags, stdin="0,0,0,0,1\n0,0,0,0,5\n", ok=False).stderr
        for flags in (["--models", repository], ["--server", server.address])
    )
    assert found == wanted
    assert "line 2" in found


@pytest.fixture
def models(tmp_path):
    for version in ("pole/1", "pole/2", "pole/3", "pole/4", "other/1"):
        shutil.copytree(DEMO / "cartpole/1", tmp_path / version)
    (tmp_path / "pole/config.toml").write_text("version = 2\n[labels]\ncanary = 3\n")
    (tmp_path / "other/1/model.json").write_text("{")
    return tmp_path


def test_only_the_version_that_is_named_is_loaded(models, monkeypatch):
    opened, open_version = [], Loader.open

    def watched(self, name, candidate):
        opened.append(f"{name}:{candidate.number}")
        return open_version(self, name, candidate)

    monkeypatch.setattr(Loader, "open", watched)
    monkeypatch.setenv("PROBSERVE_SERVER", "localhost:1")
    for name in ("pole", "pole:canary", "pole:1"):
        cli("sample", name, "-", "--models", models, stdin=STATES)
    assert opened == ["pole:2", "pole:3", "pole:1"]


def test_models_lists_what_a_server_would_serve(models):
    lines = cli("models", "--models", models).stdout.splitlines()[1:]
    assert [line.split(",")[:4] for line in lines] == [
        ["other", "1", "failed", ""],
        ["pole", "2", "serving", ""],
        ["pole", "3", "serving", "canary"],
    ]


@pytest.mark.parametrize(
    ("model", "folder", "flags", "words"),
    [
        ("pile", "", [], "the models are: other, pole"),
        ("pole:stable", "", [], "it has: 1, 2, 3, 4, canary"),
        ("other", "", [], "model.json is not valid JSON"),
        ("pole", "absent", [], "is not a folder"),
        ("pole", "pole", [], "is one model, not a repository"),
        ("pole", "", ["--server", "localhost:1"], "cannot go with --server"),
    ],
)
def test_a_mistake_is_explained(models, model, folder, flags, words):
    assert words in cli("score", model, "--models", models / folder, *flags, ok=False).stderr
