"""A sweep as a table and as JSON."""

import math
from dataclasses import asdict
from typing import Any

import orjson
from rich import box
from rich.console import Console
from rich.table import Column, Table

from jitney.bench.sweep import Step

HEADINGS = ("load", "req/s", "p50 ms", "p99 ms", "mean batch", "failed")


def print_table(steps: list[Step]) -> None:
    table = Table(*(Column(heading, justify="right") for heading in HEADINGS), box=box.SIMPLE_HEAD)
    for step in steps:
        figures = (step.requests_per_second, step.p50_ms, step.p99_ms, step.mean_batch_size)
        failed = sum(failure.count for failure in step.failures)
        load = f"* {step.load}" if step.generator_limit else str(step.load)
        table.add_row(load, *map(number, figures), f"{failed:,}")
    Console(highlight=False).print(table)
    for step in steps:
        for failure in step.failures:
            outcome = f"status {failure.status}" if failure.status else "no answer"
            print(f"At {step.load}, {failure.count:,} got {outcome}. The first: {failure.first_reason or 'no reason'}")
        if step.generator_limit:
            print(f"* At {step.load} the load generator was the limit, not the server: {step.generator_limit}.")


def to_json(about: dict[str, Any], steps: list[Step]) -> bytes:
    rows = [asdict(step) for step in steps]
    flat = [row.pop("load") | row for row in rows]
    return orjson.dumps(about | {"steps": flat}, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
