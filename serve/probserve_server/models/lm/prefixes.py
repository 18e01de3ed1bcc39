"""A call's sequences as a tree, so that a prefix that they share is computed once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from probserve_server.models.calls import Array

START = -1
"""The node of the empty prefix, whose state is all zeros."""


class PrefixTree:
    """Nodes are numbered in the order of adding, and are read in that order, a piece at a time.

    Between pieces it keeps only the states that unread nodes start from. Adding sequences in
    sorted order keeps those few.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.states: dict[int, Array] = {}
        self.done = 0
        """How many nodes have been read."""
        self._children: dict[tuple[int, int], int] = {}
        self._needed_until: dict[int, float] = {}

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.done

    def add(self, node: int, tokens: Iterable[int]) -> list[int]:
        """The path from `node` through `tokens`: `node` itself, then a node per token."""
        path = [node]
        for token in tokens:
            child = self._children.setdefault((node, token), len(self.tokens))
            if child == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(node)
                self._needed_until[node] = max(child, self._needed_until.get(node, 0))
            path.append(node := child)
        return path

    def keep(self, node: int) -> None:
        """Leaves the node's state in `states` for good."""
        self._needed_until[node] = np.inf

    def is_needed(self, node: int, done: int) -> bool:
        return self._needed_until.get(node, -1) >= done


@dataclass(frozen=True)
class Piece:
    """The next nodes of some trees, laid out for `Lstm.read_tree`. Indices are int64."""

    known: Array
    tokens: Array
    parents: Array
    ends: Array
    kept: Array
    """The rows of the result that the trees need back."""
    rows: list[Array]
    """For each tree, the row of the result for each of its nodes in this piece."""
    _trees: Sequence[tuple[PrefixTree, int]]
    _kept_nodes: list[tuple[PrefixTree, int]]

    @classmethod
    def cut(cls, trees: Sequence[tuple[PrefixTree, int]], state_size: int) -> "Piece":
        """Takes from each tree as many nodes as its number says."""
        known = [np.zeros(state_size, np.float32)]
        tokens: list[int] = []
        links: list[int] = []  # A place in `tokens`; or ~i, for row i of `known`.
        levels: list[int] = []
        kept: list[int] = []
        kept_nodes = []
        for tree, count in trees:
            shift = len(tokens) - tree.done
            outside = {START: ~0}
            for node in range(tree.done, tree.done + count):
                parent = tree.parents[node]
                if parent < tree.done and parent not in outside:
                    outside[parent] = ~len(known)
                    known.append(tree.states[parent])
                link = outside.get(parent, parent + shift)
                links.append(link)
                levels.append(0 if link < 0 else levels[link] + 1)
                tokens.append(tree.tokens[node])
                if tree.is_needed(node, tree.done + count):
                    kept.append(node + shift)
                    kept_nodes.append((tree, node))
        order = np.argsort(levels, kind="stable")
        rows = len(known) + np.argsort(order)
        sorted_links = np.array(links)[order]
        return cls(
            known=np.array(known),
            tokens=np.array(tokens, np.int64)[order],
            parents=np.where(sorted_links < 0, ~sorted_links, rows[np.maximum(sorted_links, 0)]),
            ends=np.bincount(levels).cumsum(),
            kept=rows[kept],
            rows=np.split(rows, np.cumsum([count for _, count in trees])[:-1]),
            _trees=trees,
            _kept_nodes=kept_nodes,
        )

    def finish(self, states: Array) -> None:
        """Moves the trees past this piece, given the states of the `kept` rows."""
        for tree, count in self._trees:
            tree.done += count
            tree.states = {n: s for n, s in tree.states.items() if tree.is_needed(n, tree.done)}
        for (tree, node), state in zip(self._kept_nodes, states, strict=True):
            tree.states[node] = state.copy()
