"""Scoring complete rows under XLA, in tiles that stay in the cache, on all of a device's cores."""

import functools
import math
from collections.abc import Callable

import numpy as np

from probserve_server.compute.graph import Graph, Program
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.compute.workers import parallel_map
from probserve_server.compute.xla import Buckets, compiled
from probserve_server.models.calls import Array, Outputs
from probserve_server.models.mixture.distribution import Distribution

# XLA shares a larger product among threads, and at these sizes that costs what it saves.
_SMALL_TILE_FLOPS = 1 << 21
_SMALL_TILE_CELLS = 1 << 15
_SMALL_TILE_ROWS = range(16, 257)
_BLOCK_TILES = 32
_SHORT_BLOCK_TILES = 8
_STEP_BLOCKS = 2

# For a model too large for small tiles: the size of its [rows, components, width] temporary.
_TILE_CELLS = 1 << 17
_GPU_TILE_CELLS = 1 << 24
_STEP_TILES = 8

Finish = Callable[[Outputs], Outputs]


class Tiles:
    """Where tiles are small, one run of a program loops over a block of them.

    Its methods take float64 [rows, width], and belong to the stepping thread.
    """

    def __init__(self, mixture: Distribution, graph: Graph) -> None:
        self._width = mixture.width
        self._threads = 1 if graph.device.is_gpu else max(1, graph.device.threads)
        self._tile, self._is_small = _tile_rows(mixture, graph.device.is_gpu)
        tile, cells = self._tile, graph.input(np.float64, None, mixture.width)
        self._of_tile = _programs(graph, [cells], compiled(mixture.score)(cells))
        if self._is_small:
            count = graph.input(np.int64)
            block = compiled(functools.partial(_score_block, mixture, tile))(cells, count)
            self._of_block = _programs(graph, [cells, count], block)
            # One row is the commonest call, and is a third quicker with no padding.
            sizes = [1, tile, _SHORT_BLOCK_TILES * tile, _BLOCK_TILES * tile]
        else:
            sizes = [math.ceil(tile / 4**shrink) for shrink in range(4)]
        self._sizes = Buckets(sizes)
        runs = _STEP_BLOCKS if self._is_small else _STEP_TILES
        self.step_rows = self._threads * runs * self._sizes.largest
        """Enough to keep every thread busy for a few milliseconds."""

    def warm_up(self) -> None:
        for size in self._sizes:
            self._run(True, None, np.zeros((size, self._width)))

    def score(self, cells: Array, finish: Finish | None = None) -> Outputs:
        """`log_prob` and `component`. `finish` adds to each share of them, on any thread."""
        return self._spread(False, finish, cells)

    def assign(self, cells: Array) -> Outputs:
        """Those, and `responsibilities`."""
        return self._spread(True, None, cells)

    def _spread(self, assigns: bool, finish: Finish | None, cells: Array) -> Outputs:
        share = self._sizes.largest
        if len(cells) <= self._tile or (self._threads == 1 and len(cells) <= share):
            return self._run(assigns, finish, cells)
        if self._is_small:
            tiles = math.ceil(len(cells) / (self._threads * self._tile))
            share = min(share, self._tile * max(tiles, _SHORT_BLOCK_TILES))
        shares = [cells[start : start + share] for start in range(0, len(cells), share)]
        parts = parallel_map(functools.partial(self._run, assigns, finish), shares, self._threads)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _run(self, assigns: bool, finish: Finish | None, cells: Array) -> Outputs:
        rows, padded = len(cells), self._sizes.pad(cells)
        if rows <= self._tile:
            outputs = self._of_tile[assigns](padded)
        else:
            outputs = self._of_block[assigns](padded, np.array(-(-rows // self._tile), np.int64))
        outputs = {name: array[:rows] for name, array in outputs.items()}
        return finish(outputs) if finish else outputs


def _tile_rows(mixture: Distribution, is_gpu: bool) -> tuple[int, bool]:
    """The rows in a tile, and whether it is a small one."""
    cells = mixture.components * mixture.width
    flops = sum(factor.flops for factor in mixture.factors)
    small = min(_SMALL_TILE_FLOPS // flops, _SMALL_TILE_CELLS // cells, _SMALL_TILE_ROWS[-1])
    if small in _SMALL_TILE_ROWS and not is_gpu:
        return small, True
    return max(1, min(4096, (_GPU_TILE_CELLS if is_gpu else _TILE_CELLS) // cells)), False


def _programs(graph: Graph, feeds: list[Tensor], outputs: Outputs) -> dict[bool, Program]:
    """By whether it gives the responsibilities. The two share their compilations."""
    scores = {name: outputs[name] for name in ("log_prob", "component")}
    return {False: graph.program(feeds, scores), True: graph.program(feeds, outputs)}


def _score_block(mixture: Distribution, tile: int, cells: Tensor, count: Tensor) -> Outputs:
    """`Distribution.score` of the first `count` tiles. The rest is padding, and takes no time."""
    tiles = tf.reshape(cells, [-1, tile, mixture.width])
    layout = {
        "log_prob": (tf.float64, []),
        "component": (tf.int64, []),
        "responsibilities": (tf.float64, [mixture.components]),
    }
    empty = {
        name: tf.TensorArray(dtype, tf.shape(tiles)[0], element_shape=[tile, *shape])
        for name, (dtype, shape) in layout.items()
    }

    def score_tile(index: Tensor, found: Outputs) -> tuple[Tensor, Outputs]:
        scores = mixture.score(tf.gather(tiles, index))
        return index + 1, {name: found[name].write(index, scores[name]) for name in found}

    stop = tf.cast(count, tf.int32)
    _, found = tf.while_loop(lambda index, _: index < stop, score_tile, (0, empty))
    return {name: tf.reshape(found[name].stack(), [-1, *layout[name][1]]) for name in found}
