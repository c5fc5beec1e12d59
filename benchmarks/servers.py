"""Starting each server, and checking its answers."""

import socket
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import numpy as np

from benchmarks.environments import peer_python
from benchmarks.paths import BUILD
from benchmarks.peers.session import Tensors
from benchmarks.processes import SERVER_CORE, Command, running
from benchmarks.workloads import Workload, encode

HOST = "127.0.0.1"
PATIENCE_SECONDS = 60


class ServerError(Exception):
    """A server did not start, or gave a wrong answer."""


class Batching(NamedTuple):
    max_rows: int
    wait_ms: int


@dataclass(frozen=True)
class Server:
    name: str
    pid: int
    port: int
    ready_seconds: float

    def url(self, path: str) -> str:
        return f"http://{HOST}:{self.port}{path}"

    def check(self, path: str, requests: list[Tensors], answers: list[Tensors]) -> None:
        """Sends the requests together, so that answers swapped within a batch would show."""
        with (
            httpx.Client(timeout=PATIENCE_SECONDS, trust_env=False) as client,
            ThreadPoolExecutor(len(requests)) as pool,
        ):
            replies = list(pool.map(lambda request: client.post(self.url(path), content=encode(request)), requests))
        for reply, answer in zip(replies, answers, strict=True):
            if fault := difference(reply, answer):
                raise ServerError(f"{self.name} does not match onnxruntime: {fault}")


def difference(reply: httpx.Response, answer: Tensors) -> str:
    if reply.status_code != 200:
        return f"status {reply.status_code}, {reply.text}"
    outputs = {output["name"]: np.reshape(output["data"], output["shape"]) for output in reply.json()["outputs"]}
    for name, array in answer.items():
        if name not in outputs or outputs[name].shape != array.shape:
            return f'no output "{name}" of shape {list(array.shape)}'
        if not np.allclose(outputs[name], array, rtol=1e-4, atol=1e-4):
            return f'output "{name}" is off by up to {np.abs(outputs[name] - array).max():.2g}'
    return ""


@contextmanager
def jitney(model: Path) -> Iterator[Server]:
    port = free_port()
    command: Command = [Path(sys.executable).with_name("jitney"), "serve", model, "--port", port]
    with serving("jitney", command, port, "/v2/health/ready") as server:
        yield server


@contextmanager
def mosec(workload: Workload, batching: Batching) -> Iterator[Server]:
    port = free_port()
    command: Command = [
        *(peer_python("mosec"), "-m", "benchmarks.peers.mosec_server", workload.model, workload.infer_path),
        *batching,
        *(f"--address={HOST}", f"--port={port}", "--log-level=error", "--timeout=10000"),
    ]
    with serving("mosec", command, port, "/") as server:
        yield server


@contextmanager
def triton(workload: Workload, batching: Batching) -> Iterator[Server]:
    port = free_port()
    with TemporaryDirectory() as scratch:
        command: Command = [
            *(peer_python("triton"), "-m", "benchmarks.peers.triton_server", workload.model, scratch),
            *batching,
            *(f"--http-address={HOST}", f"--http-port={port}", "--http-thread-count=1", "--allow-grpc=false"),
            *(f"--metrics-address={HOST}", f"--metrics-port={free_port()}", "--log-info=false"),
        ]
        with serving("triton", command, port, "/v2/health/ready") as server:
            yield server


@contextmanager
def fastapi(workload: Workload) -> Iterator[Server]:
    port = free_port()
    command: Command = [sys.executable, "-m", "benchmarks.peers.fastapi_server", workload.model, workload.infer_path]
    with serving("fastapi", [*command, port], port, "/metrics/") as server:
        yield server


@contextmanager
def serving(name: str, command: Command, port: int, ready_path: str) -> Iterator[Server]:
    log = BUILD / f"{name}.log"
    client = httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False)
    started = time.perf_counter()
    with client, running(command, SERVER_CORE, log) as process:
        while not is_ready(client, ready_path):
            if process.poll() is not None or time.perf_counter() - started > PATIENCE_SECONDS:
                raise ServerError(f"{name} did not become ready; it wrote:\n{log.read_text()}")
            time.sleep(0.01)
        ready_seconds = time.perf_counter() - started
        client.close()  # Triton does not stop while a connection is open.
        yield Server(name, process.pid, port, ready_seconds)


def is_ready(client: httpx.Client, path: str) -> bool:
    try:
        return client.get(path).status_code == 200
    except httpx.TransportError:
        return False


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])
