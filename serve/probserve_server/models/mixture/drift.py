"""Whether a mixture still fits: where callers' rows fall, beside where its own draws do."""

from collections.abc import Callable

import numpy as np

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.drift import Amounts, DriftMonitor, Groups, Statistic
from probserve_server.models.mixture.column_drift import ColumnDrift
from probserve_server.models.mixture.spec import MixtureSpec

_TAIL = 0.01

_CELLS = Statistic("mixture_cells", "Cells sent to be scored or assigned.")
_MISSING = Statistic("mixture_missing_cells", "Those that were missing.")
_COMPLETE = Statistic("mixture_complete_rows", "Rows with no gap and nothing given.")
_IN_TAIL = Statistic("mixture_tail_rows", "Complete rows whose tail_prob is below 0.01.")
_OCCUPANCY = Statistic(
    "mixture_component_rows", "Complete rows by their likeliest component.", "component"
)
_WEIGHT = Statistic("mixture_component_weight", "The fitted weights.", "component", constant=True)
_EXPECTED_OCCUPANCY = Statistic(
    "mixture_expected_component_ratio",
    "The model's own draws by their likeliest component.",
    "component",
    constant=True,
)
_EXPECTED_IN_TAIL = Statistic(
    "mixture_expected_tail_ratio", "The share of ordinary rows in the tail.", constant=True
)


class MixtureDriftMonitor(DriftMonitor):
    def __init__(
        self, spec: MixtureSpec, weights: Array, edge: Callable[[float], float], draws: Outputs
    ) -> None:
        """`edge` is the typicality at a `tail_prob`. `draws` has their likeliest `component`."""
        super().__init__()
        columns = spec.row_shapes()[0].columns
        self.columns = ColumnDrift(self, columns, draws["values"])
        self._width = len(columns)
        self._edge = edge(_TAIL)
        self._components = groups = Groups(weights)
        for statistic in (_CELLS, _MISSING, _COMPLETE, _IN_TAIL, _EXPECTED_IN_TAIL):
            self.declare(statistic)
        for statistic in (_OCCUPANCY, _WEIGHT, _EXPECTED_OCCUPANCY):
            self.declare(statistic, groups.keys)
        own = self._count_complete(draws["typicality"], draws["component"])
        is_held_out = spec.calibration and spec.calibration.complete
        self.add(
            {
                _WEIGHT: groups.count(np.arange(len(weights)), weights),
                _EXPECTED_OCCUPANCY: own[_OCCUPANCY] / own[_COMPLETE],
                _EXPECTED_IN_TAIL: _TAIL if is_held_out else own[_IN_TAIL] / own[_COMPLETE],
            }
        )
        self.watch_complete = self.deferred(self._count_complete, "log_prob", "component")
        self._watch_any = self.deferred(
            self._count_any, "complete", "gaps", "typicality", "component"
        )

    def count_any(self, cells: Array, complete: Array, outputs: Outputs) -> None:
        """For a step whose `cells` may have gaps. `complete` marks its rows."""
        self._watch_any(outputs | {"complete": complete, "gaps": np.isnan(cells).sum(axis=1)})
        self.columns.watch(cells)

    def _count_any(self, complete: Array, gaps: Array, *results: Array) -> Amounts:
        amounts = self._count_complete(*(result[complete] for result in results))
        return amounts | {_CELLS: len(gaps) * self._width, _MISSING: gaps.sum()}

    def _count_complete(self, typicalities: Array, components: Array) -> Amounts:
        return {
            _CELLS: len(typicalities) * self._width,
            _COMPLETE: len(typicalities),
            _IN_TAIL: np.count_nonzero(typicalities <= self._edge),
            # An impossible row has no component.
            _OCCUPANCY: self._components.count(components[components >= 0]),
        }
