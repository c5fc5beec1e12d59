"""Everything that the metrics and the statistics show, as plain values that can cross between processes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jitney.telemetry.processes import ProcessFigures
from jitney_runtime.core.engine import Snapshot
from jitney_runtime.core.repository import Entry, Repository, State
from jitney_runtime.core.stats import GpuReading, RequestCounts, ShadowCounts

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
    is_starting: bool = False
    body_bytes: int = 0
    process: ProcessFigures | None = None


def figures_of(repository: Repository) -> Figures:
    versions = [
        VersionFigures(
            (entry.name, entry.version),
            entry.state,
            entry.loads,
            entry.requests,
            entry.as_shadow,
            entry.engine.snapshot() if entry.engine else None,
        )
        for entry in repository.entries
    ]
    return Figures(versions, RequestCounts(), repository.read_gpus(), repository.is_starting)


def tally_of(entries: Iterable[Entry], unknown_model_counts: RequestCounts) -> Tally:
    used = {(entry.name, entry.version): entry.requests for entry in entries if entry.requests.by_outcome}
    return used | {UNKNOWN_MODEL: unknown_model_counts}
