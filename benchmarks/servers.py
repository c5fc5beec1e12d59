"""Starting each server, and checking its answers."""

import json
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import grpc_calls
from benchmarks.environments import peer_python
from benchmarks.paths import BUILD
from benchmarks.peers.session import Tensors
from benchmarks.processes import ONE_CORE, Command, running
from benchmarks.workloads import Workload
from jitney.bench.endpoint import Endpoint
from jitney_runtime.core.datatypes import BY_NAME

HOST = "127.0.0.1"
PATIENCE_SECONDS = 180
JITNEY = Path(sys.executable).with_name("jitney")


class ServerError(Exception):
    """A server did not start, or gave a wrong answer."""


class PeerSettings(NamedTuple):
    max_rows: int
    wait_ms: int
    workers: int = 1
    threads: int = 1  # onnxruntime's, in each worker

    def __str__(self) -> str:
        words = f"batches of {self.max_rows}, {self.wait_ms} ms wait" if self.max_rows > 1 else "no batching"
        if self.workers > 1:
            words += f", {self.workers} workers"
        if self.threads > 1:
            words += f", {self.threads} threads"
        return words

    def command(self, peer: str, *arguments: str | Path, program: str = "") -> Command:
        python: Command = ["env", f"PEER_THREADS={self.threads}", peer_python(peer)]
        module = f"benchmarks.peers.{program or peer}_server"
        return [*python, "-m", module, *arguments, self.max_rows, self.wait_ms, self.workers]


@dataclass(frozen=True)
class Server:
    name: str
    pid: int
    port: int
    ready_seconds: float
    grpc_address: str = ""

    def endpoint(self, workload: Workload) -> Endpoint:
        return Endpoint(HOST, self.port, workload.infer_path)

    def check(self, workload: Workload, answers: list[Tensors]) -> None:
        """Sends the requests together, so that answers swapped within a batch would show."""
        if workload.protocol == "grpc":
            outputs = grpc_calls.ask(self.grpc_address, workload.model.stem, workload.requests[: len(answers)])
            faults = map(mismatch, outputs, answers)
        else:
            faults = map(difference, self.post(workload, len(answers)), answers)
        for fault in faults:
            if fault:
                raise ServerError(f"{self.name} does not match onnxruntime: {fault}")

    def post(self, workload: Workload, count: int) -> list[httpx.Response]:
        url, bodies = self.endpoint(workload).url, workload.bodies[:count]
        with (
            httpx.Client(timeout=PATIENCE_SECONDS, trust_env=False) as client,
            ThreadPoolExecutor(len(bodies)) as pool,
        ):
            return list(pool.map(lambda body: client.post(url, content=body.data, headers=body.headers), bodies))

    def get(self, path: str) -> str:
        status, reply = Endpoint(HOST, self.port, path).ask()
        if status != 200:
            raise ServerError(f"{self.name} answered {path} with status {status}, {reply.decode()}")
        return reply.decode()

    def successes(self, workload: Workload) -> int:
        [statistics] = json.loads(self.get(f"/v2/models/{workload.model.stem}/stats"))["model_stats"]
        return int(statistics["inference_stats"]["success"]["count"])

    def metric(self, name: str) -> float:
        """The sum over all its labels."""
        families = text_string_to_metric_families(self.get("/metrics"))
        values = [sample.value for family in families for sample in family.samples if sample.name == name]
        if not values:
            raise ServerError(f"{self.name} has no metric {name}")
        return sum(values)


def difference(reply: httpx.Response, answer: Tensors) -> str:
    if reply.status_code != 200:
        return f"status {reply.status_code}, {reply.text}"
    return mismatch(read_outputs(reply), answer)


def mismatch(outputs: Tensors, answer: Tensors) -> str:
    for name, array in answer.items():
        if name not in outputs or outputs[name].shape != array.shape:
            return f'no output "{name}" of shape {list(array.shape)}'
        if not np.allclose(outputs[name], array, rtol=1e-4, atol=1e-4):
            return f'output "{name}" is off by up to {np.abs(outputs[name] - array).max():.2g}'
    return ""


def read_outputs(reply: httpx.Response) -> Tensors:
    offset = int(reply.headers.get("Inference-Header-Content-Length", len(reply.content)))
    document = json.loads(reply.content[:offset])
    if "predictions" in document:  # which does not name a lone output
        return {"y": np.array(document["predictions"])}
    outputs = {}
    for output in document["outputs"]:
        if (values := output.get("data")) is None:
            start, offset = offset, offset + output["parameters"]["binary_data_size"]
            values = np.frombuffer(reply.content[start:offset], BY_NAME[output["datatype"]].dtype)
        outputs[output["name"]] = np.reshape(values, output["shape"])
    return outputs


@contextmanager
def jitney(
    *models: Path,
    cores: Sequence[int] = ONE_CORE,
    name: str = "jitney",
    program: Path = JITNEY,
    grpc: bool = False,
    workers: int | None = None,
    allow_code: bool = False,
) -> Iterator[Server]:
    port, grpc_port = free_port(), free_port()
    command: Command = [program, "serve", *models, "--port", port]
    if workers is not None:
        command = [*command, "--workers", workers]
    if allow_code:
        command = [*command, "--allow-code"]
    if grpc:
        command = [*command, "--grpc-port", grpc_port]
    with serving(name, command, port, "/v2/health/ready", cores) as server:
        yield replace(server, grpc_address=f"{HOST}:{grpc_port}") if grpc else server


@contextmanager
def mosec(workload: Workload, settings: PeerSettings, cores: Sequence[int]) -> Iterator[Server]:
    with _mosec(settings.command("mosec", workload.model, workload.infer_path), cores) as server:
        yield server


@contextmanager
def mosec_handler(folder: Path, route: str, settings: PeerSettings) -> Iterator[Server]:
    with _mosec(settings.command("mosec", folder, route, program="mosec_handler"), ONE_CORE) as server:
        yield server


def _mosec(command: Command, cores: Sequence[int]) -> AbstractContextManager[Server]:
    port = free_port()
    flags = (f"--address={HOST}", f"--port={port}", "--log-level=error", "--timeout=10000")
    return serving("mosec", [*command, *flags], port, "/", cores)


@contextmanager
def triton(workload: Workload, settings: PeerSettings, cores: Sequence[int]) -> Iterator[Server]:
    with TemporaryDirectory() as scratch:
        command = settings.command("triton", workload.model, scratch)
        with _triton(command, cores, workload.protocol == "grpc") as server:
            yield server


@contextmanager
def triton_repository(repository: Path, cores: Sequence[int] = ONE_CORE, grpc: bool = False) -> Iterator[Server]:
    with TemporaryDirectory() as scratch:
        program: Command = [peer_python("triton"), "-m", "benchmarks.peers.triton_repository_server"]
        with _triton([*program, repository, scratch], cores, grpc) as server:
            yield server


@contextmanager
def _triton(command: Command, cores: Sequence[int], grpc: bool) -> Iterator[Server]:
    port, grpc_port = free_port(), free_port()
    command = [
        *command,
        *(f"--http-address={HOST}", f"--http-port={port}", f"--http-thread-count={len(cores)}"),
        *(f"--allow-grpc={str(grpc).lower()}", f"--grpc-address={HOST}", f"--grpc-port={grpc_port}"),
        "--allow-gpu-metrics=false",
        *(f"--metrics-address={HOST}", f"--metrics-port={free_port()}", "--log-info=false"),
    ]
    with serving("triton", command, port, "/v2/health/ready", cores) as server:
        yield replace(server, grpc_address=f"{HOST}:{grpc_port}") if grpc else server


@contextmanager
def fastapi(workload: Workload) -> Iterator[Server]:
    port = free_port()
    command: Command = [sys.executable, "-m", "benchmarks.peers.fastapi_server", workload.model, workload.infer_path]
    with serving("fastapi", [*command, port], port, "/metrics/") as server:
        yield server


@contextmanager
def serving(
    name: str, command: Command, port: int, ready_path: str, cores: Sequence[int] = ONE_CORE, poll_seconds: float = 0.01
) -> Iterator[Server]:
    log = BUILD / f"{name}.log"
    client = httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False)
    started = time.perf_counter()
    with client, running(command, cores, log) as process:
        while not is_ready(client, ready_path):
            if process.poll() is not None or time.perf_counter() - started > PATIENCE_SECONDS:
                raise ServerError(f"{name} did not become ready; it wrote:\n{log.read_text()}")
            time.sleep(poll_seconds)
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
