"""Every run of every work, as JSON that a later run can add to."""

import json
from dataclasses import asdict
from pathlib import Path

import msgspec

from benchmarks.results import Result
from jitney_runtime.core.errors import JitneyError


def read(path: Path) -> dict[str, Result]:
    if not path.exists():
        return {}
    try:
        return msgspec.convert(json.loads(path.read_bytes()), dict[str, Result])
    except (OSError, ValueError) as error:
        raise JitneyError(f"cannot add to {path}: {error}; name a new file, or one that this harness wrote") from error


def write(path: Path, results: dict[str, Result]) -> None:
    """With `json`, which keeps the infinite latency of a server that fell behind."""
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_text(json.dumps({work: asdict(result) for work, result in results.items()}, indent=2) + "\n")
    unfinished.replace(path)
