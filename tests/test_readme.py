"""The README's commands and calls work as shown."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from tests.support.cases import ROOT, assert_near
from tests.support.server import Server, cli

README = (ROOT / "README.md").read_text(encoding="utf-8")
IRIS_COLUMNS = ["sepal_length", "sepal_width", "petal_length", "petal_width"]


def blocks(language, server):
    found = re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)
    found = (block.replace("localhost:8000", f"127.0.0.1:{server.http_port}") for block in found)
    return [block.replace("localhost:50051", server.address) for block in found]


def test_the_curl_line_on_the_first_screen_prints_what_is_shown(server):
    (script,) = (block for block in blocks("sh", server) if block.startswith("curl"))
    assert README[: README.index("\ncurl ")].count("\n") < 24
    direct = os.environ | {"no_proxy": "*"}
    printed = subprocess.run(script, shell=True, check=True, capture_output=True, env=direct).stdout
    found, shown = json.loads(printed), json.loads(blocks("json", server)[0])
    assert found.pop("columns") == shown.pop("columns") == IRIS_COLUMNS
    assert found.keys() == shown.keys()
    for name, value in shown.items():
        assert_near(found[name], value, 0.005)


def test_the_python_example_prints_what_is_shown(server, capsys):
    exec(blocks("python", server)[0])
    assert capsys.readouterr().out == blocks("text", server)[0]


def test_the_example_with_no_server_gives_scikit_learns_scores(tmp_path, monkeypatch):
    (script,) = re.findall(r"```python\n(from sklearn.*?)```", README, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(script, names := {})
    assert_near(names["scores"], names["fitted"].score_samples(names["frame"]), 1e-8)


@pytest.mark.slow
def test_serving_your_own_model(tmp_path, monkeypatch):
    (script,) = re.findall(r"```sh\n(probserve import .*?)```", README, re.DOTALL)
    *making, serving, scoring = (
        shlex.split(line, comments=True)[1:] for line in script.splitlines()
    )
    for folder in ("tests", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    for command in making:
        cli(*command)
    with Server(*serving[1:]) as server:
        assert cli("models", "--server", server.address).stdout.count(",serving,") == len(making)
        scored = cli(*scoring, "--server", server.address).stdout.splitlines()
    assert scored[0].startswith("log_prob,")
    assert len(scored) == len((ROOT / scoring[-1]).read_text().splitlines())


def test_every_link_between_pages_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, path, anchor)


@pytest.mark.skipif(
    not shutil.which("grpcurl") and not os.environ.get("CI"), reason="needs grpcurl"
)
def test_grpcurl(server, client):
    (script,) = (block for block in blocks("sh", server) if block.startswith("grpcurl"))
    listing, *answers = (
        subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout
        for command in script.replace("\\\n", "").splitlines()
    )
    assert {"probserve.v1.InferenceService", "grpc.health.v1.Health"} <= set(listing.split())
    score, sample, shares = map(json.loads, answers)
    assert_near(score["log_prob"]["numbers"], client.score("lm", "And God said").log_prob, 1e-6)
    assert (
        sample["actions"]["numbers"]
        == client.sample("policy", [0.1, 0, 0, 0.1], n=5, seed=7).actions.tolist()
    )
    wanted = client.responsibilities("iris", [6.1, 2.9, None, 1.6]).responsibilities
    assert_near(shares["responsibilities"]["numbers"], wanted[0], 1e-9)
