"""A model on disk, through jitney's own commands."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO, Any

from jitney.bench.endpoint import Endpoint
from jitney.bench.requests import Request
from jitney_runtime.core.errors import JitneyError, quote_all
from jitney_runtime.remote.child import PR_SET_PDEATHSIG

# -P keeps a file in the working folder from standing in for a library.
JITNEY = [sys.executable, "-P", "-m", "jitney"]
STOP_SECONDS = 5
MOST_LOG_BYTES = 2**24  # that are read
# These are meant for a real server. They would take its port, move the routes, or let its callers in.
NOT_INHERITED = tuple(
    f"JITNEY_{name}" for name in ("HOST", "PORT", "GRPC_PORT", "ROOT_PATH", "TLS_", "API_KEY", "ADMIN_KEY", "WATCH")
)


def example_request(model: str, flags: list[str]) -> Request:
    """Made from the graph, which shows what a signature does not: the batch axis, and the ranges of indices."""
    inspected = subprocess.run([*JITNEY, "inspect", "--request", *flags, "--", model], capture_output=True)
    if inspected.returncode:
        reason = _last_words(inspected.stderr.decode(errors="replace"))
        raise JitneyError(f"`jitney inspect --request` failed on {model}: {reason}")
    request: Request = json.loads(inspected.stdout)
    return request


@contextmanager
def serving(
    model: str, flags: list[str], api_key: str | None, say: Callable[[str], None] | None = None
) -> Iterator[Endpoint]:
    """`jitney serve` on a free loopback port, once it is ready. Its other settings come from the environment.

    Its log goes when it does, so `say` is told the last error there that has a traceback.
    """
    command = [*JITNEY, "serve", "--host", "127.0.0.1", "--port", "0", "--drain-seconds", "0", *flags, "--", model]
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith(NOT_INHERITED)}
    environment |= {"JITNEY_API_KEY": api_key} if api_key else {}
    with _exit_by_exception(), TemporaryFile() as log:
        server = subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=log,
            env=environment,
            process_group=0,
            preexec_fn=_ending_with_us(),
        )
        try:
            yield _wait_until_ready(server, log, api_key)
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(STOP_SECONDS)
            server.kill()
            server.wait()
            if say and (last := _last_error(_text_of(log))):
                say(f"The last error in the model's log: {last}")


def _ending_with_us() -> Callable[[], None] | None:
    """For SIGKILL, which leaves this process no time to stop the server."""
    if sys.platform != "linux":
        return None
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def in_child() -> None:
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return in_child


def _text_of(log: IO[bytes]) -> str:
    """Without moving the position at which the server writes."""
    return os.pread(log.fileno(), min(os.fstat(log.fileno()).st_size, MOST_LOG_BYTES), 0).decode(errors="replace")


def _last_error(log: str) -> str | None:
    for record in reversed([*_records(log)]):
        if record.get("level") == "error" and "traceback" in record:
            return "\n".join(str(record[key]) for key in ("message", "error", "traceback") if key in record)
    return None


def _wait_until_ready(server: subprocess.Popen[bytes], log: IO[bytes], api_key: str | None) -> Endpoint:
    while True:
        has_exited, text = server.poll() is not None, _text_of(log)
        records = {record.get("message"): record for record in _records(text)}
        if failure := records.get("model unavailable"):
            raise JitneyError(f"cannot serve {failure['model']}: {failure['error']}")
        if has_exited:
            raise JitneyError(f"the server did not start: {_last_words(text)}")
        if listening := records.get("listening"):
            if len(names := listening["models"]) > 1:
                raise JitneyError(
                    f"there are {len(names)} models there ({quote_all(names)}); name one's file or folder"
                )
            if _is_ready(endpoint := Endpoint.parse(listening["url"], api_key)):
                return endpoint
        time.sleep(0.05)


def _is_ready(server: Endpoint) -> bool:
    try:
        return replace(server, path="/v2/health/ready").ask()[0] == 200
    except JitneyError:
        return False


def _records(log: str) -> Iterator[dict[str, Any]]:
    for line in log.splitlines():
        with suppress(ValueError):  # a library's own line, or one still being written
            if line.startswith("{"):
                yield json.loads(line)


def _last_words(output: str) -> str:
    return output.rpartition("jitney: ")[2].strip()[-1000:] or "it gave no reason"


@contextmanager
def _exit_by_exception() -> Iterator[None]:
    """So that a signal which ends this process ends the server too."""
    endings = (signal.SIGTERM, signal.SIGHUP)
    before = [signal.signal(ending, lambda number, _: sys.exit(128 + number)) for ending in endings]
    try:
        yield
    finally:
        for ending, handler in zip(endings, before, strict=True):
            signal.signal(ending, handler)
