"""jitney's engine. The names exported here are its public API; every submodule is internal."""

import os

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
