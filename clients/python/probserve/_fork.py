"""The clients across a fork, as by `multiprocessing` or `gunicorn --preload`.

gRPC survives a fork only if no thread is inside it. Otherwise the child's first call may hang or
abort, on any channel. So each `Client` is brought to rest beforehand, and a child for which that
was not enough refuses to call.
"""

import ctypes
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

import grpc

from probserve import _errors

if TYPE_CHECKING:
    from probserve._transport import Transport

_REST_SECONDS = 1.0
_ASYNCIO_POLLER = "_poll_wrapper"

_transports: "weakref.WeakSet[Transport]" = weakref.WeakSet()
_forking = threading.RLock()
_paused = ExitStack()
_forked_in_a_call = False


def watch(transport: "Transport") -> None:
    with _forking:
        _transports.add(transport)


def prepare_grpc() -> None:
    """For a new channel. Raises `Error` in a process whose gRPC was spoilt by a fork."""
    lost = [name for thread, name in _grpc_threads() if not thread.is_alive()]
    # With this setting, gRPC itself stops its blocking API's threads for a fork.
    managed = os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "").lower() in ("1", "true", "yes")
    if _ASYNCIO_POLLER in lost:
        cause = "had an AsyncClient or another grpc.aio channel open"
    elif (lost or _forked_in_a_call) and not managed:
        cause = "was in a gRPC call, or ran a gRPC server"
    else:
        _keep_grpc_running()
        return
    raise _errors.forked(
        f"this process was forked while its parent {cause}, and gRPC does not survive that; "
        "fork before or after it, or start processes with multiprocessing's 'spawn' or 'forkserver'"
    )


@functools.cache
def _keep_grpc_running() -> grpc.Channel:
    """A channel that is never used, and so never connects.

    When its last channel closes, gRPC shuts down in the background, under a lock that a fork at
    that moment would leave held for good.
    """
    return grpc.insecure_channel("127.0.0.1:0")


def _grpc_threads() -> list[tuple[threading.Thread, str]]:
    """gRPC's threads that have not run to their end, and their functions' names.

    Those that a fork left behind are the only trace of what the parent's other code did with gRPC,
    and only `_dangling` still lists them. A thread that ends drops its `_target`.
    """
    found, known = [], getattr(threading, "_dangling", None)
    for reference in list(getattr(known, "data", ())):  # A copy, since threads come and go.
        target = getattr(thread := reference(), "_target", None)
        name, module = getattr(target, "__name__", ""), getattr(target, "__module__", None)
        if (name == _ASYNCIO_POLLER or str(module).startswith("grpc.")) and thread.ident:
            found.append((thread, name))
    return found


def _before_fork() -> None:
    _forking.acquire()
    _paused.callback(_forking.release)
    deadline = time.monotonic() + _REST_SECONDS
    resting = [transport for transport in list(_transports) if transport.pause(_paused)]
    _wait(lambda: not any(transport.is_busy for transport in resting), deadline)
    for transport in resting:
        transport.disconnect_if_idle()
    if resting:  # The threads of the streams take a moment to end.
        _wait(lambda: not _grpc_threads(), min(deadline, time.monotonic() + _REST_SECONDS / 4))


def _wait(condition: Callable[[], bool], deadline: float) -> None:
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)


def _in_child() -> None:
    global _forked_in_a_call
    _paused.close()
    for transport in list(_transports):
        _forked_in_a_call |= transport.is_busy
        # Any channel that is left is the parent's. Closing it, as a finalizer would even at the
        # exit, can end the parent's calls or wait for threads that are not here. So it is leaked.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(transport))))
        transport.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_paused.close, after_in_child=_in_child
    )
