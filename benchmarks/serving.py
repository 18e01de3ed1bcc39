"""Small models: probserve and each setting of each peer, in turn, round after round."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass

from benchmarks import servers
from benchmarks.callers import INFER, blocking_call, infer_request, native_request
from benchmarks.load import Load
from benchmarks.native import measure_native
from benchmarks.processes import LOAD_CORE, module, run_for_json
from benchmarks.report import Row, spread
from benchmarks.servers import Server
from benchmarks.workloads import Inputs

OURS = "probserve"
OURS_OPEN = "probserve, Open Inference"
_SECONDS = 1.2


@dataclass(frozen=True)
class Work:
    name: str
    model: str
    callers: int
    rows: int = 1
    blocking: bool = False
    native: bool = False


@dataclass(frozen=True)
class Setting:
    """One way to run and call a server."""

    server: str
    batched: bool = False
    transport: str = "unary"

    @property
    def name(self) -> str:
        if (self.server, self.transport) == (OURS, "unary"):
            return OURS_OPEN
        return (
            self.server + ", batched" * self.batched + ", one stream" * ("stream" in self.transport)
        )

    def suits(self, work: Work) -> bool:
        if self.name in ("empty grpc.aio", OURS_OPEN):
            return work.native
        if "stream" in self.transport:
            return not (work.blocking or work.native) and (
                self.server != "Triton" or self.batched == (work.callers > 1)
            )
        # With one caller there is nothing to batch, and MLServer's batcher would wait for 50 ms.
        return work.callers > 1 or not self.batched


POLICY_MANY = Work("Policy, 64 callers", "policy", 64)
POLICY_ONE = Work("Policy, one asyncio caller", "policy", 1)
POLICY_BLOCKING = Work("Policy, one blocking caller", "policy", 1, blocking=True)
POLICY_NATIVE = Work("Policy, 64 unary RPCs from h2load", "policy", 64, native=True)
MIXTURE_MANY = Work("Mixture, 64 callers", "mixture", 64)
MIXTURE_ONE = Work("Mixture, one caller", "mixture", 1)
MIXTURE_NATIVE = Work("Mixture, 64 unary RPCs from h2load", "mixture", 64, native=True)
MIXTURE_LARGE = Work("Mixture, 1,024 rows a call", "mixture", 1, rows=1024)
WORKS = (
    POLICY_MANY,
    POLICY_ONE,
    POLICY_BLOCKING,
    POLICY_NATIVE,
    MIXTURE_MANY,
    MIXTURE_ONE,
    MIXTURE_NATIVE,
    MIXTURE_LARGE,
)

SETTINGS = (
    Setting(OURS, transport=OURS),
    Setting(OURS),
    *(
        Setting("Triton", batched, transport)
        for transport in ("unary", "triton-stream")
        for batched in (False, True)
    ),
    Setting("KServe"),
    Setting("MLServer"),
    Setting("MLServer", batched=True),
    Setting("MLServer", transport="mlserver-stream"),
    Setting("empty grpc.aio"),
)

Figures = dict[Work, dict[str, list[dict[str, float]]]]


def run(rounds: int) -> list[Row]:
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        running = {
            OURS: stack.enter_context(servers.probserve("policy", "mixture")),
            "Triton": stack.enter_context(servers.triton(8001)),
            "KServe": stack.enter_context(servers.kserve(8011)),
            "MLServer": stack.enter_context(servers.mlserver(8021)),
            "empty grpc.aio": stack.enter_context(servers.empty(8031)),
        }
        for work in WORKS:
            for setting in [setting for setting in SETTINGS if setting.suits(work)] * rounds:
                try:
                    found = measure(work, setting, running[setting.server])
                    figures[work][setting.name].append(found)
                except subprocess.CalledProcessError:
                    if setting.transport != "triton-stream":
                        raise
                    # Triton's streams are known to crash it.
                    print(f"{setting.name} failed on {work.name}; restarting it", file=sys.stderr)
                    running["Triton"].running.stop()
                    running["Triton"] = stack.enter_context(servers.triton(8001))
            _print_all(work, figures[work])
    return list(_rows(figures, rounds))


def measure(
    work: Work, setting: Setting, server: Server, seconds: float = _SECONDS
) -> dict[str, float]:
    model = work.model + "-batched" * setting.batched
    if not work.native:
        load = Load(
            server.address,
            server.pid,
            setting.transport,
            model,
            work.rows,
            work.callers,
            work.blocking,
            seconds,
        )
        return run_for_json(module("benchmarks.load", json.dumps(asdict(load))), LOAD_CORE)
    inputs = Inputs.make(work.model, work.rows)
    rows = inputs.rows[0]
    if setting.name == OURS:
        return measure_native(server.address, server.pid, *native_request(model, rows), seconds)
    if setting.server != "empty grpc.aio":  # h2load reads no answer, so one is checked here.
        inputs.check([0], [blocking_call("unary", server.address, model)(rows)])
    return measure_native(server.address, server.pid, INFER, infer_request(model, rows), seconds)


def call_ms(server: Server, model: str, rows: int) -> float:
    """The median time of probserve's calls of so many rows, one at a time."""
    return measure(Work("", model, callers=1, rows=rows), SETTINGS[0], server)["p50 µs"] / 1000


def _print_all(work: Work, settings: dict[str, list[dict[str, float]]]) -> None:
    print(work.name)
    for name, rounds in settings.items():
        shown = (f"{spread([found[unit] for found in rounds])} {unit}" for unit in rounds[0])
        print(f"  {name:30}{'   '.join(shown)}", flush=True)


def _rows(figures: Figures, rounds: int) -> Iterator[Row]:
    def against(work: Work, unit: str, *peers: str, ours: str = OURS, **target: float) -> Row:
        """Beside whichever setting of those peers is best by this measure."""
        series = {name: [f[unit] for f in found] for name, found in figures[work].items()}
        for values in series.values():  # A round that crashed counts as a typical one.
            values += [statistics.median(values)] * (rounds - len(values))
        names = [
            name for name in series if name.startswith(peers or ("Triton", "KServe", "MLServer"))
        ]
        best = (max if unit == "calls/s" else min)(
            names, key=lambda name: statistics.median(series[name])
        )
        title = work.name + ours.removeprefix(OURS)
        return Row(title, unit, series[ours], best, series[best], **target)

    yield against(POLICY_MANY, "calls/s", at_least=6)
    yield against(POLICY_MANY, "cpu µs", at_most=0.5)
    yield against(POLICY_ONE, "p50 µs", at_most=1)
    yield against(POLICY_BLOCKING, "p50 µs", at_most=1)
    yield against(POLICY_NATIVE, "calls/s", "Triton", at_least=1.25)
    yield against(POLICY_NATIVE, "calls/s", "KServe", "MLServer", at_least=1.5)
    yield against(POLICY_NATIVE, "calls/s", "empty", at_least=0.7)
    for work in (POLICY_NATIVE, MIXTURE_NATIVE):
        yield against(work, "calls/s", "Triton", ours=OURS_OPEN, at_least=1.1)
        for peer in ("KServe", "MLServer"):
            yield against(work, "calls/s", peer, ours=OURS_OPEN)
    yield against(MIXTURE_MANY, "calls/s", at_least=3)
    yield against(MIXTURE_ONE, "calls/s", at_least=1.5)
    yield against(MIXTURE_LARGE, "calls/s", at_least=2)
