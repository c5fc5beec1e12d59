"""From a model or a URL to its figures."""

import math
import sys
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from jitney import __version__
from jitney.bench import load, local_server, made_inputs, plot, report
from jitney.bench.endpoint import Endpoint, is_url
from jitney.bench.remote_model import RemoteModel
from jitney.bench.requests import Request, encode, read_requests
from jitney.bench.sweep import DEFAULT_CLIENTS, DEFAULT_SECONDS, Load, Step, sweep
from jitney_runtime.core.errors import JitneyError, shorten

# Counts the model's loading, and leaves the rest of a minute for starting and stopping.
DEFAULT_BUDGET_SECONDS = 50


@dataclass(frozen=True)
class Options:
    loads: list[Load]
    seconds: float | None
    input_file: Path | None
    binary: bool
    api_key: str | None
    json_file: Path | None
    plot_file: Path | None
    overrides: list[str]
    allow_code: bool = False


def run(target: str, options: Options) -> None:
    deadline = math.inf if options.loads or options.seconds else time.monotonic() + DEFAULT_BUDGET_SECONDS
    _check_outputs(options)
    load.allow_many_connections()
    requests = read_requests(options.input_file) if options.input_file else []
    is_remote = is_url(target)
    flags = [f"--set={each}" for each in options.overrides]
    if options.allow_code:
        flags.append("--allow-code")
    if is_remote and flags:
        flag = flags[0].partition("=")[0]
        raise JitneyError(f"{flag} cannot change a server that is already running; give it to that `jitney serve`")
    if not is_remote:
        _say(f"Loading {target}")
        requests = requests or made_inputs.variations(local_server.example_request(target, flags))
    key = options.api_key
    with (
        nullcontext(Endpoint.parse(target, key)) if is_remote else local_server.serving(target, flags, key) as endpoint
    ):
        model = RemoteModel.find(endpoint)
        requests = requests or made_inputs.variations(made_inputs.accepted_request(model, options.binary))
        _measure_and_report(model, requests, options, deadline)


def _measure_and_report(model: RemoteModel, requests: list[Request], options: Options, deadline: float) -> None:
    has_rows = "instances" in requests[0]
    if has_rows and options.binary:
        raise JitneyError("--binary is for tensors, and these requests have `instances`")
    model = replace(model, takes_rows=has_rows)
    bodies = [encode(request, options.binary) for request in requests]
    if refusal := model.refusal(bodies[0]):
        raise JitneyError(f"the server refuses the first request: {refusal}")
    inputs = ", ".join(f"{each['name']} {each['datatype']}{each['shape']}" for each in requests[0].get("inputs", ()))
    inputs = inputs or "rows for :predict"
    encoding = "binary" if options.binary else "JSON"
    print(f"{model.name}: {shorten(inputs, 200)}; {len(bodies[0].data):,} bytes, {encoding}", flush=True)

    loads = options.loads or [Load(concurrency=clients) for clients in DEFAULT_CLIENTS]
    seconds = options.seconds or DEFAULT_SECONDS
    steps: list[Step] = []
    try:
        for step in sweep(model, bodies, loads, seconds, deadline, _say):
            steps.append(step)
    finally:  # Ctrl-C keeps the finished steps
        if steps:
            report.print_table(steps)
            about = {"jitney": __version__, "model": model.name, "url": model.infer.url, "seconds": seconds}
            _save(about | {"binary": options.binary, "distinct_requests": len(set(bodies))}, steps, options)
    if not any(step.completed for step in steps):
        raise JitneyError("no request succeeded")


def _save(about: dict[str, object], steps: list[Step], options: Options) -> None:
    try:
        if options.json_file:
            options.json_file.write_bytes(report.to_json(about, steps))
        if options.plot_file:
            plot.draw(str(about["model"]), steps, options.plot_file)
    except OSError as error:
        raise JitneyError(f"cannot save the figures: {error}") from error


def _check_outputs(options: Options) -> None:
    if options.plot_file:
        plot.check(options.plot_file)
    for path in filter(None, [options.json_file, options.plot_file]):
        if not path.parent.is_dir():
            raise JitneyError(f"cannot write {path}: there is no folder {path.parent}")


def _say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
