"""Which of a model's versions are to serve, given what is loaded. It decides, and does nothing."""

from typing import NamedTuple

from probserve_server.bundle.config import ModelConfig
from probserve_server.repository.catalog import ModelEntry
from probserve_server.repository.sources import Candidate


class Plan(NamedTuple):
    """Routes lead only to loaded versions. One whose target is not loaded stays where it was."""

    default: int
    labels: dict[str, int]
    kept: set[int]
    """The loaded versions that go on serving."""
    wanted: list[Candidate]
    """The versions that are asked for, loaded or not, and the failed ones that they replace."""
    lacking: list[int]
    """The versions that the configuration names, and that are absent or have failed."""


def plan(entry: ModelEntry, config: ModelConfig, candidates: dict[int, Candidate]) -> Plan:
    loaded = entry.serving.keys() & candidates.keys()
    usable = loaded | (candidates.keys() - entry.failed.keys())
    choices = [config.version] if config.version else sorted(candidates, reverse=True)
    best = next((number for number in choices if number in usable), 0)
    default = best if best in loaded else entry.default
    ready = config.named_versions & loaded
    labels = {
        label: number if number in ready else entry.labels[label]
        for label, number in config.labels.items()
        if number in ready or label in entry.labels
    }
    asked = [*(number for number in choices if number >= best), *sorted(config.named_versions)]
    return Plan(
        default,
        labels,
        kept={default, *ready, *labels.values()},
        wanted=[candidates[number] for number in dict.fromkeys(asked) if number in candidates],
        lacking=sorted(config.named_versions - usable),
    )
