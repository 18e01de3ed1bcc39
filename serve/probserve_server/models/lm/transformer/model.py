"""A Transformer language model, from its bundle."""

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.models.base import Cost, Job
from probserve_server.models.calls import Call
from probserve_server.models.lm.model import LanguageModel
from probserve_server.models.lm.transformer.decoder import TransformerDecoder
from probserve_server.models.lm.transformer.encoding import EncodeJob, EncodeRunner, has_text
from probserve_server.models.lm.transformer.spec import TOKENIZER, TransformerSpec
from probserve_server.models.lm.transformer.tokenizer import Subwords


class TransformerModel(LanguageModel):
    def __init__(self, spec: TransformerSpec, bundle: Bundle, graph: Graph) -> None:
        tokenizer = Subwords(spec, bundle.asset(TOKENIZER))
        super().__init__(spec, graph, tokenizer, TransformerDecoder(spec, bundle, graph))
        self._encoder = EncodeRunner(tokenizer)

    def estimate(self, call: Call, enough: int) -> Cost:
        return self._encoder.estimate(call) if has_text(call) else super().estimate(call, enough)

    def prepare(self, call: Call) -> Job:
        return EncodeJob(self._encoder, call) if has_text(call) else super().prepare(call)
