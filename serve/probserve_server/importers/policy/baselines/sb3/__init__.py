"""Agents of Stable-Baselines3 and sb3-contrib: the zip that `model.save` writes."""

from probserve_server.importers.policy.baselines.sb3.reading import read_agent

__all__ = ["read_agent"]
