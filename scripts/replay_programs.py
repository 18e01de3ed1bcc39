"""Replays the programs of `make gpu-programs` under JAX: checks their outputs, and times them.

It needs only JAX and NumPy. The exit status is 1 if any program fails or gives a wrong output.
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path
from time import perf_counter

import numpy as np


def difference(output: np.ndarray, described: dict, expected: np.ndarray) -> float:
    """The largest error, relative to the larger of 1 and the value. Only floats may have one."""
    if list(output.shape) != described["shape"] or output.dtype != expected.dtype:
        return math.inf
    found = output.ravel()[:: described["stride"]]
    inexact = np.isfinite(expected) & (expected.dtype.kind == "f")
    if not np.array_equal(found[~inexact], expected[~inexact], equal_nan=True):
        return math.inf
    found, expected = found[inexact].astype(float), expected[inexact].astype(float)
    error = np.max(np.abs(found - expected) / np.maximum(1, np.abs(expected)), initial=0)
    return math.inf if np.isnan(error) else float(error)


class Runtime:
    """JAX on one device."""

    def __init__(self, name: str | None) -> None:
        import jax
        import jax.extend.backend

        jax.config.update("jax_enable_x64", True)
        self._jax = jax
        platform, _, index = (name or "").partition(":")
        self.device = jax.devices(platform or None)[int(index or 0)]
        self.description = f"JAX {jax.__version__} on {self.device} ({self.device.device_kind})"

    def put(self, array: np.ndarray):
        return self._jax.device_put(array, self.device)

    def compile(self, module: str):
        """A function from arrays on the device to arrays on the device, which waits for them."""
        options = self._jax.extend.backend.get_compile_options(1, 1, np.array([[self.device.id]]))
        executable = self.device.client.compile_and_load(module, [self.device], options)
        return lambda inputs: [output.block_until_ready() for output in executable.execute(inputs)]


def replay(runtime: Runtime, module: str, program: dict, arrays, repeats: int) -> tuple[bool, str]:
    started = perf_counter()
    run = runtime.compile(module)
    compile_seconds = perf_counter() - started
    inputs = [runtime.put(arrays[key]) for key in program["inputs"]]
    error, where = max(
        (
            difference(np.asarray(output), described, arrays[described["expected"]]),
            described["name"],
        )
        for output, described in zip(run(inputs), program["outputs"], strict=True)
    )
    seconds = []
    for _ in range(repeats):
        started = perf_counter()
        run(inputs)
        seconds.append(perf_counter() - started)
    timing = f"{compile_seconds:9.2f} {1e3 * statistics.median(seconds):9.3f}"
    is_right = error <= program["bound"]
    verdict = "ok" if is_right else f"WRONG: output {where}; the bound is {program['bound']:.0e}"
    return is_right, f"{timing} {error:9.1e}  {verdict}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    parser.add_argument("--device", help="such as cpu, gpu or gpu:1; by default, JAX's choice")
    parser.add_argument("--only", default="", help="only the programs whose names hold this")
    parser.add_argument("--repeats", type=int, default=20, help="timed runs of each program")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if not (arguments.folder / "programs.json").is_file():
        parser.error(f"{arguments.folder} has no programs.json; `make gpu-programs` writes one")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    folder = arguments.folder
    programs = json.loads((folder / "programs.json").read_text())["programs"]
    chosen = {name: program for name, program in programs.items() if arguments.only in name}
    if not chosen:
        sys.exit(f"no program's name holds {arguments.only!r}")
    try:
        runtime = Runtime(arguments.device)
    except (RuntimeError, IndexError, ValueError) as error:
        sys.exit(f"JAX has no device {arguments.device}: {error}")
    arrays, width, failed = np.load(folder / "arrays.npz"), max(map(len, chosen)), 0
    print(runtime.description)
    print(f"{'program':{width}} served by compile s    run ms     error")
    for name, program in chosen.items():
        try:
            module = (folder / program["module"]).read_text()
            is_right, line = replay(runtime, module, program, arrays, arguments.repeats)
        except Exception as error:  # The other programs may still run.
            is_right, line = False, f"FAILED: {type(error).__name__}: {error}"
        print(f"{name:{width}} {program['served_by']:9} {line}", flush=True)
        failed += not is_right
    print(f"{len(chosen) - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
