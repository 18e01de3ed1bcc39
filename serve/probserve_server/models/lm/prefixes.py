"""A call's sequences as a tree, so that a prefix that they share is computed once."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from probserve_server.models.calls import Array

START = -1
"""The node of the empty prefix."""


class Piece(NamedTuple):
    """Tokens for a decoder to read in one step, packed along one axis. Indices are int64."""

    known: Array
    """The states from which it starts."""
    tokens: Array
    parents: Array
    """What each token follows: the place of an earlier one, or ~i for state i of `known`."""
    kept: Array
    """The places of the tokens whose states are wanted."""

    @classmethod
    def after(cls, states: Array, tokens: Array) -> "Piece":
        """One token for each state."""
        places = np.arange(len(tokens))
        return cls(states, tokens, ~places, places)

    @classmethod
    def join(cls, pieces: Sequence["Piece"]) -> "Piece":
        if len(pieces) == 1:
            return pieces[0]
        known, tokens, parents, kept = map(np.concatenate, zip(*pieces, strict=True))
        sizes = np.array([[len(part) for part in piece] for piece in pieces])
        known_before, tokens_before = (sizes.cumsum(0) - sizes).T[:2]
        shifts = np.repeat([-known_before, tokens_before], sizes[:, 1], axis=1)
        parents += np.where(parents < 0, *shifts)
        return cls(known, tokens, parents, kept + np.repeat(tokens_before, sizes[:, 3]))


class PrefixTree:
    """Nodes are numbered in the order of adding, and are read in that order, a piece at a time.

    Between pieces it keeps only the states that unread nodes start from. Adding sequences in
    sorted order keeps those few.
    """

    def __init__(self, start: Array) -> None:
        self.states = {START: start}
        """Each is an array of one state."""
        self.done = 0
        """How many nodes have been read."""
        self._tokens: list[int] = []
        self._parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}
        self._needed_until: dict[int, float] = {}

    @property
    def unread(self) -> int:
        return len(self._tokens) - self.done

    def add(self, node: int, tokens: Iterable[int]) -> list[int]:
        """The path from `node` through `tokens`: `node` itself, then a node per token."""
        path = [node]
        for token in tokens:
            child = self._children.setdefault((node, token), len(self._tokens))
            if child == len(self._tokens):
                self._tokens.append(token)
                self._parents.append(node)
                self._needed_until[node] = max(child, self._needed_until.get(node, 0))
            path.append(node := child)
        return path

    def keep(self, node: int) -> None:
        """Leaves the node's state in `states` for good."""
        self._needed_until[node] = np.inf

    def skip(self, cached: Callable[[Array, int], Array | None], most: int) -> None:
        """Moves past up to `most` nodes, for as long as `cached` has their states."""
        for node in range(self.done, self.done + most):
            state = cached(self.states[self._parents[node]], self._tokens[node])
            if state is None:
                break
            self.states[node] = state
            self.done += 1

    def cut(self, count: int) -> Piece:
        """The next `count` nodes. `advance` must follow."""
        start, stop = self.done, self.done + count
        parents = self._parents[start:stop]
        outside = {node: ~i for i, node in enumerate({node for node in parents if node < start})}
        kept = [node - start for node in range(start, stop) if self._is_needed(node, stop)]
        return Piece(
            known=np.concatenate([self.states[node] for node in outside]),
            tokens=np.array(self._tokens[start:stop], np.int64),
            parents=np.array([outside.get(node, node - start) for node in parents], np.int64),
            kept=np.array(kept, np.int64),
        )

    def advance(self, piece: Piece, states: Array) -> None:
        """Moves past a piece of its own, given the states of the `kept` tokens."""
        start, self.done = self.done, self.done + len(piece.tokens)
        self.states = {n: s for n, s in self.states.items() if self._is_needed(n, self.done)}
        for row, place in enumerate(piece.kept.tolist()):
            self.states[start + place] = states[row : row + 1].copy()

    def _is_needed(self, node: int, done: int) -> bool:
        return self._needed_until.get(node, -1) >= done


def advance_trees(trees: Sequence[PrefixTree], pieces: Sequence[Piece], states: Array) -> Array:
    """Hands each tree the states of its piece, in order. Returns those that are left."""
    for tree, piece in zip(trees, pieces, strict=True):
        tree.advance(piece, states)
        states = states[len(piece.kept) :]
    return states


def share_out(room: int, wanted: Sequence[int]) -> list[int]:
    """Even shares of `room`, of 1 at least. What one does not want goes to the others."""
    shares = list(wanted)
    for done, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        shares[index] = min(wanted[index], max(1, room // (len(wanted) - done)))
        room -= shares[index]
    return shares
