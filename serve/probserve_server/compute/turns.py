"""Taking turns at a GPU."""

import threading


class TicketLock:
    """A lock that is granted in the order in which it was asked for.

    A plain lock is not: a thread that frees it and at once asks again, as one that warms a model
    does, usually has it back before a waiting thread has woken.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._issued = 0
        self._served = 0

    @property
    def in_line(self) -> int:
        """The threads that hold it or wait for it."""
        return self._issued - self._served

    def __enter__(self) -> None:
        with self._changed:
            ticket = self._issued
            self._issued += 1
            self._changed.wait_for(lambda: self._served == ticket)

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._served += 1
            self._changed.notify_all()
