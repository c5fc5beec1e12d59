"""One panel of bars for each work that compares like with like."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.results import PEERS, Result
from jitney.bench.report import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = 3
OURS, THEIRS, BARE = "#1f6fb2", "#8c8c8c", "#cfcfcf"


def draw(results: dict[str, Result], path: Path) -> None:
    from matplotlib.figure import Figure  # optional, and slow to import

    panels = {work: result for work, result in results.items() if len({f.unit for f in result.figures.values()}) == 1}
    columns = max(1, min(COLUMNS, len(panels)))
    rows = max(1, math.ceil(len(panels) / columns))
    figure = Figure(figsize=(3.7 * columns, 1.8 * rows + 0.3), layout="constrained")
    for position, (work, result) in enumerate(panels.items(), 1):
        draw_panel(figure.add_subplot(rows, columns, position), work, result)
    figure.supxlabel("Bars are medians; lines span the runs.", fontsize=8)
    figure.savefig(path, dpi=130)


def color_of(name: str) -> str:
    if name.partition(",")[0] in (*PEERS, "baseline"):
        return THEIRS
    return BARE if name == "bare" else OURS


def draw_panel(axes: "Axes", work: str, result: Result) -> None:
    longest = max((run for each in result.figures.values() for run in each.runs if math.isfinite(run)), default=0) or 1
    for name, figure in result.figures.items():
        if math.isfinite(figure.median):
            end, label = min(max(figure.runs), longest), number(figure.median)
            axes.barh(name, figure.median, color=color_of(name))
            axes.hlines(name, min(figure.runs), end, color="black", linewidth=0.8)
        else:
            end, label = 0, "does not keep up"
            axes.barh(name, 0)
        if figure.errors or figure.flaw:
            label += " (void)"
        axes.annotate(label, (end, name), xytext=(4, 0), textcoords="offset points", va="center", fontsize=8)
    unit = next(iter(result.figures.values())).unit
    axes.set_title(f"{work}\n{unit}, {'more' if unit.endswith('/s') else 'less'} is better", fontsize=9, loc="left")
    axes.set(xlim=(0, 1.35 * longest), xticks=[])
    axes.tick_params(labelsize=8, length=0)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
