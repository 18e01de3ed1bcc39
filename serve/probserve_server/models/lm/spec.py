"""A language model's architecture."""

from typing import Annotated

from pydantic import Field

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.base import RowShape, Spec
from probserve_server.models.calls import Array

VOCABULARY = "vocab.txt"

SOFTMAX_CHUNK = 2048
"""Words per stored piece of the output layer, so that loading never holds all of it twice."""


def softmax_pieces(matrix: Array) -> dict[str, Array]:
    """The output layer, [words, hidden], as a bundle's tensors."""
    starts = enumerate(range(0, len(matrix), SOFTMAX_CHUNK))
    return {f"softmax.weights.{i}": matrix[start : start + SOFTMAX_CHUNK] for i, start in starts}


class LayerSpec(Record):
    cell: Size
    projection: Size


class LmSpec(Spec):
    words: Size
    embedding: Size
    layers: Annotated[tuple[LayerSpec, ...], Field(min_length=1)]
    forget_bias: float
    """Added to the forget gate at run time."""

    @property
    def hidden(self) -> int:
        return self.layers[-1].projection

    @property
    def state(self) -> int:
        """Numbers in a sequence's state: each layer's cell, then its projected output."""
        return sum(layer.cell + layer.projection for layer in self.layers)

    def summary(self) -> str:
        layers = ", ".join(f"LSTM {layer.cell}-{layer.projection}" for layer in self.layers)
        return f"{self.words:,} words, embedding {self.embedding}, {layers}"

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        shape = RowShape("text", choices=self.words)
        return shape, shape
