"""What scoring and sampling need from a network: states that read tokens, and what they predict."""

from abc import ABC, abstractmethod

from probserve_server.models.calls import Array, Outputs
from probserve_server.models.lm.output import OutputLayer
from probserve_server.models.lm.prefixes import Piece


class Decoder(ABC):
    """A state stands for the tokens read so far, and never changes.

    States come as arrays with one entry each along the first axis, and only the decoder knows what
    the entries are. Its methods run on the stepping thread.
    """

    output: OutputLayer
    start: Array
    """The one state in which nothing has been read."""
    token_flops: float
    state_bytes: int
    """What a state takes, outside any cache."""
    context: int | None = None
    """The most tokens that a state can have read."""
    cache_tokens = 0
    """How many tokens its cache holds, if it keeps one across calls."""
    cache_token_bytes = 0

    @abstractmethod
    def read(self, piece: Piece) -> Array:
        """The states after the piece's `kept` tokens."""

    @abstractmethod
    def score(self, piece: Piece, places: Array, words: Array, top: int) -> tuple[Array, Outputs]:
        """What `read` gives, and `OutputLayer.score` of each word after the token in its place."""

    @abstractmethod
    def hidden(self, states: Array) -> Array:
        """What the output layer sees of each state: float32 [states, hidden]."""

    def cached(self, state: Array, token: int) -> Array | None:
        """One state after a further token, if that takes no computing."""
        return None

    def warm_up(self) -> None:
        """Compiles every size."""
        self.output.warm_up()
