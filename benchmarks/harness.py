"""lm-evaluation-harness on GPT-2: through `/v1/completions`, and through its own `hf` back end.

The harness and the server share one core. The clock covers the evaluation, and not the loading.
"""

import shutil
import subprocess
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download

from benchmarks import servers
from benchmarks.install import HUB_FILES, HUB_MODELS
from benchmarks.processes import ROOT, SERVER_CORE, WORK, module, run_for_json
from benchmarks.report import Row

_NAME = "harness-gpt2"
_QUESTIONS = ROOT / "examples/data/questions.csv"
_OFFLINE = ("HF_HUB_OFFLINE=1", "HF_DATASETS_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1")
_PEER = ["env", *_OFFLINE, WORK / "lm/bin/python", ROOT / "benchmarks/peers/harness_run.py"]
_BOUND = 2e-3  # In nats, for a whole continuation or text. Both sides round in float32.

Answers = dict[str, Any]


def run(rounds: int) -> list[Row]:
    folder = snapshot_download(HUB_MODELS["GPT-2"], allow_patterns=HUB_FILES, local_files_only=True)
    shutil.rmtree(servers.MODELS / _NAME, ignore_errors=True)
    importing = module("probserve_server", "import", "lm", folder, "--to", servers.MODELS / _NAME)
    subprocess.run(list(map(str, importing)), check=True)
    ours, theirs = [], []
    for _ in range(rounds):
        theirs.append(run_for_json([*_PEER, folder, _QUESTIONS], SERVER_CORE))
        with servers.probserve(_NAME) as server:  # A new one, whose cache has none of the prompts.
            url = f"http://127.0.0.1:{server.http_port}/v1/completions"
            ours.append(run_for_json([*_PEER, folder, _QUESTIONS, url, _NAME], SERVER_CORE))
    difference = max(map(_largest_difference, ours, theirs))
    choices = len(ours[0]["log_likelihoods"])
    work = (
        f"lm-evaluation-harness, GPT-2, {choices} choices (log-likelihoods within {difference:.0e})"
    )
    seconds, accuracies = (
        [[answers[name] for answers in side] for side in (ours, theirs)]
        for name in ("seconds", "accuracy")
    )
    return [
        Row(work, "s", seconds[0], "its `hf` back end", seconds[1]),
        Row("The same, accuracy", "right", accuracies[0], "its `hf` back end", accuracies[1]),
    ]


def _largest_difference(ours: Answers, theirs: Answers) -> float:
    """Of the choices' log-likelihoods. Raises unless the two agree in everything."""
    for name in ("accuracy", "is_greedy", "generated", "generated_is_greedy"):
        np.testing.assert_equal(ours[name], theirs[name], name)
    for name in ("log_likelihoods", "rolling"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=_BOUND, err_msg=name)
    return float(np.abs(np.subtract(ours["log_likelihoods"], theirs["log_likelihoods"])).max())
