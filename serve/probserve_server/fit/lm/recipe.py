"""A training run's settings."""

from dataclasses import dataclass

from probserve_server.models.lm.lstm.spec import LayerSpec, LstmSpec


@dataclass(frozen=True)
class Recipe:
    """Each field is the flag of the same name. The defaults suit a laptop."""

    words: int = 10_000
    min_count: int = 2
    embedding: int = 128
    cell: int = 512
    projection: int = 128
    layers: int = 1
    batch: int = 32
    unroll: int = 20
    samples: int = 512
    keep_prob: float = 0.9
    rate: float = 0.2
    seed: int = 0

    def architecture(self, words: int) -> LstmSpec:
        layers = (LayerSpec(cell=self.cell, projection=self.projection),) * self.layers
        return LstmSpec(words=words, embedding=self.embedding, layers=layers, forget_bias=1.0)


PRESETS = {
    "laptop": Recipe(),
    "lstm-2048-512": Recipe(
        words=793_470,
        min_count=3,
        embedding=512,
        cell=2048,
        projection=512,
        batch=128,
        samples=8192,
    ),
}
