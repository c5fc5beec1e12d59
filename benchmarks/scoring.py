"""`jitney predict` on a file, over the best of several clients that only send prepared bodies to the same server.

Its rate is the one that it reports: from the first row that it reads until the output is whole and on disk. That
leaves out starting Python and loading the model, as the clients' rates do. Each note gives those seconds.
"""

import csv
import re
import subprocess
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import orjson

from benchmarks import embedding, servers, tables
from benchmarks.comparison import TRIAL_SECONDS, WARM_UP_SECONDS, Plan, load, turns
from benchmarks.paths import BUILD
from benchmarks.processes import BOTH_CORES, LOAD_CORE, ONE_CORE, pinned
from benchmarks.results import Figure, Result, ratio
from benchmarks.servers import HOST, JITNEY, Server, ServerError
from benchmarks.tables import Written, as_records
from jitney_runtime.core.datatypes import Array

BEST = "best client"
TARGET = 0.9
LONGER = 3  # than a client's run, so that the file's start and end weigh as they do in a large one
CHECKED_ROWS = 128


class Manner(NamedTuple):
    rows: int  # in a request
    clients: int


class Case(NamedTuple):
    model: Path
    rows: Sequence[Any]
    expected: Array  # for the first rows, from the model's own library
    manners: Sequence[Manner]
    formats: Sequence[tuple[str, str]]  # of the input and the output


def trees(plan: Plan, is_local: bool = False) -> Result:
    saved = tables.fit_and_convert()
    manners = [Manner(250, 8), Manner(1000, 8), Manner(4000, 4)]
    formats = [("jsonl", "jsonl"), ("csv", "csv")]
    return compare(
        Case(tables.MODEL, saved["records"], np.array(saved["probabilities"]), manners, formats), plan, is_local
    )


def minilm(plan: Plan, is_local: bool = False) -> Result:
    texts, folder = embedding.sentences(), embedding.model_folder("fp32")
    vectors = embedding.reference(folder, texts)
    expected = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    manners = [Manner(8, 8), Manner(32, 8), Manner(128, 4)]
    return compare(Case(folder, texts, expected, manners, [("txt", "jsonl")]), plan, is_local)


def compare(case: Case, plan: Plan, is_local: bool) -> Result:
    """By URL, the server has one core and its caller the other. With a MODEL, both sides share both cores."""
    with (
        servers.jitney(case.model, cores=BOTH_CORES if is_local else ONE_CORE) as server,
        pinned(*BOTH_CORES) if is_local else pinned(LOAD_CORE),
        TemporaryDirectory(dir=BUILD) as scratch,
    ):
        rates = {manner: _trial(server, case, manner) for manner in case.manners}
        best = max(rates, key=rates.__getitem__)
        count = max(int(rates[best] * plan.seconds * LONGER), CHECKED_ROWS)
        target = str(case.model) if is_local else f"http://{HOST}:{server.port}/v2/models/{case.model.name}"
        files = {
            f"{source} to {to}": (_write(Path(scratch, f"in.{source}"), case.rows, count), Path(scratch, f"out.{to}"))
            for source, to in case.formats
        }
        figures = {name: Figure("rows/s") for name in [BEST, *files]}
        figures[BEST].note = f"{best.clients} clients, {best.rows} rows a request"
        for name in turns(list(figures), plan.rounds):
            if name == BEST:
                run = load(server, _workload(case, best), best.clients, plan.seconds * LONGER)
                figures[name].add(run.per_second * best.rows, run)
            else:
                seconds, start_up = _predict(target, *files[name], case.expected, count)
                figures[name].runs.append(count / seconds)
                figures[name].note = f"{count:,} rows, and {start_up:.1f} s to start and stop"
    return Result(figures, [each for name in files for each in ratio(figures, name, BEST, ">=", TARGET)])


def _workload(case: Case, manner: Manner) -> Written:
    pieces = [list(case.rows[start : start + manner.rows]) for start in range(0, len(case.rows), manner.rows)]
    return Written(case.model, [], protocol="predict", texts=list(map(as_records, pieces)))


def _trial(server: Server, case: Case, manner: Manner) -> float:
    load(server, _workload(case, manner), manner.clients, WARM_UP_SECONDS)
    return load(server, _workload(case, manner), manner.clients, 3 * TRIAL_SECONDS).per_second * manner.rows


def _write(path: Path, rows: Sequence[Any], count: int) -> Path:
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.writer(file)
            writer.writerow(rows[0])
            writer.writerows(islice(cycle([list(row.values()) for row in rows]), count))
        else:
            lines = [f"{row if path.suffix == '.txt' else orjson.dumps(row).decode()}\n" for row in rows]
            file.writelines(islice(cycle(lines), count))
    return path


def _predict(target: str, source: Path, output: Path, expected: Array, count: int) -> tuple[float, float]:
    """The seconds that it scored for, and the rest of the command's."""
    started = time.perf_counter()
    done = subprocess.run([JITNEY, "predict", target, source, output], capture_output=True, text=True)
    wall_seconds = time.perf_counter() - started
    if not (said := re.search(rf"{count:,} rows, none bad; ([\d.]+) s", done.stdout)):
        raise ServerError(f"jitney predict failed: {done.stdout}{done.stderr}")
    found = _first_answers(output)
    if fault := servers.mismatch({"answers": found}, {"answers": expected[: len(found)]}):
        raise ServerError(f"jitney predict does not match the model's own library: {fault}")
    output.unlink()
    return float(said[1]), wall_seconds - float(said[1])


def _first_answers(output: Path) -> Array:
    with output.open(newline="") as file:
        if output.suffix == ".csv":
            rows = islice(csv.DictReader(file), CHECKED_ROWS)
            return np.array([[float(row[name]) for name in row if name.startswith("probabilities")] for row in rows])
        answers = [orjson.loads(line)["prediction"] for line in islice(file, CHECKED_ROWS)]
    return np.array([each["probabilities"] if isinstance(each, dict) else each for each in answers])
