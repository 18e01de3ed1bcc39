"""Mixture calls of many rows: beside scikit-learn in process, and on a second core."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter

import numpy as np

import probserve
from benchmarks import servers, serving
from benchmarks.peers.peer_models import gaussian_mixture
from benchmarks.processes import BOTH_CORES, SERVER_CORE, module, run_for_json
from benchmarks.report import Row
from benchmarks.servers import Server
from benchmarks.workloads import Inputs, mixture_weights

_ROWS, _MANY_ROWS = 1024, 40_960
_CALLS = 200


def run(rounds: int) -> list[Row]:
    found: dict[str, list[float]] = defaultdict(list)
    with (
        servers.probserve("mixture") as one,
        servers.probserve("mixture", cores=BOTH_CORES, port=50061) as two,
    ):
        for _ in range(rounds):
            found["served"].append(_served(one))
            found["in process"].append(run_for_json(module(__name__), SERVER_CORE))
            for name, server in (("one core", one), ("two cores", two)):
                found[name].append(1000 / serving.call_ms(server, "mixture", _MANY_ROWS))
    return [
        Row(
            f"Mixture, Responsibilities of {_ROWS:,} rows",
            "calls/s",
            found["served"],
            "`predict_proba` in process",
            found["in process"],
            at_least=1.2,
        ),
        Row(
            f"Mixture, {_MANY_ROWS:,} rows, two cores",
            "calls/s",
            found["two cores"],
            "one core",
            found["one core"],
            at_least=1.6,
        ),
    ]


def _served(server: Server) -> float:
    with probserve.Client(server.address, retry_for=0) as client:
        return _calls_per_second(
            lambda rows: client.responsibilities("mixture", rows).responsibilities
        )


def _calls_per_second(responsibilities: Callable[[np.ndarray], np.ndarray]) -> float:
    """From the median call."""
    rows = Inputs.make("mixture", _ROWS).rows[0]
    wanted, seconds = gaussian_mixture(mixture_weights()).predict_proba(rows), []
    for _ in range(_CALLS):
        start = perf_counter()
        answer = responsibilities(rows)
        seconds.append(perf_counter() - start)
        np.testing.assert_allclose(answer, wanted, atol=1e-9)
    return 1 / statistics.median(seconds)


if __name__ == "__main__":
    print(json.dumps(_calls_per_second(gaussian_mixture(mixture_weights()).predict_proba)))
