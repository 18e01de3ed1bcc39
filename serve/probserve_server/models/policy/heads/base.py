"""What a policy needs from its head: to read actions, and to make a distribution of them."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from probserve_server.compute.tensorflow import Tensor
from probserve_server.models import results
from probserve_server.models.calls import Array, Payload

if TYPE_CHECKING:
    from probserve_server.models.policy.heads.bounds import Bounds


class Distribution(ABC):
    """Of an action, in float64, with one row of parameters for each observation.

    `uniform` is [rows, `Head.noise_width`], strictly between 0 and 1.
    """

    facts: dict[str, Tensor]
    """The results that `Head.facts` names."""
    probe: Tensor
    """[rows]. It is not finite where the network has overflowed."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, uniform: Tensor) -> Tensor: ...

    @abstractmethod
    def sample_tempered(
        self, uniform: Tensor, temperature: Tensor, greedy: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The draws, and their log-probabilities at that temperature. Both options are [rows, 1].

        The log-probability of a greedy row is not used.
        """


class Head(ABC):
    """Made as `Head(spec.head, layers)`, while the graph is being built."""

    action: results.Result
    facts: dict[str, results.Result]
    """What it tells of each observation, beside the action."""
    has_temperature = True
    no_density: str | None = None
    """Why it cannot score an action, if it cannot."""
    counts: tuple[int, ...] = ()
    """For discrete actions: the choices in each part. A mask has a flag for each of them."""
    bounds: "Bounds | None" = None
    saturates = False
    """Whether its draws stay within the bounds of themselves, and so can pile up there."""
    noise_width: int
    """The uniform numbers in a draw: one for each choice, or for each real number."""

    @abstractmethod
    def read_actions(self, values: Payload | None) -> Array: ...

    def read_extras(self, options: dict[str, Any], of: str, rows: int) -> tuple[Array, ...]:
        """The options that vary by row, for `distribution`. Field `of` has `rows` rows."""
        return ()

    @abstractmethod
    def distribution(self, hidden: Tensor, output: Tensor, *extras: Tensor) -> Distribution:
        """From the actor's last hidden layer, float32, and its output, float64."""

    def bounded(self, values: Tensor) -> Tensor:
        """Draws as the environment takes them."""
        return values
