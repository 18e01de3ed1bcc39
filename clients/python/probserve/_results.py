"""What calls return. A result that the model's kind lacks is None."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias

import grpc
import numpy as np
from numpy.typing import NDArray

from probserve import _frames, _printing
from probserve._errors import Error
from probserve._legend import Legend

Array: TypeAlias = NDArray[Any]


class _Described:
    """Keeps a mixture's legend apart from the fields, so that `vars` gives only results."""

    __slots__ = ("__dict__", "__weakref__", "_legend")

    def __getstate__(self) -> tuple[dict[str, Any], Legend | None]:
        return vars(self), getattr(self, "_legend", None)

    def __setstate__(self, state: Any) -> None:
        found, legend = state if isinstance(state, tuple) else (state, None)
        vars(self).update(found)
        object.__setattr__(self, "_legend", legend)


@dataclass(frozen=True, eq=False, repr=False)
class _Result(_Described):
    version: int
    """The version of the model that answered."""
    log_prob: Array
    """log p(values | given), float64 [rows]."""
    values_table: str | None = field(default=None, kw_only=True)
    """If `values` named a feature table: the version that was read, as `name:3`."""
    given_table: str | None = field(default=None, kw_only=True)
    """The same for `given`."""

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the model's columns, or None if it has none."""
        legend = self._known_legend()
        return legend.names if legend else None

    def to_frame(self) -> Any:
        """The results as a `pandas.DataFrame`, with a mixture's names, labels, counts and times.

        Draws and imputed rows go under the columns' own names, and other results by column as in
        `expected_NAME`. A result whose name is taken gets a `_` after it. The rest is as `to_dict`.
        """
        legend = self._known_legend()
        results = {
            name: {name: value}
            if legend and _frames.is_by_column(name)
            else self._flat(name, value)
            for name, value in self._present()
        }
        return _frames.frame(results, legend)

    def to_dict(self, columns: Sequence[str] | None = None) -> dict[str, Any]:
        """The results as columns of one length, for `pandas.DataFrame` and its like.

        A matrix becomes the columns `NAME_0`, `NAME_1` and so on, and a single value is repeated.
        `columns` names those of `values` or `imputed` instead. `state` stays one column, of arrays.
        """
        table: dict[str, Any] = {}
        for name, value in self._present():
            if columns is not None and name in ("values", "imputed") and _is_matrix(value):
                table |= self._named(columns, value)
            else:
                table |= self._flat(name, value)
        return table

    def __repr__(self) -> str:
        return _printing.show(type(self).__name__, self._present())

    def _flat(self, name: str, value: Any) -> dict[str, Any]:
        """One result as columns."""
        rows = len(self.log_prob)
        if isinstance(value, str):
            return {name: [value] * rows}
        if isinstance(value, int):
            return {name: np.full(rows, value, np.uint64 if name == "seed" else np.int64)}
        if isinstance(value, list) or value.ndim == 1:
            return {name: value}
        if name == "state":
            return {name: list(value)}
        return {f"{name}_{index}": cells for index, cells in enumerate(value.T)}

    def _known_legend(self) -> Legend | None:
        legend: Legend | None = getattr(self, "_legend", None)
        if legend is not None and legend.columns is None:
            raise Error(
                grpc.StatusCode.UNAVAILABLE,
                f"the columns of version {self.version} are unknown: it answered, but was retired "
                "or out of reach before it could be described. Call again, or use to_dict()",
            )
        return legend

    def _present(self) -> list[tuple[str, Any]]:
        """The results that the kind has, the draws first and what holds for all rows last."""
        found = ((entry.name, getattr(self, entry.name)) for entry in fields(self))
        present = [(name, value) for name, value in found if value is not None]
        return sorted(present, key=lambda r: (isinstance(r[1], int | str), r[0] != "values"))

    def _named(self, columns: Sequence[str], cells: Array) -> dict[str, Array]:
        names = set(columns) - {name for name, _ in self._present()}
        if not len(names) == len(columns) == cells.shape[1]:
            raise ValueError(
                f"columns: got {list(columns)}; "
                f"expected {cells.shape[1]} names that differ from each other and from the results'"
            )
        return dict(zip(columns, cells.T, strict=True))


def _is_matrix(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 1


@dataclass(frozen=True, eq=False, repr=False)
class _RowFacts(_Result):
    """What Score and Sample both tell about a row."""

    token_ids: list[Array] | None = None
    """Language model: each row's scored tokens, with the closing one (`<S>`, or the EOS)."""
    token_log_probs: list[Array] | None = None
    """Language model: the log-probability of each scored token."""
    unknown: list[Array] | None = None
    """Language model: whether each scored token stands for a word that the vocabulary lacks.

    Mixture with categories, unless `unseen` is "error": whether each cell holds a new label.
    """
    perplexity: Array | None = None
    """Language model: exp(-log_prob / tokens); NaN for no tokens."""
    unknown_share: Array | None = field(default=None, kw_only=True)
    """Language model: the share of the row's words that are unknown; NaN for no words."""
    known_perplexity: Array | None = field(default=None, kw_only=True)
    """Language model: `perplexity` without the unknown tokens, which are cheap; NaN if no word
    was known."""
    bits_per_byte: Array | None = field(default=None, kw_only=True)
    """Language model: -log_prob in bits, over the text's UTF-8 bytes; NaN for no bytes."""
    is_greedy: Array | None = field(default=None, kw_only=True)
    """Language model: whether every token was the model's likeliest."""
    tokens: list[list[str]] | None = field(default=None, kw_only=True)
    """Language model: the text of each token in `token_ids`."""
    top_token_ids: list[Array] | None = field(default=None, kw_only=True)
    """With `top_logprobs=k`: the likeliest tokens at each place, in order; [tokens, k] a row."""
    top_log_probs: list[Array] | None = field(default=None, kw_only=True)
    """Their log-probabilities under the model."""
    top_tokens: list[list[list[str]]] | None = field(default=None, kw_only=True)
    """Their texts."""
    component: Array | None = None
    """Mixture: the likeliest component (-1 if all rule the row out), or the one drawn from."""
    entropy: Array | None = None
    """Policy, unless it is squashed or deterministic: the entropy of the action distribution."""
    state_value: Array | None = None
    """Policy with a critic: the value of the observation."""
    q_values: Array | None = field(default=None, kw_only=True)
    """Q-network: each action's value. Score with critics of actions: each one's for the action."""
    state: Array | None = field(default=None, kw_only=True)
    """Recurrent policy: what to pass as `state` at the next step, float32 [rows, width]."""


@dataclass(frozen=True, eq=False, repr=False)
class ScoreResult(_RowFacts):
    """The answer to `score`, with one entry per row of `values`."""

    tail_prob: Array | None = None
    """Mixture: the share of ordinary rows, with the same gaps and given cells, that are less
    likely."""
    expected: Array | None = field(default=None, kw_only=True)
    """With `explain=True`: what each cell would be imputed as from the others, [rows, columns]."""
    column_tail_prob: Array | None = field(default=None, kw_only=True)
    """With `explain=True`: how likely a cell at least as extreme is, given the row's other cells.
    [rows, columns], with NaN for a gap."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampleResult(_RowFacts):
    """The answer to `sample`, with `n` adjacent entries per row of `given`."""

    values: Array | list[str]
    """The draws."""
    sampling_log_prob: Array
    """Their log-probability under the distribution really drawn from; 0 when greedy."""
    seed: int = 0
    """The seed that replays the call."""
    finished: Array | None = None
    """Language model: whether the draw ended with the closing token."""
    actions: Array | None = None
    """Policy: `values` within the action bounds."""
    stopped: Array | None = None
    """Language model: whether it ended at a `stop` string, which `values` then leaves out."""
    given_tokens: Array | None = None
    """Language model: the tokens of the draw's prompt."""


@dataclass(frozen=True, eq=False, repr=False)
class ResponsibilitiesResult(_Result):
    """The answer to `responsibilities`."""

    responsibilities: Array
    """p(component | row), [rows, components]."""
    component: Array
    """The likeliest component; -1 if all rule the row out."""
    imputed: Array | None = None
    """With `impute=True`: the rows with their gaps filled."""
    unknown: list[Array] | None = field(default=None, kw_only=True)
    """Whether each cell holds a new label, as for `score`."""


@dataclass(frozen=True)
class Token:
    """One token from `stream_sample`. The closing one comes too, with `finished` set."""

    row: int
    """The draw that it belongs to: its index in the results of `sample`."""
    token_id: int
    text: str
    """What it adds to the text; perhaps nothing yet. An LSTM's words are joined by spaces."""
    log_prob: float
    sampling_log_prob: float
    finished: bool
    version: int
    seed: int
    given_table: str | None = None
    stopped: bool = False
    """Whether it completed a `stop` string, and so is the draw's last."""
    top_token_ids: tuple[int, ...] | None = None
    """With `top_logprobs`: the likeliest tokens at its place, in order."""
    top_log_probs: tuple[float, ...] | None = None
    top_tokens: tuple[str, ...] | None = None
