"""A method's arguments as a call on the wire."""

import numbers
import os
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from probserve import _payloads, tensors
from probserve._errors import invalid
from probserve._payloads import Rows
from probserve.v1.inference_pb2 import MultiplexRequest
from probserve.v1.models_pb2 import GetModelRequest

Call = MultiplexRequest.Call


class ScoreOptions(TypedDict, total=False):
    """The options of `score`. None leaves one at its default."""

    end: ArrayLike | None
    """Language model: whether to score a closing `<S>`. One flag or one per row; default True."""
    mask: ArrayLike | None
    """Categorical policy: flags for the allowed actions, [rows, actions] or [actions]."""


class SampleOptions(TypedDict, total=False):
    """The options of `sample` and `stream_sample`. None leaves one at its default."""

    n: int | None
    """Draws for each row of `given`; default 1."""
    seed: int | None
    """From 0 to 2**64 - 1; random by default."""
    temperature: float | None
    """Divides logits, or multiplies a Gaussian policy's variance; default 1."""
    greedy: bool | None
    """Takes the most likely value."""
    max_tokens: int | None
    """Language model: the longest draw; default 64."""
    top_k: int | None
    """Language model: draws among the k likeliest words."""
    top_p: float | None
    """Language model: draws among the fewest likeliest words that hold this much probability."""
    mask: ArrayLike | None
    """Categorical policy: flags for the allowed actions, [rows, actions] or [actions]."""
    row_offset: int | None
    """The number of the first row, when this call is a piece of a larger one."""
    draw_offset: int | None
    """The number of the first draw, likewise."""


_OPTIONS = {
    "score": frozenset(ScoreOptions.__annotations__),
    "sample": frozenset(SampleOptions.__annotations__),
    "responsibilities": frozenset({"impute"}),
}


def score(model: str, values: Rows, given: Rows | None, options: Mapping[str, Any]) -> Call:
    return _call("score", model, values, given, options)


def sample(model: str, given: Rows | None, options: Mapping[str, Any]) -> Call:
    call = _call("sample", model, None, given, options)
    if options.get("seed") is None:
        # Fixed here, so that a retry draws the same values.
        call.sample.seed = int.from_bytes(os.urandom(7)) >> 3
    return call


def responsibilities(model: str, values: Rows, impute: bool) -> Call:
    return _call("responsibilities", model, values, None, {"impute": impute})


def get_model(model: str) -> GetModelRequest:
    try:
        return GetModelRequest(model=model)
    except (TypeError, ValueError) as cause:
        raise invalid(f"the model's name cannot be encoded: {cause}") from None


def _call(
    method: str, model: str, values: Rows | None, given: Rows | None, options: Mapping[str, Any]
) -> Call:
    call = Call()
    request = getattr(call, method)
    request.raw_results = True
    try:
        request.model = model
        if values is not None:
            _payloads.write(request.values, "values", values)
        if given is not None:
            _payloads.write(request.given, "given", given)
    except (TypeError, ValueError) as cause:
        raise invalid(f"the call cannot be encoded: {cause}") from None
    for name, value in options.items():
        if name not in _OPTIONS[method]:
            raise TypeError(f"{method}() got an unexpected keyword argument {name!r}")
        if value is not None:
            _set_option(request, name, value)
    return call


def _set_option(request: Any, name: str, value: Any) -> None:
    if name == "mask":
        tensors.write(request.mask, _payloads.numbers(name, value))
    elif name == "end":
        flags = np.atleast_1d(_payloads.numbers(name, value))
        if flags.ndim != 1 or not flags.size or not np.isin(flags, (0, 1)).all():
            raise invalid(f"end: got {value!r}; expected one flag, or one per row")
        request.end.extend(flags.astype(bool).tolist())
    else:
        try:
            setattr(request, name, value.item() if isinstance(value, np.generic) else value)
        except (TypeError, ValueError, OverflowError):
            problem = "out of range" if isinstance(value, numbers.Integral) else "of the wrong type"
            raise invalid(f"{name}: {value!r} is {problem}") from None
