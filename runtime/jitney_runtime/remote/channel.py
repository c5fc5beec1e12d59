"""Calls methods of an object in another process of the family. Those of one turn of the loop travel together.

Messages are pickled, so the socket must be one of an anonymous pair, which nothing outside the family can reach.
"""

import asyncio
import logging
import socket
from collections import deque
from collections.abc import Callable
from inspect import isawaitable
from itertools import count
from typing import Any, Protocol

from jitney_runtime.core import errors
from jitney_runtime.remote.frames import FrameReader, frames_of

log = logging.getLogger(__name__)


class LostError(errors.NotReadyError):
    """The other process has gone."""


class Peer(Protocol):
    """A message with the verb `x` calls its method `on_x`."""

    def on_lost(self) -> None: ...


class Channel(asyncio.Protocol):
    def __init__(self, end: socket.socket, peer: Peer) -> None:
        self.peer = peer
        self.is_lost = False
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._unsent: list[tuple[Any, ...]] = []
        self._reader = FrameReader()
        self._questions: dict[int, asyncio.Future[Any]] = {}
        self._numbers = count()
        self._receipts: deque[Callable[[], None]] = deque()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._keep(self._loop.create_unix_connection(lambda: self, sock=end))

    def send(self, *message: Any) -> None:
        """A verb and its arguments, which must not change before the loop turns. Dropped if the peer has gone."""
        if not self.is_lost:
            if not self._unsent:
                self._loop.call_soon(self.flush)
            self._unsent.append(message)

    async def ask(self, *message: Any) -> Any:
        """What the method returns, or raises. Raises LostError if the peer goes first."""
        if self.is_lost:
            raise _lost()
        number = next(self._numbers)
        answer = self._questions[number] = self._loop.create_future()
        self.send("?", number, *message)
        try:
            return await answer
        finally:
            del self._questions[number]

    def when_read(self, then: Callable[[], None]) -> None:
        """`then` is called once the peer has all that is sent in this turn, or has gone."""
        if self.is_lost:
            then()
        else:
            self._receipts.append(then)
            self.send("read?")

    def flush(self) -> None:
        if self._unsent and self._transport is not None:
            messages, self._unsent = self._unsent, []
            self._transport.writelines(frames_of(messages))

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self.flush()

    def data_received(self, data: bytes) -> None:
        for verb, *arguments in self._reader.feed(data):
            try:
                self._take(verb, arguments)
            except Exception:
                log.exception("a message between processes failed", extra={"verb": verb})

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost, self._transport, self._unsent = True, None, []
        self._reader = FrameReader()
        for answer in self._questions.values():
            if not answer.done():
                answer.set_exception(_lost())
        while self._receipts:
            self._receipts.popleft()()
        self.peer.on_lost()

    def _take(self, verb: str, arguments: list[Any]) -> None:
        if verb == "?":
            self._keep(self._answer(*arguments))
        elif verb == "!":
            self._settle(*arguments)
        elif verb == "read?":
            self.send("read!")
        elif verb == "read!":
            self._receipts.popleft()()
        else:
            getattr(self.peer, f"on_{verb}")(*arguments)

    async def _answer(self, number: int, verb: str, *arguments: Any) -> None:
        try:
            result = getattr(self.peer, f"on_{verb}")(*arguments)
            self.send("!", number, await result if isawaitable(result) else result, None)
        except Exception as error:
            self.send("!", number, None, portable(error))

    def _settle(self, number: int, result: Any, error: Exception | None) -> None:
        answer = self._questions.get(number)
        if answer is None or answer.done():
            return
        if error is None:
            answer.set_result(result)
        else:
            answer.set_exception(error)

    def _keep(self, coroutine: Any) -> None:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def portable(error: Exception) -> Exception:
    """An error that means the same to a caller, and that any process can unpickle."""
    for kind in type(error).__mro__:
        if kind.__module__ == errors.__name__:
            known: Exception = kind(str(error))
            return known
    log.error("an unforeseen error", exc_info=error)
    return RuntimeError(f"{type(error).__name__} in another process")


def _lost() -> LostError:
    return LostError("a process of the server has died, and is being restarted")
