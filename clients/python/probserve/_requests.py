"""A method's arguments as a call on the wire."""

import numbers
import os
import random
from collections.abc import Mapping
from types import NoneType
from typing import Any, TypedDict

import numpy as np
from google.protobuf.message import EncodeError
from numpy.typing import ArrayLike

from probserve import _payloads, tensors
from probserve._errors import invalid
from probserve._payloads import Rows
from probserve.v1.inference_pb2 import MultiplexRequest
from probserve.v1.models_pb2 import GetModelRequest

Call = MultiplexRequest.Call
RPCS = {"score": "Score", "sample": "Sample", "responsibilities": "Responsibilities"}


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


# With only these options, calls of one row can share a stack.
_STACKABLE = frozenset({"seed", "temperature", "greedy", "impute"})
_STACKED_ROW_BYTES = 4096

# Seeds must not follow `random.seed`, and a forked process must not repeat its parent's.
_seeds = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_seeds.seed)


class Question:
    """One call. It is encoded only if it does not join a stack of calls like it."""

    __slots__ = (
        "_call",
        "_model",
        "_options",
        "_size",
        "given",
        "method",
        "seed",
        "stack_key",
        "values",
    )

    def __init__(
        self, method: str, model: str, values: Any, given: Any, options: Mapping[str, Any]
    ) -> None:
        self.method = method
        self._model = model
        self._options = options
        self._call: Call | None = None
        self._size = 0
        self.values = _as_row(values)
        self.given = _as_row(given)
        self.seed: int | None = None
        if method == "sample":
            # Fixed here, so that a retry draws the same values.
            seed = options.get("seed")
            self.seed = _seeds.getrandbits(53) if seed is None else seed
        self.stack_key = self._stack_key()
        """Equal for calls that can share a stack; None if this one cannot."""

    @classmethod
    def of_request(cls, method: str, request: Any) -> "Question":
        question = cls(method, request.model, None, None, {})
        question._call = Call(**{method: request})
        return question

    @property
    def request(self) -> Any:
        return getattr(self.encode(), self.method)

    def encode(self) -> Call:
        if self._call is None:
            options = self._options if self.seed is None else {**self._options, "seed": self.seed}
            self._call = _call(self.method, self._model, self.values, self.given, options)
        return self._call

    def size(self) -> int:
        """Its bytes on the wire."""
        if not self._size:
            try:
                self._size = self.encode().ByteSize()
            except EncodeError:  # Protobuf stops at 2 GiB.
                self._size = 2**31
        return self._size

    def bulk(self) -> int:
        """Grows in proportion to its rows, draws and tokens."""
        request = self.request
        draws = (request.n or 1) * (request.max_tokens or 64) if self.method == "sample" else 1
        return self.size() * draws

    def _stack_key(self) -> tuple[Any, ...] | None:
        key: list[Any] = [self.method, self._model]
        for rows in (self.values, self.given):
            if rows is None:
                key.append(None)
            elif _is_one_row(rows):
                key.append((rows.dtype, rows.shape))
            else:
                return None
        for name, value in self._options.items():
            if name not in _STACKABLE or type(value) not in (int, float, bool, NoneType):
                return None
            if name != "seed" or self.seed is None:
                key.append((name, type(value), value))
        sound = self.seed is None or (type(self.seed) is int and 0 <= self.seed < 1 << 64)
        has_row = key[2] or key[3]
        return tuple(key) if sound and has_row and type(self._model) is str else None


def _as_row(rows: Any) -> Any:
    """A number, or a plain list of floats, as an array. Anything else is left as it is."""
    if type(rows) is int or (type(rows) is list and rows and set(map(type, rows)) == {float}):
        return np.array(rows, ndmin=1)
    return rows


def _is_one_row(rows: Any) -> bool:
    return (
        type(rows) is np.ndarray
        and rows.dtype in tensors.WIRE_TYPES
        and (rows.ndim == 1 or (rows.ndim == 2 and len(rows) == 1))
        and 0 < rows.nbytes <= _STACKED_ROW_BYTES
    )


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
