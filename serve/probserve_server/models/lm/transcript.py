"""A draw's text as it is made: when a token's text can be told, and where a stop string cuts it."""

from collections.abc import Sequence

from probserve_server.models.lm.tokenizer import Tokenizer


class Transcript:
    """Holds a token's text back while it is part of a character, or may be part of a stop."""

    def __init__(self, tokenizer: Tokenizer, prompt: list[int], stops: Sequence[str]) -> None:
        self.stopped = False
        self._tokenizer = tokenizer
        self._speller = tokenizer.speller(prompt)
        self._stops = stops
        self._held: list[str] = []
        self._lead = ""
        """What joins the held texts to those before them."""

    def add(self, token: int, is_last: bool) -> list[str]:
        """The texts that are now certain, in order. When the draw ends, that is all of them."""
        separator = self._tokenizer.separator
        self._held += self._speller.add(token)
        if token == self._tokenizer.end:
            return self._held
        texts = self._held + self._speller.unsettled()
        if (cut := cut_at_stop(texts, self._stops, separator, self._lead)) is not None:
            self.stopped = True
            return cut
        return texts if is_last else self._release(separator)

    def _release(self, separator: str) -> list[str]:
        text = self._lead + separator.join(self._held)
        places = range(len(text)) if self._stops else ()
        doubtful = (i for i in places if any(stop.startswith(text[i:]) for stop in self._stops))
        room = next(doubtful, len(text))
        released = []
        while self._held and (room := room - len(self._lead + self._held[0])) >= 0:
            released.append(self._held.pop(0))
            self._lead = separator
        return released


def cut_at_stop(
    texts: list[str], stops: Sequence[str], separator: str, lead: str = ""
) -> list[str] | None:
    """What is left of each text when their join ends before its first stop. None if it has none."""
    joined = lead + separator.join(texts)
    found = [place for stop in stops if (place := joined.find(stop)) >= 0]
    if not found:
        return None
    room, cut = min(found) - len(lead), []
    for text in texts:
        cut.append(text[: max(0, room)])
        room -= len(text) + len(separator)
    return cut
