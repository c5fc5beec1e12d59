"""The settings that hold for every model of a process. A server adds its own, and makes a flag of each."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, ConfigDict, Field

from jitney_runtime.config.model_yaml import DeviceName
from jitney_runtime.config.overrides import Overrides, check_override


def setting(default: Any, meaning: str, *, see: str | None = None, shown: str | None = None, **limits: Any) -> Any:
    """`see` is its page of the manual, and `shown` its default there, if that differs between machines."""
    limits["default_factory" if callable(default) else "default"] = default
    return Field(description=meaning, json_schema_extra={"see": see, "shown": shown}, **limits)


def _default_cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jitney")
    return Path(os.environ.get("JITNEY_CACHE_FOLDER") or usual)


class Options(pydantic.BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    device: DeviceName = setting(
        "auto", "auto, cpu, cuda or cuda:N. auto takes the CPU only where there is no GPU; an unusable one is an error."
    )
    threads: int | None = setting(
        None,
        "CPU threads, divided evenly among the models, with at least one each.",
        shown="the cores that the affinity and the cgroup's quota allow",
        ge=1,
        le=1024,
    )
    set: Annotated[Overrides, AfterValidator(lambda given: tuple(map(check_override, given)))] = setting(
        (),
        "Set a key of model.yaml for every model, such as batching.max_rows=8. May be repeated.",
        see="models.md#settings-from-the-command-line",
    )
    allow_code: bool = setting(
        False,
        "Run handler.py and Triton's model.py. Whoever can write to the models' folder or bucket can then run code.",
        see="handlers.md",
    )
    watch: bool = setting(
        False, "Pick up new, changed and removed models.", see="versions.md#changing-models-while-serving"
    )
    watch_seconds: float = setting(2, "Time between looks for changes.", ge=0.01)
    cache_folder: Path = setting(
        _default_cache_folder,
        "For downloads from stores, and copies of external weights. It follows XDG_CACHE_HOME.",
        shown="~/.cache/jitney",
    )
    max_queue_requests: int = setting(
        4096, "Most requests waiting for one model. One is admitted while the queue is below all four limits.", ge=1
    )
    max_queue_rows: int = setting(2**16, "Most rows waiting for one model.", ge=1)
    max_queue_bytes: int = setting(2**30, "Most bytes waiting for one model.", ge=1)
    max_queue_seconds: float = setting(3, "Longest predicted wait, once 128 requests are waiting.", gt=0)
    max_run_seconds: float = setting(
        300, "A run that takes longer is stopped, and its caller gets an error.", see="devices.md#long-runs", gt=0
    )
    memory_reserve_bytes: int = setting(2**26, "Memory that loading must leave free on a device.", ge=0)
    report_folder: Path = setting(
        Path(tempfile.gettempdir(), "jitney-reports"),
        "Where reports of running out of memory go.",
        see="devices.md#memory",
        shown="jitney-reports in the temporary folder",
    )
