"""Folding invertible steps into a mixture, so that it describes the caller's own columns."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from probserve_server.importers.mixture.transformers import Traced
from probserve_server.models.calls import Array
from probserve_server.models.mixture.columns.power import Link, Power
from probserve_server.models.mixture.columns.real import Real
from probserve_server.models.mixture.maps import MAPS, POWERS, Map

# Rounding moves a log-density by about 1e-16 times the condition number of the correlations.
_WORST_CONDITION = 1e6


class NotFoldable(Exception):
    """The message says which step is the cause, and how."""


class Folding:
    """The steps, undone from the last. Its arrays are in the order of the mixture's features.

    Each column's part is shift + scale x (mixing @ features). The part is the cell itself, or what
    the column's chain makes of it, up to its last power transform.
    """

    def __init__(self, steps: Sequence[Traced], features: Array) -> None:
        """Every value must be read exactly once, by a step or as a feature."""
        width = len(features)
        self._shift, self._scale = np.zeros(width), np.ones(width)
        # What rounding takes from a large shift. It goes into the means.
        self._rest = np.zeros(width)
        self._mixing: Array | None = None
        self._mixer = ""
        self._chains: dict[int, list[Link]] = {}
        self._powers: dict[int, str] = {}
        slots = dict(zip(features.tolist(), range(width), strict=True))
        for step in reversed(steps):
            _require_invertible(step)
            own = [slots.pop(place) for place in step.writes.tolist()]
            slots.update(zip(step.reads.tolist(), own, strict=True))
            (self._undo_projection if step.type == "project" else self._undo_map)(step, own)
        self._order = np.array([slot for _, slot in sorted(slots.items())])

    def scaling(self) -> tuple[Array, Array]:
        """Each column's shift and scale."""
        return self._shift[self._order], np.abs(self._scale[self._order])

    def columns(self) -> list[Power | Real] | None:
        """None if they are all real."""
        chains = [self._chains.get(slot) for slot in self._order.tolist()]
        return [Power(chain=tuple(c)) if c else Real() for c in chains] if self._chains else None

    def log_volume(self) -> float:
        """By how much the features' log-density exceeds that of the scaled parts."""
        return 0.0 if self._mixing is None else float(np.linalg.slogdet(self._mixing)[1])

    def gaussians(self, means: Array, covariances: Array) -> tuple[Array, Array]:
        """From the features to the scaled parts. Diagonal covariances are [components, width]."""
        order, signs = self._order, np.sign(self._scale[self._order])
        rest = (self._rest / np.abs(self._scale))[order]
        if self._mixing is None:
            if covariances.ndim == 3:
                covariances = covariances[:, order[:, None], order] * np.outer(signs, signs)
            else:
                covariances = covariances[:, order]
            return means[:, order] * signs + rest, covariances
        mixing = self._mixing[order] * signs[:, None]
        left = mixing @ covariances if covariances.ndim == 3 else mixing * covariances[:, None]
        covariances = left @ mixing.T
        deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        values = np.linalg.eigvalsh(covariances / deviations[:, None] / deviations[..., None])
        if not (values[:, 0] * _WORST_CONDITION > values[:, -1]).all():
            raise NotFoldable(f"{self._mixer} mixes columns that are too nearly collinear to undo")
        return means @ mixing.T + rest, covariances

    def lost_mass(self, shares: Array, means: Array, covariances: Array) -> tuple[float, str]:
        """A bound on the mass beyond the chains' ranges, and the transformer that loses most.

        The Gaussians are those of the scaled parts.
        """
        variances = covariances if covariances.ndim == 2 else np.diagonal(covariances, 0, 1, 2)
        (shift, scale), losses = self.scaling(), [(0.0, "")]
        for index, column in enumerate(self.columns() or ()):
            if isinstance(column, Power):
                limits = (column.limits()[:, None] - shift[index]) / scale[index]
                low, high = (limits - means[:, index]) / np.sqrt(variances[:, index])
                mass = float(shares @ (special.ndtr(low) + special.ndtr(-high)))
                losses.append((mass, self._powers[self._order[index]]))
        return min(1.0, sum(mass for mass, _ in losses)), max(losses)[1]

    def _undo_map(self, step: Traced, slots: list[int]) -> None:
        assert step.type != "clip" and step.type != "project"
        for slot, parameters in zip(slots, step.tensor.T.tolist(), strict=True):
            if step.type in POWERS:
                self._powers.setdefault(slot, step.name)
            if slot in self._powers:
                link = Link(type=step.type, parameters=parameters)
                self._chains.setdefault(slot, []).insert(0, link)
            else:
                self._undo_affine(MAPS[step.type], slot, *parameters)

    def _undo_affine(self, line: Map, slot: int, offset: float, factor: float) -> None:
        shift = line.inverse(self._shift[slot], offset, factor)
        lost = self._shift[slot] - line.forward(shift, offset, factor)
        self._shift[slot] = shift
        self._rest[slot] = line.inverse(self._rest[slot] + lost, 0, factor)
        self._scale[slot] = line.inverse(self._scale[slot], 0, factor)

    def _undo_projection(self, step: Traced, slots: list[int]) -> None:
        if powers := [self._powers[slot] for slot in slots if slot in self._powers]:
            raise NotFoldable(f"{powers[0]} comes after {step.name}, which mixes columns")
        if self._mixing is None:
            self._mixing = np.eye(len(self._scale))
        self._mixer, axes = step.name, step.tensor[1:].T
        rows = np.linalg.solve(axes, self._scale[slots, None] * self._mixing[slots])
        self._shift[slots] = np.linalg.solve(axes, self._shift[slots] + step.tensor[0])
        self._rest[slots] = np.linalg.solve(axes, self._rest[slots])
        self._scale[slots] = np.linalg.norm(rows, axis=1)
        self._mixing[slots] = rows / self._scale[slots, None]


def _require_invertible(step: Traced) -> None:
    kept, width = len(step.writes), len(step.reads)
    if kept != width:
        raise NotFoldable(f"{step.name} gives the mixture {kept} of {width} components")
    if step.type == "clip":
        raise NotFoldable(f"{step.name} clips its columns")
    if step.type == "stretch" and not step.tensor[1].all():
        raise NotFoldable(f"{step.name} multiplies a column by 0")
