"""Score: read a call's distinct prefixes, and look up the word that follows each."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from probserve_server.models.base import Job, Runner
from probserve_server.models.calls import Array
from probserve_server.models.lm.decoder import STEP_PREFIXES, Decoder
from probserve_server.models.lm.drift import LmDriftMonitor
from probserve_server.models.lm.lstm.vocabulary import Vocabulary
from probserve_server.models.lm.prefixes import START, PrefixTree
from probserve_server.models.lm.results import token_results


class ScoreRunner(Runner):
    max_batch_size = STEP_PREFIXES
    flops = math.inf

    def __init__(self, decoder: Decoder, vocabulary: Vocabulary, drift: LmDriftMonitor) -> None:
        self._decoder = decoder
        self.vocabulary = vocabulary
        self._drift = drift

    def step(self, jobs: Sequence["ScoreJob"]) -> None:
        self._drift.count_words([ids for job in jobs for ids in job.new_rows()])
        # Tokens bound a job's prefixes before its tree is built, so this can only shrink a batch.
        reading = [job for job in jobs if job.plan()]
        if reading:
            self._read(reading)
        for job in jobs:
            job.settle()

    def _read(self, jobs: Sequence["ScoreJob"]) -> None:
        piece = self._decoder.cut([(job.tree, job.step_size) for job in jobs])
        wanted = [job.next_scored() for job in jobs]
        rows = [
            piece_rows[job.nodes[tokens] - job.tree.done]
            for job, tokens, piece_rows in zip(jobs, wanted, piece.rows, strict=True)
        ]
        words = np.concatenate([job.ids[tokens] for job, tokens in zip(jobs, wanted, strict=True)])
        if not len(words):
            self._decoder.read(piece)
            return
        log_probs = self._decoder.score(piece, np.concatenate(rows), words)
        self._drift.count_scores(log_probs)
        start = 0
        for job, tokens in zip(jobs, wanted, strict=True):
            job.log_probs[tokens] = log_probs[start : start + len(tokens)]
            start += len(tokens)


class ScoreJob(Job):
    """Scores `targets`, each after its context. A context starts with `<S>`; one may serve all."""

    runner: ScoreRunner

    def __init__(
        self, runner: ScoreRunner, contexts: list[list[int]], targets: list[list[int]]
    ) -> None:
        self.runner = runner
        self._contexts = contexts
        self._targets = targets
        self._lengths = np.array([len(target) for target in targets])
        self.ids = np.fromiter(itertools.chain.from_iterable(targets), np.int64)
        """Every scored token, the rows end to end. `nodes` and `log_probs` run parallel to it."""
        self.log_probs = np.empty(len(self.ids))
        self.size = len(self.ids) + sum(len(context) - 1 for context in contexts)
        self.step_size = max(1, min(self.size, runner.max_batch_size))
        self.tree = PrefixTree()
        self._planned = False

    def new_rows(self) -> list[list[int]]:
        """The call's text before its first step, and nothing after."""
        return [] if self._planned else self._contexts + self._targets

    def plan(self) -> bool:
        """Builds the tree on the first step, off the event loop. True if nodes are left to read."""
        if not self._planned:
            self._planned = True
            self.nodes = np.fromiter(itertools.chain.from_iterable(self._grow_tree()), np.int64)
            self._by_node = np.argsort(self.nodes)
            self._sorted_nodes = self.nodes[self._by_node]
            self.step_size = min(self.step_size, self.tree.unread)
        return self.step_size > 0

    def next_scored(self) -> Array:
        """The places in `ids` of the tokens that follow the next `step_size` nodes."""
        done = self.tree.done
        start, stop = np.searchsorted(self._sorted_nodes, [done, done + self.step_size])
        return self._by_node[start:stop]

    def settle(self) -> None:
        self.step_size = min(self.tree.unread, self.runner.max_batch_size)
        if not self.step_size:
            unknown = self.runner.vocabulary.unknown
            self.outputs = token_results(self.ids, self.log_probs, self._lengths, unknown)

    def _grow_tree(self) -> list[list[int]]:
        """For each row, the node that each of its scored tokens follows."""
        targets, contexts, root = self._targets, self._contexts, START
        if len(contexts) == 1 and len(self.ids):
            root = self.tree.add(START, contexts[0])[-1]
            contexts = [[]] * len(targets)
        nodes: list[list[int]] = [[] for _ in targets]
        reads = [(contexts[row] + target[:-1], row) for row, target in enumerate(targets) if target]
        for tokens, row in sorted(reads):
            nodes[row] = self.tree.add(root, tokens)[-len(targets[row]) :]
        return nodes
