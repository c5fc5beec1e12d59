"""Exports models in the maker's own process, since a process for each would take minutes."""

import importlib
import json
import sys
import traceback
from pathlib import Path

import numpy as np
from exporters.job import Job
from exporters.samples import Refusal

FOLDER = Path(sys.argv[1])
_CASES = {}


def as_records(rows):
    if isinstance(rows, np.ndarray):
        return np.where(np.isnan(rows), None, rows).tolist()
    return rows.astype(object).where(rows.notna(), None).to_dict("records")


def add_case(name, exporter, source, rows, answers):
    job, refusal = Job(source, FOLDER / "jobs" / name, []), None
    job.folder.mkdir(parents=True)
    try:
        importlib.import_module(f"exporters.{exporter}").export(job)
    except Refusal as error:
        refusal = str(error)
    except Exception:
        refusal = traceback.format_exc()
    _CASES[name] = {"refusal": refusal, "rows": rows, "answers": [np.asarray(each).tolist() for each in answers]}


def save_cases():
    (FOLDER / "cases.json").write_text(json.dumps(_CASES))
