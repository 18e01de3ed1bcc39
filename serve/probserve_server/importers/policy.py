"""Policies from TensorFlow 1 checkpoints of dense layers."""

import itertools
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from probserve_server.bundle import manifest
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers import chains
from probserve_server.importers.chains import Chain, Layer
from probserve_server.importers.checkpoint import Checkpoint, open_checkpoint
from probserve_server.importers.normalization import read_normalization
from probserve_server.models.calls import Array
from probserve_server.models.policy.spec import (
    ACTIVATIONS,
    Activation,
    CategoricalSpec,
    GaussianSpec,
    PolicySpec,
)

_log = logging.getLogger(__name__)

_LOOKS_LIKE_LOG_STD = re.compile(r"(?i)(^|[/_])(std|sigma)|log_?(std|sigma|var|scale)")
_STATISTIC = re.compile(r"(?i)(^|[/_])(obs?|observations?|obfilter|running)[/_]")
_OPTIMISER_STATE = re.compile(r"/(Adam|Adagrad|RMSProp|Momentum|ExponentialMovingAverage)(_\d+)?$")
_NORMALISATION_LAYER = re.compile(r"/(gamma|moving_mean)$")


@dataclass(frozen=True)
class PolicyOptions:
    """What a checkpoint does not say. Each field is the flag of the same name."""

    layers: list[str] | None = None
    value_layers: list[str] | None = None
    activation: Activation | None = None
    alpha: float | None = None
    log_std: str | None = None
    categorical: bool = False
    normalize: Path | None = None
    action_low: list[float] | None = None
    action_high: list[float] | None = None


def import_policy(source: Path, options: PolicyOptions) -> Draft:
    with open_checkpoint(source) as checkpoint:
        layers = chains.dense_layers(checkpoint.shapes)
        _refuse_other_models(checkpoint, layers)
        log_std = _find_log_std(checkpoint, layers, options)
        critic = _named_chain(layers, options.value_layers, "--value-layers")
        actor = _named_chain(layers, options.layers, "--layers") or _find_actor(
            layers, critic, log_std
        )
        _check_critic(critic, actor)
        _check_plain_layers(checkpoint, actor + critic, log_std)
        if not options.normalize:
            _note_statistics(checkpoint, layers)
        tensors = _chain_tensors(checkpoint, "actor", actor) | _chain_tensors(
            checkpoint, "critic", critic
        )
        if log_std is None:
            head: CategoricalSpec | GaussianSpec = _categorical_head(actor, options)
        else:
            head, head_tensors = _gaussian_head(checkpoint, actor, log_std, options)
            tensors |= head_tensors
        provenance = checkpoint.provenance()
    normalization = None
    if options.normalize:
        normalization, statistics = read_normalization(options.normalize, actor[0].inputs)
        tensors |= statistics
    spec = PolicySpec(
        observations=actor[0].inputs,
        hidden=_hidden(actor),
        actions=actor[-1].outputs,
        activation=_activation(options, actor, critic),
        head=head,
        critic_hidden=_hidden(critic) if critic else None,
        normalization=normalization,
    )
    return Draft("policy", spec, provenance, tensors)


def _refuse_other_models(checkpoint: Checkpoint, layers: dict[str, Layer]) -> None:
    if not layers:
        raise FileError(
            f"{checkpoint.prefix} has no dense layers (such as NAME/kernel); "
            "`probserve inspect` lists what it has"
        )
    scopes = {part for name in layers for part in name.split("/")}
    if {"qf1", "qf2"} <= scopes:
        raise FileError(
            f"{checkpoint.prefix} has the twin critics of SAC or TD3, whose actions are squashed "
            "by tanh; a tanh-squashed policy is not supported"
        )


def _find_log_std(
    checkpoint: Checkpoint, layers: dict[str, Layer], options: PolicyOptions
) -> Layer | str | None:
    if options.log_std is not None:
        if options.categorical:
            raise FileError("--categorical cannot go with --log-std")
        name = options.log_std.removesuffix(":0")
        if name not in layers and name not in checkpoint.shapes:
            raise FileError(
                f"--log-std: there is no variable or layer {name!r}; `probserve inspect` lists them"
            )
        return layers.get(name, name)
    for variable in () if options.categorical else _model_variables(checkpoint):
        if _LOOKS_LIKE_LOG_STD.search(variable) and not _is_statistic(variable, layers):
            scope = variable.rpartition("/")[0]
            suspect = scope if scope in layers else variable
            raise FileError(
                f"{suspect} looks like a Gaussian policy's log standard deviation; "
                f"if it is, add --log-std {suspect}, and if not, --categorical"
            )
    return None


def _model_variables(checkpoint: Checkpoint) -> list[str]:
    return [name for name in checkpoint.shapes if not _OPTIMISER_STATE.search(name)]


def _is_statistic(variable: str, layers: dict[str, Layer]) -> bool:
    return bool(_STATISTIC.search(variable)) and variable.rpartition("/")[0] not in layers


def _named_chain(layers: dict[str, Layer], names: list[str] | None, flag: str) -> Chain:
    for name in names or ():
        if name not in layers:
            raise FileError(
                f"{flag}: there is no layer {name!r}; the layers are {', '.join(layers)}"
            )
    chain = tuple(layers[name] for name in names or ())
    for before, after in itertools.pairwise(chain):
        if before.outputs != after.inputs:
            raise FileError(
                f"{flag}: {before.name} gives {before.outputs} numbers, "
                f"but {after.name} takes {after.inputs}"
            )
    return chain


def _find_actor(layers: dict[str, Layer], critic: Chain, log_std: Layer | str | None) -> Chain:
    free = [layer for layer in layers.values() if layer != log_std and layer not in critic]
    # The actor may have layers of its own, or share the first of the critic's.
    for shared in range(max(1, len(critic))):
        chain = chains.only_chain([*critic[:shared], *free]) if free else None
        if chain and (not critic or chain[0].inputs == critic[0].inputs):
            return chain
    offers = chains.candidate_chains([*critic[:-1], *free])[:12] if free else []
    listing = "".join(f"\n  {chains.describe(chain)}" for chain in offers)
    raise FileError(
        "the layers do not form one chain. Name the policy's with --layers, "
        f"and any critic's with --value-layers. Candidates:{listing or ' none'}"
    )


def _check_critic(critic: Chain, actor: Chain) -> None:
    if critic and (critic[0].inputs, critic[-1].outputs) != (actor[0].inputs, 1):
        raise FileError(
            f"--value-layers: {chains.describe(critic)} is no critic; "
            f"expected {actor[0].inputs} inputs, as the policy has, and 1 output"
        )


def _check_plain_layers(checkpoint: Checkpoint, used: Chain, log_std: Layer | str | None) -> None:
    """Leaving out part of a layer, or a normalisation, would give wrong answers in silence."""
    names = {layer.name for layer in used}
    scopes = names | {layer.scope for layer in used}
    known = {log_std, *(layer.kernel for layer in used), *(layer.bias for layer in used)}
    for name in _model_variables(checkpoint):
        if _NORMALISATION_LAYER.search(name) and "/".join(name.split("/")[:-2]) in scopes:
            raise FileError(
                f"{name} belongs to a batch or layer normalisation, which is not supported"
            )
        if name.rpartition("/")[0] in names and name not in known:
            raise FileError(
                f"{name} is neither its layer's kernel nor its bias, so it is not supported"
            )


def _note_statistics(checkpoint: Checkpoint, layers: dict[str, Layer]) -> None:
    if found := [name for name in _model_variables(checkpoint) if _is_statistic(name, layers)]:
        _log.warning(
            "%s may be observation statistics, and are NOT applied; if they are, use --normalize",
            ", ".join(found),
        )


def _chain_tensors(checkpoint: Checkpoint, role: str, chain: Chain) -> dict[str, Array]:
    if chain:
        _log.info("%s: %s", role, chains.describe(chain))
    return {
        name: array
        for index, layer in enumerate(chain)
        for name, array in _layer_tensors(checkpoint, f"{role}.{index}", layer).items()
    }


def _layer_tensors(checkpoint: Checkpoint, name: str, layer: Layer) -> dict[str, Array]:
    bias = checkpoint.weight(layer.bias) if layer.bias else np.zeros(layer.outputs, np.float32)
    return {f"{name}.kernel": checkpoint.weight(layer.kernel), f"{name}.bias": bias.ravel()}


def _categorical_head(actor: Chain, options: PolicyOptions) -> CategoricalSpec:
    if options.action_low or options.action_high:
        raise FileError("action bounds are for a Gaussian policy, which needs --log-std")
    if actor[-1].outputs == 1:
        raise FileError(
            f"{actor[-1].name} has one output, so it is no choice among actions; "
            "a Gaussian policy needs --log-std, and a critic goes in --value-layers"
        )
    return manifest.parse(
        CategoricalSpec, {"alpha": 1.0 if options.alpha is None else options.alpha}, ""
    )


def _gaussian_head(
    checkpoint: Checkpoint, actor: Chain, log_std: Layer | str, options: PolicyOptions
) -> tuple[GaussianSpec, dict[str, Array]]:
    if options.alpha is not None:
        raise FileError("--alpha is for a categorical policy, and cannot go with --log-std")
    last = actor[-1]
    tensors = _bounds(options, last.outputs)
    bounded = bool(tensors)
    if isinstance(log_std, Layer):
        if log_std in actor or (log_std.inputs, log_std.outputs) != (last.inputs, last.outputs):
            raise FileError(
                f"--log-std: {chains.describe((log_std,))} must be a layer beside "
                f"{chains.describe((last,))}, of the same shape"
            )
        return GaussianSpec(log_std="layer", bounded=bounded), tensors | _layer_tensors(
            checkpoint, "log_std", log_std
        )
    values = checkpoint.weight(log_std)
    if values.squeeze().shape not in ((), (last.outputs,)):
        raise FileError(
            f"--log-std: {log_std} has shape {list(values.shape)}; expected [{last.outputs}]"
        )
    tensors["log_std"] = np.broadcast_to(values.ravel(), last.outputs)
    return GaussianSpec(log_std="variable", bounded=bounded), tensors


def _bounds(options: PolicyOptions, width: int) -> dict[str, Array]:
    if not (options.action_low or options.action_high):
        return {}
    sides = {"low": options.action_low or [-np.inf], "high": options.action_high or [np.inf]}
    for side, values in sides.items():
        if len(values) not in (1, width):
            raise FileError(f"--action-{side}: got {len(values)} numbers; expected 1 or {width}")
    low, high = (np.broadcast_to(np.array(values, np.float32), width) for values in sides.values())
    if not (low <= high).all():
        raise FileError("each --action-low must be at most its --action-high")
    return {"action.low": low, "action.high": high}


def _hidden(chain: Chain) -> tuple[int, ...]:
    return tuple(layer.outputs for layer in chain[:-1])


def _activation(options: PolicyOptions, actor: Chain, critic: Chain) -> Activation:
    if options.activation is None and (_hidden(actor) or _hidden(critic)):
        raise FileError(
            "a checkpoint does not record its activation; "
            f"add --activation, with one of {', '.join(ACTIVATIONS)}"
        )
    return options.activation or "linear"
