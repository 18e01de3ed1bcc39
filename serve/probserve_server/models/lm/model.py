"""A language model as a distribution p(text | preceding text)."""

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.errors import FileError
from probserve_server.limits import Limits
from probserve_server.models import inputs
from probserve_server.models.base import Job, Model
from probserve_server.models.calls import SAMPLE, SCORE, Call, Texts
from probserve_server.models.draws import DRAW_OPTIONS
from probserve_server.models.lm.decoder import Decoder
from probserve_server.models.lm.drift import LmDriftMonitor
from probserve_server.models.lm.sampling import SampleJob, SampleRunner
from probserve_server.models.lm.scoring import ScoreJob, ScoreRunner
from probserve_server.models.lm.spec import VOCABULARY, LmSpec
from probserve_server.models.lm.vocabulary import UNKNOWN, Vocabulary


class LanguageModel(Model):
    unit = "tokens"
    streams = True

    def __init__(self, spec: LmSpec, bundle: Bundle, graph: Graph) -> None:
        self.spec = spec
        self.graph = graph
        self.options = {
            SCORE: frozenset({"end"}),
            SAMPLE: DRAW_OPTIONS | {"temperature", "max_tokens", "top_k", "top_p"},
        }
        self._vocabulary = Vocabulary.from_asset(bundle.asset(VOCABULARY))
        if (words := len(self._vocabulary.words)) != spec.words:
            raise FileError(f"{VOCABULARY} has {words:,} words; the model has {spec.words:,}")
        self._decoder = Decoder(spec, bundle, graph)
        self.drift = drift = LmDriftMonitor(self._vocabulary)
        self._score = ScoreRunner(self._decoder, self._vocabulary, drift)
        self._sample = SampleRunner(self._decoder, self._vocabulary, drift)

    def prepare(self, call: Call, limits: Limits) -> Job:
        vocabulary = self._vocabulary
        given = [[]] if call.given is None else vocabulary.read("given", call.given, limits)
        contexts = [[vocabulary.boundary, *ids] for ids in given]
        job: Job
        if call.method == SAMPLE:
            job = SampleJob(self._sample, contexts, call.options, call.stream)
        else:
            job = ScoreJob(self._score, contexts, self._read_targets(call, len(contexts), limits))
        limits.check_call(job.size, self.unit)
        return job

    def warm_up(self) -> None:
        self._decoder.warm_up()
        word = Texts([UNKNOWN])
        self.run(Call("", SCORE, Texts([""])))
        self.run(Call("", SAMPLE, given=word, options={"max_tokens": 1, "top_p": 0.5}))

    def _read_targets(self, call: Call, contexts: int, limits: Limits) -> list[list[int]]:
        rows = self._vocabulary.read("values", call.values, limits)
        inputs.require_rows("given", contexts, "values", len(rows))
        ends = call.options.get("end", [True])
        inputs.require_rows("end", len(ends), "values", len(rows))
        closing = [self._vocabulary.boundary]
        return [
            ids + closing if end else ids
            for ids, end in zip(rows, ends * (len(rows) // len(ends)), strict=True)
        ]
