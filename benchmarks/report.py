"""Results as Markdown tables."""

import os
import platform
import re
import time
from pathlib import Path

import onnxruntime
import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.comparison import Plan
from benchmarks.environments import REQUIREMENTS
from benchmarks.results import Result
from jitney.bench.report import number


def conditions(plan: Plan, seconds_taken: float) -> dict[str, str]:
    processor = re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0]
    memory_gib = psutil.virtual_memory().total / 2**30
    versions = [f"Python {platform.python_version()}", f"onnxruntime {onnxruntime.__version__}"]
    return {
        "hardware": f"{processor} ({platform.machine()}), {os.cpu_count()} logical CPUs, {memory_gib:.0f} GiB",
        "software": ", ".join(versions + [packages[0].replace("==", " ") for packages in REQUIREMENTS.values()]),
        "flags": f"--seconds {plan.seconds} --rounds {plan.rounds} --overload-seconds {plan.overload_seconds}",
        "ended": time.strftime("%Y-%m-%d %H:%M %Z"),
        "took": f"{seconds_taken:.0f} s",
    }


def print_work(work: str, result: Result) -> None:
    _print(f"{work} took {result.conditions['took']}", *_tables({work: result}))


def print_summary(results: dict[str, Result]) -> None:
    # More than one line of a kind shows that the file mixes runs which cannot be compared.
    kinds = ("hardware", "software", "flags")
    setting = dict.fromkeys(result.conditions[kind] for kind in kinds for result in results.values())
    _print(*(_tables(results) if len(results) > 1 else []), *_peer_wins(results), *setting)


def _tables(results: dict[str, Result]) -> list[Table]:
    figures = Table("work", "of", "median", "range", "jitney / this", "note", box=box.MARKDOWN)
    targets = Table("work", "measure", "value", "target", "verdict", box=box.MARKDOWN)
    for work, result in results.items():
        ours = result.figures.get("jitney")
        for name, figure in result.figures.items():
            spread = f"{number(min(figure.runs))} to {number(max(figure.runs))}" if len(figure.runs) > 1 else ""
            ratio = number(ours.over(figure)) if ours and ours is not figure else ""
            note = "; ".join(filter(None, [figure.errors, figure.flaw, figure.note]))
            figures.add_row(work, name, f"{number(figure.median)} {figure.unit}", spread, ratio, note)
        for each in result.targets:
            # Three digits would not show on which side of such a bound a cosine is.
            value = f"{each.value:.4f}" if 0.99 <= each.bound < 1 else number(each.value)
            targets.add_row(work, each.name, value, f"{each.relation} {each.bound}", each.verdict)
    return [table for table in (figures, targets) if table.row_count]


def _peer_wins(results: dict[str, Result]) -> list[str]:
    lines = [
        f"{peer} wins {work}: {number(result.figures[peer].median)} {result.figures[peer].unit}"
        f" against jitney's {number(result.figures['jitney'].median)}."
        for work, result in results.items()
        for peer in result.winning_peers
    ]
    return lines or ["No peer that ran beside jitney beat it."]


def _print(*parts: str | Table) -> None:
    console = Console(width=240, highlight=False, markup=False)
    for part in parts:
        console.print(part)
