"""Independent runs of a program on several cores. TensorFlow releases the GIL while it runs."""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`function` of each item, in order, on up to `threads` threads. Safe from any thread.

    The caller is one of them, and takes whatever items the others have not begun, so it never
    queues behind another model's work.
    """
    helpers = min(threads, len(items)) - 1
    if helpers < 1:
        return [function(item) for item in items]
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}

    def work() -> None:
        while True:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            results[index] = function(item)

    futures = [_pool(threads - 1).submit(work) for _ in range(helpers)]
    try:
        work()
    finally:
        waiting.clear()
        begun = [future for future in futures if not future.cancel()]
        wait(begun)
    for future in begun:
        future.result()
    return [results[index] for index in range(len(items))]


@functools.cache
def _pool(size: int) -> ThreadPoolExecutor:
    """Shared by all models. Its threads start on first use."""
    return ThreadPoolExecutor(size, "probserve-worker")
