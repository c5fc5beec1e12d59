"""Shows what loading decided, as a table and as JSON."""

import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.description import Report
from jitney_runtime.core.repository import Entry
from jitney_runtime.core.signature import TensorSpec

PIPED_WIDTH = 240


def print_table(headings: Iterable[str], rows: Iterable[Iterable[list[str]]]) -> None:
    """Each cell is a list of lines. They hold names from model files, so they are never read as markup."""
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SQUARE, show_lines=True)
    for row in rows:
        table.add_row(*(Text("\n".join(map(_printable, lines))) for lines in row))
    Console(width=None if sys.stdout.isatty() else PIPED_WIDTH).print(table)


def print_models(entries: Iterable[Entry]) -> None:
    print_table(("model", "device", "signature", "batching"), map(_row, entries))


def as_json(entry: Entry) -> dict[str, Any]:
    described = {
        "name": entry.source.name,
        "version": entry.source.version,
        "path": entry.source.address or str(entry.source.path),
    }
    if entry.engine is None:
        return described | {"error": entry.failure}
    report = entry.engine.report
    layout, task = report.layout, entry.engine.task
    return described | {
        "device": report.device,
        "threads": report.threads,
        "runner": report.runner,
        "tf32": report.tf32,
        "precision": asdict(report.precision) if report.precision else None,
        "gpu": asdict(report.gpu) if report.gpu else None,
        "steps": report.steps,
        "inputs": [_tensor(spec, layout.input_axes if layout else {}) for spec in report.signature.inputs.values()],
        "outputs": [_tensor(spec, layout.output_axes if layout else {}) for spec in report.signature.outputs.values()],
        "labels": report.labels,
        "batching": {
            "verdict": report.verdict,
            "reason": report.reason,
            "max_rows": report.limits.max_rows,
            "tolerance": report.tolerance,
            "padding": _padding(report),
            "check_seconds": round(report.check_seconds, 3),
        },
        "task": task and {"name": task.name, "details": _task_details(entry.engine)},
        "notes": report.notes,
    }


def _tensor(spec: TensorSpec, batch_axes: dict[str, int | None]) -> dict[str, Any]:
    described = {"name": spec.name, "datatype": spec.datatype.name, "shape": spec.shape, "optional": spec.optional}
    return described | {"batch_axis": batch_axes.get(spec.name)}


def _row(entry: Entry) -> list[list[str]]:
    name = [entry.source.name, f"version {entry.source.version}"]
    if entry.engine is None:
        return [name, ["unavailable"], [], [str(entry.failure)]]
    report = entry.engine.report
    device = [report.device, f"{report.threads} thread{'s' * (report.threads > 1)}", f"{report.runner} runner"]
    device = [report.device] if report.steps else device + ["TF32"] * report.tf32 + _on_gpu(report)
    signature = [f"in  {spec}" for spec in report.signature.inputs.values()]
    signature += [f"out {spec}" for spec in report.signature.outputs.values()]
    if task := entry.engine.task:
        signature += ["", f"task {task.name}", *_task_details(entry.engine)]
    return [name, device, signature, [*_batching(report), *map(str, filter(None, [report.precision])), *report.notes]]


def _task_details(engine: Engine) -> list[str]:
    assert engine.task is not None
    own = engine.task.engine.report
    details = list(engine.task.details)
    if engine.report.layout and not own.layout:
        details.append(f"with the task's ops, {own.verdict}: {own.reason}")
    if own.gpu and own is not engine.report:
        details.append(f"with the task's ops: {', '.join([f'{own.runner} runner', *_on_gpu(own)])}")
    return details


def _on_gpu(report: Report) -> list[str]:
    gpu = report.gpu
    if gpu is None:
        return []
    lines = list(gpu.rewrites)
    if gpu.buckets:
        lines.append(f"{gpu.buckets} buckets, {gpu.graphs or 'no'} graphs captured")
    return [*lines, f"{len(gpu.cpu_nodes) or 'no'} nodes on the CPU"]


def _batching(report: Report) -> list[str]:
    lines = [f"{report.verdict}: {report.reason}"]
    if report.steps:
        return [*lines, *report.steps]
    if layout := report.layout:
        size = "short batches are filled to" if layout.fixed_rows else "up to"
        lines.append(f"{size} {layout.fixed_rows or report.limits.max_rows} rows")
        elsewhere = [
            f"{name} on axis {axis}" for name, axis in (layout.input_axes | layout.output_axes).items() if axis
        ]
        lines += [f"rows of {', '.join(elsewhere)}"] if elsewhere else []
        lines += [f"among requests with equal {', '.join(layout.shared_inputs)}"] if layout.shared_inputs else []
    lines += filter(None, [_padding(report)])
    lines += [f"keeps {', '.join(report.sequence.state)} for each sequence_id"] if report.sequence else []
    return lines


def _padding(report: Report) -> str | None:
    padding = report.padding
    if padding is None:
        return None
    target = padding.fixed_length or "the longest, where that is quicker"
    if padding.steps:
        target = f"the next of {', '.join(map(str, padding.steps))}"
    hidden = f"; {padding.mask} hides it" if padding.mask else ""
    return f"pads {'left' if padding.left else 'right'} to {target}{hidden}"


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
