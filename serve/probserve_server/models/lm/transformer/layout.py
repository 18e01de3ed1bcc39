"""Which tokens each token of a pass attends to, arranged so that little work is wasted.

The tokens lie along one axis, whichever sequence they belong to. For attention alone that axis is
cut into groups, and each group gathers the keys that any of its tokens can see. Small groups suit
unrelated sequences, and large ones suit a long shared prefix, so each pass chooses its own.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np

from probserve_server.models.calls import Array
from probserve_server.models.lm.transformer.cache import Prefix, with_ancestors

_GROUP_SIZES = (1, 4, 16, 32, 64, 128)

# Fetching a key for a group takes about as long as this many of its tokens attending to it.
_FETCH_COST = 8


class Layout(NamedTuple):
    queries: Array
    """int32 [groups, size]: each group's tokens. Short groups are filled up with repeats."""
    places: Array
    """int32 [tokens]: where each token is in `queries`, when that is flattened."""
    slots: Array
    """int32 [groups, keys]: where each group's keys are. Those that it does not need are hidden."""
    distances: Array
    """int32 [groups, size, keys]: how far back each key lies, or -1 if the token cannot see it."""


def lay_out(new: list[Prefix]) -> Layout:
    """`new` comes with parents first. They and all their ancestors have slots."""
    is_new = set(new)
    earlier = with_ancestors(prefix.parent for prefix in new if prefix.parent not in is_new)
    ancestors = {prefix: column for column, prefix in enumerate(earlier)}
    keys = [*ancestors, *new]
    visible = _visibility(new, ancestors)
    groupings = (_group(visible, starts) for starts in _cuts(new))
    queries, needed = min(groupings, key=_cost)
    places = np.unique(queries, return_index=True)[1].astype(np.int32)
    width = np.count_nonzero(needed, axis=1).max()
    columns = np.argsort(~needed, axis=1, kind="stable")[:, :width]
    slots, lengths = np.array([(key.slot, key.length) for key in keys], np.int32).T
    distances = lengths[len(ancestors) + queries][:, :, None] - lengths[columns][:, None, :]
    distances[~visible[queries[:, :, None], columns[:, None, :]]] = -1
    return Layout(queries, places, slots[columns], distances)


def _visibility(new: list[Prefix], ancestors: dict[Prefix, int]) -> Array:
    """bool [new, ancestors + new]: each token sees itself and what it follows."""
    visible = np.zeros((len(new), len(ancestors) + len(new)), bool)
    rows: dict[Prefix, int] = {}
    for row, prefix in enumerate(new):
        parent = prefix.parent
        if parent in rows:
            visible[row] = visible[rows[parent]]
        else:
            path = []
            while parent.length:
                path.append(ancestors[parent])
                parent = parent.parent
            visible[row, path] = True
        visible[row, len(ancestors) + row] = True
        rows[prefix] = row
    return visible


def _cuts(new: list[Prefix]) -> set[tuple[int, ...]]:
    """Ways to cut the tokens into groups, each as the places where they start.

    The groups are even, or else they end where a sequence does, if that leaves them half full.
    """
    count = len(new)
    breaks = [place for place in range(1, count) if new[place].parent is not new[place - 1]]
    cuts = set()
    for size in _GROUP_SIZES:
        cuts.add(tuple(range(0, count, math.ceil(count / math.ceil(count / size)))))
        starts = [0]
        while (limit := starts[-1] + size) < count:
            last = breaks[place - 1] if (place := bisect.bisect(breaks, limit)) else 0
            starts.append(last if last > limit - size / 2 else limit)
        cuts.add(tuple(starts))
    return cuts


def _group(visible: Array, starts: tuple[int, ...]) -> tuple[Array, Array]:
    """The groups' tokens, and which keys each group needs."""
    firsts, stops = np.array([starts, (*starts[1:], len(visible))], np.int32)[:, :, None]
    queries = np.minimum(firsts + np.arange((stops - firsts).max(), dtype=np.int32), stops - 1)
    return queries, visible[queries].max(axis=1)


def _cost(grouping: tuple[Array, Array]) -> int:
    (groups, size), needed = grouping[0].shape, grouping[1]
    return int(groups * np.count_nonzero(needed, axis=1).max() * (size + _FETCH_COST))
