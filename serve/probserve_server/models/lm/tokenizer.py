"""What scoring and sampling need from a vocabulary: text as ids, and ids as text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence


class Speller(ABC):
    """Gives the text that each token of a sequence adds, as the tokens come."""

    @abstractmethod
    def add(self, token: int) -> list[str]:
        """The texts that this token settles: none while a character is incomplete."""

    def unsettled(self) -> list[str]:
        """The texts of the remaining tokens, were the sequence to end here."""
        return []


class Tokenizer(ABC):
    """Never changed, so any thread may use it."""

    size: int
    """Ids run up to this. Some may have no text."""
    start: int
    end: int
    unknown: int
    """Below 0 if every text can be spelled."""
    adds_start: bool
    """Whether the start token is read before a prompt, and not only in place of one."""
    separator: str
    """What stands between two tokens' texts."""
    longest_bytes: int
    """Of a token's text."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Adds neither the start token nor the end token."""

    @abstractmethod
    def names(self, ids: Sequence[int]) -> list[str]:
        """The text of each token by itself, in the middle of a text."""

    @abstractmethod
    def speller(self, context: Sequence[int]) -> Speller:
        """For the tokens that follow `context`."""

    def spell(self, ids: Sequence[int], context: Sequence[int]) -> list[str]:
        """The text that each token adds."""
        speller = self.speller(context)
        return [text for token in ids for text in speller.add(token)] + speller.unsettled()

    def context(self, given: list[int], may_have_start: bool = False) -> list[int]:
        """What the model reads for `given`: one token at least."""
        if given and (not self.adds_start or (may_have_start and given[0] == self.start)):
            return given
        return [self.start, *given]
