"""`fit_mixture`: several runs of EM for each number of components, and the best of them."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from probserve_server.bundle import writing
from probserve_server.bundle.manifest import Provenance
from probserve_server.bundle.writing import Draft
from probserve_server.errors import InvalidInput
from probserve_server.fit.mixture.dataset import Dataset, read_dataset
from probserve_server.fit.mixture.em import Em, Run, Step
from probserve_server.fit.mixture.options import parse_options
from probserve_server.fit.replicas import Replicas
from probserve_server.models.mixture.spec import MixtureSpec
from probserve_server.readers.options import ReadOptions

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fit:
    data: Dataset = field(repr=False)
    runs: dict[int, list[Run]] = field(repr=False)
    """For each number of components, every restart, with the best first."""
    best: Run
    em: Em = field(repr=False)

    def draft(self, source: str = "") -> Draft:
        data = self.data
        spec = MixtureSpec(
            components=self.best.components,
            factors=data.factors,
            columns=data.columns,
            labels=data.labels or None,
        )
        origin = Provenance(source=source, format="fit", step=len(self.best.trace))
        return Draft("mixture", spec, origin, self.best.parameters)

    def save(self, model_folder: str | PathLike[str]) -> Path:
        """Writes the best run as the next version under `DIR/NAME`, and returns its folder."""
        return writing.publish(self.draft(), Path(model_folder))


def fit_mixture(
    data: Any,
    components: int | Iterable[int],
    *,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    start: Mapping[str, Any] | None = None,
    on_step: Callable[[Step], object] = lambda step: None,
    replicas: Replicas | None = None,
    **options: Any,
) -> Fit:
    """Fits a mixture by EM. Among several numbers of `components`, BIC chooses.

    Args:
        data: A file's path, a data frame, a mapping of columns, an array [rows, columns], or a
            `Dataset`, which can have any product of factors.
        columns, ignore, categorical: As the flags of `probserve fit mixture`.
        start: Parameters to make one run from, named as a bundle's tensors are.
        on_step: Called after every step of every run.
        replicas: Where to run. The default follows `TF_CONFIG`, or else takes every GPU.
        options: The fields of `FitOptions`, and those of `ReadOptions`, such as `header`.
    """
    reading = {f.name: options.pop(f.name) for f in fields(ReadOptions) if f.name in options}
    settings = parse_options(options)
    if not isinstance(data, Dataset):
        data = read_dataset(data, settings, columns, ignore, categorical, **reading)
    sizes = _sizes(components, len(data.cells))
    replicas = replicas or Replicas()
    replicas.agree("their data or settings", data.cells, data.factors, sizes, settings)
    em = Em(data, settings, replicas)
    runs = {}
    for size in sizes:
        starts = (
            (em.start(size, restart) for restart in range(settings.restarts))
            if start is None
            else [em.check_start(start, size)]
        )
        found = [
            em.run(parameters, restart, on_step) for restart, parameters in enumerate(starts, 1)
        ]
        runs[size] = sorted(found, key=_rank)
    best = min((found[0] for found in runs.values()), key=_rank)
    _warn_about(best, sizes)
    return Fit(data, runs, best, em)


def _sizes(components: int | Iterable[int], rows: int) -> list[int]:
    sizes = list(components) if isinstance(components, Iterable) else [components]
    if not sizes or not all(isinstance(size, Integral) and 1 <= size <= rows for size in sizes):
        raise InvalidInput(
            f"components: got {components}; expected from 1 to {rows:,}, the number of rows"
        )
    return sorted(set(map(int, sizes)))


def _rank(run: Run) -> tuple[bool, float]:
    """A collapsed component can make the likelihood as high as the floor allows, so it loses."""
    return bool(run.collapsed), run.bic


def _warn_about(best: Run, sizes: list[int]) -> None:
    if best.collapsed:
        _log.warning(
            "component %s collapsed, as some did in every run, and is held up by --floor; "
            "try fewer components, a --prior, or --categorical for columns with few values",
            ", ".join(map(str, best.collapsed)),
        )
    elif best.floored:
        _log.warning(
            "--floor holds up every component: a column is constant or follows from others, "
            "or the clusters are so narrow that they need a lower floor"
        )
    if not best.converged:
        _log.warning("the fit was still gaining after %d steps (--max-steps)", len(best.trace))
    if len(sizes) > 1 and best.components == sizes[-1]:
        _log.warning("BIC chose the most components offered, so more may fit better")
