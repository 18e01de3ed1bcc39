"""The flags that say what a network's outputs mean, where its file does not."""

import numpy as np
import pytest

from probserve_server.bundle.manifest import Provenance
from probserve_server.errors import FileError
from probserve_server.importers.policy.networks import Dense, PolicyWeights, policy_draft
from probserve_server.local.keywords import read_options

BOUNDS = {"action_low": "-1,0", "action_high": 2}


def draft(**keywords):
    """Of a network with two outputs. The keywords are those of `publish`."""
    log_std = np.zeros(2) if "log_std" in keywords else None
    network = PolicyWeights([Dense("out", np.ones((3, 2)), np.ones(2))], log_std=log_std)
    origin = Provenance(source="synthetic", format="test")
    return policy_draft(network, read_options("policy", keywords), origin)


@pytest.mark.parametrize(
    ("keywords", "head"),
    [
        ({"epsilon": 0}, {"type": "q-network", "epsilon": 0}),
        ({"q_values": True, "alpha": 2}, {"type": "q-network", "alpha": 2}),
        ({"deterministic": True}, {"type": "deterministic", "noisy": False}),
        (
            {"deterministic": True, "action_low": 0},
            {"type": "deterministic", "bounds": "clip", "noisy": False},
        ),
        (
            {"squash": True, "noise_std": 1, **BOUNDS},
            {"type": "deterministic", "bounds": "squash", "noisy": True},
        ),
        (
            {"squash": True, "log_std": "s", **BOUNDS},
            {"type": "squashed-gaussian", "log_std": "variable"},
        ),
        (
            {"squash": True, "log_std": "s", "log_std_range": (-5, 2), **BOUNDS},
            {"type": "squashed-gaussian", "log_std": "variable", "clip_log_std": (-5, 2)},
        ),
    ],
)
def test_the_head_that_the_flags_describe(keywords, head):
    made = draft(**keywords)
    assert (made.architecture.head.model_dump(exclude_none=True), made.format) == (head, 2)


def test_noise_and_bounds_have_a_number_for_each_action():
    tensors = draft(deterministic=True, noise_std=[0.5, 2], **BOUNDS).tensors
    np.testing.assert_allclose(np.exp(tensors["log_std"]), [0.5, 2], rtol=1e-6)
    assert [tensors[f"action.{side}"].tolist() for side in ("low", "high")] == [[-1, 0], [2, 2]]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"q_values": True}, "add --epsilon for an epsilon-greedy policy, or --alpha"),
        ({"epsilon": 0, "categorical": True}, "--categorical cannot go with --epsilon"),
        ({"epsilon": 0, "squash": True}, "--epsilon cannot go with --squash"),
        ({"epsilon": 0, **BOUNDS}, "action bounds are for"),
        ({"alpha": 1, "deterministic": True}, "--alpha cannot go with --deterministic"),
        ({"deterministic": True, "log_std": "s"}, "--deterministic cannot go with --log-std"),
        ({"noise_std": 1, "log_std": "s"}, "--noise-std cannot go with --log-std"),
        ({"noise_std": 1}, "--noise-std goes with --deterministic or --squash"),
        ({"squash": True, "action_low": 0}, "give finite ones"),
        ({"squash": True, "action_low": 1, "action_high": 1}, "each low below its high"),
        ({"log_std": "s", "log_std_range": "-5,2"}, "goes with --squash and --log-std"),
        ({"squash": True, "log_std": "s", "log_std_range": "2,-5"}, "the lower first"),
    ],
)
def test_flags_that_conflict_or_fall_short(keywords, cause):
    with pytest.raises(FileError, match=cause):
        draft(**keywords)
