"""A real `jitney serve` process, and a small client that shares no code with it."""

import contextlib
import http.client
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import ml_dtypes
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

LANES = {"fast-lane": [], "fastapi": ["--no-fast-lane"]}
JITNEY = [sys.executable, "-m", "jitney"]
DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"{sign}INT{bits}": np.dtype(f"{sign.lower()}int{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def run_jitney(*arguments, **environment):
    command = [*JITNEY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)


def tensor(name, array):
    data = array.astype(np.float32) if array.dtype == DTYPES["BF16"] else array
    return {"name": name, "shape": list(array.shape), "datatype": DATATYPES[array.dtype], "data": data.ravel().tolist()}


def body_of(inputs, **fields):
    return {"inputs": [tensor(name, array) for name, array in inputs.items()], **fields}


def raw_bytes(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join(struct.pack("<I", len(text.encode())) + text.encode() for text in array.flat)


def binary_body(envelope, *attachments):
    text = json.dumps(envelope).encode()
    return text + b"".join(attachments), {"Inference-Header-Content-Length": str(len(text))}


def post_bytes(model, body, *header_lines):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = [f"POST /v2/models/{model}/infer HTTP/1.1", "Host: test", f"Content-Length: {len(body)}", *header_lines]
    return "\r\n".join([*head, "", ""]).encode() + body


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        def refuse(word):
            raise AssertionError(f"a bare {word} is not JSON")

        length = int(self.headers.get("Inference-Header-Content-Length", len(self.body)))
        return json.loads(self.body[:length], parse_constant=refuse)

    @property
    def error(self):
        return self.json()["error"]

    @property
    def predictions(self):
        assert self.status == 200, self.body
        return self.json()["predictions"]

    def refuses(self, words, status=400):
        assert (self.status, words in self.body.decode().replace('\\"', '"')) == (status, True), self.body
        return True

    @property
    def outputs(self):
        assert self.status == 200, self.body
        rest = self.body[int(self.headers.get("Inference-Header-Content-Length", len(self.body))) :]
        arrays = {}
        for output in self.json()["outputs"]:
            dtype, values = DTYPES[output["datatype"]], output.get("data")
            if values is None:
                size = output["parameters"]["binary_data_size"]
                values, rest = _from_bytes(rest[:size], dtype), rest[size:]
            elif output["datatype"].startswith(("FP", "BF")):
                values = np.array([float(value) for value in values])
            arrays[output["name"]] = np.array(values, dtype).reshape(output["shape"])
        assert not rest
        return arrays


def _from_bytes(data, dtype):
    if dtype != DTYPES["BYTES"]:
        return np.frombuffer(data, dtype)
    texts = []
    while data:
        end = 4 + struct.unpack_from("<I", data)[0]
        texts.append(data[4:end].decode())
        data = data[end:]
    return texts


class Connection:
    """A raw socket, for what HTTP libraries will not do."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.reader = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def receive(self):
        status = int(self.reader.readline().split()[1])
        headers = http.client.parse_headers(self.reader)
        return Response(status, headers, self.reader.read(int(headers.get("Content-Length", 0))))

    def close(self):
        self.reader.close()
        self.socket.close()


class Server:
    def __init__(self, process, folder):
        self.process = process
        self._folder = folder
        listening = wait_for(lambda: self.logs("listening") or process.poll() is not None, 120)
        assert process.poll() is None or listening is not True, (folder / "stderr").read_text()
        self.url = listening[0]["url"]
        self.grpc = f"127.0.0.1:{listening[0].get('grpc_port')}"
        self.port = int(self.url.rpartition(":")[2])

    @property
    def stdout(self):
        return (self._folder / "stdout").read_text(errors="replace")  # it may be mid-write

    @property
    def stderr(self):
        return (self._folder / "stderr").read_text()

    def logs(self, message=None):
        lines = [json.loads(line) for line in self.stderr.split("\n")[:-1] if line[:1] == "{"]
        return [line for line in lines if message in (None, line["message"])]

    def request(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def get(self, path):
        return self.request("GET", path)

    def post(self, model, body, headers=None):
        return self.request("POST", f"/v2/models/{quote(model)}/infer", body, headers)

    def infer(self, model, inputs, binary=False, **parameters):
        if not binary:
            return self.post(model, body_of(inputs, **({"parameters": parameters} if parameters else {}))).outputs
        attachments = [raw_bytes(array) for array in inputs.values()]
        described = [
            {"name": name, "shape": array.shape, "datatype": DATATYPES[array.dtype]}
            | {"parameters": {"binary_data_size": len(data)}}
            for (name, array), data in zip(inputs.items(), attachments, strict=True)
        ]
        envelope = {"inputs": described, "parameters": {"binary_data_output": True, **parameters}}
        return self.post(model, *binary_body(envelope, *attachments)).outputs

    def predict(self, model, body, headers=None, query=""):
        body = {"instances": body} if isinstance(body, list) else body
        return self.request("POST", f"/v1/models/{quote(model)}:predict{query}", body, headers)

    def admin(self, action, model, key="admin", body=None):
        return self.request("POST", f"/v2/repository/models/{model}/{action}", body, {"Authorization": f"Bearer {key}"})

    def index(self):
        listed = self.request("POST", "/v2/repository/index").json()
        return {(each["name"], each["version"]): (each["state"], each["reason"]) for each in listed}

    def connect(self):
        return Connection(self.port)

    def stats(self, model):
        return self.get(f"/v2/models/{quote(model)}/stats").json()["model_stats"][0]

    def metric(self, name, **labels):
        (value,) = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").body.decode())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return value


@contextlib.contextmanager
def serving(*arguments, command=JITNEY, wait=True, cwd=None, device="cpu", **environment):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            process = subprocess.Popen(
                [*command, "serve", "--port", "0", "--device", device, *map(str, arguments)],
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                env=os.environ | environment,
            )
        try:
            server = Server(process, folder)
            if wait:
                wait_for(lambda: "Serving" in server.stdout or process.poll() is not None, 240)
                assert process.poll() is None, server.stdout
            yield server
        finally:
            process.kill()
            process.wait()
