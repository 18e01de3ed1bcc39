"""Sample: each step draws one word for every running sequence, whichever call it belongs to."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probserve_server.errors import InvalidField
from probserve_server.models import noise
from probserve_server.models.base import Job, Runner
from probserve_server.models.calls import Array, Outputs, Texts
from probserve_server.models.draws import MAX_TEMPERATURE, MIN_TEMPERATURE, Draws, whole_number
from probserve_server.models.lm.decoder import SAMPLING_PARAMS, STEP_PREFIXES, Decoder
from probserve_server.models.lm.drift import LmDriftMonitor
from probserve_server.models.lm.lstm.vocabulary import Vocabulary
from probserve_server.models.lm.prefixes import START, PrefixTree
from probserve_server.models.lm.results import token_results

_MAX_TOKENS = 64


class SampleRunner(Runner):
    flops = math.inf

    def __init__(self, decoder: Decoder, vocabulary: Vocabulary, drift: LmDriftMonitor) -> None:
        self.decoder = decoder
        self.vocabulary = vocabulary
        self._drift = drift
        self.max_batch_size = decoder.step_streams

    def step(self, jobs: Sequence["SampleJob"]) -> None:
        """Prompts are read first, so a new call with a short one draws in its first step."""
        if prompts := [ids for job in jobs for ids in job.new_rows()]:
            self._drift.count_words(prompts)
        trees = [tree for job in jobs if (tree := job.prompt_tree()) and tree.unread]
        if trees:
            share = max(1, STEP_PREFIXES // len(trees))
            self.decoder.read(self.decoder.cut([(tree, min(share, tree.unread)) for tree in trees]))
        if ready := [job for job in jobs if job.start()]:
            self._draw(ready)

    def _draw(self, jobs: Sequence["SampleJob"]) -> None:
        pieces = zip(*(job.next_inputs() for job in jobs), strict=True)
        outputs = self.decoder.draw(*(np.concatenate(piece) for piece in pieces))
        start = 0
        for job in jobs:
            stop = start + job.step_size
            job.accept({name: array[start:stop] for name, array in outputs.items()})
            start = stop


class SampleJob(Job):
    """A call's draws. They run a batch at a time, which bounds the states held."""

    runner: SampleRunner

    def __init__(
        self, runner: SampleRunner, prompts: list[list[int]], options: dict[str, Any], stream: bool
    ) -> None:
        """Each prompt starts with `<S>`. Nothing large is allocated before the first step."""
        self.runner = runner
        self._prompts = prompts
        self._draws = draws = Draws(options, len(prompts))
        self._max_tokens = read_max_tokens(options)
        self._params = _read_params(options, draws, len(runner.vocabulary.words))
        tokens = draws.count * self._max_tokens
        self.size = tokens + sum(len(prompt) - 1 for prompt in prompts)
        self.step_size = min(draws.count, runner.max_batch_size)
        self._progress: list[Outputs] | None = [] if stream else None
        self._made: list[tuple[Array, Outputs]] = []
        self._started = 0
        self._rows = np.arange(0)
        self._tree: PrefixTree | None = None

    def new_rows(self) -> list[list[int]]:
        """The call's prompts before its first step, and nothing after."""
        return [] if self._started else self._prompts

    def prompt_tree(self) -> PrefixTree | None:
        """Opens the next group if none is running. Returns its prompts until they are read."""
        if not len(self._rows):
            if not self._started:
                self._keys = self._draws.keys()
            self._rows = np.arange(self._started, self._started + self.step_size)
            self._started += self.step_size
            self._step = 0
            self._tree = tree = PrefixTree()
            # A prompt's last token is left for the first drawing step to read.
            used = set((self._rows // self._draws.n).tolist())
            self._ends = {row: tree.add(START, self._prompts[row][:-1])[-1] for row in sorted(used)}
            for node in self._ends.values():
                tree.keep(node)
        return self._tree

    def start(self) -> bool:
        """Whether the group can draw, which it can once its prompts are read."""
        if self._tree is not None and not self._tree.unread:
            states = self._tree.states | {
                START: np.zeros(self.runner.decoder.state_size, np.float32)
            }
            rows = (self._rows // self._draws.n).tolist()
            self._states = np.array([states[self._ends[row]] for row in rows])
            self._tokens = np.array([self._prompts[row][-1] for row in rows], np.int64)
            self._tree = None
        return self._tree is None

    def next_inputs(self) -> tuple[Array, ...]:
        keys = noise.at_step(self._keys[self._rows], self._step)
        return self._states, self._tokens, keys, self._params.repeat(self.step_size)

    def accept(self, drawn: Outputs) -> None:
        states = drawn.pop("states")
        self._made.append((self._rows, drawn))
        if self._progress is not None:
            self._progress += self._describe(drawn)
        self._step += 1
        going = (drawn["token"] != self.runner.vocabulary.boundary) & (
            self._step < self._max_tokens
        )
        self._rows, self._states, self._tokens = (
            self._rows[going],
            states[going],
            drawn["token"][going],
        )
        self.step_size = len(self._rows) or min(
            self._draws.count - self._started, self.runner.max_batch_size
        )
        if not self.step_size:
            self.outputs = self._results()

    def take_progress(self) -> Outputs | None:
        if not self._progress:
            return None
        tokens, self._progress = self._progress, []
        return {"seed": self._draws.seed, "tokens": tokens}

    def _describe(self, drawn: Outputs) -> list[Outputs]:
        vocabulary = self.runner.vocabulary
        columns = (self._rows, drawn["token"], drawn["log_prob"], drawn["sampling_log_prob"])
        return [
            {
                "row": row,
                "token_id": token,
                "text": vocabulary.words[token],
                "log_prob": log_prob,
                "sampling_log_prob": sampling_log_prob,
                "finished": token == vocabulary.boundary,
            }
            for row, token, log_prob, sampling_log_prob in zip(
                *(c.tolist() for c in columns), strict=True
            )
        ]

    def _results(self) -> Outputs:
        vocabulary = self.runner.vocabulary
        rows = np.concatenate([rows for rows, _ in self._made])
        order = np.argsort(rows, kind="stable")
        ids, log_probs, sampling = (
            np.concatenate([drawn[name] for _, drawn in self._made])[order]
            for name in ("token", "log_prob", "sampling_log_prob")
        )
        lengths = np.bincount(rows)
        self.size -= self._draws.count * self._max_tokens - len(ids)
        outputs = token_results(ids, log_probs, lengths, vocabulary.unknown)
        finished = ids[lengths.cumsum() - 1] == vocabulary.boundary
        texts = Texts(
            vocabulary.text(tokens[: len(tokens) - closed].tolist())
            for tokens, closed in zip(outputs["token_ids"], finished.tolist(), strict=True)
        )
        return outputs | {
            "values": texts,
            "finished": finished,
            "sampling_log_prob": np.bincount(rows[order], sampling),
            "seed": self._draws.seed,
        }


def read_max_tokens(options: dict[str, Any]) -> int:
    return whole_number(options, "max_tokens", default=_MAX_TOKENS, least=1)


def _read_params(options: dict[str, Any], draws: Draws, words: int) -> Array:
    top_k = whole_number(options, "top_k", default=words, least=1)
    top_p = options.get("top_p", 1.0)
    if not 0 < top_p <= 1:
        raise InvalidField("top_p", f"got {top_p:g}; expected a number above 0, and at most 1")
    if draws.greedy:
        return np.array([(1, True, 0, 0)], SAMPLING_PARAMS)
    inverse_temperature = 1 / min(max(draws.temperature, MIN_TEMPERATURE), MAX_TEMPERATURE)
    # The least p keeps the best word alone, as any smaller one would, and survives float32.
    bounds = (top_k if top_k < words else 0, max(top_p, 1e-20) if top_p < 1 else 0)
    return np.array([(inverse_temperature, False, *bounds)], SAMPLING_PARAMS)
