"""What each algorithm's reader is given."""

import re
from dataclasses import dataclass
from typing import Any

from probserve_server.importers.policy.baselines.agents import AgentData
from probserve_server.importers.policy.baselines.sb3.state_dict import StateDict
from probserve_server.importers.policy.baselines.spaces import Actions
from probserve_server.models.policy.encoders.specs import InputSpec


@dataclass(frozen=True)
class SavedPolicy:
    data: AgentData
    keywords: dict[str, Any]
    """The `policy_kwargs`."""
    version: str
    """Of Stable-Baselines3. Empty if the zip does not say."""
    inputs: list[InputSpec]
    actions: Actions
    state: StateDict

    def is_older_than(self, major: int, minor: int) -> bool:
        found = re.match(r"(\d+)\.(\d+)", self.version)
        return found is not None and (int(found[1]), int(found[2])) < (major, minor)
