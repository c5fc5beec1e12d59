"""What a program has to work with. A program is the part of jitney that calls users' code, in that code's process."""

import importlib.util
import json
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Protocol, TypeVar

from jitney_runtime.core.envelope import Envelope
from jitney_runtime.core.errors import shorten
from jitney_runtime.handlers.messages import Failure, Tensors, pack, receive, send, unpack

LONGEST_MESSAGE = 2000
LONGEST_LOG_TEXT = 2**15
CODE_FAILED = Failure("the model's code failed; the server's log has the cause")

T = TypeVar("T")
R = TypeVar("R")

_sources: dict[str, bytes] = {}  # by path


class Program(Protocol):
    report: Any  # plain data for the server, once it has loaded

    def __init__(self, link: "Link", arguments: dict[str, Any]) -> None: ...

    def run(self, verb: str, requests: list[Tensors]) -> Sequence[Tensors | Failure]:
        """One result for each request."""

    def close(self) -> None: ...


class Link:
    """A program's way to the server. Any thread may use it."""

    def __init__(self, end: socket.socket, log_descriptor: int, instance: int) -> None:
        self.instance = instance
        self.envelopes: list[Envelope | None] = []  # of the requests that are running
        self.is_running = False  # the server listens only while it waits for a batch
        self.turn = threading.Lock()  # at the socket
        self._end = end
        self._log = os.fdopen(log_descriptor, "w")
        self._log_turn = threading.Lock()

    def log(self, level: str, text: str) -> None:
        self._write_log(level, "handler output", text=shorten(text, LONGEST_LOG_TEXT))

    def log_traceback(self, error: BaseException) -> None:
        text = "".join(traceback.format_exception(error))
        self._write_log("error", "handler failed", traceback=text[-LONGEST_LOG_TEXT:])

    def failure(self, error: Exception) -> Failure:
        if isinstance(error, ValueError):
            return Failure(words_of(error) or type(error).__name__, "invalid")
        self.log_traceback(error)
        return CODE_FAILED

    def call(self, model: str, version: str | None, inputs: Tensors, envelope: Envelope) -> Tensors | Failure:
        """Runs a request on another model, and waits for it."""
        with self.turn:
            if not self.is_running:
                return Failure("another model can be called only while a request runs", "unavailable")
            send(self._end, ("call", model, version, pack(inputs), envelope))
            result = receive(self._end)
        return unpack(result) if isinstance(result, dict) else Failure(*result)

    def _write_log(self, level: str, message: str, **fields: str) -> None:
        with self._log_turn:
            print(json.dumps([level, message, fields]), file=self._log, flush=True)


def words_of(error: BaseException) -> str:
    return shorten(str(error), LONGEST_MESSAGE).encode(errors="replace").decode()


def batches_in(rows: Sequence[int], most: int) -> list[slice]:
    """Cuts requests of so many rows, in their order. One that is larger than `most` is a batch of its own."""
    starts, room = [], 0
    for place, count in enumerate(rows):
        if count > room:
            starts.append(place)
            room = most
        room -= count
    return list(map(slice, starts, [*starts[1:], len(rows)]))


def in_halves(
    run: Callable[[list[T]], Sequence[R]], batch: list[T], failure: Callable[[Exception], Failure]
) -> Sequence[R | Failure]:
    """A batch that raises is halved until the error is one request's own, so no message holds a neighbour's data."""
    try:
        return run(batch)
    except Exception as error:
        if len(batch) == 1:
            return [failure(error)]
    half = len(batch) // 2
    return [*in_halves(run, batch[:half], failure), *in_halves(run, batch[half:], failure)]


class _Loader(machinery.SourceFileLoader):
    """It never reads __pycache__, which misses an edit that keeps a file's size and second."""

    def get_code(self, fullname: str) -> CodeType:
        text = _sources[self.path] if self.path in _sources else self.get_data(self.path)
        if b"\0" in text:  # as in UTF-16; Python's own error names no file
            line = text.partition(b"\0")[0].count(b"\n") + 1
            raise SyntaxError("the file holds null bytes; save it as UTF-8", (self.path, line, None, None))
        return compile(text, self.path, "exec", dont_inherit=True)


def use_sources(folders: Sequence[str], sources: Mapping[str, bytes]) -> None:
    """Modules in `folders` are imported as they were at the load, so a restart never picks up half of a later edit."""
    _sources.update(sources)
    loaders = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (_Loader, [".py"])

    def finder_for(entry: str) -> machinery.FileFinder:
        if not any(Path(entry).is_relative_to(folder) for folder in folders) or not Path(entry).is_dir():
            raise ImportError
        return machinery.FileFinder(entry, *loaders)

    sys.path_hooks.insert(0, finder_for)
    sys.path[:0] = folders


def import_file(path: str | Path) -> ModuleType:
    name = Path(path).stem
    spec = importlib.util.spec_from_file_location(name, path, loader=_Loader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
