"""When to try a call again."""

import math
import random
import time

import grpc

from probserve._errors import Error, invalid

RETRY_SECONDS = 5.0

_YEAR_SECONDS = 365 * 24 * 3600.0
_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.5
_jitter = random.SystemRandom()


def checked_timeout(seconds: float) -> float:
    if 0 <= seconds <= _YEAR_SECONDS:
        return float(seconds)
    if math.isnan(seconds):
        raise invalid("timeout: got nan; expected seconds", "timeout")
    # Longer waits overflow the clocks of gRPC and of locks.
    return 0.0 if seconds < 0 else _YEAR_SECONDS


class Retries:
    """One call's deadline, and its backoff from UNAVAILABLE. Times are in seconds."""

    __slots__ = ("_deadline", "_give_up", "_pause", "_retry_for")

    def __init__(self, deadline: float | None, retry_for: float) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        self._deadline = deadline
        self._retry_for = retry_for
        self._give_up: float | None = None
        self._pause = _FIRST_PAUSE

    def timeout(self) -> float | None:
        """For an attempt that starts now."""
        return None if self._deadline is None else max(0.0, self._deadline - time.monotonic())

    def renewed(self) -> "Retries":
        """For the next piece of the call: the same deadline, and retries of its own."""
        return Retries(self._deadline, self._retry_for)

    def pause_after(self, error: Error) -> float:
        """How long to wait before the next attempt. Raises `error` if there is to be none."""
        if error.code is not grpc.StatusCode.UNAVAILABLE:
            raise error from None
        now = time.monotonic()
        if self._give_up is None:
            self._give_up = min(now + self._retry_for, self._deadline or float("inf"))
        pause = self._pause * _jitter.uniform(0.5, 1.0)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        # An attempt with no time to run would hide the real cause behind DEADLINE_EXCEEDED.
        if now + 2 * pause >= self._give_up:
            raise error from None
        return pause
