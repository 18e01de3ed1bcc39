"""A language model as a distribution p(text | preceding text)."""

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.errors import FileError
from probserve_server.models import inputs, results
from probserve_server.models.base import Cost, Job, Model
from probserve_server.models.calls import SAMPLE, SCORE, Call, Texts
from probserve_server.models.draws import DRAW_OPTIONS
from probserve_server.models.lm.costs import CostModel
from probserve_server.models.lm.decoder import Decoder
from probserve_server.models.lm.drift import LmDriftMonitor
from probserve_server.models.lm.lstm.spec import VOCABULARY, LstmSpec
from probserve_server.models.lm.lstm.vocabulary import UNKNOWN, Vocabulary
from probserve_server.models.lm.results import TOKEN_RESULTS
from probserve_server.models.lm.sampling import SampleJob, SampleRunner
from probserve_server.models.lm.scoring import ScoreJob, ScoreRunner


class LanguageModel(Model):
    unit = "tokens"
    streams = True

    def __init__(self, spec: LstmSpec, bundle: Bundle, graph: Graph) -> None:
        self.spec = spec
        self.graph = graph
        self.options = {
            SCORE: frozenset({"end"}),
            SAMPLE: DRAW_OPTIONS | {"temperature", "max_tokens", "top_k", "top_p"},
        }
        self.results = {
            SCORE: TOKEN_RESULTS,
            SAMPLE: TOKEN_RESULTS | results.of_draws(results.TEXT) | {"finished": results.FLAG},
        }
        self._vocabulary = Vocabulary.from_asset(bundle.asset(VOCABULARY))
        if (words := len(self._vocabulary.words)) != spec.words:
            raise FileError(f"{VOCABULARY} has {words:,} words; the model has {spec.words:,}")
        self._decoder = Decoder(spec, bundle, graph)
        self.drift = drift = LmDriftMonitor(self._vocabulary)
        self._score = ScoreRunner(self._decoder, self._vocabulary, drift)
        self._sample = SampleRunner(self._decoder, self._vocabulary, drift)
        self._costs = CostModel(spec, self._vocabulary.longest_bytes, self._sample.max_batch_size)

    def estimate(self, call: Call, enough: int) -> Cost:
        return self._costs.estimate(call, enough)

    def prepare(self, call: Call) -> Job:
        vocabulary = self._vocabulary
        given = [[]] if call.given is None else vocabulary.read("given", call.given)
        contexts = [[vocabulary.boundary, *ids] for ids in given]
        if call.method == SAMPLE:
            return SampleJob(self._sample, contexts, call.options, call.stream)
        return ScoreJob(self._score, contexts, self._read_targets(call, len(contexts)))

    def warm_up(self) -> None:
        self._decoder.warm_up()
        word = Texts([UNKNOWN])
        self.run(Call("", SCORE, Texts([""])))
        self.run(Call("", SAMPLE, given=word, options={"max_tokens": 1, "top_p": 0.5}))

    def _read_targets(self, call: Call, contexts: int) -> list[list[int]]:
        rows = self._vocabulary.read("values", call.values)
        inputs.require_rows("given", contexts, "values", len(rows))
        ends = call.options.get("end", [True])
        inputs.require_rows("end", len(ends), "values", len(rows))
        closing = [self._vocabulary.boundary]
        return [
            ids + closing if end else ids
            for ids, end in zip(rows, ends * (len(rows) // len(ends)), strict=True)
        ]
