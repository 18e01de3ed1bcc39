"""The tensors of a state dict that the chosen layers leave unused. None is dropped in silence."""

import itertools
import logging
import re
from collections.abc import Collection, Sequence

from probserve_server.errors import FileError
from probserve_server.importers.policy import conventions
from probserve_server.importers.policy.chains import Chain, Layer
from probserve_server.importers.policy.options import NeedsFlag, PolicyOptions
from probserve_server.importers.sources.state_dicts import StateDict

_log = logging.getLogger(__name__)

_STATISTIC = re.compile(
    r"(?i)(^|[._])(obs?|observations?|state|input)[._]?(rms|mean|std|var|norm|scale|filter|stat[si])"
    r"|running_?mean_?std|normali[sz]er|vec_?norm"
)
_OF_RETURNS = re.compile(r"(?i)reward|return|(^|[._])(ret|rew|value|critic)[._]")
_VOUCH = "add --assume-mlp"


def statistics(file: StateDict) -> list[str]:
    """What looks like the observations' mean and variance."""
    return [
        name
        for name in (*file.tensors, *file.objects)
        if _STATISTIC.search(name)
        and not _OF_RETURNS.search(name)
        and f"{_parent(name)}.weight" not in file.tensors
    ]


def check_statistics(file: StateDict, options: PolicyOptions) -> None:
    if (found := statistics(file)) and not (options.normalize or options.no_normalize):
        raise NeedsFlag(
            f"{', '.join(found[:4])} may be observation statistics, and how they are applied is "
            "not recorded; give their numbers with --normalize, or else add --no-normalize"
        )


def check_spacing(chain: Chain, options: PolicyOptions) -> None:
    """In an nn.Sequential an activation takes a number, while an nn.ModuleList leaves no gaps."""
    gaps = {
        (before, after): after.numbers[-1] - before.numbers[-1]
        for before, after in itertools.pairwise(chain)
        if _in_one_sequence(before.name, after.name)
    }
    for (before, after), gap in gaps.items():
        if gap < 0:
            raise FileError(f"{before.name} is named before {after.name}, but comes after it")
        if gap == 1 and max(gaps.values()) > 1 and not options.assume_mlp:
            raise NeedsFlag(
                f"the numbers of {before.name} and {after.name} leave no room for an activation, "
                f"as those of the other layers do; if there is one all the same, {_VOUCH}"
            )


def check_unused(
    file: StateDict,
    layers: Collection[Layer],
    used: Sequence[Layer],
    explained: Collection[str],
    options: PolicyOptions,
) -> None:
    """`explained` are the tensors outside `used` that a flag or the head has accounted for."""
    taken = {name for layer in used for name in layer.variables}
    owners = {name: layer for layer in layers for name in layer.variables}
    left = [name for name in file.tensors if name not in taken and not _is_counter(file, name)]
    for name in left:
        if name in owners:
            _check_layer(owners[name], used, options)
        elif name not in explained and _is_near(file, name, layers, used):
            _check_tensor(file, name, used, options)
    parts = (owners[name].name if name in owners else name for name in left)
    if unused := [part for part in dict.fromkeys(parts) if not conventions.TARGET.search(part)]:
        _log.warning("these are NOT used: %s", ", ".join(unused))


def _check_layer(layer: Layer, used: Sequence[Layer], options: PolicyOptions) -> None:
    if any(_in_one_sequence(layer.name, other.name) for other in used) and not options.assume_mlp:
        raise NeedsFlag(
            f"{layer.name} is in one sequence with the layers that are used, and would be left "
            f"out; name it too, or if the policy does not pass through it, {_VOUCH}"
        )


def _check_tensor(
    file: StateDict, name: str, used: Sequence[Layer], options: PolicyOptions
) -> None:
    for layer in used:
        if name.startswith(f"{layer.name}."):
            raise FileError(
                f"{name} is neither its layer's weight nor its bias, so it is not supported"
            )
    module = _parent(name)
    problem = f"{name} {list(file.tensors[name].shape)} belongs to {_kind(file, module)}"
    if any(_in_one_sequence(module, layer.name) for layer in used):
        raise FileError(f"{problem}, which is not supported")
    if not options.assume_mlp:
        raise NeedsFlag(
            f"{problem}, which is not supported; only if the policy does not use it, {_VOUCH}"
        )


def _kind(file: StateDict, module: str) -> str:
    weight = file.tensors.get(f"{module}.weight")
    if f"{module}.num_batches_tracked" in file.tensors:
        return "a BatchNorm outside an ONNX file"
    if weight and len(weight.shape) == 1:
        return "a LayerNorm, a PReLU or the like"
    return "something other than a dense layer"


def _is_near(file: StateDict, name: str, layers: Collection[Layer], used: Sequence[Layer]) -> bool:
    """Whether the smallest module that holds both this tensor and dense layers holds a used one."""
    is_loose = file.groups[name] not in {file.groups[layer.kernel] for layer in layers}
    if is_loose and not name.endswith((".weight", ".running_mean")):
        return False  # Such as a checkpoint's last loss, or SAC's temperature.
    scope = _parent(name)
    while scope and not any(f"{layer.name}.".startswith(f"{scope}.") for layer in layers):
        scope = _parent(scope)
    return not scope or any(f"{layer.name}.".startswith(f"{scope}.") for layer in used)


def _is_counter(file: StateDict, name: str) -> bool:
    tensor = file.tensors[name]
    return not tensor.shape and tensor.dtype.lower().startswith("i")


def _in_one_sequence(left: str, right: str) -> bool:
    are_numbered = all(name.rpartition(".")[2].isdecimal() for name in (left, right))
    return are_numbered and _parent(left) == _parent(right)


def _parent(name: str) -> str:
    return name.rpartition(".")[0]
