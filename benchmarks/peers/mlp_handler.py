"""A trivial handler.py with a model inside it, which Mosec and jitney both run."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime


class Handler:
    def __init__(self, folder: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(Path(folder, "network"), options, ["CPUExecutionProvider"])

    def predict(self, rows: list[Any]) -> Any:
        return self.session.run(None, {"x": np.array(rows, np.float32)})[0].tolist()
