"""Where a process of users' code begins. It has no event loop, and imports little."""

import fcntl
import importlib
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jitney_runtime.core.envelope import Envelope
from jitney_runtime.core.errors import LoadError
from jitney_runtime.handlers.messages import Failure, Packed, Tensors, encode, pack, receive, send, unpack
from jitney_runtime.handlers.program import CODE_FAILED, Link, Program, use_sources, words_of

_STARTED = time.time() - 0.02  # files' clock lags by up to a tick


def _end_with_the_server(lifeline: int) -> None:
    """When the pipe's other end closes, the kernel kills this whole group: also what users' code has started."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        os._exit(1)


def _shield(end: socket.socket) -> None:
    """An init system signals every process, and the server still needs this one while it drains."""

    def in_a_fork() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        end.close()  # two processes on one socket would mix up the answers

    signal.signal(signal.SIGTERM, lambda *_: None)  # unlike SIG_IGN, subprocesses do not inherit it
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.register_at_fork(after_in_child=in_a_fork)


@contextmanager
def _noting_reads(folders: Sequence[str]) -> Iterator[list[str]]:
    """Gives, once it ends, the files in `folders` that were opened only to be read. A change to one is a reload."""
    read, written, found = set[str](), set[str](), list[str]()
    is_noting, starts = True, tuple(os.path.normpath(folder) + os.sep for folder in folders)

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if is_noting and event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 (it must not follow links)
            if path.startswith(starts):
                is_written = arguments[2] & (os.O_WRONLY | os.O_RDWR) or _is_new(path)
                (written if is_written else read).add(path)

    sys.addaudithook(note)
    try:
        yield found
    finally:
        is_noting = False
        for path in map(Path, read - written):
            if str(path).isprintable() and path.suffix not in (".py", ".pyc") and not path.is_dir():
                found.append(str(path))


def _is_new(path: str) -> bool:
    """Then the code itself has made it, as by a download, and would do so again at each reload."""
    try:
        return Path(path).stat().st_ctime > _STARTED
    except (OSError, ValueError):
        return False


def _why_not_loaded(error: BaseException, folders: Sequence[str]) -> str:
    if isinstance(error, LoadError):
        return words_of(error)
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    words = words_of(error)
    if isinstance(error, SyntaxError) and error.filename:
        places, words = [*places, (error.filename, error.lineno)], error.msg
    own = [(file, line) for file, line in places if any(Path(file).is_relative_to(folder) for folder in folders)]
    where = f"{own[-1][0]}, line {own[-1][1]}" if own else folders[0]
    return f"{where}: {type(error).__name__}: {words}"


def _run(program: Program, link: Link, verb: str, stacks: list[tuple[int, Packed, Any]]) -> list[msgspec.Raw]:
    """Each stack holds some requests, along the first axis of its arrays."""
    requests: list[Tensors] = []
    link.envelopes = []
    for size, packed, envelope in stacks:
        link.envelopes += [envelope and msgspec.convert(envelope, Envelope)] * size
        arrays = unpack(packed).items()
        requests += [{name: array[place, ...] for name, array in arrays} for place in range(size)]
    try:
        results = program.run(verb, requests)
        if len(results) != len(requests):
            raise RuntimeError(f"{len(results)} results for {len(requests)} requests")
    except Exception as error:
        link.log_traceback(error)
        results = [CODE_FAILED] * len(requests)
    replies, start = [], 0
    for size, _, _ in stacks:
        own, start = results[start : start + size], start + size
        replies.append(msgspec.Raw(_as_one_stack(own) or encode([_alone(result, link) for result in own])))
    return replies


def _as_one_stack(results: Sequence[Any]) -> bytes | None:
    """None unless all have succeeded, with arrays of the same names, types and shapes."""
    if set(map(type, results)) != {dict} or len(set(map(len, results))) != 1:
        return None
    with suppress(Exception):  # each will meet it alone
        columns = {name: [result[name] for result in results] for name in results[0]}
        if all(len({(array.dtype, array.shape) for array in column}) == 1 for column in columns.values()):
            return encode(pack({name: _stacked(column) for name, column in columns.items()}))
    return None


def _stacked(column: list[Any]) -> Any:
    stack = np.empty((len(column), *column[0].shape), column[0].dtype)
    for place, array in enumerate(column):
        stack[place, ...] = array
    return stack


def _alone(result: Tensors | Failure, link: Link) -> msgspec.Raw:
    if not isinstance(result, Failure):
        try:
            return msgspec.Raw(encode(pack({name: array[None] for name, array in result.items()})))
        except Exception as error:
            link.log_traceback(error)
            result = Failure("the model's code gave arrays that cannot be sent; the server's log has the cause")
    return msgspec.Raw(encode((result.message.encode(errors="replace").decode(), result.kind)))


def _serve(end: socket.socket, log_descriptor: int) -> None:
    module, arguments, instance, folders, sources = receive(end)
    link = Link(end, log_descriptor, instance)
    kind = importlib.import_module(module).Program
    use_sources(folders, {os.fsdecode(path): text for path, text in sources.items()})
    try:
        with _noting_reads(folders) as read:
            program: Program = kind(link, arguments)
    except BaseException as error:
        if not isinstance(error, LoadError):
            link.log_traceback(error)
        send(end, (_why_not_loaded(error, folders), read, None))
        return
    send(end, (None, read, program.report))
    while True:
        try:
            verb, stacks = receive(end)
        except EOFError:
            program.close()
            return
        link.is_running, started = True, time.perf_counter()
        replies = _run(program, link, verb, stacks)
        with link.turn:
            link.is_running = False
            send(end, ("done", replies, time.perf_counter() - started))


def _begin() -> None:
    channel, lifeline, log_descriptor = map(int, sys.argv[1:4])
    del sys.argv[1:]
    for descriptor in (channel, lifeline, log_descriptor):
        os.set_inheritable(descriptor, False)
    _end_with_the_server(lifeline)
    end, status = socket.socket(fileno=channel), 1
    _shield(end)
    try:
        _serve(end, log_descriptor)
        status = 0
    except SystemExit as error:
        traceback.print_exc()
        status = error.code if isinstance(error.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # the interpreter would wait for any thread that users' code has left


if __name__ == "__main__":
    _begin()
