"""What the server knows of a handler.py, and how a caller's rows travel to it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitney_runtime.core.errors import InvalidRequestError

NEEDS_THE_FLAG = "jitney runs code only with --allow-code (JITNEY_ALLOW_CODE=1, or allow_code=True in create_app)"

# An item for a handler has one of these, which hold bytes: a row's JSON, or a file. No tensor can have such a name.
ROW, UPLOAD = "\0row", "\0upload"
# Its answer has this, which holds JSON, unless the handler leaves that step to the model.
ANSWER = "\0answer"


@dataclass(frozen=True)
class Handler:
    methods: tuple[str, ...]
    instances: int

    @property
    def reads(self) -> bool:
        return "preprocess" in self.methods or "predict" in self.methods

    @property
    def answers(self) -> bool:
        return "postprocess" in self.methods or "predict" in self.methods

    def __str__(self) -> str:
        return f"handler.py: {', '.join(self.methods)}; {self.instances} instance{'s' if self.instances > 1 else ''}"


def row_name(item: Container[str]) -> str | None:
    """None if the item is not for a handler."""
    if ROW in item:
        return ROW
    return UPLOAD if UPLOAD in item else None


def check_row(item: Mapping[str, NDArray[Any]]) -> None:
    name = row_name(item)
    if name and not item[name].dtype.hasobject:
        raise InvalidRequestError(f"a handler's row is bytes, got {item[name].dtype}")


def holding(data: bytes) -> NDArray[np.object_]:
    return np.array(data, object)
