"""A model kind that only the tests have, and a `probserve` that knows it: exponential waits."""

import numpy as np

from probserve_server.models import inputs, noise, results
from probserve_server.models.base import Model, RowShape, Spec
from probserve_server.models.draws import DRAW_OPTIONS, Draws, draws_per_row
from probserve_server.models.drift import DriftMonitor, Statistic
from probserve_server.models.rows import RowJob, RowRunner

SCORED = Statistic("waits_scored", "Waits that were scored.")


class WaitSpec(Spec):
    unit: str

    def summary(self):
        return f"waits in {self.unit}"

    def row_shapes(self):
        return RowShape("numbers", 1), RowShape("numbers", 0)


class Waits(Model):
    def __init__(self, spec, bundle, graph):
        from probserve_server.compute.tensorflow import tf

        self.spec, self.graph = spec, graph
        self.options = {"score": frozenset(), "sample": DRAW_OPTIONS - {"greedy"}}
        self.results = {"score": results.SCORES, "sample": results.of_draws(results.reals(1))}
        self.drift = DriftMonitor()
        self.drift.declare(SCORED)
        rate = graph.weight(bundle.weight("rate", np.float64, 1))
        given = graph.input(np.float64, None, 1)
        score = graph.program([given], {"log_prob": tf.math.log(rate) - rate * given[:, 0]})
        invert = graph.program([given], {"values": -tf.math.log(given) / rate})

        def draw(keys):
            drawn = invert(noise.uniform(keys, 1))
            log_prob = score(drawn["values"])["log_prob"]
            return drawn | {"log_prob": log_prob, "sampling_log_prob": log_prob}

        self._score, self._sample = (RowRunner(run, 64, 1, 24, "") for run in (score, draw))
        self._score.watch = self.drift.deferred(lambda rows: {SCORED: len(rows)}, "log_prob")

    def estimate(self, call, enough):
        if call.method == "sample":
            return self._sample.cost(draws_per_row(call.options))
        return self._score.cost(*inputs.measure("values", call.values, 1))

    def prepare(self, call):
        if call.method == "sample":
            draws = Draws(call.options, 1)
            return RowJob(self._sample, draws.count, (draws.keys(),), seed=draws.seed)
        waits = inputs.finite_matrix("values", call.values, 1)
        return RowJob(self._score, len(waits), (waits,))

    def warm_up(self):
        """Its programs take any shape."""


if __name__ == "__main__":
    from probserve_server.cli.main import main
    from probserve_server.models.kinds import KINDS

    KINDS["waits"] = ("__main__:WaitSpec", "__main__:Waits")
    main()
