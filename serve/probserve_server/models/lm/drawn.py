"""What a Sample has drawn: when each draw ends, its tokens as they come, and the results."""

from collections import deque

import numpy as np

from probserve_server.models.calls import Array, Call, Outputs, Texts
from probserve_server.models.draws import Draws
from probserve_server.models.lm import options
from probserve_server.models.lm.output import TOP_RESULTS
from probserve_server.models.lm.results import token_results
from probserve_server.models.lm.tokenizer import Tokenizer
from probserve_server.models.lm.transcript import Transcript, cut_at_stop


class Drawn:
    def __init__(
        self,
        tokenizer: Tokenizer,
        call: Call,
        given: list[list[int]],
        prompts: list[list[int]],
        draws: Draws,
    ) -> None:
        self.top = options.read_top(call.options, tokenizer.size)
        self._stops = options.read_stops(call.options)
        self._tokenizer = tokenizer
        self._given, self._prompts, self._draws = given, prompts, draws
        self._streams = call.stream
        self._steps: list[tuple[Array, Outputs]] = []
        self._transcripts: dict[int, tuple[Transcript, deque[Outputs]]] = {}
        """By running draw, each with its tokens whose text has not been told."""
        self._stopped: list[int] = []
        self._progress: list[Outputs] = []

    def add(self, rows: Array, drawn: Outputs, is_last: Array) -> Array:
        """Takes one token for each of these draws. Returns which of them go on."""
        for name in drawn.keys() & TOP_RESULTS:
            top = drawn.pop(name)
            if self.top:
                drawn[name] = top[:, : self.top].copy()
        self._steps.append((rows, drawn))
        going: Array = (drawn["token"] != self._tokenizer.end) & ~is_last
        if self._streams or self._stops:
            for place, token in enumerate(self._describe(rows, drawn)):
                going[place] &= not self._transcribe(token, bool(is_last[place]))
        return going

    def take_progress(self) -> Outputs | None:
        tokens, self._progress = self._progress, []
        return {"seed": self._draws.seed, "tokens": tokens} if tokens else None

    def results(self) -> Outputs:
        rows = np.concatenate([rows for rows, _ in self._steps])
        order = np.argsort(rows, kind="stable")
        scores = {
            name: np.concatenate([drawn[name] for _, drawn in self._steps])[order]
            for name in self._steps[0][1]
        }
        lengths, n = np.bincount(rows), self._draws.n
        contexts = [prompt for prompt in self._prompts for _ in range(n)]
        outputs = token_results(self._tokenizer, scores, lengths, contexts)
        finished = scores["token"][lengths.cumsum() - 1] == self._tokenizer.end
        stopped = np.zeros(len(lengths), bool)
        stopped[self._stopped] = True
        return outputs | {
            "values": Texts(map(self._text, outputs["tokens"], finished.tolist())),
            "finished": finished,
            "stopped": stopped,
            "given_tokens": np.repeat(list(map(len, self._given)), n),
            "sampling_log_prob": np.bincount(rows[order], scores["sampling_log_prob"]),
            "seed": self._draws.seed,
        }

    def _text(self, tokens: list[str], finished: bool) -> str:
        separator, texts = self._tokenizer.separator, tokens[: len(tokens) - finished]
        if self._stops:
            texts = cut_at_stop(texts, self._stops, separator) or texts
        return separator.join(filter(None, texts))

    def _describe(self, rows: Array, drawn: Outputs) -> list[Outputs]:
        columns = {
            "row": rows,
            "token_id": drawn["token"],
            "finished": drawn["token"] == self._tokenizer.end,
        }
        columns |= {name: drawn[name] for name in drawn.keys() - {"token", "is_greedy"}}
        cells = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, token, strict=True)) for token in cells]

    def _transcribe(self, token: Outputs, is_last: bool) -> bool:
        """True if the token completes a stop string."""
        row = token["row"]
        if row not in self._transcripts:
            prompt = self._prompts[row // self._draws.n]
            self._transcripts[row] = Transcript(self._tokenizer, prompt, self._stops), deque()
        transcript, untold = self._transcripts[row]
        texts = transcript.add(token["token_id"], is_last)
        token["stopped"] = transcript.stopped
        if self._streams:
            if self.top:
                token["top_tokens"] = self._tokenizer.names(token["top_token_ids"])
            untold.append(token)
            self._progress += [untold.popleft() | {"text": text} for text in texts]
        if transcript.stopped:
            self._stopped.append(row)
        if transcript.stopped or token["finished"] or is_last:
            del self._transcripts[row]
        return transcript.stopped
