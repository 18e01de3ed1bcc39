"""A text corpus as a vocabulary and token ids."""

import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

import numpy as np

from probserve_server.errors import FileError
from probserve_server.fit.lm.recipe import Recipe
from probserve_server.models.calls import Array
from probserve_server.models.lm.lstm.vocabulary import (
    BOUNDARY,
    SENTENCE_MARKS,
    UNKNOWN,
    UNKNOWN_MARKS,
    Vocabulary,
)
from probserve_server.readers.files import display_name
from probserve_server.readers.text import read_lines

_MARKS = SENTENCE_MARKS | UNKNOWN_MARKS
_HELD_OUT_EVERY = 20
_MOST_HELD_OUT = 2000
_BLOCK = 1 << 16  # Sentences that are gathered at once, since each token needs an index.


@dataclass(frozen=True)
class Sentences:
    """`ids` holds every sentence, each followed by `<S>`; `ends` is the index after each."""

    ids: Array
    ends: Array

    @property
    def lengths(self) -> Array:
        return np.diff(self.ends, prepend=0)

    def take(self, chosen: Array) -> "Sentences":
        """The sentences with these numbers, in this order."""
        lengths = self.lengths[chosen]
        ends = lengths.cumsum()
        shifts, ids = self.ends[chosen] - ends, np.empty(lengths.sum(), np.int32)
        for first in range(0, len(chosen), _BLOCK):
            block = slice(first, first + _BLOCK)
            places = np.arange(ends[first] - lengths[first], ends[block][-1])
            ids[places] = self.ids[places + shifts[block].repeat(lengths[block])]
        return Sentences(ids, ends)


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    """Commonest first, which is what the log-uniform sampler assumes."""
    train: Sentences
    held_out: Sentences


def read_corpus(
    source: Path, held_out: Path | None, recipe: Recipe, encoding: str | None = None
) -> Corpus:
    """Without `held_out`, every twentieth sentence is kept out of training, up to 2,000."""
    seen: dict[str, int] = defaultdict(count().__next__)
    specials = [seen[BOUNDARY], seen[UNKNOWN]]
    train = _read(source, seen, encoding)
    if held_out is not None:
        test = _read(held_out, seen, encoding)
    elif len(train.ends) < _HELD_OUT_EVERY:
        raise FileError(
            f"{display_name(source)} has {len(train.ends)} lines; expected one sentence a line, "
            f"and at least {_HELD_OUT_EVERY} unless there is a --held-out file"
        )
    else:
        every = max(_HELD_OUT_EVERY, len(train.ends) // _MOST_HELD_OUT)
        is_test = np.arange(len(train.ends)) % every == every - 1
        train, test = train.take(np.flatnonzero(~is_test)), train.take(np.flatnonzero(is_test))
    kept = _commonest(np.bincount(train.ids, minlength=len(seen)), specials, recipe)
    if len(kept) == len(specials):
        raise FileError(f"no word of {display_name(source)} comes {recipe.min_count} times")
    spellings = list(seen)
    vocabulary = Vocabulary([spellings[index] for index in kept])
    renumbered = np.full(len(seen), vocabulary.unknown, np.int32)
    renumbered[kept] = np.arange(len(kept))
    return Corpus(vocabulary, *(Sentences(renumbered[s.ids], s.ends) for s in (train, test)))


def _read(source: Path, seen: dict[str, int], encoding: str | None) -> Sentences:
    ids, ends = array.array("i"), array.array("q")
    for line in _lines(source, encoding):
        for words in _sentences(line.split()):
            ids.extend(map(seen.__getitem__, [*words, BOUNDARY]))
            ends.append(len(ids))
    if not ends:
        raise FileError(f"{display_name(source)} has no text")
    return Sentences(np.asarray(ids), np.asarray(ends))


def _lines(source: Path, encoding: str | None) -> Iterator[str]:
    files = [source]
    if source.is_dir():
        files = sorted(path for path in source.iterdir() if not path.name.startswith("."))
    for path in files:
        yield from read_lines(path, encoding)


def _sentences(words: list[str]) -> list[list[str]]:
    """A line's words, cut at any sentence marks, and with one spelling of the unknown word.

    A lone `<S>` between words stays a token of its line, which is how Score reads it.
    """
    if _MARKS.isdisjoint(words):
        return [words] if words else []
    runs = [list(run) for _, run in groupby(words, SENTENCE_MARKS.__contains__)]
    sentences: list[list[str]] = [[]]
    for index, run in enumerate(runs):
        if run[0] not in SENTENCE_MARKS or (run == [BOUNDARY] and 0 < index < len(runs) - 1):
            sentences[-1] += (UNKNOWN if word in UNKNOWN_MARKS else word for word in run)
        else:
            sentences.append([])
    return [sentence for sentence in sentences if sentence]


def _commonest(counts: Array, specials: Sequence[int], recipe: Recipe) -> Array:
    """The words to keep, by falling count. `<UNK>` counts for all the others."""
    order = np.argsort(-counts, kind="stable")
    words = order[(counts[order] >= recipe.min_count) & ~np.isin(order, specials)]
    kept = np.concatenate([specials, words[: recipe.words - len(specials)]])
    totals = counts[kept]
    totals[1] += counts.sum() - totals.sum()
    return kept[np.argsort(-totals, kind="stable")]
