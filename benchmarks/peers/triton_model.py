"""The model.py that Triton's Python backend runs."""

from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton  # type: ignore[import-not-found]

from benchmarks.peers.session import group_by_shape, open_session


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self.session = open_session(Path(arguments["model_repository"], "1", "model.onnx"))
        self.inputs = [tensor.name for tensor in self.session.get_inputs()]
        self.output = self.session.get_outputs()[0].name

    def execute(self, requests: list[Any]) -> list[Any]:
        columns = {
            name: [triton.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name in self.inputs
        }
        responses = [None] * len(requests)
        for group in group_by_shape(array.shape for array in columns[self.inputs[0]]):
            batch = {name: np.concatenate([column[i] for i in group]) for name, column in columns.items()}
            [result] = self.session.run([self.output], batch)
            for row, position in enumerate(group):
                responses[position] = triton.InferenceResponse([triton.Tensor(self.output, result[row : row + 1])])
        return responses
