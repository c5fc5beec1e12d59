"""ModelInfer with raw contents: a few calls whose answers are read, and closed-loop load from h2load."""

import math
import struct
import subprocess
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import grpc
import numpy as np

from benchmarks.peers.session import Tensors
from benchmarks.processes import finished_children_seconds
from benchmarks.results import ClosedLoop
from benchmarks.workloads import DATATYPES
from jitney_runtime.core.datatypes import BY_NAME
from jitney_runtime.core.messages import messages

METHOD = "/inference.GRPCInferenceService/ModelInfer"
PATIENCE_SECONDS = 30


def encode(model: str, request: Tensors) -> bytes:
    message = messages.InferRequest(model_name=model)
    for name, array in request.items():
        message.inputs.add(name=name, datatype=DATATYPES[array.dtype.name], shape=array.shape)
        message.raw_input_contents.append(array.tobytes())
    return bytes(message.SerializeToString())


def decode(reply: bytes) -> Tensors:
    message = messages.InferResponse.FromString(reply)
    return {
        output.name: np.frombuffer(raw, BY_NAME[output.datatype].dtype).reshape(output.shape)
        for output, raw in zip(message.outputs, message.raw_output_contents, strict=True)
    }


def ask(address: str, model: str, requests: list[Tensors]) -> list[Tensors]:
    """Sends the requests together."""
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        infer: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(METHOD)
        calls = [infer.future(encode(model, request), PATIENCE_SECONDS, wait_for_ready=True) for request in requests]
        return [decode(call.result()) for call in calls]


def run(address: str, message: bytes, clients: int, seconds: int) -> ClosedLoop:
    """Each client has a connection and one call in flight. A gRPC error is an HTTP 200, so it counts as completed."""
    with TemporaryDirectory() as scratch:
        frame, log = Path(scratch, "frame"), Path(scratch, "log")
        frame.write_bytes(struct.pack(">BI", 0, len(message)) + message)  # uncompressed, and its length
        command = [
            *("h2load", f"--clients={clients}", f"--duration={seconds}", f"--data={frame}", f"--log-file={log}"),
            *("--header=content-type: application/grpc", "--header=te: trailers", f"http://{address}{METHOD}"),
        ]
        busy_before = finished_children_seconds()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=seconds + PATIENCE_SECONDS)
        busy_share = (finished_children_seconds() - busy_before) / seconds
        # A line for each call: its start, its status (-1 if the stream broke) and its microseconds.
        calls = [line.split() for line in log.read_text().splitlines()]
    latencies = [int(microseconds) / 1e3 for _, status, microseconds in calls if status == "200"]
    broken = sum(status == "-1" for _, status, _ in calls)
    completed, median_ms = len(latencies), median(latencies or [math.nan])
    return ClosedLoop(completed, completed / seconds, median_ms, len(calls) - completed - broken, broken, busy_share)
