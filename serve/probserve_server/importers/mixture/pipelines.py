"""A mixture behind transformers, in the form that keeps the most of what a mixture can do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy import special

from probserve_server.errors import FileError
from probserve_server.importers.mixture.covariances import gaussian_factor
from probserve_server.importers.mixture.folding import Folding, NotFoldable
from probserve_server.importers.mixture.parts import Dropped, Parts
from probserve_server.importers.mixture.transformers import Trace, Traced
from probserve_server.models.calls import Array
from probserve_server.models.mixture.spec import Ability, TypedColumn
from probserve_server.models.mixture.transform import Step, TransformSpec

# So much mass without a cell moves a log-density by less than scores are promised to agree.
_NEGLIGIBLE = 1e-10
_ROUNDING = 1e-13


class Gaussians(NamedTuple):
    """A mixture over the transformers' outputs."""

    weights: Array
    log_offsets: Array | None
    means: Array
    covariances: Array
    """[components, width, width], or [components, width] for diagonals."""

    def parts(self) -> Parts:
        factor = gaussian_factor(self.means, self.covariances)
        return Parts(self.weights, [factor], log_offsets=self.log_offsets)


def pipeline_parts(
    transformers: Sequence[tuple[str, Any]], width: int, mixture: Gaussians
) -> Parts:
    """`transformers` have their paths, and the first takes `width` columns."""
    trace, features = Trace(width), np.arange(width)
    for path, transformer in transformers:
        features = trace.follow(transformer, path, features)
    if len(features) != (wanted := mixture.means.shape[1]):
        raise FileError(f"the steps give {len(features)} columns, but the mixture has {wanted}")
    steps, used = _needed(trace, features)
    try:
        read = np.concatenate([features, *(step.reads for step in steps)])
        if len(np.unique(read)) < len(read):
            raise NotFoldable(f"{trace.repeater} uses a column more than once")
        parts = _folded(steps, features, mixture)
    except NotFoldable as cause:
        parts = _kept(steps, used, features, mixture, str(cause))
    if len(used) == width:
        return parts
    return replace(parts, dropped=Dropped(width, tuple(used.tolist()), trace.dropper))


def _needed(trace: Trace, features: Array) -> tuple[list[Traced], Array]:
    """The steps without the outputs that never reach the mixture, and the columns that do."""
    is_needed, steps = np.zeros(trace.count, bool), []
    is_needed[features] = True
    for step in reversed(trace.steps):
        if (kept := is_needed[step.writes]).any():
            reads = step.reads if step.type == "project" else step.reads[kept]
            is_needed[reads] = True
            tensor, writes = step.tensor[:, kept], step.writes[kept]
            steps.append(step._replace(tensor=tensor, reads=reads, writes=writes))
    return steps[::-1], np.flatnonzero(is_needed[: trace.width])


def _folded(steps: list[Traced], features: Array, mixture: Gaussians) -> Parts:
    folding = Folding(steps, features)
    means, covariances = folding.gaussians(mixture.means, mixture.covariances)
    weights, offsets = mixture.weights, mixture.log_offsets
    if abs(volume := folding.log_volume()) > _ROUNDING:
        offsets = volume + (np.zeros(len(weights)) if offsets is None else offsets)
    parts = Gaussians(weights, offsets, means, covariances).parts()
    parts = replace(parts, scaling=folding.scaling() if steps else None)
    if not (columns := folding.columns()):
        return parts
    with np.errstate(divide="ignore"):
        shares = special.softmax(np.log(weights) + (0 if offsets is None else offsets))
    mass, name = folding.lost_mass(shares, means, covariances)
    cause = f"{name} has a bounded range, and up to {mass:.2g} of the mixture lies beyond it"
    lacks = {a: cause for a in get_args(Ability) if a != "gaps" and mass > _NEGLIGIBLE}
    types = tuple(TypedColumn(column=c, places=(place,)) for place, c in enumerate(columns))
    return replace(parts, types=types, lacks=lacks)


def _kept(
    steps: list[Traced], used: Array, features: Array, mixture: Gaussians, cause: str
) -> Parts:
    """The steps are run as they are, on complete rows."""
    places = np.concatenate([used, *(step.writes for step in steps)])
    transform = TransformSpec(
        width=len(used),
        steps=tuple(
            Step(type=s.type, reads=places.searchsorted(s.reads).tolist(), outputs=len(s.writes))
            for s in steps
        ),
        features=places.searchsorted(features).tolist(),
    )
    return replace(
        mixture.parts(),
        transform=transform,
        steps=[step.tensor for step in steps],
        lacks=dict.fromkeys(get_args(Ability), cause),
    )
