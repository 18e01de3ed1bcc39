"""The course of a call that is over a limit, and so goes piece by piece.

Nothing here waits: the blocking and the asyncio client each send what a `Split` hands them. A call
is first tried whole, so one that fits pays nothing, and the limits are learnt from the refusals.
"""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import grpc
import numpy as np

from probserve._descriptions import ModelInfo
from probserve._errors import Error, TooLarge
from probserve._pieces import Cutter, Piece
from probserve._requests import Question
from probserve._results import Fields, Token

_RESTARTS = 4
_RETIRED = "serves no version or label"


@dataclasses.dataclass(frozen=True)
class Ceiling:
    """About the largest call that a model's method takes."""

    cost: int
    """In rows or tokens."""
    bulk: float
    """The same as `Question.bulk` measures it, which is quicker and rougher."""


Ceilings: TypeAlias = dict[tuple[str, str], Ceiling]
"""What a client has learnt, by model and method. It spares later calls the first refusal."""


def looks_too_large(question: Question, ceilings: Ceilings) -> bool:
    if question.stack_key is not None:
        return False
    ceiling = ceilings.get(_key(question))
    return ceiling is not None and question.bulk() > ceiling.bulk


def _key(question: Question) -> tuple[str, str]:
    return question.request.model.partition(":")[0], question.method


class Split:
    """One split call, which belongs to the thread or task that made it.

    Until it is `done`, and while `recovering`: `plan` if it `needs_model`, send its `next_piece`,
    and `accept` the answer.
    """

    def __init__(self, question: Question, ceilings: Ceilings, refusal: TooLarge | None) -> None:
        """Without a `refusal` of the whole call, `ceilings` has an entry for it."""
        self.model: str = question.request.model
        self.needs_model = True
        self.done = False
        self.results: Fields = {}
        self._question = question
        self._ceilings = ceilings
        self._refusal = refusal
        self._most = 0 if refusal else ceilings[_key(question)].cost
        self._restarts = _RESTARTS
        self._piece: Piece | None = None

    def plan(self, model: ModelInfo) -> None:
        """Starts from the first row, with the version that the caller's name stands for now."""
        version = model.serving(self.model)
        self._pinned = f"{model.name}:{version.version}"
        self._cutter = Cutter(self._question.method, self._question.request, version)
        if (refusal := self._refusal) is not None:
            if self._cutter.places == 1:
                raise Error(refusal.code, refusal.message)
            self._most, self._refusal = _fitting(self._cutter.cost, refusal), None
        self._place = 0
        self.results = {}
        self.needs_model = False

    def next_piece(self) -> Question:
        # Pieces of half the limit allow for rows that differ, and leave room for other callers.
        whole = self._cutter.cost <= self._most
        self._piece = self._cutter.cut(self._place, self._most if whole else self._most // 2)
        request = self._piece.request
        request.model = self._pinned
        for field in ("values", "given"):
            if table := self.results.get(f"{field}_table"):
                getattr(request, field).table_rows.table = table
        return Question.of_request(self._question.method, request)

    def accept(self, found: Fields) -> None:
        """Takes the piece's results. A streamed piece has none."""
        assert self._piece is not None
        places = self._piece.places
        for name, value in found.items():
            if isinstance(value, np.ndarray):
                if name not in self.results:
                    shape = (self._cutter.places, *value.shape[1:])
                    self.results[name] = np.empty(shape, value.dtype)
                self.results[name][places.start : places.stop] = value
            elif isinstance(value, list):
                self.results.setdefault(name, []).extend(value)
            else:
                self.results[name] = value
        self._place, self._piece = places.stop, None
        if self._place == self._cutter.places:
            self.done = True
            bulk = self._question.bulk() * self._most / self._cutter.cost
            self._ceilings[_key(self._question)] = Ceiling(self._most, bulk)

    def place(self, token: Token) -> Token:
        """A streamed piece's token, as a token of the whole call."""
        assert self._piece is not None
        self._restarts = 0  # The caller has seen this version's tokens.
        self.results["given_table"] = token.given_table
        return dataclasses.replace(token, row=self._piece.places.start + token.row)

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Lets an `Error` out, in the caller's terms, only if the call cannot go on."""
        try:
            yield
        except Error as error:
            self._recover(error)

    def _recover(self, error: Error) -> None:
        piece, self._piece = self._piece, None
        if piece is None:
            raise error from None
        if isinstance(error, TooLarge):
            if len(piece.places) == 1:
                raise Error(error.code, f"row {piece.rows.start} alone: {error.message}") from None
            self._most = _fitting(piece.cost, error)
        elif (
            error.code is grpc.StatusCode.NOT_FOUND and _RETIRED in error.message and self._restarts
        ):
            self._restarts -= 1
            self.needs_model = True
        else:
            raise Error(error.code, _reworded(error.message, piece, self._cutter.rows)) from None


def _fitting(cost: int, refusal: TooLarge) -> int:
    """The largest cost that may fit, given that `cost` did not. It is always a smaller one."""
    size, unit, limit = refusal.measures
    return min(cost - 1, cost * limit // size, cost if unit == "bytes" else limit)


def _reworded(message: str, piece: Piece, rows: int) -> str:
    """With the caller's rows in place of a piece's."""
    first, count = piece.rows.start, len(piece.rows)
    message = re.sub(r"^(\w+: row )(\d+)", lambda m: f"{m[1]}{first + int(m[2])}", message)
    return re.sub(rf"(?<=shape \[){count}(?=,)", str(rows), message, count=1)
