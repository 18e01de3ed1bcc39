"""Installs each peer into an environment of its own. This is the only step that needs a network."""

import shutil
import subprocess
import sys

from huggingface_hub import snapshot_download

from benchmarks.processes import WORK

# PyTriton's wheel carries the Triton server and needs NumPy 1. MLServer fails on a later uvloop,
# and pip finds no set of its OpenTelemetry packages while their releases are out of step.
PEERS = {
    "triton": ["nvidia-pytriton==0.7.0", "numpy==1.26.4"],
    "kserve": ["kserve==0.21.0", "uvloop"],
    "mlserver": ["mlserver==1.7.1", "uvloop==0.21.0", "httptools", "opentelemetry-sdk==1.46.1"],
    "sb3": ["stable-baselines3==2.9.2", "torch==2.13.0"],
    "lm": [
        *("torch==2.13.0", "transformers==5.27.1", "ctranslate2==4.9.5", "gguf==0.19.0"),
        *("lm-eval[api]==0.4.13", "accelerate"),
    ],
}

HUB_MODELS = {"GPT-2": "openai-community/gpt2", "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M"}
HUB_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def _install_llama_cpp() -> None:
    """From conda-forge. Without micromamba, its rows are left out."""
    if shutil.which("micromamba") and not (prefix := WORK / "llama.cpp").exists():
        command = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*command, "--prefix", prefix, "llama.cpp=9222=cpu*"], check=False)


def main() -> None:
    for name, requirements in PEERS.items():
        folder, wanted = WORK / name, [*requirements, "scikit-learn==1.9.1"]
        stamp = folder / "installed"
        if stamp.exists() and stamp.read_text().split() == wanted:
            continue
        print(f"Installing {name}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *wanted], check=True)
        stamp.write_text(" ".join(wanted))
    _install_llama_cpp()
    for repository in HUB_MODELS.values():
        snapshot_download(repository, allow_patterns=HUB_FILES)


if __name__ == "__main__":
    main()
