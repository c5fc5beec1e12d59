"""The processes that run one version's code: it starts them, hands each batch to a free one, and restarts the dead."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from jitney_runtime.config.spec import Spec
from jitney_runtime.core import errors
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.envelope import Envelope
from jitney_runtime.core.request import Request, Stack
from jitney_runtime.core.stats import ModelStats
from jitney_runtime.core.threads import background
from jitney_runtime.handlers.calls import call
from jitney_runtime.handlers.messages import Failure, Packed, pack, receive, send, unpack
from jitney_runtime.handlers.process import Process
from jitney_runtime.remote.children import BackOff

# A load may take as long as a run, or else this long: imports alone can take seconds.
LEAST_LOAD_SECONDS = 10
CLOSING_SECONDS = 5

# A stack's answers as one stack; or each request's own, as a stack of one, or its error.
Outcome = Tensors | list[Tensors | Exception]
# Each stack's outcome, and the seconds that the process itself took.
Ran = tuple[list[Outcome], float]

_ERRORS: dict[Any, type[Exception]] = {
    "invalid": errors.InvalidRequestError,
    "unavailable": errors.NotReadyError,
    "not_found": errors.NotFoundError,
    "unsupported": errors.UnsupportedError,
    "error": errors.CodeError,
}

log = logging.getLogger(__name__)
_open: set["Instances"] = set()


@dataclass(frozen=True)
class CodeHost:
    """What whoever asks for a load lends to users' code."""

    stats: ModelStats
    find_model: Callable[[str, str | None], Engine] | None
    on_files: Callable[[Collection[Path]], None]  # those of its folder that the code read as it loaded
    on_restart: Callable[[bool], None]  # on any thread: True when a process has died, False when another is ready


class Instances:
    def __init__(self, spec: Spec, host: CodeHost, program: str, arguments: dict[str, Any], count: int) -> None:
        """`program` names a module with a class `Program`. Blocks until all have loaded, or raises LoadError."""
        started, source = time.monotonic(), spec.source
        self.depth = count
        self.threads = spec.threads or max(1, spec.thread_share // count)
        self._source, self._host, self._limit = source, host, spec.options.max_run_seconds
        sources = {os.fsencode(path): path.read_bytes() for path in source.code_files()}
        self._orders = program, arguments, list(map(str, source.code_folders)), sources
        self._file, self._owner = source.code_file, os.getpid()
        self._changed = threading.Condition()  # it guards the rest
        self._processes: set[Process] = set()
        self._ready: set[Process] = set()
        self._idle: list[Process] = []
        self._has_failed_to_restart = False
        self._is_closed = False
        _open.add(self)
        with self.closed_on_error():
            first = [self._start() for _ in range(count)]
            for number, process in enumerate(first):
                self._send_orders(process, number)
            self.report, *_ = [self._await_load(process, host.on_files) for process in first]
        for number, process in enumerate(first):
            self._put_to_work(process)
            threading.Thread(target=self._keep, args=(number, process), name="jitney-keep", daemon=True).start()
        self.load_seconds = time.monotonic() - started

    @property
    def is_returning(self) -> bool:
        return not (self._ready or self._is_closed)

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def run(self, verb: str, stacks: Sequence[Stack], loop: asyncio.AbstractEventLoop) -> Ran:
        """Blocks. Raises an error that is the whole batch's. The code's calls to other models run on `loop`."""
        process = self._take_idle()
        deadline = process.deadline = time.monotonic() + self._limit
        process.has_run = True
        try:
            send(process.end, (verb, [(each.size, pack(each.tensors), each.envelope) for each in stacks]))
            while (message := receive(process.end))[0] == "call":
                calling = asyncio.run_coroutine_threadsafe(self._call(deadline, *message[1:]), loop)
                send(process.end, calling.result(deadline - time.monotonic()))
            process.deadline = math.inf
            ran = [_outcome(reply) for reply in message[1]], float(message[2])
        except Exception as error:
            raise self._lose(process, error) from None
        with self._changed:
            if process in self._ready and not process.is_overdue:
                self._idle.append(process)
                self._changed.notify_all()
        return ran

    def close(self) -> None:
        """It does not wait for the processes to end."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        background.start(self._see_out)

    def _lose(self, process: Process, error: Exception) -> Exception:
        """Whatever has gone wrong, what it sends next could be taken for another batch's answers."""
        is_overdue = process.is_overdue or isinstance(error, TimeoutError)
        about = {"model": self._source.name}
        if is_overdue:
            log.error("handler stopped", extra=about | {"pid": process.pid, "limit": self._limit})
        elif not isinstance(error, EOFError | OSError):
            log.error("a message between processes failed", extra=about, exc_info=error)
        process.has_ended.wait(0.1)  # so that the log has its own status
        process.kill()
        if is_overdue:
            return errors.RunStoppedError(
                f"the model's code was stopped after {self._limit:g} s, the limit that --max-run-seconds sets"
            )
        return errors.CodeError("the model's process died while it held this request; the log has the cause")

    def _see_out(self) -> None:
        deadline = time.monotonic() + CLOSING_SECONDS
        with self._changed:
            self._is_closed = True
            processes, ready = list(self._processes), set(self._ready)
        for process in processes:
            process.ask_to_leave()
        for process in processes:
            process.has_ended.wait(deadline - time.monotonic() if process in ready else 0)
            process.kill()
            process.wait_for_last_words()
            process.end.close()
        _open.discard(self)

    def _start(self) -> Process:
        with self._changed:
            if self._is_closed:
                raise errors.LoadError("the model was closed")
            try:
                process = Process(self._source.name, self._source.version, self.threads, self._limit)
            except OSError as error:
                raise errors.LoadLaterError(f"cannot start a process for the model's code: {error}") from error
            self._processes.add(process)
            return process

    def _send_orders(self, process: Process, number: int) -> None:
        process.deadline = time.monotonic() + max(self._limit, LEAST_LOAD_SECONDS)
        program, arguments, folders, sources = self._orders
        try:
            send(process.end, (program, arguments, number, folders, sources))
        except OSError:
            process.kill()  # `_await_load` reports it

    def _await_load(self, process: Process, on_files: Callable[[Collection[Path]], None]) -> Any:
        code = self._file
        try:
            failure, read, report = receive(process.end)
            process.deadline = math.inf
        except (EOFError, OSError):
            if process.is_overdue:
                raise errors.LoadError(
                    f"{code} was stopped after loading for {max(self._limit, LEAST_LOAD_SECONDS):g} s; "
                    "check that its imports and set-up end, or raise --max-run-seconds"
                ) from None
            process.has_ended.wait(0.1)
            process.kill()
            cause = process.wait_for_last_words().cause
            raise errors.LoadError(f"the process of {code} died while loading it, of {cause}") from None
        on_files(list(map(Path, read)))
        if failure is not None:
            process.kill()
            process.wait_for_last_words()
            raise errors.LoadError(failure)
        return report

    def _put_to_work(self, process: Process) -> None:
        with self._changed:
            self._ready.add(process)
            self._idle.append(process)
            self._has_failed_to_restart = False
            self._changed.notify_all()

    def _take_idle(self) -> Process:
        """A batch waits for a restart, unless the last one failed."""
        if os.getpid() != self._owner:
            raise errors.CodeError(
                "the model was loaded before this process was forked; call create_app in each worker"
            )
        with self._changed:
            self._changed.wait_for(
                lambda: self._idle or self._is_closed or (self._has_failed_to_restart and not self._ready),
                min(self._limit, threading.TIMEOUT_MAX),
            )
            if self._is_closed:
                raise errors.NotReadyError("the model was closed before this request ran")
            if not self._idle:
                raise errors.NotReadyError("the model's process has died, and is being restarted")
            return self._idle.pop()

    def _keep(self, number: int, process: Process) -> None:
        """One instance's life, on a thread of its own."""
        back_off, about = BackOff(), {"role": "handler", "models": [self._source.name]}
        while True:
            process.has_ended.wait()
            self._forget(process)
            if self._is_closed:
                return
            self._host.on_restart(True)
            death = process.wait_for_last_words()
            process.end.close()
            log.error("process died", extra=about | {"pid": process.pid, "cause": death.cause})
            # If one caller's row has killed it, the others should not wait longer each time.
            restarted = self._restart(number, back_off, math.inf if process.has_run else death.age_seconds)
            if restarted is None:
                return
            self._put_to_work(process := restarted)
            self._host.on_restart(False)

    def _restart(self, number: int, back_off: BackOff, age_seconds: float) -> Process | None:
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._is_closed, back_off.after(age_seconds)):
                    return None
            process, age_seconds = None, 0
            try:
                process = self._start()
                self._send_orders(process, number)
                self._await_load(process, lambda paths: None)
                return process
            except errors.LoadError as error:
                if not self._is_closed:
                    log.error("restart failed", extra={"model": self._source.name, "error": str(error)})
            if process is not None:
                process.kill()
                process.end.close()
                self._forget(process)
            with self._changed:
                self._has_failed_to_restart = True
                self._changed.notify_all()

    def _forget(self, process: Process) -> None:
        with self._changed:
            if not self._is_closed:  # else `_see_out` still needs it
                self._processes.discard(process)
            self._ready.discard(process)
            self._idle = [each for each in self._idle if each is not process]
            self._changed.notify_all()

    async def _call(
        self, deadline: float, model: str, version: str | None, inputs: Packed, fields: list[Any]
    ) -> Packed | Failure:
        envelope = msgspec.convert(fields, Envelope)
        request = Request([unpack(inputs)], timeout=envelope.timeout / 1e6 or None, is_admitted=True, envelope=envelope)
        try:
            if self._host.find_model is None:
                raise errors.NotFoundError("only a server has other models to call")
            calling = call((self._source.name, self._source.version), self._host.find_model(model, version), request)
            return pack(await asyncio.wait_for(calling, deadline - time.monotonic()))
        except (errors.OverloadedError, errors.ExpiredError) as error:
            return Failure(str(error), "unavailable")
        except errors.JitneyError as error:
            return Failure(str(error), next((kind for kind in _ERRORS if isinstance(error, _ERRORS[kind])), "error"))


def close_all() -> None:
    """Blocks until every program has closed, as a server must before it leaves."""
    threads = [threading.Thread(target=each._see_out, daemon=True) for each in list(_open)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _outcome(reply: Any) -> Outcome:
    if isinstance(reply, dict):
        return unpack(reply)
    return [unpack(each) if isinstance(each, dict) else _ERRORS[each[1]](each[0]) for each in reply]
