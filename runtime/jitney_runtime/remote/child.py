"""Where every child process begins. Its orders are on standard input."""

import ctypes
import logging
import mmap
import os
import pickle
import signal
import socket
import sys

import uvloop

from jitney_runtime.core import breadcrumbs, family
from jitney_runtime.remote.children import HEADS_SIGNALS, Main, Orders

PR_SET_PDEATHSIG = 1


async def _run(main: Main, end: socket.socket) -> None:
    try:
        status = await main(end) or 0
    except Exception:
        logging.getLogger("jitney_runtime").exception("a child process failed unexpectedly")
        status = 1
    sys.stdout.flush()
    # A thread may still be inside onnxruntime, where the interpreter's own shutdown would abort the process.
    os._exit(status)


def _begin() -> None:
    for number in HEADS_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    orders: Orders = pickle.load(sys.stdin.buffer)
    if os.getppid() != orders.parent:
        return
    family.join(orders.head)
    orders.prepare()
    breadcrumbs.breadcrumbs.use(mmap.mmap(orders.breadcrumbs, breadcrumbs.SIZE))
    uvloop.run(_run(pickle.load(sys.stdin.buffer), socket.socket(fileno=orders.channel)))


if __name__ == "__main__":
    _begin()
