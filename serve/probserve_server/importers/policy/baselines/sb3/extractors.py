"""Features extractors. The library's own flatten each part, or send it through the Nature CNN."""

from collections.abc import Sequence

import numpy as np

from probserve_server.errors import FileError
from probserve_server.importers.policy.baselines.sb3.saved import SavedPolicy
from probserve_server.importers.policy.baselines.sb3.state_dict import StateDict
from probserve_server.importers.policy.baselines.spaces import changed, describe
from probserve_server.importers.policy.networks import Part, float32
from probserve_server.importers.sources.embedded_code import class_name
from probserve_server.importers.sources.inert import Name, short_name
from probserve_server.models.calls import Array
from probserve_server.models.policy.encoders import specs
from probserve_server.models.policy.encoders.specs import InputSpec

_STOCK = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
# Where a policy keeps the actor's extractor under a second name, or did in old versions.
_ALIAS = "features_extractor"


def read_extractors(
    saved: SavedPolicy, actor: str = _ALIAS, critic: str | None = None
) -> tuple[list[InputSpec], Part]:
    """The observation's parts, and their CNNs. `actor` and `critic` name the two extractors."""
    _require_stock(saved.keywords.get("features_extractor_class"))
    state = saved.state
    alias = state.take_module(_ALIAS)
    actors = state.take_module(actor) or alias
    critics = state.take_module(critic) if critic else {}
    inputs, tensors = _encoders(saved, actors, "actor")
    if not critics or _are_equal(actors, critics):
        return inputs, Part({}, tensors)
    own_inputs, own = _encoders(saved, critics, "critic")
    if own_inputs != inputs:
        raise FileError("a critic whose CNN has other sizes than the actor's is not supported")
    return inputs, Part({"critic_encoder": True}, tensors | own)


def _require_stock(cls: object) -> None:
    is_stock = isinstance(cls, Name) and cls.name.startswith("stable_baselines3.")
    if cls is not None and not (is_stock and short_name(cls) in _STOCK):
        raise FileError(
            f"the features_extractor_class {class_name(cls)} is not supported, since its code is "
            f"not run; {', '.join(_STOCK)} are"
        )


def _are_equal(left: dict[str, Array], right: dict[str, Array]) -> bool:
    return left.keys() == right.keys() and all(np.array_equal(left[n], right[n]) for n in left)


def _encoders(
    saved: SavedPolicy, extractor: dict[str, Array], role: str
) -> tuple[list[InputSpec], dict[str, Array]]:
    state = StateDict({f"{_ALIAS}.{name}": array for name, array in extractor.items()})
    inputs = []
    tensors: dict[str, Array] = {}
    for index, part in enumerate(saved.inputs):
        if isinstance(part, specs.ImageSpec) and not saved.keywords.get("normalize_images", True):
            part = changed(part, scaled=False)
        module = _ALIAS if part.key is None else f"{_ALIAS}.extractors.{part.key}"
        if state.has(f"{module}.cnn"):
            part, cnn = _nature_cnn(state, module, part)
            tensors |= {f"{role}.encoder.{index}.{n}": float32(module, x) for n, x in cnn.items()}
        inputs.append(part)
    state.require_all_taken("the library's features extractors")
    return inputs, tensors


def _nature_cnn(
    state: StateDict, module: str, part: InputSpec
) -> tuple[InputSpec, dict[str, Array]]:
    if not isinstance(part, specs.BoxSpec | specs.ImageSpec) or len(part.shape) != 3:
        raise FileError(f"a CNN on {describe(part)}, which is no image, is not supported")
    filters = [state.take(f"{module}.cnn.{2 * i}.weight") for i in range(len(specs.CONVOLUTIONS))]
    linear = state.dense(f"{module}.linear.0")
    shape = _channels_first(part, filters[0].shape[1])
    part = changed(part, shape=shape, cnn=linear.outputs)
    height, width = (specs.convolved_sides(side)[-1] for side in shape[1:])
    if [x.shape for x in filters] != _filter_shapes(shape) or (
        linear.inputs != len(filters[-1]) * height * width
    ):
        raise FileError(f"{module} is not the Nature CNN, and no other CNN is supported")
    # PyTorch flattens channels first, and the server, which convolves channels last, does not.
    rows = linear.kernel.reshape(-1, height, width, linear.outputs).transpose(1, 2, 0, 3)
    tensors = {"linear.kernel": rows.reshape(linear.kernel.shape), "linear.bias": linear.bias}
    for index, kernel in enumerate(filters):
        tensors[f"conv.{index}.kernel"] = kernel.transpose(2, 3, 1, 0)
        tensors[f"conv.{index}.bias"] = state.take(f"{module}.cnn.{2 * index}.bias")
    return part, tensors


def _channels_first(part: specs.BoxSpec | specs.ImageSpec, channels: int) -> tuple[int, ...]:
    """The stored space is what the CNN took, unless it is the environment's untransposed image."""
    first, second, third = part.shape
    is_untransposed = isinstance(part, specs.ImageSpec) and first != channels == third
    return (third, first, second) if is_untransposed else part.shape


def _filter_shapes(shape: Sequence[int]) -> list[tuple[int, ...]]:
    widths = [shape[0], *(count for count, _, _ in specs.CONVOLUTIONS)]
    return [(n, widths[i], side, side) for i, (n, side, _) in enumerate(specs.CONVOLUTIONS)]
