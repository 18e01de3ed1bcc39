"""The interface of a factor: some adjacent columns, with one distribution per component."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from probserve_server.bundle.reading import Bundle
from probserve_server.compute.tensorflow import Tensor, tf
from probserve_server.models.calls import Array


@dataclass(frozen=True)
class Stored:
    """One factor's tensors in a bundle. The first axis of each is the component."""

    bundle: Bundle
    index: int
    components: int

    def read(self, name: str, *shape: int) -> Array:
        return self.bundle.weight(
            f"factor.{self.index}.{name}", np.float64, self.components, *shape
        )


@dataclass(frozen=True)
class Noise:
    """What a draw needs, per row."""

    component: Tensor
    """int64 [rows]."""
    uniform: Tensor
    """[rows, noise_width]. In a greedy row every entry is 0.5, which a Gaussian maps to 0."""
    greedy: Tensor
    """bool [rows, 1]."""


class Factor(ABC):
    """Builds the graph for its columns.

    `cells` is float64 [rows, width], with 0 in any gap, and masks are bool of the same shape.
    Densities are logarithms, [rows, components].
    """

    width: int
    noise_width: int
    flops: int
    """Floating-point operations to score a complete row."""
    scratch: int
    """Elements per row in its largest temporary, for rows with gaps."""
    pattern_inputs: tuple[Tensor, ...] = ()
    """Inputs that depend on which cells are known, and so must be the same for a whole batch."""

    def pattern(self, order: Array) -> tuple[Array, ...]:
        """`pattern_inputs` for the columns in this order: given, then scored, then missing."""
        return ()

    def rules_out(self, cells: Array) -> Array | bool:
        """On the host: which components cannot make these rows, where a gap is NaN."""
        return False

    @abstractmethod
    def density(self, cells: Tensor) -> Tensor:
        """Of complete rows. This is the hot path, and runs under XLA."""

    @abstractmethod
    def split_density(self, cells: Tensor, given: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
        """p(given cells), and p(scored cells | given cells).

        The second is computed directly: as a difference, it would drown when `given` is far out.
        """

    @abstractmethod
    def fill(self, cells: Tensor, known: Tensor, responsibilities: Tensor) -> Tensor:
        """The best guess for each cell that is not known."""

    @abstractmethod
    def draw(self, noise: Noise) -> Tensor:
        """Complete rows."""

    def draw_given(self, cells: Tensor, known: Tensor, noise: Noise) -> Tensor:
        """A draw for each cell that is not known. This default suits independent columns."""
        return self.draw(noise)


def split_cells(densities: Tensor, given: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """Sums densities [rows, components, width] over the given cells, and over the scored."""

    def total(mask: Tensor) -> Tensor:
        return tf.reduce_sum(tf.where(mask[:, None], densities, np.float64(0)), 2)

    return total(given), total(scored)
