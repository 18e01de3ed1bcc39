"""Real server processes on loopback, and the command line in this process."""

import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from probserve_server.cli.main import main

XLA_CACHE_FLAGS = "TF_XLA_FLAGS"

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_FREE_PORTS = ("--port", "0", "--http-port", "0", "--ops-port", "0")


def cli(*arguments, stdin=None, ok=True):
    """Runs a command. An exception that would have been a traceback is raised."""
    result = CliRunner().invoke(
        main, [str(a) for a in arguments], input=stdin, catch_exceptions=False
    )
    assert (result.exit_code == 0) == ok, result.output
    return result


def start_cli(*arguments, **variables):
    """Starts a command in a process of its own, with these environment variables added."""
    return subprocess.Popen(
        [sys.executable, "-m", "probserve_server", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | variables,
    )


def start_workers(count, *arguments):
    """The same command on each worker of a cluster on loopback."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(count)]}
    tasks = ({"type": "worker", "index": index} for index in range(count))
    return [
        start_cli(*arguments, TF_CONFIG=json.dumps({"cluster": cluster, "task": task}))
        for task in tasks
    ]


def finish(*processes):
    """Waits for each to succeed, and returns their outputs."""
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return outputs


def wait_for(condition, seconds=30):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Server:
    """`probserve serve` on free ports. Entering waits until it has tried all its models."""

    def __init__(
        self, *flags, command=(sys.executable, "-m", "probserve_server"), env=None, cwd=None
    ):
        self._folder = tempfile.TemporaryDirectory()
        self.stdout, self.stderr = (Path(self._folder.name, name) for name in ("out", "err"))
        # Importing TensorFlow here sets variables that the server must be seen to set itself.
        inherited = {
            k: v
            for k, v in os.environ.items()
            if k == XLA_CACHE_FLAGS
            or not k.startswith(("TF_", "GRPC_", "PROBSERVE_", "AWS_", "OTEL_"))
        }
        with self.stdout.open("w") as out, self.stderr.open("w") as err:
            self.process = subprocess.Popen(
                [*command, "serve", *_FREE_PORTS, *map(str, flags)],
                stdout=out,
                stderr=err,
                env=inherited | (env or {}),
                cwd=cwd,
            )

    def __enter__(self):
        try:
            self.wait_until_listening()
            self._wait(lambda: "Metrics:" in self.stdout.read_text())
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
            self._folder.cleanup()

    def wait_until_listening(self):
        entry = self._wait(lambda: next((e for e in self.log() if "ops_port" in e), None))
        self.port, self.ops_port = entry["port"], entry["ops_port"]
        self.http_port = entry["http_port"]
        self.address = f"127.0.0.1:{self.port}"

    def resident_bytes(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def log(self):
        lines = self.stderr.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def get(self, path):
        """The status and text of a page on the ops port."""
        try:
            with _DIRECT.open(f"http://127.0.0.1:{self.ops_port}{path}", timeout=10) as page:
                return page.status, page.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def samples(self, prefix=""):
        lines = [line for line in self.get("/metrics")[1].splitlines() if line.startswith(prefix)]
        families = text_string_to_metric_families("\n".join(lines))
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the matching series, of which there must be at least one."""
        values = [
            s.value
            for s in self.samples(name)
            if s.name == name and labels.items() <= s.labels.items()
        ]
        assert values, f"no series {name} {labels}"
        return sum(values)

    def _wait(self, condition):
        def holds():
            assert self.process.poll() is None, self.stderr.read_text()
            return condition()

        return wait_for(holds, 540)


def free_ports(count, also=0):
    """Loopback ports below the ephemeral range, each free together with itself plus `also`."""

    def is_free(port):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                return False
            return True

    ports = range(12_000 + os.getpid() * 97 % 8000, 22_000)
    return list(itertools.islice((p for p in ports if is_free(p) and is_free(p + also)), count))
