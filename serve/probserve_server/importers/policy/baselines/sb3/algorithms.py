"""Which reader each of the libraries' policy classes has."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.agents import Network
from probserve_server.importers.policy.baselines.sb3 import off_policy, on_policy
from probserve_server.importers.policy.baselines.sb3.library import LIBRARY
from probserve_server.importers.policy.baselines.sb3.saved import SavedPolicy
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.importers.sources.embedded_code import lineage
from probserve_server.importers.sources.inert import Name
from probserve_server.models.policy.spec import Activation


@dataclass(frozen=True)
class Algorithm:
    names: str
    packages: tuple[str, ...]
    """Those whose module `policies` has its classes, within either library."""
    mark: str
    """How a tensor's name starts that no later algorithm in the table has."""
    read: Callable[[SavedPolicy, PolicyOptions], Network]
    activation: Activation = "relu"
    """Unless `policy_kwargs` names another."""
    is_off_policy: bool = True


_ALGORITHMS = (
    Algorithm(
        "SAC, TQC or CrossQ", ("sac", "tqc", "crossq"), "actor.log_std", off_policy.read_squashed
    ),
    Algorithm("TD3 or DDPG", ("td3",), "actor.mu.", off_policy.read_deterministic),
    Algorithm("DQN", ("dqn",), "q_net.", partial(off_policy.read_q_network, "q_net")),
    Algorithm(
        "QR-DQN", ("qrdqn",), "quantile_net.", partial(off_policy.read_q_network, "quantile_net")
    ),
    Algorithm(
        "RecurrentPPO",
        ("common.recurrent",),
        "lstm_actor.",
        on_policy.read_recurrent,
        "tanh",
        is_off_policy=False,
    ),
    Algorithm(
        "PPO, A2C, TRPO or MaskablePPO",
        ("common", "common.maskable", "ppo"),
        "value_net.",
        on_policy.read_actor_critic,
        "tanh",
        is_off_policy=False,
    ),
    Algorithm("ARS", ("ars",), "action_net.", on_policy.read_ars, is_off_policy=False),
)
_BY_MODULE = {
    f"{library}{package}.policies": algorithm
    for algorithm in _ALGORITHMS
    for package in algorithm.packages
    for library in LIBRARY.modules
}


def find_algorithm(policy_class: object, tensors: Collection[str]) -> Algorithm:
    """By the library's class that this one is or extends. If none is shown, by the tensors."""
    for cls in lineage(policy_class):
        if isinstance(cls, Name) and cls.name.startswith(LIBRARY.modules):
            if (module := cls.name.rpartition(".")[0]) not in _BY_MODULE:
                raise FileError(f"the policy class {cls.name} is not supported; {_supported()}")
            return _BY_MODULE[module]
    for algorithm in _ALGORITHMS:
        if any(name.startswith(algorithm.mark) for name in tensors):
            return algorithm
    raise FileError(f"a policy with tensors of these names is not supported; {_supported()}")


def _supported() -> str:
    names = (algorithm.names.replace(" or ", ", ") for algorithm in _ALGORITHMS)
    return f"the policies of {', '.join(names)} are"
