"""A Transformer's architecture. A family of models is a choice of these fields."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from probserve_server.bundle.manifest import Record, Size
from probserve_server.models.base import RowShape, Spec
from probserve_server.models.lm.chunks import SOFTMAX, chunk_rows

TOKENIZER = "tokenizer.json"
"""The asset that the `tokenizers` library reads."""

EMBEDDING = "embedding"

Projection = Literal["qkv", "attention_out", "mlp_in", "mlp_out"]
Activation = Literal["gelu", "gelu_tanh", "relu", "silu"]
TokenId = Annotated[int, Field(ge=0)]
Shapes = dict[str, tuple[int, ...]]


class BlockSpec(Record):
    window: Size | None = None
    """How many tokens each one attends to, itself included. Without it, all that came before."""


class TransformerSpec(Spec):
    network: Literal["transformer"]
    family: str
    """For people, such as "GPT-2". It changes nothing."""
    words: Size
    """The rows of the output layer, which may be more than the tokenizer has tokens."""
    context: Size
    hidden: Size
    inner: Size
    heads: Size
    kv_heads: Size
    head_size: Size
    layers: Annotated[tuple[BlockSpec, ...], Field(min_length=1)]
    norm: Literal["layer", "rms"]
    """A layer norm has a bias, and an RMS norm has none."""
    norm_epsilon: Annotated[float, Field(gt=0)]
    head_norm: bool
    """Whether each head's queries and keys go through a norm, before they are rotated."""
    activation: Activation
    gated: bool
    parallel_residual: bool
    """Whether the MLP reads the layer's input, and not the attention's result."""
    biases: tuple[Projection, ...]
    rotary_frequencies: tuple[float, ...]
    """Radians per position, as float32 values. With n of them, a head's number i turns with its
    number n + i, and those from 2 n on stay. With none, positions are learned."""
    tied: bool
    """Whether the output layer is also the embedding."""
    start: TokenId
    end: TokenId
    adds_start: bool
    """Whether the start token is read before a prompt too."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} heads cannot share {self.kv_heads} key-value heads")
        if 2 * len(self.rotary_frequencies) > self.head_size:
            raise ValueError(f"a head of {self.head_size} is too small for its rotary frequencies")
        if (token := max(self.start, self.end)) >= self.words:
            raise ValueError(f"the start or end token is {token}; the model has {self.words:,}")
        return self

    def layer_shapes(self) -> Shapes:
        """One layer's tensors. A weight is [outputs, inputs].

        `qkv` gives every query head, then the key heads, then the value heads. A gated `mlp_in`
        gives the gates, and then what they multiply.
        """
        projections = {
            "qkv": ((self.heads + 2 * self.kv_heads) * self.head_size, self.hidden),
            "attention_out": (self.hidden, self.heads * self.head_size),
            "mlp_in": (self.inner * (1 + self.gated), self.hidden),
            "mlp_out": (self.hidden, self.inner),
        }
        shapes: Shapes = {f"{name}.weight": shape for name, shape in projections.items()}
        shapes |= {f"{name}.bias": projections[name][:1] for name in self.biases}
        shapes |= self._norms(self.hidden, "attention_norm", "mlp_norm")
        return shapes | (
            self._norms(self.head_size, "query_norm", "key_norm") if self.head_norm else {}
        )

    def tensor_shapes(self) -> Shapes:
        """Every tensor of a bundle. All are float32."""
        shapes: Shapes = {}
        for matrix in (SOFTMAX,) if self.tied else (SOFTMAX, EMBEDDING):
            for name, rows in chunk_rows(matrix, self.words).items():
                shapes[name] = (rows.stop - rows.start, self.hidden)
        if not self.rotary_frequencies:
            shapes["positions"] = (self.context, self.hidden)
        for index in range(len(self.layers)):
            shapes |= {f"layers.{index}.{name}": s for name, s in self.layer_shapes().items()}
        return shapes | self._norms(self.hidden, "final_norm")

    @property
    def weights_per_token(self) -> int:
        """Those that reading and scoring a token multiplies by."""
        layer = sum(map(math.prod, self.layer_shapes().values()))
        return len(self.layers) * layer + self.words * self.hidden

    def summary(self) -> str:
        return (
            f"{self.family} Transformer, {self.words:,} tokens, {len(self.layers)} layers of "
            f"{self.hidden}, context {self.context:,}"
        )

    def row_shapes(self) -> tuple[RowShape, RowShape]:
        shape = RowShape("text", choices=self.words)
        return shape, shape

    def _norms(self, size: int, *names: str) -> Shapes:
        parts = ("scale", "bias") if self.norm == "layer" else ("scale",)
        return {f"{name}.{part}": (size,) for name in names for part in parts}
