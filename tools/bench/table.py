"""A measure's figures from one run, and the table's line for several runs."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

HEADER = "| Measure | Sandglass | Peer | Ratio (lowest–highest) |\n|---|---|---|---|"


@dataclass
class Row:
    label: str
    ours: float
    unit: str
    peer_name: str = ""
    peer: float = 0
    # Where each turn is compared with its neighbours, the median of those ratios.
    paired_ratio: float | None = None

    def ratio(self) -> float:
        return self.paired_ratio or self.ours / self.peer


def figure(value: float) -> str:
    if value >= 100 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def summarize(runs: Sequence[Row]) -> str:
    """Medians over the runs. The spread is that of the ratio or, with no peer, of our figure."""
    first = runs[0]
    unit = first.unit if first.unit[:1] in ("", "%", "/") else f" {first.unit}"
    figures = [row.ours for row in runs]
    ours = figure(statistics.median(figures)) + unit
    if not first.peer_name:
        return f"| {first.label} | {ours} ({figure(min(figures))}–{figure(max(figures))}) | | |"
    peer = figure(statistics.median(row.peer for row in runs)) + unit
    ratios = [row.ratio() for row in runs]
    digits = 3 if first.paired_ratio or min(ratios) < 0.1 else 2
    median, low, high = (f"{ratio:.{digits}f}"
                         for ratio in (statistics.median(ratios), min(ratios), max(ratios)))
    return f"| {first.label} | {ours} | {first.peer_name}: {peer} | {median}× ({low}–{high}) |"
