"""One process of users' code, as the server holds it. Its methods block, so they are for threads."""

import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from jitney_runtime.handlers.output import RECORDS, relay_output
from jitney_runtime.remote.children import Death

LAST_WORDS_SECONDS = 2


class Process:
    """Unlike a `Child`, it needs no loop, and leads a process group, so that whatever it starts ends with it."""

    def __init__(self, model: str, version: str, threads: int, limit: float) -> None:
        """No deadline will be nearer than `limit` when it is set."""
        self.end, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        (out, their_out), (err, their_err), (records, their_records) = os.pipe(), os.pipe(), os.pipe()
        inherited = [theirs.fileno(), lifeline, their_records]
        # The last two are there for whoever reads `ps`.
        arguments = [*map(str, inherited), "handler", model]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "jitney_runtime.handlers.child", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=their_out,
                stderr=their_err,
                pass_fds=inherited,
                env=_environment(threads),
                start_new_session=True,
            )
        except OSError:
            for descriptor in (self.end.detach(), self._lifeline, out, err, records):
                os.close(descriptor)
            raise
        finally:
            for descriptor in (theirs.detach(), lifeline, their_out, their_err, their_records):
                os.close(descriptor)
        self.pid = self._process.pid
        self.has_run = False
        self.deadline = math.inf  # of what it is doing, by time.monotonic
        self.is_overdue = False  # and has been killed for that
        self.death: Death | None = None
        self.has_ended = threading.Event()
        self._model, self._started = model, time.monotonic()
        streams, about = {out: "stdout", err: "stderr", records: RECORDS}, {"model": model, "version": version}
        self._relay = threading.Thread(target=relay_output, args=(streams, about), name="jitney-output", daemon=True)
        self._relay.start()
        threading.Thread(target=self._wait, name="jitney-wait", daemon=True).start()
        threading.Thread(target=self._keep_time, args=(limit,), name="jitney-time", daemon=True).start()

    def ask_to_leave(self) -> None:
        """It ends its batch, and closes its program."""
        with suppress(OSError):
            self.end.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        self._process.kill()

    def wait_for_last_words(self) -> Death:
        self.has_ended.wait()
        self._relay.join(LAST_WORDS_SECONDS)
        assert self.death is not None
        return self.death

    def _keep_time(self, limit: float) -> None:
        """A timeout on the socket would cost each batch several more system calls."""
        while not self.has_ended.wait(min(self.deadline - time.monotonic(), limit, threading.TIMEOUT_MAX)):
            if time.monotonic() >= self.deadline:
                self.is_overdue, self.deadline = True, math.inf
                self.kill()

    def _wait(self) -> None:
        status = self._process.wait()
        with suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(OSError):
            self.end.shutdown(socket.SHUT_RDWR)
        os.close(self._lifeline)
        self.death = Death(status, [self._model], time.monotonic() - self._started)
        self.has_ended.set()


def _environment(threads: int) -> Mapping[str, str]:
    # NumPy's, PyTorch's and scikit-learn's pools would each take every core, in every instance.
    shared_out = {"OMP_NUM_THREADS": str(threads)}
    return shared_out | os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
