"""The layers without weights that a Keras file of weights alone names, without their settings."""

import logging
import re
from collections.abc import Iterable, Mapping
from posixpath import basename, dirname

from probserve_server.errors import FileError
from probserve_server.importers.policy.options import PolicyOptions
from probserve_server.importers.sources.hdf5 import Hdf5File

_log = logging.getLogger(__name__)

_HARMLESS = re.compile(
    r"input(_layer)?|flatten|identity|\w*dropout|gaussian_noise|activity_regularization"
    r"|softmax|activation|top_level_model_weights"
)
_ACTIVATIONS = {
    "re_lu": ("relu", "relu6", "leaky_relu"),
    "leaky_re_lu": ("leaky_relu",),
    "elu": ("elu",),
}
_ARITHMETIC = ("rescaling", "normalization", "unit_normalization", "lambda", "add", "multiply")


def find_kinds(file: Hdf5File, empty_groups: Iterable[str]) -> dict[str, str]:
    """Each layer's class as Keras spells it in names, or else its name. Models are left out."""
    kinds = {}
    for group in empty_groups:
        path = group.removesuffix("/vars")
        is_filed_by_class = basename(dirname(path)) == "layers"
        name = basename(path) if is_filed_by_class else file.groups[group].get("name")
        kind = re.sub(r"_\d+$", "", name or basename(path))
        holds_weights = any(array.startswith(f"{path}/") for array in file.arrays)
        if not (holds_weights or _HARMLESS.fullmatch(kind)):
            kinds[path.strip("/")] = kind
    return kinds


def check_none_is_lost(kinds: Mapping[str, str], options: PolicyOptions) -> None:
    """With `--layers`, the user has said what the policy is, and the rest may be another part."""
    for name, kind in kinds.items():
        if not kind or options.activation in _ACTIVATIONS.get(kind, ()):
            continue
        if kind == "dense" and not options.layers:
            raise FileError(f"the layer {name} has no weights: it was never built, or is damaged")
        if not options.layers and (kind in _ACTIVATIONS or kind in _ARITHMETIC):
            raise FileError(
                f"the layer {name} ({kind}) would be left out; import the model's .keras file, "
                "or if the policy does not use it, name the policy's layers with --layers"
            )
        _log.warning("the layer %s (%s) has no weights, and is NOT applied", name, kind)
