"""Boosted trees over a table, beside MLServer. jitney gets records, and MLServer the columns that it needs."""

import json
import shutil
import subprocess
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import orjson

from benchmarks import servers
from benchmarks.comparison import CHECKED_REQUESTS, CLIENTS, WARM_UP_SECONDS, Plan, load, turns
from benchmarks.environments import peer_python
from benchmarks.paths import BUILD, ROOT
from benchmarks.processes import Command
from benchmarks.results import Figure, Result, ratio
from benchmarks.servers import HOST, JITNEY, Server, ServerError, free_port
from benchmarks.workloads import REQUEST_COUNT, Workload
from jitney.bench.endpoint import Body
from jitney.protocols.predicting.predict import PredictDecoder
from jitney.settings import Settings
from jitney_runtime.config.options import Options
from jitney_runtime.core.datatypes import Array
from jitney_runtime.repository.keeper import Keeper

FOLDER = BUILD / "tables"
MODEL = FOLDER / "trees"
MANY_ROWS = 1000
# Enough to keep a server busy, and few enough that little is in flight when a run ends.
CLIENTS_OF_MANY_ROWS = 8
DECODINGS = 100

Records = list[dict[str, Any]]


class Asked(NamedTuple):
    tables: list[Records]
    probabilities: list[Array]  # scikit-learn's own, for each table


@dataclass(frozen=True)
class Written(Workload):
    texts: Sequence[bytes] = field(default_factory=list)

    @cached_property
    def bodies(self) -> list[Body]:
        return list(map(Body, self.texts))


def one_record(plan: Plan) -> Result:
    figures = compare(plan, 1, CLIENTS)
    return Result(figures, ratio(figures, "jitney", "mlserver", ">=", 40))


def many_records(plan: Plan) -> Result:
    figures = compare(plan, MANY_ROWS, CLIENTS_OF_MANY_ROWS)
    return Result(figures, ratio(figures, "jitney", "mlserver", ">=", 1.5))


def decoding(plan: Plan) -> Result:
    """From a body's bytes to the model's inputs, against only parsing it."""
    body = as_records(tables_of(MANY_ROWS).tables[0])
    keeper = Keeper([MODEL], Options(device="cpu", threads=1))
    keeper.load_all()
    (engine,) = keeper.engines
    decoder = PredictDecoder(engine.description, Settings())
    engine.close()
    ways: dict[str, Callable[[], object]] = {
        "jitney": partial(decoder.decode, body, {}),
        "orjson.loads": partial(orjson.loads, body),
    }
    figures = {name: Figure("ms") for name in ways}
    for name in turns(list(ways), plan.rounds):
        figures[name].runs.append(1000 * timeit.timeit(ways[name], number=DECODINGS) / DECODINGS)
    return Result(figures, ratio(figures, "jitney", "orjson.loads", "<=", 2))


def compare(plan: Plan, rows: int, clients: int) -> dict[str, Figure]:
    asked, cases = tables_of(rows), {}
    records = Written(MODEL, [], is_quick=rows == 1, protocol="predict", texts=list(map(as_records, asked.tables)))
    columns = Written(MODEL, [], texts=list(map(as_columns, asked.tables)))
    with ExitStack() as stack:
        if "jitney" in plan.servers:
            cases["jitney"] = stack.enter_context(servers.jitney(MODEL)), records
        if "mlserver" in plan.servers:
            cases["mlserver"] = stack.enter_context(mlserver("mlserver", 0)), columns
            cases["mlserver, batching"] = stack.enter_context(mlserver("mlserver-batching", clients)), columns
        for server, workload in cases.values():
            check(server, workload, asked.probabilities[:CHECKED_REQUESTS])
            load(server, workload, clients, WARM_UP_SECONDS)
        figures = {name: Figure("req/s") for name in cases}
        for name in turns(list(cases), plan.rounds):
            run = load(*cases[name], clients, plan.seconds)
            figures[name].add(run.per_second, run)
    return figures


@cache
def fit_and_convert() -> dict[str, Any]:
    """Anew in each run, since the converter is part of what is timed."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    subprocess.run([peer_python("mlserver"), "-m", "benchmarks.peers.table_model", FOLDER], cwd=ROOT, check=True)
    subprocess.run([JITNEY, "convert", FOLDER / "model.joblib", MODEL], stdout=subprocess.DEVNULL, check=True)
    return dict(json.loads((FOLDER / "asked.json").read_text()))


def tables_of(rows: int) -> Asked:
    saved = fit_and_convert()
    spans = [slice(start, start + rows) for start in range(0, len(saved["records"]), rows)][:REQUEST_COUNT]
    return Asked([saved["records"][span] for span in spans], [np.array(saved["probabilities"][span]) for span in spans])


def as_records(records: Records) -> bytes:
    return orjson.dumps({"instances": records})


def as_columns(records: Records) -> bytes:
    inputs = []
    for name, first in records[0].items():
        kind = {"datatype": "BYTES", "parameters": {"content_type": "str"}} if type(first) is str else {}
        data = [record[name] for record in records]
        inputs.append({"name": name, "shape": [len(records), 1], "datatype": "FP64", **kind, "data": data})
    return orjson.dumps({"parameters": {"content_type": "pd"}, "inputs": inputs})


def check(server: Server, workload: Workload, expected: list[Array]) -> None:
    for reply, probabilities in zip(server.post(workload, len(expected)), expected, strict=True):
        if reply.status_code != 200:
            raise ServerError(f"{server.name} answered with status {reply.status_code}, {reply.text}")
        if workload.protocol == "predict":
            found = np.array([row["probabilities"] for row in reply.json()["predictions"]])
        else:
            found = servers.read_outputs(reply)["predict_proba"]
        if fault := servers.mismatch({"probabilities": found}, {"probabilities": probabilities}):
            raise ServerError(f"{server.name} does not match scikit-learn: {fault}")


@contextmanager
def mlserver(name: str, batch_requests: int) -> Iterator[Server]:
    """With its access log, metrics and compression off, and no worker process, which on one core only adds a hop."""
    port = free_port()
    settings = {"host": HOST, "http_port": port, "grpc_port": free_port(), "metrics_endpoint": None}
    quickest = {"debug": False, "parallel_workers": 0, "gzip_enabled": False}
    model = {
        "name": MODEL.name,
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": str(FOLDER / "model.joblib"), "extra": {"predict_fn": "predict_proba"}},
        "max_batch_size": batch_requests,
        "max_batch_time": 0.02 if batch_requests else 0,
    }
    with TemporaryDirectory() as scratch:
        folders = {"metrics_dir": f"{scratch}/.metrics", "environments_dir": f"{scratch}/.envs"}
        Path(scratch, "settings.json").write_text(json.dumps(settings | quickest | folders))
        Path(scratch, "model-settings.json").write_text(json.dumps(model))
        command: Command = [peer_python("mlserver").with_name("mlserver"), "start", scratch]
        with servers.serving(name, command, port, f"/v2/models/{MODEL.name}/ready") as server:
            yield server
