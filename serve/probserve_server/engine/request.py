"""A call as a transport hands it to the engine, and the way back to its caller."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from probserve_server.engine.memory import Account
from probserve_server.errors import Failure
from probserve_server.models.calls import Call, Outputs
from probserve_server.telemetry.instruments import ANONYMOUS, Origin

if TYPE_CHECKING:
    from probserve_server.engine.task import Task


class Request(ABC):
    """Gets exactly one `resolve` or `reject`. Both run on the event loop, and must not raise.

    A transport sets the first four attributes. Times are by the engine's clock.
    """

    call: Call
    account: Account
    """Is charged for the call's memory until it ends."""
    origin: Origin = ANONYMOUS
    deadline = math.inf

    arrived = 0.0
    done = False
    task: "Task | None" = None
    cancellation: Failure | None = None
    """Why its caller gave up. Its deadline is then in the past."""

    @abstractmethod
    def resolve(self, outputs: Outputs, row: int | None) -> None:
        """With a `row`, `outputs` are a merged call's, and `grouping.results_of` gives its own."""

    @abstractmethod
    def reject(self, failure: Failure) -> None: ...

    def report(self, progress: Outputs) -> None:  # noqa: B027
        """What a streaming call has made in its last step."""
