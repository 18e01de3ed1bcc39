"""What Stable-Baselines3's `policy.save` writes: a state dict, and its constructor's arguments."""

import logging
from typing import Any

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.agents import Agent, AgentData, Network
from probserve_server.importers.policy.baselines.sb3.algorithms import find_algorithm
from probserve_server.importers.policy.baselines.sb3.library import hidden_function
from probserve_server.importers.policy.baselines.sb3.saved import SavedPolicy
from probserve_server.importers.policy.baselines.sb3.state_dict import StateDict
from probserve_server.importers.policy.baselines.spaces import read_actions, read_inputs
from probserve_server.importers.policy.baselines.statistics import Training
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.importers.sources.torch_files import arrays

_log = logging.getLogger(__name__)


def is_saved_policy(saved: Any) -> bool:
    is_pair = isinstance(saved, dict) and saved.keys() == {"state_dict", "data"}
    return is_pair and isinstance(saved["data"], dict) and "action_space" in saved["data"]


def read_agent(saved: Any) -> Agent:
    keywords, tensors = saved["data"], arrays(saved["state_dict"], "its state_dict")
    if "features_dim" in keywords:
        raise FileError(
            "an actor, critic or Q-network that was saved alone is not supported; "
            "import what `model.save` or `model.policy.save` wrote"
        )
    algorithm = find_algorithm(None, tensors)
    if algorithm.mark == "action_net.":
        raise FileError("ARS's policy does not record its squashing; import `model.save`'s zip")
    inputs, actions = (
        read_inputs(keywords["observation_space"]),
        read_actions(keywords["action_space"]),
    )

    def network(options: PolicyOptions) -> Network:
        _log.warning("the file does not name its policy class, so it is taken for the library's")
        state = StateDict(tensors)
        policy = SavedPolicy(AgentData(b"{}"), keywords, "", inputs, actions, state)
        found = algorithm.read(policy, options)
        state.require_all_taken(algorithm.names)
        return found

    function = hidden_function(keywords.get("activation_fn"), None, algorithm.activation)
    return Agent(actions, network, function, None, training=Training(normalised=None))
