"""The cheapest way to run part of a graph. This is the only use of TensorFlow's private API."""

from collections.abc import Callable, Sequence
from typing import Any

from probserve_server.compute.tensorflow import Tensor


def make_callable(
    session: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Callable[..., Sequence[Any]]:
    """A function from arrays, of exactly the inputs' types, to the outputs' arrays.

    The private entry point skips the Python that `Session.run` spends on every call, which is
    several times a small model's own cost. Without it, the public one gives the same results.
    """
    make = getattr(session, "_make_callable_from_options", None)
    if make is None:
        return session.make_callable(list(outputs), list(inputs))  # type: ignore[no-any-return]

    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    options = CallableOptions(feed=[t.name for t in inputs], fetch=[t.name for t in outputs])
    return make(options)  # type: ignore[no-any-return]
