"""Writes a handler's answer as JSON. It runs in the handler's process."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

_NUMPY = orjson.OPT_SERIALIZE_NUMPY


def as_json(answer: Any) -> bytes:
    """Raises TypeError, and never ValueError, since this is no fault of the caller's."""
    try:
        text = orjson.dumps(answer, None, _NUMPY)
        if b"null" not in text:  # which may stand for NaN
            return text
    except TypeError:
        pass
    try:
        return json.dumps(_plain(answer), separators=(",", ":"), ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"the handler's answer is not JSON: {error}") from None


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | np.floating):
        if math.isfinite(value):
            # By its shortest spelling, as orjson writes an FP32.
            return (
                float(value)
                if isinstance(value, float)
                else orjson.loads(orjson.dumps(np.float32(value), None, _NUMPY))
            )
        return json.dumps(float(value))  # NaN, Infinity or -Infinity
    if isinstance(value, Mapping):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple) or (type(value) is np.ndarray and value.ndim and value.dtype == np.float32):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):  # NumPy's, PyTorch's and pandas'
        return _plain(value.tolist())
    if hasattr(value, "__dataclass_fields__"):
        return {name: _plain(getattr(value, name)) for name in value.__dataclass_fields__}
    return orjson.loads(orjson.dumps(value))  # dates, enums and UUIDs
