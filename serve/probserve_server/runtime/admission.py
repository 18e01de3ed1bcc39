"""Bounds on the work that has been accepted and not yet finished."""

from dataclasses import dataclass

from probserve_server.errors import OverLimit
from probserve_server.limits import Limits


@dataclass(slots=True)
class Load:
    calls: int = 0
    rows: int = 0
    bytes: int = 0


class Admission:
    """One model's share. `total` is shared by all models."""

    def __init__(self, limits: Limits, total: Load) -> None:
        self._limits = limits
        self._total = total
        self.load = Load()
        self.shed_calls = 0

    @property
    def fullness(self) -> float:
        """The used share of whichever limit is nearest."""
        load, total, limits = self.load, self._total, self._limits
        return max(
            load.calls / limits.max_queue_calls,
            load.rows / limits.max_queue_rows,
            load.bytes / limits.max_queue_bytes,
            total.rows / limits.max_total_rows,
            total.bytes / limits.max_total_bytes,
        )

    def admit(self, calls: int, rows: int, size: int) -> None:
        """Takes room for calls of `rows` rows or tokens, whose requests and answers take `size`."""
        try:
            self._check(calls, rows, size)
        except OverLimit:
            self._check_fits_alone(rows, size)
            # A stack that does not fit is tried again call by call, and is counted then.
            self.shed_calls += calls == 1
            raise
        self._change(calls, rows, size)

    def release(self, calls: int, rows: int, size: int) -> None:
        self._change(-calls, -rows, -size)

    def _check(self, calls: int, rows: int, size: int) -> None:
        load, total, limits = self.load, self._total, self._limits
        if load.calls + calls > limits.max_queue_calls:
            raise _full("model's", limits.max_queue_calls, "calls", "--max-queue-calls")
        if load.rows + rows > limits.max_queue_rows:
            raise _full("model's", limits.max_queue_rows, "rows or tokens", "--max-queue-rows")
        if load.bytes + size > limits.max_queue_bytes:
            raise _full("model's", limits.max_queue_bytes, "bytes", "--max-queue-bytes")
        if total.rows + rows > limits.max_total_rows:
            raise _full("server's", limits.max_total_rows, "rows or tokens", "--max-total-rows")
        if total.bytes + size > limits.max_total_bytes:
            raise _full("server's", limits.max_total_bytes, "bytes", "--max-total-bytes")

    def _check_fits_alone(self, rows: int, size: int) -> None:
        """A call that even an empty queue has no room for must be split, not sent again."""
        limits = self._limits
        for amount, unit, limit, flag in (
            (rows, "rows or tokens", limits.max_queue_rows, "--max-queue-rows"),
            (rows, "rows or tokens", limits.max_total_rows, "--max-total-rows"),
            (size, "bytes", limits.max_queue_bytes, "--max-queue-bytes"),
            (size, "bytes", limits.max_total_bytes, "--max-total-bytes"),
        ):
            if amount > limit:
                message = f"the call comes to {amount:,} {unit}; the limit is {limit:,} ({flag})"
                raise OverLimit(message) from None

    def _change(self, calls: int, rows: int, size: int) -> None:
        for load in (self.load, self._total):
            load.calls += calls
            load.rows += rows
            load.bytes += size


def _full(whose: str, limit: int, unit: str, flag: str) -> OverLimit:
    return OverLimit(f"the {whose} queue is full; the limit is {limit:,} {unit} ({flag})")
