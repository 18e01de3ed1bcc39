"""From a zip's members to an agent."""

from pathlib import Path

from probserve_server.importers.policy.baselines.agents import Agent, AgentData, Network
from probserve_server.importers.policy.baselines.policy_classes import own_class
from probserve_server.importers.policy.baselines.sb3 import her
from probserve_server.importers.policy.baselines.sb3.algorithms import find_algorithm
from probserve_server.importers.policy.baselines.sb3.library import LIBRARY, hidden_function
from probserve_server.importers.policy.baselines.sb3.saved import SavedPolicy
from probserve_server.importers.policy.baselines.sb3.state_dict import StateDict
from probserve_server.importers.policy.baselines.sb3.training import last_observation, read_training
from probserve_server.importers.policy.baselines.spaces import read_actions, read_inputs
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.importers.sources.archives import Archive
from probserve_server.importers.sources.torch_files import read_state_dict

_VERSION = "_stable_baselines3_version"


def read_agent(path: Path) -> Agent:
    archive = Archive(path)
    data = AgentData(archive.read("data"))
    tensors = read_state_dict(archive.read("policy.pth"), "policy.pth")
    stored = data.class_in("policy_class")
    cls = own_class(stored, LIBRARY, data.members("policy_class")) if stored else None
    algorithm = find_algorithm(stored, tensors)
    space, actions = data.space("observation_space"), read_actions(data.space("action_space"))
    inputs = her.split_goal(read_inputs(space), last_observation(data, "_last_obs"))
    keywords = data.get("policy_kwargs") or {}
    version = archive.read(_VERSION).decode(errors="replace") if _VERSION in archive.names else ""

    def network(options: PolicyOptions) -> Network:
        state = StateDict(tensors)
        found = algorithm.read(
            SavedPolicy(data, keywords, version, inputs, actions, state), options
        )
        state.require_all_taken(algorithm.names)
        return found

    return Agent(
        actions,
        network,
        hidden_function(keywords.get("activation_fn"), cls, algorithm.activation),
        cls,
        data.get("num_timesteps"),
        read_training(data, space, algorithm.is_off_policy),
    )
