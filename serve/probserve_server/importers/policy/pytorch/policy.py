"""Policies from PyTorch state dicts and safetensors files, and the user's flags."""

import logging
from collections.abc import Collection
from dataclasses import replace

from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.policy import conventions
from probserve_server.importers.policy.chains import Chain, Layer, named_chain, only_actor
from probserve_server.importers.policy.named_weights import read_chain, read_log_std
from probserve_server.importers.policy.networks import LINEAR, PolicyWeights, policy_draft
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions, Unrecorded
from probserve_server.importers.policy.pytorch import heads as torch_heads
from probserve_server.importers.policy.pytorch import leftovers
from probserve_server.importers.policy.pytorch import roles as torch_roles
from probserve_server.importers.policy.pytorch.layers import dense_layers, refuse_other_networks
from probserve_server.importers.policy.variables import infer_precision
from probserve_server.importers.sources.state_dicts import StateDict, unwrapped
from probserve_server.models.calls import Array

_log = logging.getLogger(__name__)

_ACTIVATION = Unrecorded("a state dict does not record its activation", "PyTorch")


def import_state_dict(file: StateDict, options: PolicyOptions) -> Draft:
    options.refuse("a state dict, where --layers chooses among copies of a network", "weights")
    layers = dense_layers(file)
    refuse_other_networks(file, layers)
    options = _with_own_names(options, [*layers, *file.tensors])
    log_std = _named_log_std(file, layers, options.log_std)
    critic = named_chain(layers, options.value_layers, "--value-layers")
    actor = named_chain(layers, options.layers, "--layers") or _only_actor(
        file, layers, critic, log_std
    )
    _check_nothing_is_lost(file, layers, (actor, critic), log_std, options)
    options = torch_heads.head_options(file, actor, options)
    function = options.required_activation(_ACTIVATION) if actor[1:] or critic[1:] else LINEAR
    kernels = {layer.kernel for layer in layers.values()}

    def read(name: str) -> Array:
        return file.weight(name).T if name in kernels else file.weight(name)

    network = PolicyWeights(
        read_chain(read, "actor", actor, function),
        read_chain(read, "critic", critic, function),
        read_log_std(read, log_std, actor),
    )
    return policy_draft(network, options, _provenance(file, actor + critic))


def spreads(file: StateDict, layers: dict[str, Layer]) -> list[str]:
    """The layers and tensors whose names suggest a Gaussian's width."""
    others = {*leftovers.statistics(file), *(name for x in layers.values() for name in x.variables)}
    return [
        name
        for name in (*layers, *file.tensors)
        if conventions.SPREAD.search(name) and name not in others
    ]


def _with_own_names(options: PolicyOptions, names: Collection[str]) -> PolicyOptions:
    """A flag may keep a wrapper's prefix, or give only the end of a name, if that is unique."""

    def own(given: str) -> str:
        given = unwrapped(given)
        matches = [name for name in names if name.endswith(f".{given}")]
        return matches[0] if len(matches) == 1 and given not in names else given

    return replace(
        options,
        layers=options.layers and list(map(own, options.layers)),
        value_layers=options.value_layers and list(map(own, options.value_layers)),
        log_std=options.log_std and own(options.log_std),
    )


def _named_log_std(
    file: StateDict, layers: dict[str, Layer], name: str | None
) -> Layer | str | None:
    if name is None:
        return None
    if name not in layers and name not in file.tensors:
        raise FileError(
            f"--log-std: there is no tensor or layer {name!r}; `probserve inspect` lists them"
        )
    if not conventions.LOG_STD.search(name):
        _log.warning("%s is taken for the LOGARITHM of the standard deviation", name)
    return layers.get(name, name)


def _only_actor(
    file: StateDict, layers: dict[str, Layer], critic: Chain, log_std: Layer | str | None
) -> Chain:
    """Separate state dicts, or a target network, may happen to fit end to end."""
    is_small = len(layers) <= torch_roles.MOST_LAYERS
    actor = only_actor(layers, critic, log_std) if is_small else None
    roles = torch_roles.likely_roles(file, list(layers.values()))
    if actor and (roles is None or roles.actor == actor):
        return actor
    raise NeedsFlag(
        "the layers do not form one chain. Name the policy's with --layers, and any critic's with "
        + (f"--value-layers. Their names suggest {roles}" if roles else "--value-layers")
    )


def _check_nothing_is_lost(
    file: StateDict,
    layers: dict[str, Layer],
    chosen: tuple[Chain, Chain],
    log_std: Layer | str | None,
    options: PolicyOptions,
) -> None:
    actor, critic = chosen
    torch_heads.refuse_rescaled_log_std(file, actor, options)
    widths = spreads(file, layers)
    if widths and log_std is None and not options.denies_log_std:
        raise conventions.unnamed_log_std(widths[0], options)
    leftovers.check_statistics(file, options)
    used = [*actor, *critic, *([log_std] if isinstance(log_std, Layer) else [])]
    head = [*torch_heads.rescaling(file, actor), *([log_std] if isinstance(log_std, str) else [])]
    rest = replace(file, tensors={k: v for k, v in file.tensors.items() if k not in head})
    explained = [*leftovers.statistics(file), *(() if log_std else widths)]
    leftovers.check_unused(rest, layers.values(), used, explained, options)
    for chain in chosen:
        leftovers.check_spacing(chain, options)


def _provenance(file: StateDict, used: Chain) -> Provenance:
    types = [file.tensors[layer.kernel].dtype for layer in used]
    return Provenance(
        source=source_name(file.source.path),
        format=file.source.format.value,
        precision=infer_precision(types, scales_loss=False),
    )
