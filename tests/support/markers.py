"""Tiny policies that tell which one answered: the greedy action is a chosen number."""

import numpy as np

from probserve_server.bundle.manifest import Provenance
from probserve_server.bundle.writing import Draft, publish
from probserve_server.models.policy.heads.specs import GaussianSpec
from probserve_server.models.policy.spec import PolicySpec

OBSERVATION = np.zeros(2)


def publish_marker(model_folder, marker, hidden=4):
    spec = PolicySpec(
        observations=2,
        hidden=(hidden,),
        actions=1,
        activation="relu",
        head=GaussianSpec(log_std="variable"),
    )
    shapes = {
        "actor.0.kernel": (2, hidden),
        "actor.0.bias": hidden,
        "actor.1.kernel": (hidden, 1),
        "log_std": 1,
    }
    tensors = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    tensors["actor.1.bias"] = np.float32([marker])
    return publish(
        Draft("policy", spec, Provenance(source="test", format="test"), tensors), model_folder
    )


def marker_of(result):
    """(version, marker) of a greedy sample."""
    return result.version, int(result.actions[0, 0])


def ask(client, model):
    return marker_of(client.sample(model, OBSERVATION, greedy=True))
