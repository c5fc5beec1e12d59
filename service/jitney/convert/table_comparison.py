"""Compares a table's model with its source, from the raw record to the reply, through the reader that serves it."""

import asyncio
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jitney.convert import ConvertError
from jitney.convert.comparison import TOLERANCE, Comparison, refusal
from jitney.protocols.predicting.predict import PredictDecoder
from jitney.settings import Settings
from jitney_runtime.core.datatypes import Array
from jitney_runtime.core.engine import Engine, infer
from jitney_runtime.core.errors import JitneyError, quote, shorten

# As a share of how far an output varies. It allows for a source that sums in FP32, and for little else, since one wrong
# branch among hundreds of trees moves an answer only slightly. Steps that skl2onnx converted get the general tolerance.
TABLE_TOLERANCE = 2e-5
# As a share of the value itself.
ROUNDING = 2e-6
MOST_ROWS = 1000
MOST_CELLS = 100_000


@dataclass(frozen=True)
class _Case:
    title: str
    rows: list[Any]
    answers: dict[str, list[Any]]


def compare_table(engine: Engine, file: Path) -> Comparison:
    """`file` is what `exporters/tables.py` wrote. Raises ConvertError unless every row agrees."""
    report = json.loads(file.read_text("utf-8"))
    cases = [_Case(**each) for each in report["cases"]]
    names = report["names"]
    delegated = report["delegated"]
    tolerance = TOLERANCE if delegated else TABLE_TOLERANCE
    # The last case is the widest, and shows how far each output varies.
    scales = {name: _scale(name, np.array(values)) for name, values in cases[-1].answers.items()}
    errors = []
    try:
        for case in cases:
            rows = [dict(zip(names, row, strict=True)) for row in case.rows] if names else case.rows
            replies = asyncio.run(_replies(engine, rows, case.title))
            errors.append(_error(case, rows, replies, scales, tolerance, max(ROUNDING, report["drift"])))
    except ConvertError as error:
        steps = f"Suspect {' and '.join(delegated)}, which skl2onnx converted" if delegated else ""
        raise ConvertError(f"{error}. {steps or 'Its last step is ' + report['last_step']}") from error
    return Comparison(" and ".join(f"{len(case.rows):,} {case.title}" for case in cases), max(errors))


async def _replies(engine: Engine, rows: list[Any], title: str) -> list[Any]:
    """The first row also goes alone, since a graph may treat one row differently."""
    decoder = PredictDecoder(engine.description, Settings.model_construct())
    size = max(1, min(MOST_ROWS, MOST_CELLS // (1 if isinstance(rows[0], str) else len(rows[0]))))
    replies = []
    for part in (rows[:1], *(rows[start : start + size] for start in range(1, len(rows), size))):
        try:
            exchange = decoder.decode(json.dumps({"instances": part}).encode(), {})
            reply = exchange.encode(await infer(engine, exchange.request))
        except JitneyError as error:
            raise refusal(f"it fails on {title}, which its source takes: {error}") from error
        replies += json.loads(reply.body)["predictions"]
    return replies


def _scale(name: str, expected: Array) -> Any:
    if expected.dtype.kind != "f" or name.startswith("probabilities"):
        return 1
    finite = np.nan_to_num(expected.reshape(len(expected), -1), posinf=0, neginf=0)
    distances = np.abs(finite - np.median(finite, axis=0))
    # A few extreme rows must not excuse the others.
    usual = np.quantile(distances, 0.9, axis=0)
    return np.maximum(np.where(usual > 0, usual, distances.max(axis=0)), 1e-9)


def _error(
    case: _Case, rows: list[Any], replies: list[Any], scales: dict[str, Any], tolerance: float, rounding: float
) -> float:
    largest = 0.0
    for name, values in case.answers.items():
        expected = np.array(values).reshape(len(rows), -1)
        served = [reply[name] if len(case.answers) > 1 else reply for reply in replies]
        got = np.array(served, np.float64 if expected.dtype.kind == "f" else None).reshape(len(rows), -1)
        if got.shape != expected.shape:
            raise refusal(f"output {quote(name)} has {got.shape[1]} values a row, and the source's {expected.shape[1]}")
        if expected.dtype.kind == "f" and name != "label":
            with np.errstate(invalid="ignore"):
                gaps = np.abs(got - expected) / (scales[name] + np.abs(expected) * rounding / tolerance)
            gaps[(got == expected) | (np.isnan(got) & np.isnan(expected))] = 0
            is_wrong = ~(gaps <= tolerance).all(axis=1)
            largest = max(largest, float(gaps.max()))
        else:
            is_wrong = ((got != expected) & ~_ties(case, expected.shape[1], tolerance)).any(axis=1)
        if is_wrong.any():
            row = int(is_wrong.argmax())
            raise refusal(
                f"output {quote(name)} differs on {is_wrong.sum():,} of {len(rows):,} {case.title}. "
                f"For {_shown(rows[row])} it is {_shown(served[row])}, and the source's is {_shown(values[row])}"
            )
    return largest


def _ties(case: _Case, targets: int, tolerance: float) -> Array:
    """For each row and target, whether its two best classes are so close that rounding picks one."""
    scores = [np.array(values) for name, values in case.answers.items() if name.startswith("probabilities")]
    if len(scores) == 1 and targets > 1:
        return np.asarray(np.abs(scores[0] - 0.5) <= tolerance)
    leads = [
        np.ptp(np.sort(each)[:, -2:], axis=1) if each.shape[1] > 1 else np.full(len(each), math.inf) for each in scores
    ]
    return np.column_stack(leads) <= tolerance if leads else np.array(False)


def _shown(value: Any) -> str:
    return shorten(json.dumps(value, ensure_ascii=False), 400)
