"""Sample: each step draws one token for every running sequence, whichever call it belongs to."""

import math
from collections.abc import Sequence

import numpy as np

from probserve_server.models import noise
from probserve_server.models.base import Job, Runner
from probserve_server.models.calls import Array, Call, Outputs
from probserve_server.models.draws import Draws
from probserve_server.models.lm import options
from probserve_server.models.lm.costs import DrawPlan
from probserve_server.models.lm.decoder import Decoder
from probserve_server.models.lm.drawn import Drawn
from probserve_server.models.lm.drift import LmDriftMonitor
from probserve_server.models.lm.output import STEP_TOKENS
from probserve_server.models.lm.prefixes import START, Piece, PrefixTree, advance_trees, share_out
from probserve_server.models.lm.tokenizer import Tokenizer


class SampleRunner(Runner):
    flops = math.inf

    def __init__(self, decoder: Decoder, tokenizer: Tokenizer, drift: LmDriftMonitor) -> None:
        self.decoder = decoder
        self.tokenizer = tokenizer
        self._drift = drift
        self.max_batch_size = decoder.output.step_streams

    def step(self, jobs: Sequence["SampleJob"]) -> None:
        """New prompts and the tokens last drawn are read together, and then all that can draw do.

        So a new call with a short prompt draws in its first step.
        """
        if prompts := [ids for job in jobs for ids in job.new_rows()]:
            self._drift.count_words(prompts)
        running = [job for job in jobs if len(job.tokens)]
        trees = [tree for job in jobs if (tree := job.prompt_tree()) and tree.unread]
        if trees or running:
            self._read(trees, running)
        if ready := [job for job in jobs if job.start()]:
            self._draw(ready)

    def _read(self, trees: list[PrefixTree], running: list["SampleJob"]) -> None:
        counts = share_out(STEP_TOKENS, [tree.unread for tree in trees])
        pieces = list(map(PrefixTree.cut, trees, counts))
        states = np.concatenate([self.decoder.start[:0], *(job.states for job in running)])
        tokens = np.concatenate([np.arange(0), *(job.tokens for job in running)])
        states = self.decoder.read(Piece.join([*pieces, Piece.after(states, tokens)]))
        states = advance_trees(trees, pieces, states)
        for job in running:
            job.states, states = states[: job.step_size], states[job.step_size :]

    def _draw(self, jobs: Sequence["SampleJob"]) -> None:
        states, keys, params = map(
            np.concatenate, zip(*(j.next_inputs() for j in jobs), strict=True)
        )
        top = max(job.top for job in jobs)
        outputs = self.decoder.output.draw(self.decoder.hidden(states), keys, params, top)
        start = 0
        for job in jobs:
            stop = start + job.step_size
            job.accept({name: array[start:stop] for name, array in outputs.items()})
            start = stop


class SampleJob(Job):
    """A call's draws. They run a group at a time, which bounds the states held."""

    runner: SampleRunner
    states: Array
    """Of the running draws."""

    def __init__(
        self,
        runner: SampleRunner,
        call: Call,
        given: list[list[int]],
        prompts: list[list[int]],
        plan: DrawPlan,
    ) -> None:
        """`prompts` are `given` as the model reads it. Nothing large is made before a step."""
        self.runner = runner
        self._prompts = prompts
        self._width = plan.width
        self._draws = draws = Draws(call.options, len(prompts))
        self._params = options.read_sampling_params(call.options, draws, runner.tokenizer.size)
        self._drawn = Drawn(runner.tokenizer, call, given, prompts, draws)
        self.top = self._drawn.top
        self._max_tokens = np.array(plan.max_tokens)
        self._prompt_tokens = sum(len(prompt) - 1 for prompt in prompts)
        self.size = self._prompt_tokens + draws.n * sum(plan.max_tokens)
        self.step_size = plan.width
        self.tokens = self._rows = np.arange(0)
        """What the running draws have drawn and not yet read; and their places in the call."""
        self._started = 0
        self._tree: PrefixTree | None = None
        self._prompt_states: dict[int, Array] = {}

    def new_rows(self) -> list[list[int]]:
        """The call's prompts before its first step, and nothing after."""
        return [] if self._started else self._prompts

    def prompt_tree(self) -> PrefixTree | None:
        """Opens the next group if none is running. Returns its prompts until they are read."""
        if not len(self._rows):
            self._open_group()
        if self._tree is not None:
            self._tree.skip(self.runner.decoder.cached, self._tree.unread)
        return self._tree

    def start(self) -> bool:
        """Whether the group can draw, which it can once its prompts are read."""
        if self._tree is not None and not self._tree.unread:
            states = self._prompt_states | {r: self._tree.states[n] for r, n in self._ends.items()}
            rows = (self._rows // self._draws.n).tolist()
            self.states = np.concatenate([states[row] for row in rows])
            # A prompt's draws are adjacent, so only the last one can have more to come.
            self._prompt_states, self._tree = {rows[-1]: states[rows[-1]]}, None
        return self._tree is None

    def next_inputs(self) -> tuple[Array, ...]:
        keys = noise.at_step(self._keys[self._rows], self._step)
        return self.states, keys, self._params.repeat(self.step_size)

    def accept(self, drawn: Outputs) -> None:
        self._step += 1
        is_last = self._max_tokens[self._rows // self._draws.n] == self._step
        going = self._drawn.add(self._rows, drawn, is_last)
        self._rows, self.states = self._rows[going], self.states[going]
        self.tokens = drawn["token"][going]
        self.step_size = len(self._rows) or min(self._draws.count - self._started, self._width)
        if not self.step_size:
            self.outputs = self._drawn.results()
            self.size = self._prompt_tokens + sum(map(len, self.outputs["token_ids"]))

    def take_progress(self) -> Outputs | None:
        return self._drawn.take_progress()

    def _open_group(self) -> None:
        if not self._started:
            self._keys = self._draws.keys()
        self._rows = np.arange(self._started, self._started + self.step_size)
        self._started += self.step_size
        self._step = 0
        self._tree = tree = PrefixTree(self.runner.decoder.start)
        unread = set((self._rows // self._draws.n).tolist()) - self._prompt_states.keys()
        in_order = sorted(unread, key=self._prompts.__getitem__)
        self._ends = {row: tree.add(START, self._prompts[row])[-1] for row in in_order}
        for node in self._ends.values():
            tree.keep(node)
