"""Scoring a recurrent policy's rows as consecutive steps."""

from collections.abc import Sequence

import numpy as np

from probserve_server.errors import InvalidField
from probserve_server.models.calls import Array, Outputs
from probserve_server.models.rows import RowJob, RowRunner


class TrajectoryJob(RowJob):
    """Its inputs gain a state and a flag for each row, which say where a row starts afresh.

    The first row of each piece does, so trajectories can share a batch.
    """

    def __init__(
        self, runner: RowRunner, size: int, rows: Sequence[Array], state: Array, starts: list[bool]
    ) -> None:
        if len(starts) != size:
            problem = f"got {len(starts)} flags for {size} rows of values; expected one for each"
            raise InvalidField("episode_start", problem)
        if len(state) != 1:
            problem = f"got {len(state)} rows; with episode_start, expected 1, from before row 0"
            raise InvalidField("state", problem)
        super().__init__(runner, size, [*rows, np.array(starts, bool)])
        self._carried = state[0]

    def next_inputs(self) -> Sequence[Array]:
        *rows, starts = super().next_inputs()
        state, fresh = np.zeros((len(starts), len(self._carried)), np.float32), starts.copy()
        if not starts[0]:
            state[0], fresh[0] = self._carried, True
        return [*rows, state, fresh]

    def accept(self, results: Outputs) -> None:
        self._carried = results["state"][-1].copy()
        super().accept(results)
