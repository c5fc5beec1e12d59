"""Everything that the metrics and the statistics show, as plain values that can cross between processes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jitney.telemetry.processes import ProcessFigures
from jitney_runtime.core.engine import Snapshot
from jitney_runtime.core.repository import Entry, Repository, State
from jitney_runtime.core.stats import GpuReading, RequestCounts, ShadowCounts
from jitney_runtime.core.turns import in_turns

Key = tuple[str, str]  # a model's name and version
Tally = dict[Key, RequestCounts]  # what one front has counted
UNKNOWN_MODEL = ("", "")


class VersionFigures(NamedTuple):
    key: Key
    state: State
    loads: dict[str, int]
    requests: RequestCounts
    as_shadow: ShadowCounts
    snapshot: Snapshot | None


class Figures(NamedTuple):
    versions: Sequence[VersionFigures]
    unknown_model_counts: RequestCounts
    gpus: Sequence[GpuReading]
    deaths: Mapping[str, int]  # of processes, by role
    is_starting: bool = False
    body_bytes: int = 0
    held_bytes: int = 0
    process: ProcessFigures | None = None


async def figures_of(repository: Repository, model: str | None = None) -> Figures:
    """Of one model's versions, or of all."""
    entries = repository.entries if model is None else list(repository.versions(model).entries.values())
    versions = [version_figures(entry) async for entry in in_turns(entries)]
    deaths = {"isolated": repository.deaths}
    return Figures(versions, RequestCounts(), repository.read_gpus(), deaths, repository.is_starting)


def version_figures(entry: Entry) -> VersionFigures:
    now = entry.engine.snapshot() if entry.engine else None
    state = "ready" if now and not (now.fault or now.is_returning) else entry.state
    return VersionFigures((entry.name, entry.version), state, entry.loads, entry.requests, entry.as_shadow, now)
