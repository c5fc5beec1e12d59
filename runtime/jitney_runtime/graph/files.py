"""Reads an ONNX file, leaving external weights on disk."""

import math
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from jitney_runtime.errors import LoadError
from jitney_runtime.graph.nodes import all_graphs, constants, sort_nodes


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
    sort_nodes(proto.graph)
    return Graph(proto, path)


def weight_bytes(graph: Graph) -> int:
    tensors = [tensor for each in all_graphs(graph.proto.graph) for tensor in constants(each).values()]
    return sum(math.prod(each.dims) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize for each in tensors)


def external_files(model: onnx.ModelProto) -> set[str]:
    """The files that hold its weights, relative to its own."""
    return {entry.value for entry in _locations(model)}


def serialised(graph: Graph) -> tuple[bytes, Path]:
    """The graph as bytes, and the folder that its external weights are in.

    Hugging Face's cache links each file to a blob. onnxruntime allows weights beside the model's real file when it
    reads that file itself, but not when it is given bytes, so here the links are followed for it.
    """
    folder, real_folder = graph.path.parent, graph.path.resolve().parent
    real = {name: (folder / name).resolve() for name in external_files(graph.proto)}
    if (
        not real
        or real_folder == folder.resolve()
        or not all(path.is_relative_to(real_folder) for path in real.values())
    ):
        return graph.proto.SerializeToString(), folder
    relocated = onnx.ModelProto()
    relocated.CopyFrom(graph.proto)
    for entry in _locations(relocated):
        entry.value = str(real[entry.value].relative_to(real_folder))
    return relocated.SerializeToString(), real_folder


def _locations(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    tensors = [tensor for graph in all_graphs(model.graph) for tensor in constants(graph).values()]
    return [entry for tensor in tensors for entry in tensor.external_data if entry.key == "location"]
