"""An LSTM's architecture."""

from typing import Annotated

from pydantic import Field

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.base import RowShape, Spec

VOCABULARY = "vocab.txt"


class LayerSpec(Record):
    cell: Size
    projection: Size


class LstmSpec(Spec):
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

    @property
    def weights_per_token(self) -> int:
        """Those that reading and scoring a token multiplies by."""
        weights, inputs = self.words * self.hidden, self.embedding
        for layer in self.layers:
            weights += layer.cell * (4 * inputs + 5 * layer.projection)
            inputs = layer.projection
        return weights

    def summary(self) -> str:
        layers = ", ".join(f"LSTM {layer.cell}-{layer.projection}" for layer in self.layers)
        return f"{self.words:,} words, embedding {self.embedding}, {layers}"

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        shape = RowShape("text", choices=self.words)
        return shape, shape
