"""An LSTM language model, from its bundle."""

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.graph import Graph
from probserve_server.errors import FileError
from probserve_server.models.lm.lstm.decoder import LstmDecoder
from probserve_server.models.lm.lstm.spec import VOCABULARY, LstmSpec
from probserve_server.models.lm.lstm.vocabulary import Vocabulary
from probserve_server.models.lm.model import LanguageModel


class LstmModel(LanguageModel):
    def __init__(self, spec: LstmSpec, bundle: Bundle, graph: Graph) -> None:
        vocabulary = Vocabulary.from_asset(bundle.asset(VOCABULARY))
        if (words := vocabulary.size) != spec.words:
            raise FileError(f"{VOCABULARY} has {words:,} words; the model has {spec.words:,}")
        super().__init__(spec, graph, vocabulary, LstmDecoder(spec, bundle, graph))
