"""What a load is told from outside the model's own files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jitney_runtime.batching.batcher import Watch
from jitney_runtime.batching.policy import QueueLimits


def default_cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jitney")
    return Path(os.environ.get("JITNEY_CACHE_FOLDER") or usual)


@dataclass(frozen=True)
class LoadOptions:
    device: str = "auto"
    threads: int = 1
    queue: QueueLimits = field(default_factory=QueueLimits)
    memory_reserve: int = 2**26
    watch: Watch = field(default_factory=Watch)
    cache_folder: Path = field(default_factory=default_cache_folder)
    with_task: bool = True
    preferred_rows: tuple[int, ...] = ()
    session: Mapping[str, object] = field(default_factory=dict)  # attributes of onnxruntime's SessionOptions
