"""Runs the exporter on every case of table_models.py, in one process. NAME/asked.json has the source's own answers."""

import json
import os
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas
from table_models import CASES, REFUSED

sys.path.append(str(Path(__file__).parents[4] / "service" / "jitney" / "convert"))
from exporters.job import Job
from exporters.samples import Refusal
from exporters.tables import export_table


def plain(rows):
    if isinstance(rows, pandas.DataFrame):
        return [dict(zip(rows.columns, row, strict=True)) for row in plain(rows.to_numpy(object))]
    cells = np.asarray(rows, object)
    return np.where(pandas.isna(cells), None, cells).tolist()


def answers(model, rows):
    is_classifier = hasattr(model, "classes_")
    methods = [name for name in ("predict", "predict_proba" if is_classifier else "transform") if hasattr(model, name)]
    found = [getattr(model, name)(rows) for name in methods]
    return [np.asarray(part).tolist() for each in found for part in (each if isinstance(each, list) else [each])]


warnings.simplefilter("ignore")
for name, make in (CASES | REFUSED).items():
    if sys.argv[2:] and name not in sys.argv[2:]:
        continue
    job = Job(Path(name), Path(sys.argv[1], name), [])
    job.folder.mkdir(parents=True)
    model, rows = make(np.random.default_rng([zlib.crc32(name.encode()), int(os.environ.get("SEED", 0))]))
    (job.workspace / "asked.json").write_text(json.dumps({"rows": plain(rows), "answers": answers(model, rows)}))
    try:
        export_table(job, model)
    except Refusal as error:
        (job.workspace / "error.txt").write_text(str(error))
