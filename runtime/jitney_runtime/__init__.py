"""jitney's engine. The names exported here are its public API; every submodule is internal."""

import os
from typing import TYPE_CHECKING, Any

# Each is read once, when its library is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from jitney_runtime.core.errors import (
    DeviceError,
    ExpiredError,
    InvalidRequestError,
    JitneyError,
    LoadError,
    OverloadedError,
)

if TYPE_CHECKING:
    from jitney_runtime.model import Model, load_model

__all__ = [
    "DeviceError",
    "ExpiredError",
    "InvalidRequestError",
    "JitneyError",
    "LoadError",
    "Model",
    "OverloadedError",
    "load_model",
]


def __getattr__(name: str) -> Any:
    """These two bring in onnxruntime, which a server's fronts do without."""
    if name not in ("Model", "load_model"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jitney_runtime import model

    return getattr(model, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
