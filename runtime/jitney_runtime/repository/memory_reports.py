"""Writes down what was loaded and running when memory ran out. It holds no request's data."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jitney_runtime.batching.execute import Shortage
from jitney_runtime.core import cores
from jitney_runtime.core.engine import Engine
from jitney_runtime.devices import nvml

MAX_REPORTS = 10
MAX_MODELS = 100
SECONDS_BETWEEN_REPORTS = 10

log = logging.getLogger(__name__)


class MemoryReports:
    def __init__(self, folder: Path, engines: Callable[[], Iterable[Engine]], settings: dict[str, Any]) -> None:
        self._folder = folder
        self._engines = engines
        self._settings = settings
        self._last_written = -float("inf")
        self._lock = threading.Lock()

    def write(self, model: str, shortage: Shortage) -> None:
        """Called on the model's thread. Never raises."""
        with self._lock:
            if time.monotonic() - self._last_written < SECONDS_BETWEEN_REPORTS:
                return
            self._last_written = time.monotonic()
            path = self._folder / f"out-of-memory-{datetime.now(UTC):%Y%m%dT%H%M%S}.json"
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                for old in sorted(self._folder.glob("out-of-memory-*.json"))[: 1 - MAX_REPORTS]:
                    old.unlink()
                path.write_text(json.dumps(self._contents(model, shortage), indent=1, default=str))
            except OSError as error:
                log.error("out of memory, and the report cannot be written", extra={"model": model, "error": error})
            else:
                log.warning("out of memory", extra={"model": model, "report": path})

    def _contents(self, model: str, shortage: Shortage) -> dict[str, Any]:
        return {
            "model": model,
            "batch": asdict(shortage),
            "memory": {"host_free_bytes": cores.free_memory(), "gpus": [asdict(each) for each in nvml.read_gpus()]},
            "settings": self._settings,
            "models": [_about(engine) for engine in list(self._engines())[:MAX_MODELS]],
        }


def _about(engine: Engine) -> dict[str, Any]:
    description, snapshot = engine.description, engine.snapshot()
    return {
        "name": description.name,
        "device": description.device,
        "runner": description.runner,
        "batch_limits": [asdict(limits) for limits in snapshot.limits],
        "queued_bytes": snapshot.queued_bytes,
    }
