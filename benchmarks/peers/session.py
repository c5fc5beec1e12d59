"""onnxruntime as every peer runs it."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]


def open_session(model: Path | str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = int(os.environ.get("PEER_THREADS", 1)), 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def group_by_shape(shapes: Iterable[Hashable]) -> Iterable[list[int]]:
    """Positions of equal shapes. On one core, padding a batch to its longest row is slower than not batching."""
    groups = defaultdict(list)
    for position, shape in enumerate(shapes):
        groups[shape].append(position)
    return groups.values()
