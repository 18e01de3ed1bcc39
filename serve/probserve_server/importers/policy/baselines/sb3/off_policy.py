"""The networks of SAC, TQC, CrossQ, TD3, DDPG, DQN and QR-DQN. Only training uses the targets."""

import itertools
from typing import Any

from probserve_server.errors import FileError
from probserve_server.importers.policy import heads
from probserve_server.importers.policy.baselines.agents import Network
from probserve_server.importers.policy.baselines.sb3 import gsde
from probserve_server.importers.policy.baselines.sb3.extractors import read_extractors
from probserve_server.importers.policy.baselines.sb3.saved import SavedPolicy
from probserve_server.importers.policy.baselines.sb3.state_dict import (
    RENORM_EPSILON,
    averaged_quantiles,
    layers_of,
)
from probserve_server.importers.policy.folding import Step
from probserve_server.importers.policy.heads import Head
from probserve_server.importers.policy.networks import Dense, PolicyWeights, Scaling
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.models.calls import Array

_EXTRACTORS = ("actor.features_extractor", "critic.features_extractor")
_LOG_STD_RANGE = (-20.0, 2.0)
_CLIP_MEAN = 2.0


def read_squashed(saved: SavedPolicy, options: PolicyOptions) -> Network:
    state = saved.state
    state.ignore("critic_target")
    inputs, cnns = read_extractors(saved, *_EXTRACTORS)
    hidden = state.sequential("actor.latent_pi", renorm_epsilon=_renorm_epsilon(saved))
    read_actor = _gsde_actor if "actor.log_std" in state else _plain_actor
    actor, log_std, limits = read_actor(saved, hidden)
    saved.actions.require(actor[-1].outputs, "Box")
    weights = PolicyWeights(actor, log_std=log_std, action_critics=_critics(saved))
    record = {"type": "squashed-gaussian", "log_std": weights.log_std_form} | limits
    return Network(inputs, weights, Head(record, saved.actions.finite_bounds()), (cnns,))


def read_deterministic(saved: SavedPolicy, options: PolicyOptions) -> Network:
    """The critics answer only in Score, which needs the density that `noise_std` gives."""
    state, actions = saved.state, saved.actions
    if saved.data.get("use_sde"):
        raise FileError("TD3 with gSDE (use_sde), from before version 0.8, is not supported")
    state.ignore("actor_target", "critic_target", *() if options.noise_std else ["critic"])
    inputs, cnns = read_extractors(saved, *_EXTRACTORS)
    weights = PolicyWeights(state.mlp("actor.mu"), action_critics=_critics(saved))
    actions.require(weights.actor[-1].outputs, "Box")
    head = heads.deterministic("squash", actions.finite_bounds(), actions.outputs, options)
    return Network(inputs, weights, head, (cnns,))


def read_q_network(module: str, saved: SavedPolicy, options: PolicyOptions) -> Network:
    """`module` is DQN's `q_net`, which has one quantile, or QR-DQN's `quantile_net`."""
    saved.state.ignore(f"{module}_target")
    inputs, cnns = read_extractors(saved, f"{module}.features_extractor")
    actor = saved.state.mlp(f"{module}.{module}")
    if module == "quantile_net":
        actor = averaged_quantiles(actor, saved.actions.outputs)
    saved.actions.require(actor[-1].outputs, "Discrete")
    rate = saved.data.get("exploration_rate")
    head = heads.q_network(options, None if rate is None else float(rate))
    return Network(inputs, PolicyWeights(actor), head, (cnns,))


Actor = tuple[list[Dense], Dense | Array, dict[str, Any]]
"""Its layers, its log standard deviation, and the head's limits."""


def _plain_actor(saved: SavedPolicy, hidden: list[Step]) -> Actor:
    actor = layers_of([*hidden, saved.state.dense("actor.mu")])
    log_std = layers_of([*hidden, saved.state.dense("actor.log_std")])[-1]
    return actor, log_std, {"clip_log_std": _LOG_STD_RANGE}


def _gsde_actor(saved: SavedPolicy, hidden: list[Step]) -> Actor:
    if any(isinstance(step, Scaling) for step in hidden):
        # The variance squares the renormalised units, so their offset cannot be folded away.
        raise FileError("CrossQ with both gSDE (use_sde) and batch_norm is not supported")
    is_clipped = "actor.mu.0.weight" in saved.state
    mean = saved.state.dense("actor.mu.0" if is_clipped else "actor.mu")
    log_std = gsde.read_log_std(saved, saved.state.take("actor.log_std"), mean)
    limit = float(saved.keywords.get("clip_mean", _CLIP_MEAN)) if is_clipped else None
    return layers_of([*hidden, mean]), log_std, {"clip_mean": limit}


def _critics(saved: SavedPolicy) -> list[list[Dense]]:
    """TQC's give quantiles. Before version 0.8 there were always two, under other names."""
    state, epsilon = saved.state, _renorm_epsilon(saved)
    numbered = (f"critic.qf{index}" for index in itertools.count())
    names = [*itertools.takewhile(state.has, numbered)]
    names += filter(state.has, ("critic.q1_net", "critic.q2_net"))
    return [averaged_quantiles(state.mlp(name, renorm_epsilon=epsilon), 1) for name in names]


def _renorm_epsilon(saved: SavedPolicy) -> float:
    return float(saved.keywords.get("batch_norm_eps", RENORM_EPSILON))
