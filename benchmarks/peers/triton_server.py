"""Writes a model repository and becomes the tritonserver that nvidia-pytriton bundles.

PyTriton's own API would add a proxy process to every request, so the Python backend runs the model directly.
Arguments: MODEL EMPTY_FOLDER MAX_ROWS WAIT_MS WORKERS, then tritonserver's own flags.
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Any

from benchmarks.peers.session import open_session

TRITON = Path(sysconfig.get_path("purelib"), "pytriton", "tritonserver")
STUB = TRITON / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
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
    shutil.copytree(TRITON / "backends", scratch / "backends", copy_function=os.symlink)
    (scratch / "backends" / "python" / STUB.name).symlink_to(STUB)
    folder = scratch / "models" / model.stem
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(config(model, *map(int, sys.argv[3:6])))
    (folder / "1" / "model.onnx").symlink_to(model)
    shutil.copy(Path(__file__).with_name("triton_model.py"), folder / "1" / "model.py")
    # The stub embeds Python: it finds this venv through PATH, and libpython through the loader.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    os.environ["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
    binary = str(TRITON / "bin" / "tritonserver")
    folders = [f"--model-repository={scratch / 'models'}", f"--backend-directory={scratch / 'backends'}"]
    os.execv(binary, [binary, *folders, *sys.argv[6:]])
