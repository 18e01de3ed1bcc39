"""Starting each server on one core. Ports are fixed, since the network namespace is ours."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from benchmarks.callers import INFER, INPUTS, infer_request
from benchmarks.processes import ROOT, SERVER_CORE, WORK, Running, module, started
from benchmarks.workloads import SAC_SIZES, WIDTHS, Inputs

MODELS = WORK / "models"

_ADAPTERS = ROOT / "benchmarks/peers"
_PEER_ENV = {"BENCH_MODELS": MODELS, "PYTHONPATH": _ADAPTERS}
_SMALL_MODELS = ("policy", "mixture")
_TRITON_TENSORS = {
    "policy": ("FP32", {"actions": ("INT64", 1), "log_prob": ("FP32", 1)}),
    "sac": ("FP32", {"actions": ("FP32", SAC_SIZES[-1]), "log_prob": ("FP32", 1)}),
    "mixture": ("FP64", {"log_prob": ("FP64", 1)}),
}


@dataclass(frozen=True)
class Server:
    address: str
    running: Running

    @property
    def http_port(self) -> int:
        return int(self.address.partition(":")[2]) + 1

    @property
    def pid(self) -> int:
        return self.running.process.pid


@contextmanager
def probserve(
    *models: str,
    cores: Sequence[int] = SERVER_CORE,
    port: int = 50051,
    flags: Sequence[object] = (),
) -> Iterator[Server]:
    """With every default: metrics and validation are on."""
    command = module("probserve_server", "serve", "--port", port, "--http-port", port + 1, *flags)
    command += ["--ops-port", 0]
    command += [flag for name in models for flag in ("--model", f"{name}={MODELS / name}")]
    with started(f"probserve-{port}", command, cores) as running:
        running.wait_until(lambda: "Try:" in running.log.read_text())
        yield Server(f"127.0.0.1:{port}", running)


@contextmanager
def triton(
    port: int, http_threads: int = 0, models: Sequence[str] = _SMALL_MODELS
) -> Iterator[Server]:
    env = WORK / "triton"
    (home,) = env.glob("lib/*/site-packages/pytriton/tritonserver")
    stub = (
        home
        / "python_backend_stubs"
        / sysconfig.get_python_version()
        / "triton_python_backend_stub"
    )
    if not (installed := home / "backends/python" / stub.name).exists():
        shutil.copy(stub, installed)
    repository = WORK / "triton-models" / "-".join(models)
    for name in _variants(models):
        (repository / name / "1").mkdir(parents=True, exist_ok=True)
        shutil.copy(_ADAPTERS / "triton_model.py", repository / name / "1/model.py")
        shutil.copy(_ADAPTERS / "peer_models.py", repository / name / "1")
        (repository / name / "config.pbtxt").write_text(_triton_config(name))
    command = [
        home / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={home}/backends",
    ]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    command += ["--allow-metrics=false", "--log-info=false"]
    if http_threads:
        command += ["--http-address=127.0.0.1", f"--http-port={port + 1}"]
        command += [f"--http-thread-count={http_threads}"]
    else:
        command += ["--allow-http=false"]
    paths = {
        "PATH": f"{env}/bin:/usr/bin:/bin",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    with _peer(f"triton-{port}", command, port, paths, models) as server:
        yield server


def _variants(models: Sequence[str]) -> list[str]:
    return [model + suffix for model in models for suffix in ("", "-batched")]


def _triton_config(name: str) -> str:
    model = name.partition("-")[0]
    (dtype, outputs), width = _TRITON_TENSORS[model], WIDTHS[model]
    lines = ['backend: "python"', "max_batch_size: 1024", "instance_group { kind: KIND_CPU }"]
    lines.append(f'input {{ name: "{INPUTS[model]}" data_type: TYPE_{dtype} dims: {width} }}')
    lines += [
        f'output {{ name: "{n}" data_type: TYPE_{t} dims: {size} }}'
        for n, (t, size) in outputs.items()
    ]
    return "\n".join(lines + ["dynamic_batching { }"] * name.endswith("batched"))


def kserve(port: int):
    command = [WORK / "kserve/bin/python", _ADAPTERS / "kserve_server.py"]
    return _peer("kserve", [*command, "--grpc_port", port, "--http_port", port + 1], port)


def mlserver(port: int):
    folder = WORK / "mlserver-models"
    for name in _variants(_SMALL_MODELS):
        (folder / name).mkdir(parents=True, exist_ok=True)
        batching = {"max_batch_size": 32, "max_batch_time": 0.05} if "batched" in name else {}
        settings = {"name": name, "implementation": "mlserver_runtime.Runtime", **batching}
        (folder / name / "model-settings.json").write_text(json.dumps(settings))
    settings = {
        "debug": False,
        "parallel_workers": 0,
        "metrics_endpoint": None,
        "gzip_enabled": False,
    }
    settings |= {"host": "127.0.0.1", "grpc_port": port, "http_port": port + 1}
    (folder / "settings.json").write_text(json.dumps(settings))
    return _peer("mlserver", [WORK / "mlserver/bin/mlserver", "start", folder], port)


def empty(port: int):
    return _peer("empty", [sys.executable, _ADAPTERS / "empty_server.py", port], port)


@contextmanager
def _peer(
    name: str,
    command: list[object],
    port: int,
    env: dict[str, str | Path] | None = None,
    models: Sequence[str] = _SMALL_MODELS,
) -> Iterator[Server]:
    address = f"127.0.0.1:{port}"
    with started(name, command, SERVER_CORE, _PEER_ENV | (env or {})) as running:
        for model in models:
            request = infer_request(model, Inputs.make(model, 1).rows[0])
            running.wait_until(lambda request=request: _answers(address, request))
        yield Server(address, running)


def _answers(address: str, request: bytes) -> bool:
    with grpc.insecure_channel(address) as channel:
        try:
            return bool(channel.unary_unary(INFER)(request, timeout=5))
        except grpc.RpcError:
            return False
