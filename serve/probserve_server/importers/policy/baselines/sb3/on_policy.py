"""The actor and critic of PPO, A2C, TRPO, MaskablePPO and RecurrentPPO, and the actor of ARS."""

from dataclasses import replace

from probserve_server.errors import FileError
from probserve_server.importers.policy import heads
from probserve_server.importers.policy.baselines.agents import Network, actor_critic_head
from probserve_server.importers.policy.baselines.sb3 import gsde
from probserve_server.importers.policy.baselines.sb3.extractors import read_extractors
from probserve_server.importers.policy.baselines.sb3.lstm import read_lstms
from probserve_server.importers.policy.baselines.sb3.saved import SavedPolicy
from probserve_server.importers.policy.baselines.sb3.state_dict import layers_of
from probserve_server.importers.policy.heads import Head
from probserve_server.importers.policy.networks import PolicyWeights
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.importers.sources.embedded_code import lineage
from probserve_server.importers.sources.inert import short_name


def read_actor_critic(saved: SavedPolicy, options: PolicyOptions) -> Network:
    inputs, cnns = read_extractors(saved, "pi_features_extractor", "vf_features_extractor")
    state = saved.state
    shared = state.sequential("mlp_extractor.shared_net")  # Only before version 1.8.
    actor, critic = (
        layers_of([*shared, *state.sequential(f"mlp_extractor.{hidden}"), state.dense(last)])
        for hidden, last in (("policy_net", "action_net"), ("value_net", "value_net"))
    )
    log_std = state.take("log_std") if "log_std" in state else None
    if log_std is not None and log_std.ndim == 2:
        log_std = gsde.read_log_std(saved, log_std, actor[-1])
    elif log_std is not None:
        log_std = log_std.reshape(actor[-1].outputs)
    weights = PolicyWeights(actor, critic, log_std)
    return Network(inputs, weights, _head(saved, weights), (cnns,))


def read_recurrent(saved: SavedPolicy, options: PolicyOptions) -> Network:
    network = read_actor_critic(saved, options)
    lstms = read_lstms(saved, sum(part.features for part in network.inputs))
    in_place_of_lstm = [saved.state.dense("critic")] if saved.state.has("critic") else []
    weights = replace(network.weights, critic=in_place_of_lstm + network.weights.critic)
    return replace(network, weights=weights, parts=(*network.parts, lstms))


def read_ars(saved: SavedPolicy, options: PolicyOptions) -> Network:
    inputs, cnns = read_extractors(saved)
    state, actions = saved.state, saved.actions
    if "action_net.weight" in state:  # A linear policy, before version 1.7.
        actor = [state.dense("action_net", may_lack_bias=True)]
    else:
        actor = state.mlp("action_net", may_lack_bias=True)
    actions.require(actor[-1].outputs, "Box", "Discrete")
    if actions.kind == "Discrete":
        head = Head({"type": "argmax"}) if options.epsilon is None else heads.q_network(options)
    elif _ars_squashes(saved, has_hidden=len(actor) > 1):
        head = heads.deterministic("squash", actions.finite_bounds(), actions.outputs, options)
    else:
        head = heads.deterministic("clip", actions.bounds, actions.outputs, options)
    return Network(inputs, PolicyWeights(actor), head, (cnns,))


def _head(saved: SavedPolicy, weights: PolicyWeights) -> Head:
    actions, outputs = saved.actions, weights.actor[-1].outputs
    if actions.kind == "MultiBinary" and outputs == 2 * actions.outputs:
        # MaskablePPO has a logit for each value of a flag, so that either can be masked.
        return Head({"type": "multi-categorical", "counts": (2,) * actions.outputs})
    head = actor_critic_head(actions, weights)
    if actions.kind != "Box" or not saved.keywords.get("squash_output"):
        return head
    if weights.log_std_form != "state-dependent":
        # Old versions then stretched an action that had never been through tanh.
        raise FileError("squash_output without gSDE (use_sde) is not supported")
    record = {"type": "squashed-gaussian", "log_std": "state-dependent"}
    return Head(record, actions.finite_bounds())


def _ars_squashes(saved: SavedPolicy, has_hidden: bool) -> bool:
    """By default LinearPolicy is clipped and MlpPolicy is squashed, even with no hidden layer."""
    classes = set(map(short_name, lineage(saved.data.class_in("policy_class"))))
    is_linear = "ARSLinearPolicy" in classes
    squashes = saved.keywords.get("squash_output")
    if squashes is None and not (is_linear or has_hidden or "ARSPolicy" in classes):
        raise FileError(
            "an ARS policy whose class does not show whether its output is squashed, "
            "and that has no squash_output, is not supported"
        )
    if squashes is False and not is_linear and saved.is_older_than(1, 7):
        # It went through tanh all the same, and was then clipped and not stretched.
        raise FileError(
            "ARS's MlpPolicy with squash_output off, from before version 1.7, is not supported"
        )
    return not is_linear if squashes is None else bool(squashes)
