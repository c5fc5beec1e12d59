"""Loads external weights from a private copy. onnxruntime maps them, so a write to the original would reach it."""

import fcntl
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from jitney_runtime.core.errors import LoadError, LoadLaterError
from jitney_runtime.graph.files import Graph
from jitney_runtime.sources.cache import REPAIR, locked, require_space

FICLONE = 0x40049409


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
