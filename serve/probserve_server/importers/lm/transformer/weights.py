"""A family's stored tensors, under a bundle's names and in its layout."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from probserve_server.bundle.streams import TensorStream
from probserve_server.errors import FileError
from probserve_server.importers.lm.transformer.config import Config
from probserve_server.importers.lm.transformer.shards import FLOATS, Stored, list_tensors
from probserve_server.models.lm.chunks import SOFTMAX, chunk_rows
from probserve_server.models.lm.transformer.spec import EMBEDDING

Reader = Callable[[], NDArray[np.float32]]

_PARTS = {"weight": "weight", "scale": "weight", "bias": "bias"}


class Weights:
    """A folder's weights, checked against its config by name, type and shape."""

    def __init__(self, folder: Path, config: Config) -> None:
        self._folder, self._names, self._spec = folder, config.family.names, config.spec
        self._unclaimed = self._without_prefix(list_tensors(folder))
        self.dtypes: set[str] = set()
        head, embedding = self._head_and_embedding()
        self.tied = self._spec.tied and (head is embedding or self._are_equal(head, embedding))
        """Like transformers, this unties a head that is stored with values of its own."""
        self._readers = dict(self._chunks(SOFTMAX, head))
        self._readers |= {} if self.tied else dict(self._chunks(EMBEDDING, embedding))
        self._readers |= dict(self._body())
        self._refuse_unclaimed(config.family.name)

    def stream(self) -> TensorStream:
        shapes = self._spec.model_copy(update={"tied": self.tied}).tensor_shapes()
        return TensorStream(shapes, lambda name: self._readers[name]())

    def _without_prefix(self, tensors: dict[str, Stored]) -> dict[str, Stored]:
        short: dict[str, Stored] = {}
        for name, stored in tensors.items():
            if (twin := short.setdefault(name.removeprefix(self._names.body), stored)) != stored:
                raise FileError(f"{self._folder} has both {twin.name} and {name}")
        return short

    def _claim(self, name: str, shape: tuple[int, ...]) -> Stored:
        stored = self._unclaimed.pop(name, None)
        if stored is None:
            raise FileError(f"{self._folder} lacks the tensor {name}{self._lookalike(name)}")
        if stored.dtype not in FLOATS:
            raise FileError(
                f"{stored.path}: {stored.name} is {stored.dtype}; quantised weights are not "
                f"supported, only {', '.join(map(str, FLOATS.values()))}"
            )
        if stored.shape != shape:
            raise FileError(
                f"{stored.path}: {stored.name} has shape {list(stored.shape)}, "
                f"but config.json implies {list(shape)}"
            )
        self.dtypes.add(FLOATS[stored.dtype].name)
        return stored

    def _lookalike(self, name: str) -> str:
        """Points to a wrapper's prefix, an adapter's layer or a quantised weight."""
        module = name.rpartition(".")[0]
        found = (s.name for short, s in self._unclaimed.items() if f".{module}." in f".{short}")
        others = [other for other in found if not other.endswith(f"{module}.bias")]
        return f"; it has {others[0]}" if others else ""

    def _head_and_embedding(self) -> tuple[Stored, Stored]:
        shape = (self._spec.words, self._spec.hidden)
        heads = [f"{name}.weight" for name in self._names.heads]
        head = next((name for name in heads if name in self._unclaimed), heads[0])
        names = [f"{self._names.embedding}.weight", head]
        if self._spec.tied:
            names = [name for name in names if name in self._unclaimed] or names
        found = [self._claim(name, shape) for name in names]
        return found[-1], found[0]

    def _are_equal(self, one: Stored, other: Stored) -> bool:
        chunks = chunk_rows(SOFTMAX, self._spec.words).values()
        return all(np.array_equal(one.read(rows), other.read(rows)) for rows in chunks)

    def _chunks(self, matrix: str, stored: Stored) -> Iterator[tuple[str, Reader]]:
        for name, rows in chunk_rows(matrix, self._spec.words).items():
            yield name, partial(stored.read, rows)

    def _body(self) -> Iterator[tuple[str, Reader]]:
        for name, shape in self._spec.tensor_shapes().items():
            match name.split("."):
                case ["positions"]:
                    yield name, self._claim(f"{self._names.positions}.weight", shape).read
                case ["final_norm", part]:
                    yield name, self._claim(f"{self._names.final_norm}.{_PARTS[part]}", shape).read
                case ["layers", index, module, part]:
                    stored = self._in_layer(index, module, _PARTS[part], shape)
                    yield name, partial(self._joined, module, stored)

    def _in_layer(self, index: str, module: str, part: str, shape: tuple[int, ...]) -> list[Stored]:
        sources = self._names.in_layer[module]
        if module == "qkv" and len(sources) == 3:
            heads = (self._spec.heads, self._spec.kv_heads, self._spec.kv_heads)
            heights = [count * self._spec.head_size for count in heads]
        else:
            heights = [shape[0] // len(sources)] * len(sources)
        order = -1 if self._names.transposed else 1
        return [
            self._claim(f"{self._names.layer}.{index}.{name}.{part}", (height, *shape[1:])[::order])
            for name, height in zip(sources, heights, strict=True)
        ]

    def _joined(self, module: str, stored: list[Stored]) -> NDArray[np.float32]:
        parts = [part.read().T if self._names.transposed else part.read() for part in stored]
        joined = np.concatenate(parts) if len(parts) > 1 else parts[0]
        if module == "qkv" and self._names.interleaved:
            return joined.reshape(self._spec.heads, 3, -1).swapaxes(0, 1).reshape(joined.shape)
        return joined

    def _refuse_unclaimed(self, family: str) -> None:
        buffers = re.compile(self._names.buffers)
        extra = [s.name for name, s in self._unclaimed.items() if not buffers.fullmatch(name)]
        if extra:
            more = f" and {len(extra) - 1:,} more" if extra[1:] else ""
            raise FileError(
                f"{self._folder} has {min(extra)}{more}, for which the {family} language model "
                "of its config.json has no place"
            )
