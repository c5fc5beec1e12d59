"""Loads a model of Triton's Python backend."""

from jitney_runtime.config.spec import Spec
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import LoadError
from jitney_runtime.handlers.instances import CodeHost


def load_triton_python(spec: Spec, host: CodeHost) -> Engine:
    raise LoadError(f"{spec.source.path} is for Triton's Python backend, which jitney lacks")
