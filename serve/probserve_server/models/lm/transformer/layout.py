"""Which tokens each token of a pass attends to, arranged so that little work is wasted.

The tokens lie along one axis, whichever sequence they belong to. For attention alone that axis is
cut into equal groups, and each group gathers the keys that any of its tokens can see. Small groups
suit unrelated sequences, and large ones suit a long shared prefix, so each pass has its own size.
"""

from typing import NamedTuple

import numpy as np

from probserve_server.models.calls import Array
from probserve_server.models.lm.transformer.cache import Prefix, with_ancestors

_GROUP_SIZES = (1, 4, 16, 32, 64, 128)

# Fetching a key for a group takes about as long as this many of its tokens attending to it.
_FETCH_COST = 8


class Layout(NamedTuple):
    queries: Array
    """int32 [groups, size]: each group's tokens. The last group is filled up with repeats."""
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
    queries, needed = min((_group(visible, size) for size in _sizes(len(new))), key=_cost)
    width = np.count_nonzero(needed, axis=1).max()
    columns = np.argsort(~needed, axis=1, kind="stable")[:, :width]
    slots, lengths = np.array([(key.slot, key.length) for key in keys], np.int32).T
    distances = lengths[len(ancestors) + queries][:, :, None] - lengths[columns][:, None, :]
    distances[~visible[queries[:, :, None], columns[:, None, :]]] = -1
    return Layout(queries, slots[columns], distances)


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


def _sizes(tokens: int) -> set[int]:
    """Each is evened out, so that the last group is nearly full."""
    return {-(-tokens // -(-tokens // size)) for size in _GROUP_SIZES}


def _group(visible: Array, size: int) -> tuple[Array, Array]:
    """The groups' tokens, and which keys each group needs."""
    tokens = len(visible)
    queries = np.minimum(np.arange(tokens + -tokens % size, dtype=np.int32), tokens - 1)
    queries = queries.reshape(-1, size)
    return queries, visible[queries].max(axis=1)


def _cost(grouping: tuple[Array, Array]) -> int:
    (groups, size), needed = grouping[0].shape, grouping[1]
    return int(groups * np.count_nonzero(needed, axis=1).max() * (size + _FETCH_COST))
