"""Results as tables and as JSON."""

import os
import platform
import re
from dataclasses import asdict
from pathlib import Path

import onnxruntime
import orjson
import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.comparison import Plan
from benchmarks.environments import REQUIREMENTS
from benchmarks.results import Result
from jitney.bench.report import number


def machine() -> dict[str, str]:
    processor = re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0]
    memory_gib = psutil.virtual_memory().total / 2**30
    versions = [f"Python {platform.python_version()}", f"onnxruntime {onnxruntime.__version__}"]
    return {
        "hardware": f"{processor} ({platform.machine()}), {os.cpu_count()} logical CPUs, {memory_gib:.0f} GiB",
        "software": ", ".join(versions + [packages[0].replace("==", " ") for packages in REQUIREMENTS.values()]),
    }


def print_tables(results: dict[str, Result]) -> None:
    figures = Table("work", "of", "median", "range", "jitney / this", "note", box=box.MARKDOWN)
    targets = Table("work", "measure", "value", "target", "verdict", box=box.MARKDOWN)
    for work, result in results.items():
        ours = result.figures.get("jitney")
        for name, figure in result.figures.items():
            spread = f"{number(min(figure.runs))} to {number(max(figure.runs))}" if len(figure.runs) > 1 else ""
            ratio = number(ours.over(figure)) if ours and ours is not figure else ""
            note = "; ".join(filter(None, [figure.errors, figure.flaw, figure.note]))
            figures.add_row(work, name, f"{number(figure.median)} {figure.unit}", spread, ratio, note)
        for target in result.targets:
            targets.add_row(
                work, target.name, number(target.value), f"{target.relation} {target.bound}", target.verdict
            )
    Console(width=200, highlight=False).print(figures, targets, *peer_wins(results), *machine().values(), sep="\n")


def peer_wins(results: dict[str, Result]) -> list[str]:
    lines = [
        f"{peer} wins {work}: {number(result.figures[peer].median)} {result.figures[peer].unit}"
        f" against jitney's {number(result.figures['jitney'].median)}."
        for work, result in results.items()
        for peer in result.winning_peers
    ]
    return lines or ["No peer that ran beat jitney."]


def to_json(plan: Plan, results: dict[str, Result]) -> bytes:
    works = {
        work: {
            "figures": {name: asdict(figure) | {"median": figure.median} for name, figure in result.figures.items()},
            "targets": [asdict(target) | {"verdict": target.verdict} for target in result.targets],
            "winning_peers": result.winning_peers,
        }
        for work, result in results.items()
    }
    return orjson.dumps({**machine(), "plan": plan, "works": works}, option=orjson.OPT_INDENT_2)
