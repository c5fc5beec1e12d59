"""Loads external weights from a private copy. onnxruntime maps them, so a write to the original would reach it."""

import fcntl
import logging
import math
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from onnx import TensorProto
from onnx.external_data_helper import set_external_data

from jitney_runtime.core.errors import LoadError, LoadLaterError
from jitney_runtime.graph.files import Graph, tensor_bytes
from jitney_runtime.graph.listed import listed_weights
from jitney_runtime.graph.trace.folding import MAX_ELEMENTS
from jitney_runtime.sources.cache import REPAIR, locked, require_space

log = logging.getLogger(__name__)

FICLONE = 0x40049409
FEWEST_MOVED_BYTES = 2**23


@contextmanager
def snapshot(graph: Graph, weights: Mapping[str, Path], cache_folder: Path) -> Iterator[Graph]:
    """The copy is unlinked afterwards, and its space comes back when the last session lets go of it."""
    if not weights:
        yield graph
        return
    for path in weights.values():
        if not path.is_file():
            raise LoadError(f"{graph.path} keeps its weights in {path}, which is missing")
    with ExitStack() as cleanup:
        try:
            folder = _new_folder(cache_folder.expanduser() / "snapshots", cleanup)
            for name, path in weights.items():
                _copy(path, folder / name)
        except OSError as error:
            cause = f"{error.filename or cache_folder}: {error.strerror}"
            raise LoadLaterError(f"cannot copy the weights to the cache folder ({cause}); {REPAIR}") from error
        with _read_from(folder, graph) as copied:
            yield copied


@contextmanager
def listed_on_disk(graph: Graph, cache_folder: Path) -> Iterator[Graph]:
    """Moves large weights that are listed as inputs out of the graph, and into such a copy.

    Requests run on packed ones. Mapped from disk, the originals take no memory until a request replaces one.
    """
    # The tracer reads the values of smaller ones.
    tensors = [tensor for tensor in listed_weights(graph) if math.prod(tensor.dims) > MAX_ELEMENTS]
    if sum(map(tensor_bytes, tensors)) < FEWEST_MOVED_BYTES:
        yield graph
        return
    with ExitStack() as cleanup:
        try:
            folder = _new_folder(cache_folder.expanduser() / "snapshots", cleanup)
            _move([tensor for tensor in tensors if tensor.HasField("raw_data")], folder / "listed weights")
        except OSError as error:
            log.warning("%s holds its weights twice, for lack of a cache folder: %s", graph.path, error)
            folder = graph.path.parent
        with _read_from(folder, graph) as moved:
            yield moved


def _move(tensors: list[TensorProto], path: Path) -> None:
    offsets = []
    with path.open("wb") as file:
        for tensor in tensors:
            offsets.append(file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR))
            file.write(tensor.raw_data)
    # Only now, so that a full disk leaves the graph as it was.
    for tensor, offset in zip(tensors, offsets, strict=True):
        set_external_data(tensor, path.name, offset, len(tensor.raw_data))
        tensor.ClearField("raw_data")


@contextmanager
def _read_from(folder: Path, graph: Graph) -> Iterator[Graph]:
    try:
        yield replace(graph, path=folder / graph.path.name, rewritten=True)
    except LoadError as error:
        raise type(error)(str(error).replace(str(folder), str(graph.path.parent))) from error


def _new_folder(parent: Path, cleanup: ExitStack) -> Path:
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(parent):
        # One that nobody has locked was left by a crash.
        for other in parent.iterdir():
            with suppress(OSError), locked(other, wait=False):
                shutil.rmtree(other)
        folder = Path(tempfile.mkdtemp(dir=parent))
        cleanup.enter_context(locked(folder))
    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if sys.platform == "linux":
        # A reflink takes no time or space, where the file system has them.
        with source.open("rb") as original, target.open("wb") as copy, suppress(OSError):
            fcntl.ioctl(copy, FICLONE, original.fileno())
            return
    require_space(target.parent, source.stat().st_size)
    shutil.copyfile(source, target)
