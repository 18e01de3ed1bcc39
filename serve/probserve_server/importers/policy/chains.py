"""Finding which of a checkpoint's dense layers follow each other."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from probserve_server.errors import FileError

_KERNEL_NAMES = ("kernel", "weights", "w", "W")
_BIAS_NAMES = ("bias", "biases", "b", "B")
_DIRECTION_NAMES = ("v", "V", "direction", "kernel_v", "weight_v")
_GAIN_NAMES = ("g", "G", "gain", "kernel_g", "weight_g")
_MOST_CHAINS = 2000  # Unnumbered layers of one size can be ordered in very many ways.


@dataclass(frozen=True)
class Layer:
    name: str
    kernel: str
    bias: str | None
    gain: str | None
    """Of a weight-normalised layer, whose `kernel` is only a direction."""
    inputs: int
    outputs: int
    separator: str = "/"

    @property
    def variables(self) -> list[str]:
        return [name for name in (self.kernel, self.bias, self.gain) if name]

    @property
    def scope(self) -> str:
        return self.name.rpartition(self.separator)[0]

    @cached_property
    def family(self) -> str:
        """The name without its numbers. Within a family, the numbers give the order."""
        return re.sub(r"_?\d+", "", self.name)

    @cached_property
    def numbers(self) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", self.name)]


Chain = tuple[Layer, ...]


def dense_layers(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Layer]:
    """Every kernel [inputs, outputs], or direction and gain, with any bias beside it."""

    def vector(layer: str, endings: tuple[str, ...], size: int) -> str | None:
        names = (f"{layer}/{ending}" for ending in endings)
        return next((name for name in names if shapes.get(name) in ((size,), (1, size))), None)

    layers = {}
    for variable, shape in shapes.items():
        name, _, last = variable.rpartition("/")
        if name and len(shape) == 2 and all(shape):
            gain = vector(name, _GAIN_NAMES, shape[1]) if last in _DIRECTION_NAMES else None
            if gain or last in _KERNEL_NAMES:
                bias = vector(name, _BIAS_NAMES, shape[1])
                layers[name] = Layer(name, variable, bias, gain, *shape)
    return layers


def named_chain(layers: dict[str, Layer], names: list[str] | None, flag: str) -> Chain:
    for name in names or ():
        if name not in layers:
            raise FileError(
                f"{flag}: there is no layer {name!r}; the layers are {', '.join(layers)}"
            )
    return tuple(layers[name] for name in names or ())


def only_actor(
    layers: dict[str, Layer], critic: Chain, log_std: Layer | str | None
) -> Chain | None:
    """The one chain of the layers that have no other role."""
    free = [layer for layer in layers.values() if layer != log_std and layer not in critic]
    # The actor may have layers of its own, or share the first of the critic's.
    for shared in range(max(1, len(critic))):
        chain = _only_chain([*critic[:shared], *free]) if free else None
        if chain and (not critic or chain[0].inputs == critic[0].inputs):
            return chain
    return None


def whole_chains(layers: Sequence[Layer]) -> list[Chain]:
    """The orders that use every layer."""
    return [chain for chain in _longest_chains(layers) if len(chain) == len(layers)]


def _only_chain(layers: Sequence[Layer]) -> Chain | None:
    """The one order that uses every layer, unless it may be two networks that happen to fit."""
    whole = whole_chains(layers)
    return whole[0] if len(whole) == 1 and not _splits(whole[0]) else None


def candidate_chains(layers: Sequence[Layer]) -> list[Chain]:
    """The chains worth offering: any of all the layers, and those within one scope, if any."""
    found = _longest_chains(layers)
    found += [
        part for chain in found for cut in _splits(chain) for part in (chain[:cut], chain[cut:])
    ]
    tidy = [
        chain for chain in found if len(chain) > 1 and len({layer.scope for layer in chain}) == 1
    ]
    whole = [chain for chain in found if len(chain) == len(layers)]
    return sorted(
        {*(tidy or found), *whole},
        key=lambda chain: (_skips(chain, layers), [x.name for x in chain]),
    )


def describe(chain: Chain) -> str:
    sizes = "-".join(str(size) for size in (chain[0].inputs, *(layer.outputs for layer in chain)))
    return f"{','.join(layer.name for layer in chain)}  ({sizes})"


def _longest_chains(layers: Sequence[Layer]) -> list[Chain]:
    """Chains that no other chain contains."""

    def extend(chain: Chain) -> Iterator[Chain]:
        following = [layer for layer in layers if _may_follow(chain, layer)]
        if not following:
            yield chain
        for layer in following:
            yield from extend((*chain, layer))

    starts = sorted(layers, key=lambda layer: layer.numbers)
    layers = starts
    chains = [
        c
        for first in starts
        for c in itertools.islice(extend((first,)), _MOST_CHAINS // len(starts) + 2)
    ]
    members = [set(chain) for chain in chains]
    return [
        chain
        for chain, own in zip(chains, members, strict=True)
        if not any(own < other for other in members)
    ]


def _may_follow(chain: Chain, layer: Layer) -> bool:
    in_order = all(other.numbers < layer.numbers for other in chain if other.family == layer.family)
    return chain[-1].outputs == layer.inputs and in_order


def _splits(chain: Chain) -> list[int]:
    """Places where a second network, on the same observation, could begin."""
    return [
        cut
        for cut in range(1, len(chain))
        if chain[cut].inputs == chain[0].inputs
        and (chain[-1].outputs == 1 or (cut > 1 and chain[cut].scope != chain[cut - 1].scope))
    ]


def _skips(chain: Chain, layers: Sequence[Layer]) -> int:
    """How many layers were made between its first and its last, and are not in it."""
    first, last = chain[0], chain[-1]
    return sum(
        layer not in chain
        and layer.family == first.family
        and first.numbers < layer.numbers < last.numbers
        for layer in layers
    )
