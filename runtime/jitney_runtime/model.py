"""The library's view of a model. The server uses the engine behind it directly."""

import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from jitney_runtime.config.options import Options
from jitney_runtime.core.datatypes import BYTES, Array, Tensors
from jitney_runtime.core.engine import Engine, infer
from jitney_runtime.core.errors import InvalidRequestError, LoadError, quote, quote_all
from jitney_runtime.core.request import Request
from jitney_runtime.loading.load import Host, load
from jitney_runtime.repository.catalog import find_sources


class Model:
    """A model that `load_model` has loaded. Concurrent calls to `infer` are batched."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def name(self) -> str:
        return self._engine.description.name

    async def infer(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        priority: int = 0,
        timeout: float | None = None,
        sequence_id: int | str | None = None,
        sequence_start: bool = False,
        sequence_end: bool = False,
    ) -> Tensors:
        """Every output for `inputs`, which must not change until this returns. `timeout` is seconds in the queue."""
        if priority < 0 or (timeout is not None and not timeout >= 0):
            raise InvalidRequestError(f"priority and timeout cannot be negative, got {priority} and {timeout}")
        arrays = {name: self._as_array(name, value) for name, value in inputs.items()}
        request = Request([arrays], priority, timeout, sequence_id, sequence_start, sequence_end)
        return (await infer(self._engine, request))[0]

    def close(self) -> None:
        """Fail the requests that still wait, and wait for those that run."""
        self._engine.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _as_array(self, name: str, value: ArrayLike) -> Array:
        if self._engine.description.signature.input(name).datatype is not BYTES:
            return np.asarray(value)
        texts = np.asarray(value, dtype=object)
        if wrong := {type(text).__name__ for text in texts.flat if not isinstance(text, str)}:
            raise InvalidRequestError(f"input {quote(name)}: the model takes str elements, got {min(wrong)}")
        return texts


def load_model(path: str | os.PathLike[str], *, device: str = "auto", threads: int | None = None) -> Model:
    """Load, audit and warm up a .onnx file or a model folder. It blocks, so keep it off a busy event loop."""
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, got {threads}")
    sources = find_sources([os.fspath(path)])
    if len(sources) > 1:
        raise LoadError(f"{path} holds several models ({quote_all(each.name for each in sources)}); name one of them")
    # Unvalidated, so that a bad device raises as `find_device` words it.
    options = Options().model_copy(update={"device": device, "threads": threads})
    return Model(load(sources[0], options, Host(with_task=False)))
