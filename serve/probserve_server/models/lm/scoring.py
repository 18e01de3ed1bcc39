"""Score: read a call's distinct prefixes, and look up the token that follows each."""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from probserve_server.models import inputs
from probserve_server.models.base import Job, Runner
from probserve_server.models.calls import Array, Call, Outputs
from probserve_server.models.lm import options
from probserve_server.models.lm.decoder import Decoder
from probserve_server.models.lm.drift import LmDriftMonitor
from probserve_server.models.lm.output import STEP_TOKENS, TOP_RESULTS
from probserve_server.models.lm.prefixes import START, Piece, PrefixTree, advance_trees, share_out
from probserve_server.models.lm.results import token_results, with_unscored_token
from probserve_server.models.lm.rows import read_ids, text_sizes
from probserve_server.models.lm.tokenizer import Tokenizer
from probserve_server.models.lm.windows import windows

# Until its first step, nobody knows how much of a call is cached. So it claims little of that step,
# and gets more if there is room.
_FIRST_CLAIM = 32


class ScoreRunner(Runner):
    max_batch_size = STEP_TOKENS
    flops = math.inf

    def __init__(self, decoder: Decoder, tokenizer: Tokenizer, drift: LmDriftMonitor) -> None:
        self.decoder = decoder
        self.tokenizer = tokenizer
        self._drift = drift

    def step(self, jobs: Sequence["ScoreJob"]) -> int:
        self._drift.count_words([ids for job in jobs for ids in job.new_rows()])
        reading = [job for job in jobs if job.plan()]
        counts = share_out(self.max_batch_size, [job.tree.unread for job in reading])
        if reading:
            self._read(reading, counts)
        for job in jobs:
            job.settle()
        return sum(counts)

    def _read(self, jobs: Sequence["ScoreJob"], counts: list[int]) -> None:
        pieces = [job.tree.cut(count) for job, count in zip(jobs, counts, strict=True)]
        wanted, places, words = zip(*map(ScoreJob.next_scored, jobs, counts), strict=True)
        if any(map(len, wanted)):
            starts = itertools.accumulate(counts, initial=0)
            states, scores = self.decoder.score(
                Piece.join(pieces),
                np.concatenate([own + start for own, start in zip(places, starts, strict=False)]),
                np.concatenate(words),
                max(job.top for job in jobs),
            )
            self._drift.count_scores(scores["log_prob"])
            starts = itertools.accumulate(map(len, wanted), initial=0)
            for job, tokens, start in zip(jobs, wanted, starts, strict=False):
                job.accept(tokens, scores, slice(start, start + len(tokens)))
        else:
            states = self.decoder.read(Piece.join(pieces))
        advance_trees([job.tree for job in jobs], pieces, states)


class ScoreJob(Job):
    """Scores each row's targets after its context. One context may serve all rows."""

    runner: ScoreRunner

    def __init__(self, runner: ScoreRunner, call: Call) -> None:
        self.runner = runner
        self._read_rows(call)
        self._text_bytes = text_sizes(call.values)
        self.top = options.read_top(call.options, runner.tokenizer.size)
        self._stride = options.read_stride(call.options, runner.decoder.context or 0)
        self._lengths = np.array([len(target) for target in self._targets])
        self._ids = np.fromiter(itertools.chain.from_iterable(self._targets), np.int64)
        """Every scored token, the rows end to end. `_scores` runs parallel to it."""
        self.size = len(self._ids) + sum(len(context) - 1 for context in self._contexts)
        most = _FIRST_CLAIM if runner.decoder.cache_tokens else runner.max_batch_size
        self.step_size = max(1, min(self.size, most))
        self.tree = PrefixTree(runner.decoder.start)
        self._planned = False

    def new_rows(self) -> list[list[int]]:
        """The call's text before its first step, and nothing after."""
        return [] if self._planned else self._contexts + self._targets

    def plan(self) -> bool:
        """Builds the tree on the first step, off the event loop. True if nodes are left to read."""
        if not self._planned:
            self._planned = True
            nodes = np.fromiter(itertools.chain.from_iterable(self._grow_tree()), np.int64)
            self._by_node = np.argsort(nodes)
            self._nodes = nodes[self._by_node]
            self._scores = _blank_scores(len(nodes), self.top)
        if self.runner.decoder.cache_tokens and self.tree.unread:
            next_scored = self._nodes[np.searchsorted(self._nodes, self.tree.done)]
            self.tree.skip(self.runner.decoder.cached, next_scored - self.tree.done)
        return self.tree.unread > 0

    def next_scored(self, count: int) -> tuple[Array, Array, Array]:
        """The tokens that follow the next `count` nodes: their places in the call, the place of
        each one's node among those, and their ids."""
        done = self.tree.done
        span = slice(*np.searchsorted(self._nodes, [done, done + count]))
        return self._by_node[span], self._nodes[span] - done, self._ids[self._by_node[span]]

    def accept(self, tokens: Array, scores: Outputs, own: slice) -> None:
        for name, array in self._scores.items():
            is_top = name in TOP_RESULTS
            array[tokens] = scores[name][(scores["row"][own], slice(self.top)) if is_top else own]

    def settle(self) -> None:
        self.step_size = min(self.tree.unread, self.runner.max_batch_size)
        if not self.step_size:
            self.outputs = self._results()

    def _read_rows(self, call: Call) -> None:
        tokenizer = self.runner.tokenizer
        given = [[]] if call.given is None else read_ids("given", call.given, tokenizer)
        rows = read_ids("values", call.values, tokenizer)
        inputs.require_rows("given", len(given), "values", len(rows))
        if call.as_prompt:
            prompts = [tokenizer.context(ids, may_have_start=True) for ids in rows]
            self._unscored = [row for row, ids in enumerate(rows) if prompts[row] == ids]
            self._contexts, rows = [ids[:1] for ids in prompts], [ids[1:] for ids in prompts]
        else:
            self._unscored, self._contexts = [], list(map(tokenizer.context, given))
        ends = zip(rows, options.read_ends(call.options, len(rows)), strict=True)
        self._targets = [[*ids, tokenizer.end] if end else ids for ids, end in ends]

    def _grow_tree(self) -> list[list[int]]:
        """For each row, or each window of one, the node that each of its scored tokens follows."""
        reads = list(self._reads())
        nodes: list[list[int]] = [[] for _ in reads]
        for index in sorted(range(len(reads)), key=reads.__getitem__):
            root, tokens, scored = reads[index]
            nodes[index] = self.tree.add(root, tokens)[-scored:]
        return nodes

    def _reads(self) -> Iterator[tuple[int, list[int], int]]:
        """In the order of the scored tokens: a node, what is read after it, and how many it scores.

        A context that serves all rows is added to the tree here, so that no row copies it.
        """
        size, first = self.runner.decoder.context or sys.maxsize, self._contexts[0]
        is_shared = len(self._contexts) == 1 and len(first) <= size and len(self._ids)
        root = self.tree.add(START, first)[-1] if is_shared else START
        for context, target in zip(itertools.cycle(self._contexts), self._targets):
            given = len(context)
            for window in windows(given, given + len(target), size, self._stride or size):
                own = target[max(0, window.begin - given) : window.stop - given - 1]
                if is_shared and not window.begin:
                    yield root, own, window.stop - window.first
                else:
                    yield START, context[window.begin :] + own, window.stop - window.first

    def _results(self) -> Outputs:
        tokenizer, scores = self.runner.tokenizer, self._scores | {"token": self._ids}
        contexts = self._contexts * (len(self._targets) // len(self._contexts))
        outputs = token_results(tokenizer, scores, self._lengths, contexts, self._text_bytes)
        for row in self._unscored:
            with_unscored_token(outputs, row, contexts[row][0], tokenizer)
        return outputs


def _blank_scores(tokens: int, top: int) -> Outputs:
    scores = {"log_prob": np.empty(tokens), "is_greedy": np.empty(tokens, bool)}
    if top:
        blanks = np.empty((tokens, top), np.int64), np.empty((tokens, top))
        return scores | dict(zip(TOP_RESULTS, blanks, strict=True))
    return scores
