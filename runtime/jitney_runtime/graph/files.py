"""Reads an ONNX file, leaving external weights on disk."""

from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from jitney_runtime.errors import LoadError
from jitney_runtime.graph.nodes import all_graphs, constants


@dataclass(frozen=True)
class Graph:
    proto: onnx.ModelProto
    path: Path
    rewritten: bool = False  # if not, onnxruntime reads the file itself, and no second copy of the weights is kept


def read_graph(path: Path) -> Graph:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}") from error
    if not content:
        raise LoadError(f"{path} is empty; copy or export the model again")
    if content.startswith(b"version https://git-lfs"):
        raise LoadError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise LoadError(f"{path} is not an ONNX model, or is cut short") from error
    if not proto.graph.output:
        raise LoadError(f"{path} is not an ONNX model: it has no graph with outputs")
    return Graph(proto, path)


def external_files(model: onnx.ModelProto) -> set[str]:
    """The files that hold its weights, relative to its own."""
    tensors = [tensor for graph in all_graphs(model.graph) for tensor in constants(graph).values()]
    return {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
