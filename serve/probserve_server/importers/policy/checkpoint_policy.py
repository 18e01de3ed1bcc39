"""Policies from files of named weights, such as TensorFlow checkpoints, and the user's flags."""

import logging
import re
from dataclasses import replace
from posixpath import dirname

from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.policy import chains, weightless_layers
from probserve_server.importers.policy.chains import Chain, Layer
from probserve_server.importers.policy.conventions import unnamed_log_std
from probserve_server.importers.policy.named_weights import read_chain, read_log_std
from probserve_server.importers.policy.networks import (
    LINEAR,
    Nonlinearity,
    PolicyWeights,
    policy_draft,
)
from probserve_server.importers.policy.options import (
    NeedsFlag,
    PolicyOptions,
    Unrecorded,
)
from probserve_server.importers.policy.variables import Variables
from probserve_server.models.calls import Array

_log = logging.getLogger(__name__)

_LOOKS_LIKE_LOG_STD = re.compile(r"(?i)(^|[/_])(std|sigma)|log_?(std|sigma|var|scale)")
_STATISTIC = re.compile(r"(?i)(^|[/_])(obs?|observations?|obfilter|running)[/_]")
_OPTIMISER_STATE = re.compile(r"/(Adam|Adagrad|RMSProp|Momentum|ExponentialMovingAverage)(_\d+)?$")
_NORMALISATION_LAYER = re.compile(r"/(gamma|moving_mean)$")
_NORMALIZATION_STATE = re.compile(r"/(adapt_)?variance$")


def import_variables(variables: Variables, options: PolicyOptions) -> Draft:
    layers = chains.dense_layers(variables.shapes)
    _refuse_other_models(variables, layers, options)
    options = _with_own_names(variables, options)
    log_std = _find_log_std(variables, layers, options)
    critic = chains.named_chain(layers, options.value_layers, "--value-layers")
    actor = chains.named_chain(layers, options.layers, "--layers") or _find_actor(
        layers, critic, log_std
    )
    _check_plain_layers(variables, actor + critic, log_std)
    if not options.layers:
        _check_nothing_is_skipped(variables, layers, log_std)
    if not options.normalize:
        _note_statistics(variables, layers)
    used = [[x] if isinstance(x, str) else x.variables for x in (*actor, *critic, log_std) if x]
    averaged = variables.choose_averages(used, options.weights)

    def read(name: str) -> Array:
        return variables.read(variables.averages[name] if name in averaged else name)

    function = _function(variables, options) if actor[1:] or critic[1:] else LINEAR
    weightless_layers.check_none_is_lost(variables.weightless, options)
    network = PolicyWeights(
        read_chain(read, "actor", actor, function),
        read_chain(read, "critic", critic, function),
        read_log_std(read, log_std, actor),
    )
    origin = {"weights": "ema" if averaged else options.weights, "averaged": tuple(averaged)}
    return policy_draft(network, options, variables.provenance.model_copy(update=origin))


def _with_own_names(variables: Variables, options: PolicyOptions) -> PolicyOptions:
    """A flag may also name a layer or variable by the end of its label, if that is unique."""
    scopes = {dirname(name): dirname(label) for name, label in variables.labels.items()}
    labels = variables.labels | scopes

    def own(given: str) -> str:
        matches = [name for name, label in labels.items() if f"/{label}".endswith(f"/{given}")]
        return matches[0] if len(matches) == 1 and given not in labels else given

    return replace(
        options,
        layers=options.layers and list(map(own, options.layers)),
        value_layers=options.value_layers and list(map(own, options.value_layers)),
        log_std=options.log_std and own(options.log_std.removesuffix(":0")),
    )


def _refuse_other_models(
    variables: Variables, layers: dict[str, Layer], options: PolicyOptions
) -> None:
    if not layers:
        raise FileError(
            f"{variables.path} has no dense layers (such as NAME/kernel); "
            "`probserve inspect` lists what it has"
        )
    scopes = {part for name in layers for part in name.split("/")}
    if {"qf1", "qf2"} <= scopes and not options.squash:
        raise NeedsFlag(
            f"{variables.path} has the twin critics of SAC or TD3, whose actions are squashed "
            "by tanh; a tanh-squashed policy needs --squash, and its --layers"
        )


def _find_log_std(
    variables: Variables, layers: dict[str, Layer], options: PolicyOptions
) -> Layer | str | None:
    if options.log_std is not None:
        name = options.log_std
        if name not in layers and name not in variables.shapes:
            raise FileError(
                f"--log-std: there is no variable or layer {name!r}; `probserve inspect` lists them"
            )
        return layers.get(name, name)
    for variable in () if options.denies_log_std else _model_variables(variables):
        names = f"{variable}/{variables.labels.get(variable, '')}"
        if _LOOKS_LIKE_LOG_STD.search(names) and not _is_statistic(variable, layers):
            scope = variable.rpartition("/")[0]
            raise unnamed_log_std(scope if scope in layers else variable, options)
    return None


def _model_variables(variables: Variables) -> list[str]:
    return [name for name in variables.shapes if not _OPTIMISER_STATE.search(name)]


def _is_statistic(variable: str, layers: dict[str, Layer]) -> bool:
    return bool(_STATISTIC.search(variable)) and variable.rpartition("/")[0] not in layers


def _find_actor(layers: dict[str, Layer], critic: Chain, log_std: Layer | str | None) -> Chain:
    if chain := chains.only_actor(layers, critic, log_std):
        return chain
    free = [layer for layer in layers.values() if layer != log_std and layer not in critic]
    offers = chains.candidate_chains([*critic[:-1], *free])[:12] if free else []
    listing = "".join(f"\n  {chains.describe(chain)}" for chain in offers)
    raise NeedsFlag(
        "the layers do not form one chain. Name the policy's with --layers, "
        f"and any critic's with --value-layers. Candidates:{listing or ' none'}"
    )


def _check_plain_layers(variables: Variables, used: Chain, log_std: Layer | str | None) -> None:
    """Leaving out part of a layer, or a normalisation, would give wrong answers in silence."""
    names = {layer.name for layer in used}
    scopes = names | {layer.scope for layer in used}
    known = {log_std, *(name for layer in used for name in layer.variables)}
    for name in _model_variables(variables):
        if _NORMALISATION_LAYER.search(name) and "/".join(name.split("/")[:-2]) in scopes:
            raise FileError(
                f"{name} belongs to a batch or layer normalisation, which is not supported"
            )
        if name.rpartition("/")[0] in names and name not in known:
            raise FileError(
                f"{name} is neither its layer's kernel nor its bias, so it is not supported"
            )


def _check_nothing_is_skipped(
    variables: Variables, layers: dict[str, Layer], log_std: Layer | str | None
) -> None:
    """A chain that was only inferred could be the tail of a convolutional or other network."""
    known = {log_std, *(name for layer in layers.values() for name in layer.variables)}
    # TensorFlow 1 keeps optimiser state and buffers among the weights, under any name.
    most_axes = 1 if variables.labels else 2
    for name in _model_variables(variables):
        shape = variables.shapes[name]
        if name not in known and sum(size > 1 for size in shape) > most_axes:
            raise FileError(
                f"{name} {list(shape)} belongs to no dense layer, so it is not supported; "
                "if the policy does not use it, name the policy's layers with --layers"
            )


def _note_statistics(variables: Variables, layers: dict[str, Layer]) -> None:
    for name in filter(_NORMALIZATION_STATE.search, variables.labels):
        raise NeedsFlag(
            f"{name} belongs to a Normalization layer; give its numbers with --normalize, "
            "or import the model's .keras file"
        )
    if found := [name for name in _model_variables(variables) if _is_statistic(name, layers)]:
        _log.warning(
            "%s may be observation statistics, and are NOT applied; if they are, use --normalize",
            ", ".join(found),
        )


def _function(variables: Variables, options: PolicyOptions) -> Nonlinearity:
    doubts = (f"the Keras layer {name} may set one" for name in variables.weightless)
    reason = "a file of weights does not record its activation"
    return options.required_activation(Unrecorded(reason, "TensorFlow", next(doubts, None)))
