"""Installs each peer into an environment of its own. This is the only step that needs a network."""

import subprocess
import sys

from benchmarks.processes import WORK

# PyTriton's wheel carries the Triton server and needs NumPy 1. MLServer fails on a later uvloop,
# and pip finds no set of its OpenTelemetry packages while their releases are out of step.
PEERS = {
    "triton": ["nvidia-pytriton==0.7.0", "numpy==1.26.4"],
    "kserve": ["kserve==0.21.0", "uvloop"],
    "mlserver": ["mlserver==1.7.1", "uvloop==0.21.0", "httptools", "opentelemetry-sdk==1.46.1"],
    "sb3": ["stable-baselines3==2.9.2", "torch==2.13.0"],
}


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


if __name__ == "__main__":
    main()
