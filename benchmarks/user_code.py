"""Users' own Python: a model.py beside Triton, and a handler.py beside Mosec and beside itself."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks import servers, workloads
from benchmarks.comparison import CLIENTS, FULL_BATCHES, TRIAL_SECONDS, Plan, load, throughputs
from benchmarks.paths import BUILD
from benchmarks.processes import BOTH_CORES, pinned
from benchmarks.results import Result, ratio
from benchmarks.servers import PeerSettings, Server
from benchmarks.workloads import DOUBLED_VALUES, Workload

PEERS = Path(__file__).with_name("peers")
BATCHED = [FULL_BATCHES, FULL_BATCHES._replace(max_rows=CLIENTS // 2), FULL_BATCHES._replace(wait_ms=0)]
# A batch of the busy handler takes a third of a second.
BUSY_RUN_LENGTH = 2


def python_model(plan: Plan, candidates: Sequence[PeerSettings]) -> Result:
    """Both servers get one repository, with the settings that suit Triton best."""
    workload = workloads.doubling(BUILD)

    def triton_rate(settings: PeerSettings) -> float:
        with servers.triton_repository(_repository(workload, settings)) as server:
            return load(server, workload, CLIENTS, TRIAL_SECONDS).per_second

    settings = max(candidates, key=triton_rate) if "triton" in plan.servers and candidates[1:] else candidates[0]
    repository = _repository(workload, settings)
    starts = {
        "jitney": servers.jitney(repository, allow_code=True),
        "triton": servers.triton_repository(repository),
    }
    with ExitStack() as stack:
        figures = throughputs({name: (stack.enter_context(starts[name]), workload) for name in plan.servers}, plan)
    for figure in figures.values():
        figure.note = str(settings)
    return Result(figures, ratio(figures, "jitney", "triton", ">=", 1.5))


def mlp_handler(plan: Plan) -> Result:
    workload = replace(workloads.small_mlp(BUILD), protocol="predict")
    folder = _folder("handler", workload)
    shutil.copy(PEERS / "mlp_handler.py", folder / "handler.py")
    shutil.copy(workload.model, folder / "network")  # with its suffix, jitney would run it, and not the handler
    starts = {
        "jitney": servers.jitney(folder, allow_code=True),
        "mosec": servers.mosec_handler(folder, workload.infer_path, FULL_BATCHES),
    }
    with ExitStack() as stack:
        figures = throughputs({name: (stack.enter_context(starts[name]), workload) for name in plan.servers}, plan)
    if "mosec" in figures:
        figures["mosec"].note = str(FULL_BATCHES)
    return Result(figures, ratio(figures, "jitney", "mosec", ">=", 0.8))


def two_instances(plan: Plan) -> Result:
    """The server and the load may each use both cores."""
    workload = replace(workloads.doubling(BUILD), protocol="predict", is_quick=False)
    cases: dict[str, tuple[Server, Workload]] = {}
    with pinned(*BOTH_CORES), ExitStack() as stack:
        for count, name in enumerate(("1 instance", "2 instances"), start=1):
            folder = _folder(f"instances-{count}", workload)
            shutil.copy(PEERS / "busy_handler.py", folder / "handler.py")
            (folder / "model.yaml").write_text(f"instances: {count}\n")
            server = servers.jitney(folder, cores=BOTH_CORES, name=folder.parent.name, allow_code=True)
            cases[name] = stack.enter_context(server), workload
        figures = throughputs(cases, replace(plan, seconds=BUSY_RUN_LENGTH * plan.seconds))
    return Result(figures, ratio(figures, "2 instances", "1 instance", ">=", 1.7))


def _repository(workload: Workload, settings: PeerSettings) -> Path:
    folder = _folder("python-model", workload)
    (folder / "1").mkdir()
    shutil.copy(PEERS / "doubling_model.py", folder / "1" / "model.py")
    lines = [
        'backend: "python"',
        f"max_batch_size: {settings.max_rows}",
        "instance_group { kind: KIND_CPU }",
        f'input {{ name: "x" data_type: TYPE_FP32 dims: {DOUBLED_VALUES} }}',
        f'output {{ name: "y" data_type: TYPE_FP32 dims: {DOUBLED_VALUES} }}',
    ]
    if settings.max_rows > 1:
        lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {settings.wait_ms * 1000} }}")
    (folder / "config.pbtxt").write_text("\n".join(lines))
    return folder.parent


def _folder(repository: str, workload: Workload) -> Path:
    """An empty one, named as the workload's model."""
    folder = BUILD / repository / workload.model.stem
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder
