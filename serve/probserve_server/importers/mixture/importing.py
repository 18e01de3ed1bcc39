"""Mixtures: scikit-learn's, an `.npz` of Gaussians, or aakhundov/tf-example-models' as JSON."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from probserve_server.bundle import manifest
from probserve_server.bundle.manifest import Provenance, source_name
from probserve_server.bundle.writing import Draft
from probserve_server.errors import FileError
from probserve_server.importers.mixture.covariances import gaussian_factor
from probserve_server.importers.mixture.parts import Factor, Parts
from probserve_server.importers.mixture.sklearn import estimator_parts
from probserve_server.importers.sources.faults import reading
from probserve_server.importers.sources.formats import MIXTURES, Format, Source, identify
from probserve_server.importers.sources.pickles import read_pickle
from probserve_server.importers.sources.skops import read_skops
from probserve_server.models.calls import Array
from probserve_server.models.mixture import parameters
from probserve_server.models.mixture.spec import GIVE_CELLS, CategoricalSpec, MixtureSpec
from probserve_server.readers.arrays import finite_numbers, read_npz
from probserve_server.readers.text import read_json

NPZ_ARRAYS = ("weights", "means", "covariances")


def import_mixture(
    path: Path, columns: list[str] | None = None, labels: dict[str, list[str]] | None = None
) -> Draft:
    source = identify(path)
    if source.format not in MIXTURES:
        raise FileError(
            f"{source.path} is no mixture, but has the format {source.format}; "
            "try `probserve import policy`, or `probserve inspect`"
        )
    origin = Provenance(source=source_name(source.path), format=source.format.value)
    return mixture_draft(lambda: _read(source), source.path, origin, columns, labels)


def mixture_draft(
    read: Callable[[], Parts],
    where: Path | str,
    origin: Provenance,
    columns: list[str] | None,
    labels: dict[str, list[str]] | None,
) -> Draft:
    """`where` names the source in messages."""
    with reading(where, "a mixture"):
        found = read()
        parameters.probabilities("the mixture weights", found.weights)
    names = found.columns if columns is None else columns
    fields = {
        "components": len(found.weights),
        "factors": [spec for spec, _ in found.factors],
        "columns": names,
        "labels": labels or None,
        "log_offsets": found.log_offsets is not None or None,
        "scaled": found.scaling is not None or None,
        "types": found.types,
        "transform": found.transform,
        "lacks": found.lacks or None,
    }
    spec = manifest.parse(MixtureSpec, fields | _selected(found, names, where), str(where))
    return Draft("mixture", spec, origin, found.tensors(), format=spec.format)


def _selected(found: Parts, names: list[str] | None, where: Path | str) -> dict[str, Any]:
    """The fields that differ if a pipeline drops columns."""
    if found.dropped is None:
        return {}
    width, used, step = found.dropped
    selection = {"width": width, "used": used}
    if names is None:
        cause = f"{step} drops a column, and the others have no names (--columns gives them some)"
        lacks = dict.fromkeys(GIVE_CELLS, cause) | (found.lacks or {})
        return {"selection": selection, "lacks": lacks}
    if len(names) != width:
        raise FileError(f"{where}: got {len(names)} column names for {width} columns")
    others = [names[place] for place in sorted(set(range(width)) - set(used))]
    return {"selection": selection, "columns": [names[place] for place in used], "left_out": others}


def _read(source: Source) -> Parts:
    if source.format is Format.SKLEARN_PICKLE:
        return estimator_parts(read_pickle(source.path))
    if source.format is Format.SKOPS:
        return estimator_parts(read_skops(source.path))
    if source.format is Format.JSON:
        return Parts(*_from_result(read_json(source.path)))
    arrays = read_npz(source.path, *NPZ_ARRAYS, "columns")
    return Parts(*_from_npz(arrays), arrays["columns"].tolist() if "columns" in arrays else None)


def _from_npz(arrays: dict[str, Array]) -> tuple[Array, list[Factor]]:
    if absent := [name for name in NPZ_ARRAYS if name not in arrays]:
        raise FileError(f"there is no array {absent[0]!r}; expected {', '.join(NPZ_ARRAYS)}")
    weights, means, covariances = (finite_numbers(name, arrays[name]) for name in NPZ_ARRAYS)
    if means.ndim == 1 and means.shape == weights.shape:
        means = means[:, None]
    if weights.ndim != 1 or means.ndim != 2 or len(means) != len(weights):
        raise FileError(
            f"weights is {list(weights.shape)} and means is {list(means.shape)}; "
            "expected [components] and [components, columns]"
        )
    return weights, [gaussian_factor(means, _per_component(covariances, *means.shape))]


def _per_component(covariances: Array, count: int, width: int) -> Array:
    """Any of scikit-learn's four layouts, as matrices or diagonals for each component."""
    shape = covariances.shape
    if shape == (width, width):
        could_be_tied = count != width or np.allclose(covariances, covariances.T, rtol=1e-5, atol=0)
        if count != width or (could_be_tied and covariances.min() <= 0):
            return np.tile(covariances, (count, 1, 1))
        if could_be_tied and width > 1:
            raise FileError(
                f"covariances is {list(shape)}, which could be one shared matrix or each "
                f"component's variances; save it as [{count}, {width}, {width}]"
            )
    if shape in ((count, width, width), (count, width)):
        return covariances
    if shape == (count,):
        return np.repeat(covariances[:, None], width, axis=1)
    raise FileError(
        f"covariances is {list(shape)}; expected [{count}, {width}, {width}] (full), "
        f"[{count}, {width}] (diagonal), [{count}] (isotropic) or [{width}, {width}] (shared)"
    )


def _from_result(result: Any) -> tuple[Array, list[Factor]]:
    if not (isinstance(result, list) and len(result) == 3 and isinstance(result[2], list)):
        raise FileError("expected the list [mean log-likelihood, weights, components]")
    weights = finite_numbers("the weights", result[1])
    if weights.shape != (len(result[2]),):
        raise FileError(f"there are {weights.size} weights for {len(result[2])} components")
    components = [_leaves(component, index) for index, component in enumerate(result[2])]
    layouts = [[[array.shape for array in leaf] for leaf in leaves] for leaves in components]
    for index, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise FileError(
                f"component {index} has the shapes {layout}, but component 0 has {layouts[0]}"
            )
    return weights, [_factor(leaves) for leaves in zip(*components, strict=True)]


def _leaves(component: Any, index: int, depth: int = 0) -> list[list[Array]]:
    """A component's factors, with products flattened. Each is [mean, matrix], or some vectors."""
    is_nested = isinstance(component, list) and component and isinstance(component[0], list)
    if not is_nested or not component[0] or depth > 16:
        raise FileError(
            f"component {index} is not [mean, covariance], probability vectors, or a list of those"
        )
    if isinstance(component[0][0], list):
        return [leaf for factor in component for leaf in _leaves(factor, index, depth + 1)]
    arrays = [finite_numbers(f"component {index}", part) for part in component]
    shapes, width = [array.shape for array in arrays], len(arrays[0])
    if shapes != [(width,), (width, width)] and any(array.ndim != 1 for array in arrays):
        raise FileError(
            f"component {index} has the shapes {shapes}; "
            f"a mean of {width} needs a {width} x {width} covariance"
        )
    return [arrays]


def _factor(leaves: tuple[list[Array], ...]) -> Factor:
    """One factor, from its arrays in each component."""
    parts = [np.array(part) for part in zip(*leaves, strict=True)]
    if parts[-1].ndim == 3:
        return gaussian_factor(*parts)
    spec = CategoricalSpec(categories=tuple(part.shape[1] for part in parts))
    flat = np.concatenate(parts, axis=1)
    parameters.category_table(flat, spec.categories)
    return spec, {"probabilities": flat}
