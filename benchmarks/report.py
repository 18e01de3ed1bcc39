"""Ratios against targets, as a Markdown table."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass


def spread(values: Sequence[float]) -> str:
    """The median, with the lowest and the highest."""
    low, middle, high = (_short(v) for v in (min(values), statistics.median(values), max(values)))
    return middle if len(values) == 1 else f"{middle} ({low}-{high})"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Row:
    """One figure for probserve and one to compare it with, from each round."""

    work: str
    unit: str
    ours: Sequence[float]
    other_name: str
    other: Sequence[float]
    at_least: float | None = None
    at_most: float | None = None

    def cells(self) -> list[str]:
        ratios = [a / b for a, b in zip(self.ours, self.other, strict=True)]
        ratio, target = statistics.median(ratios), ""
        if self.at_least is not None:
            target = f"≥ {self.at_least:g}: {'met' if ratio >= self.at_least else '**missed**'}"
        if self.at_most is not None:
            target = f"≤ {self.at_most:g}: {'met' if ratio <= self.at_most else '**missed**'}"
        ours, other = (_short(statistics.median(values)) for values in (self.ours, self.other))
        return [
            self.work,
            f"{ours} {self.unit}",
            f"{other} ({self.other_name})",
            spread(ratios),
            target,
        ]


def table(rows: Sequence[Row]) -> str:
    header = ["Work", "probserve", "Compared with", "Ratio (range)", "Target"]
    lines = [header, ["---"] * len(header), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
