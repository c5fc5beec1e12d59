"""Triton, running an ONNX file in its Python backend.

Arguments: MODEL EMPTY_FOLDER MAX_ROWS WAIT_MS WORKERS, then tritonserver's own flags.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

from benchmarks.peers.session import open_session
from benchmarks.peers.triton_repository_server import become_triton

DATA_TYPES = {"tensor(float)": "TYPE_FP32", "tensor(int64)": "TYPE_INT64"}


def describe(tensor: Any) -> str:
    dims = [size if isinstance(size, int) else -1 for size in tensor.shape[1:]]
    return f'name: "{tensor.name}" data_type: {DATA_TYPES[tensor.type]} dims: {dims}'


def config(model: Path, max_rows: int, wait_ms: int, workers: int) -> str:
    session = open_session(model)
    lines = [
        'backend: "python"',
        f"max_batch_size: {max_rows}",
        f"instance_group {{ kind: KIND_CPU count: {workers} }}",
        # Without ragged batches, the batcher stops at the first request of another length.
        *(f"input {{ {describe(tensor)} allow_ragged_batch: true }}" for tensor in session.get_inputs()),
        f"output {{ {describe(session.get_outputs()[0])} }}",
    ]
    if max_rows > 1:
        lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {wait_ms * 1000} }}")
    return "\n".join(lines)


if __name__ == "__main__":
    model, scratch = map(Path, sys.argv[1:3])
    folder = scratch / "models" / model.stem
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(config(model, *map(int, sys.argv[3:6])))
    (folder / "1" / "model.onnx").symlink_to(model)
    shutil.copy(Path(__file__).with_name("triton_model.py"), folder / "1" / "model.py")
    become_triton(scratch / "models", scratch, sys.argv[6:])
