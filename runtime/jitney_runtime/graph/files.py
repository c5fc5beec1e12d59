"""Reads an ONNX file, leaving external weights on disk."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from jitney_runtime.core.errors import LoadError, quote
from jitney_runtime.graph.nodes import all_graphs, constants, sort_nodes

_MAY_HOLD_TENSORS = {f"{kind}Proto" for kind in ("Graph", "Function", "Node", "Attribute", "SparseTensor", "Tensor")}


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
    return sum(map(tensor_bytes, tensors))


def tensor_bytes(tensor: onnx.TensorProto) -> int:
    return int(math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)


def external_files(model: onnx.ModelProto) -> set[str]:
    """The files that hold its weights, relative to its own."""
    return {entry.value for tensor in _tensors(model) for entry in tensor.external_data if entry.key == "location"}


def inside(folder: Path, name: str, what: str) -> Path:
    """A file that the model names."""
    if "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
        raise LoadError(f"{what} {quote(name)} is outside the model's folder")
    return folder / name


def weight_files(graph: Graph) -> dict[str, Path]:
    """Links are followed, as Kubernetes and Hugging Face's cache need, but only to where the graph's own file is."""
    folder = graph.path.parent
    homes = (folder.resolve(), graph.path.resolve().parent)
    files = {name: inside(folder, name, "the external data") for name in external_files(graph.proto)}
    for name, path in files.items():
        if not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
            raise LoadError(f"the external data {quote(name)} is a link to a file outside the model's folder")
    return files


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Wherever they are: initializers, attributes, subgraphs, functions and sparse tensors."""
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name in _MAY_HOLD_TENSORS:
            for each in [value] if isinstance(value, Message) else value:
                yield from [each] if isinstance(each, onnx.TensorProto) else _tensors(each)
