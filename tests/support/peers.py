"""The servers that jitney calls, on loopback."""

import contextlib
import hashlib
import json
import os
import signal
import socket
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import onnx
from obstore.store import S3Store
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.outside import tool
from tests.support.servers import wait_for
from tests.support.task_models import encoder, tokenizer

COMMIT = "c" * 40
KEYS = {"access_key_id": "tester", "secret_access_key": "not-a-secret", "region": "us-east-1"}


class Minio:
    def __init__(self, folder):
        (folder / "bucket").mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url, self.command = f"http://{address}", [tool("minio"), "server", folder, "--address", address, "--quiet"]
        self.environment = {f"AWS_{name.upper()}": value for name, value in KEYS.items()} | {
            "AWS_ENDPOINT_URL": self.url
        }
        self.store = S3Store("bucket", endpoint=self.url, client_options={"allow_http": True}, **KEYS)

    def start(self):
        settings = {"ROOT_USER": "tester", "ROOT_PASSWORD": "not-a-secret", "UPDATE": "off", "BROWSER": "off"}
        self.process = subprocess.Popen(
            self.command, env=os.environ | {f"MINIO_{key}": each for key, each in settings.items()}
        )
        wait_for(self._is_up, 60)

    def _is_up(self):
        try:
            return urllib.request.urlopen(f"{self.url}/minio/health/cluster").status == 200
        except OSError:
            return False

    def stop(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()


@contextlib.contextmanager
def stand_in_hub(folder):
    """Hugging Face, with the one model org/tiny. Yields a client's variables, and the files that were fetched."""
    model = encoder(rows=1)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    files = {f"onnx/{name}": (folder / name).read_bytes() for name in ("model.onnx", "model.onnx_data")}
    files |= {"tokenizer.json": tokenizer().to_str().encode(), "onnx/model_fp16.onnx": b"x", "model.safetensors": b"y"}
    fetched = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = unquote(urlsplit(self.path).path)
            name = path.partition("/resolve/")[2].partition("/")[2]
            listing = [
                {"type": "file", "path": each, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for each, data in files.items()
            ]
            about = {"id": "org/tiny", "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            body = files.get(name) or json.dumps(listing if "/tree/" in path else about).encode()
            self.send_response(200 if "org/tiny" in path else 404)
            for header in {
                "Content-Length": len(body),
                "X-Repo-Commit": COMMIT,
                "ETag": hashlib.sha1(body).hexdigest(),
            }.items():
                self.send_header(*header)
            self.end_headers()
            return name, body

        def do_GET(self):
            name, body = self.do_HEAD()
            fetched.extend(filter(None, [name]))
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (
            {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(folder / "hf"),
                "HF_HUB_CACHE": str(folder / "hf/hub"),
            },
            fetched,
        )
        server.shutdown()


@contextlib.contextmanager
def collecting_spans():
    """An OpenTelemetry collector's address, and the spans that it has been sent."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/v1/traces":
                spans.extend(span for each in sent.resource_spans for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()
