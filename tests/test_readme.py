"""The README's calls work as shown."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.cases import ROOT, assert_near

README = (ROOT / "README.md").read_text(encoding="utf-8")


def blocks(language, server):
    found = re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)
    return [block.replace("localhost:50051", server.address) for block in found]


def test_the_python_example_prints_what_is_shown(server, capsys):
    exec(blocks("python", server)[0])
    assert capsys.readouterr().out == blocks("text", server)[0]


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
