"""A language model as a distribution p(text | preceding text), whatever its network."""

from probserve_server.compute.graph import Graph
from probserve_server.models.base import Cost, Job, Model, Spec
from probserve_server.models.calls import SAMPLE, SCORE, Call, TokenIds
from probserve_server.models.draws import DRAW_OPTIONS
from probserve_server.models.lm.costs import CostModel
from probserve_server.models.lm.decoder import Decoder
from probserve_server.models.lm.drift import LmDriftMonitor
from probserve_server.models.lm.results import SAMPLE_RESULTS, SCORE_RESULTS
from probserve_server.models.lm.rows import read_ids
from probserve_server.models.lm.sampling import SampleJob, SampleRunner
from probserve_server.models.lm.scoring import ScoreJob, ScoreRunner
from probserve_server.models.lm.tokenizer import Tokenizer


class LanguageModel(Model):
    unit = "tokens"
    streams = True

    def __init__(self, spec: Spec, graph: Graph, tokenizer: Tokenizer, decoder: Decoder) -> None:
        self.spec = spec
        self.graph = graph
        self.token_separator = tokenizer.separator
        self.options = {
            SCORE: frozenset({"end", "top_logprobs", *(["stride"] if decoder.context else [])}),
            SAMPLE: DRAW_OPTIONS
            | {"temperature", "max_tokens", "top_k", "top_p", "top_logprobs", "stop"},
        }
        self.results = {SCORE: SCORE_RESULTS, SAMPLE: SAMPLE_RESULTS}
        self.drift = drift = LmDriftMonitor(tokenizer)
        self._tokenizer = tokenizer
        self._decoder = decoder
        self._score = ScoreRunner(decoder, tokenizer, drift)
        self._sample = SampleRunner(decoder, tokenizer, drift)
        self._costs = CostModel(tokenizer, decoder)

    def estimate(self, call: Call, enough: int) -> Cost:
        return self._costs.estimate(call, enough)

    def prepare(self, call: Call) -> Job:
        if call.method == SCORE:
            return ScoreJob(self._score, call)
        given = [[]] if call.given is None else read_ids("given", call.given, self._tokenizer)
        prompts = [self._tokenizer.context(ids, call.as_prompt) for ids in given]
        plan = self._costs.plan_draws(call, list(map(len, prompts)))
        return SampleJob(self._sample, call, given, prompts, plan)

    def warm_up(self) -> None:
        self._decoder.warm_up()
        for top in (0, 1):
            options = {"top_logprobs": top}
            self.run(Call("", SCORE, TokenIds([[]]), options=options))
            self.run(Call("", SAMPLE, options=options | {"max_tokens": 2, "top_p": 0.5}))
