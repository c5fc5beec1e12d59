"""Shows what loading decided, as a table and as JSON."""

import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jitney.settings import Settings
from jitney_runtime.core.description import Description
from jitney_runtime.core.errors import shorten
from jitney_runtime.core.repository import Entry, Repository
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.table import Table as ModelTable

PIPED_WIDTH = 240
# Laying a table out takes a millisecond or more for each model, while callers wait. Past this many, each gets a line.
MOST_IN_A_TABLE = 20


def print_table(headings: Iterable[str], rows: Iterable[Iterable[list[str]]]) -> None:
    """Each cell is a list of lines. They hold names from model files, so they are never read as markup."""
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SQUARE, show_lines=True)
    for row in rows:
        table.add_row(*(Text("\n".join(map(_printable, lines))) for lines in row))
    Console(width=None if sys.stdout.isatty() else PIPED_WIDTH).print(table)


def print_models(entries: Iterable[Entry]) -> None:
    print_table(("model", "device", "signature", "batching"), map(_row, entries))


def announce(repository: Repository, settings: Settings, url: str) -> None:
    entries, ready = repository.entries, len(repository.engines)
    if len(entries) > MOST_IN_A_TABLE:
        for entry in entries:
            print(" | ".join(_printable("; ".join(lines)) for lines in _row(entry)))
    elif entries:
        print_models(entries)
    if ready or settings.models_may_come:
        print(f"Serving {ready} of {len(entries)} at {url} (the API is at {url}/docs)")
    sys.stdout.flush()


def as_json(entry: Entry, path: str) -> dict[str, Any]:
    described = {"name": entry.name, "version": entry.version, "path": path}
    if entry.engine is None:
        return described | {"error": entry.failure}
    description = entry.engine.description
    layout, task = description.layout, description.task
    return described | {
        "device": description.device,
        "threads": description.threads,
        "runner": description.runner,
        "tf32": description.tf32,
        "precision": asdict(description.precision) if description.precision else None,
        "gpu": asdict(description.gpu) if description.gpu else None,
        "steps": description.steps,
        "inputs": [
            _tensor(spec, layout.input_axes if layout else {}) for spec in description.signature.inputs.values()
        ],
        "outputs": [
            _tensor(spec, layout.output_axes if layout else {}) for spec in description.signature.outputs.values()
        ],
        "labels": description.labels,
        "table": _table(description.table) if description.table and description.table.is_stated else None,
        "batching": {
            "verdict": description.verdict,
            "reason": description.reason,
            "max_rows": description.limits.max_rows,
            "tolerance": description.tolerance,
            "padding": description.padding,
            "check_seconds": round(description.check_seconds, 3),
        },
        "task": task and {"name": task.name, "details": task.details},
        "handler": asdict(description.handler) if description.handler else None,
        "unknown_fields": description.unknown_fields,
        "notes": description.notes,
    }


def _tensor(spec: TensorSpec, batch_axes: dict[str, int | None]) -> dict[str, Any]:
    described = {"name": spec.name, "datatype": spec.datatype.name, "shape": spec.shape, "optional": spec.optional}
    return described | {"batch_axis": batch_axes.get(spec.name)}


def _table(table: ModelTable) -> dict[str, Any]:
    columns = [
        {"name": each.name, "datatype": each.datatype.name, "input": each.input, "index": each.index}
        | {"takes_null": each.missing is not None, "categories": each.categories}
        for each in table.columns
    ]
    return {"columns": columns, "ignored": table.ignored, "named": table.named}


def _table_lines(table: ModelTable) -> list[str]:
    names = table.names
    with_gaps = [name for name in names if all(each.missing is not None for each in table.by_name[name])]
    lines = [f"columns {shorten(', '.join(names), 200)}" if table.named else f"{len(names)} columns, by position"]
    if with_gaps:
        lines.append(f"null in {'any' if with_gaps == names else shorten(', '.join(with_gaps), 200)}")
    if table.ignored:
        lines.append(f"ignores {shorten(', '.join(table.ignored), 200)}")
    return lines


def _row(entry: Entry) -> list[list[str]]:
    name = [entry.name, f"version {entry.version}"]
    if entry.engine is None:
        return [name, ["unavailable"], [], [str(entry.failure)]]
    description = entry.engine.description
    signature = [f"in  {spec}" for spec in description.signature.inputs.values()]
    signature += [f"out {spec}" for spec in description.signature.outputs.values()]
    if description.table and description.table.is_stated:
        signature += ["", *_table_lines(description.table)]
    if description.handler:
        signature += ["", str(description.handler)] if signature else [str(description.handler)]
    if task := description.task:
        signature += ["", f"task {task.name}", *task.details]
    signature += [
        f"unknown in {file}, so not applied: {shorten(', '.join(names), 400)}"
        for file, names in description.unknown_fields.items()
    ]
    precision = [str(description.precision)] if description.precision else []
    return [name, _device(description), signature, [*_batching(description), *precision, *description.notes]]


def _device(description: Description) -> list[str]:
    lines = [description.device]
    if description.steps:
        return lines
    lines += [
        "1 thread" if description.threads == 1 else f"{description.threads} threads",
        f"{description.runner} runner",
    ]
    if description.tf32:
        lines.append("TF32")
    return lines + description.gpu.lines if description.gpu else lines


def _batching(description: Description) -> list[str]:
    lines = [f"{description.verdict}: {description.reason}"]
    if description.steps:
        return [*lines, *description.steps]
    if layout := description.layout:
        size = "short batches are filled to" if layout.fixed_rows else "up to"
        lines.append(f"{size} {layout.fixed_rows or description.limits.max_rows} rows")
        elsewhere = [
            f"{name} on axis {axis}" for name, axis in (layout.input_axes | layout.output_axes).items() if axis
        ]
        if elsewhere:
            lines.append(f"rows of {', '.join(elsewhere)}")
        if layout.shared_inputs:
            lines.append(f"among requests with equal {', '.join(layout.shared_inputs)}")
    if description.padding:
        lines.append(description.padding)
    if description.sequence:
        lines.append(f"keeps {', '.join(description.sequence.inputs)} for each sequence_id")
    return lines


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
