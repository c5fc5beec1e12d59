"""The servers that jitney calls, on loopback."""

import contextlib
import hashlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit
from xml.sax.saxutils import escape

import obstore
import onnx
from obstore.store import S3Store
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.outside import tool
from tests.support.servers import wait_for
from tests.support.task_models import encoder, tokenizer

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

    def put_odd_key(self, key):
        """obstore refuses such a key, but signs an endpoint that ends with it."""
        url = f"{self.url}/bucket/{quote(key)}#"
        signer = S3Store("bucket", endpoint=url, virtual_hosted_style_request=True, **KEYS)
        signed = obstore.sign(signer, "PUT", "key", timedelta(minutes=1))
        urllib.request.urlopen(urllib.request.Request(signed, b"odd", method="PUT")).close()

    def _is_up(self):
        try:
            return urllib.request.urlopen(f"{self.url}/minio/health/cluster").status == 200
        except OSError:
            return False

    def stop(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()


SILENT = "silent"


class _Faulty(BaseHTTPRequestHandler):
    """The server's `faults` map a part of a URL to the status that it gets, or to SILENT."""

    def fails(self):
        path = unquote(self.path)
        fault = next((each for part, each in self.server.faults.copy().items() if part in path), None)
        while fault == SILENT and fault in self.server.faults.copy().values():
            time.sleep(0.02)
        if fault:
            self.server.refused.append(path)
            with contextlib.suppress(OSError):  # the client may have given up
                self.reply(503 if fault == SILENT else fault)
        return fault

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for header in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def _listening(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.faults, server.refused, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.faults.clear()
            server.shutdown()


@contextlib.contextmanager
def stand_in_store():
    """S3, for the keys and faults that MinIO will not have. Its pages hold five keys."""
    objects = {}

    def tag(key):
        return f'"{hashlib.sha1(objects[key]).hexdigest()}"'

    class Store(_Faulty):
        def do_GET(self):
            url = urlsplit(self.path)
            query, key = dict(parse_qsl(url.query)), unquote(url.path).removeprefix("/bucket/")
            if self.fails():
                return
            if "list-type" in query:
                self.reply(200, self.listing(query).encode())
            elif key in objects:
                size, about = len(objects[key]), {"ETag": tag(key), "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
                span = {"Content-Range": f"bytes 0-{size - 1}/{size}"} if "Range" in self.headers else {}
                self.reply(206 if span else 200, objects[key], about | span)
            else:
                self.reply(404)

        do_HEAD = do_GET

        def listing(self, query):
            prefix, start = query.get("prefix", ""), int(query.get("continuation-token", 0))
            keys = sorted(key for key in objects.copy() if key.startswith(prefix))
            keys = [key for key in keys if "delimiter" not in query or "/" not in key[len(prefix) :]]
            is_encoded = "encoding-type" in query
            parts = ["<EncodingType>url</EncodingType>"] if is_encoded else []
            for key in keys[start : start + 5]:
                text = quote_plus(key) if is_encoded else escape(key, {"\r": "&#13;"})
                parts.append(f"<Contents><Key>{text}</Key><Size>{len(objects[key])}</Size><ETag>{tag(key)}</ETag>")
                parts.append("<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>")
            if keys[start + 5 :]:
                parts.append(f"<NextContinuationToken>{start + 5}</NextContinuationToken>")
            return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>"

    with _listening(Store) as server:
        environment = {f"AWS_{name.upper()}": value for name, value in KEYS.items()} | {"AWS_ENDPOINT_URL": server.url}
        yield SimpleNamespace(objects=objects, faults=server.faults, refused=server.refused, environment=environment)


class StandInHub(NamedTuple):
    environment: dict
    fetched: list
    files: dict
    faults: dict


@contextlib.contextmanager
def stand_in_hub(folder):
    """Hugging Face, with the one model org/tiny. Each change to its files is a new commit."""
    model = encoder(rows=1)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    files = {f"onnx/{name}": (folder / name).read_bytes() for name in ("model.onnx", "model.onnx_data")}
    files |= {"tokenizer.json": tokenizer().to_str().encode(), "onnx/model_fp16.onnx": b"x", "model.safetensors": b"y"}
    fetched = []

    class Hub(_Faulty):
        def do_GET(self):
            if self.fails():
                return
            path, commit = unquote(urlsplit(self.path).path), hashlib.sha1(repr(files).encode()).hexdigest()
            name = path.partition("/resolve/")[2].partition("/")[2]
            listing = [
                {"type": "file", "path": each, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for each, data in files.items()
            ]
            about = {"id": "org/tiny", "sha": commit, "siblings": [{"rfilename": each} for each in files]}
            body = files.get(name) or json.dumps(listing if "/tree/" in path else about).encode()
            if name and self.command == "GET":
                fetched.append(name)
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
            self.reply(200 if "org/tiny" in path else 404, body, headers)

        do_HEAD = do_GET

    with _listening(Hub) as server:
        homes = {"HF_HOME": str(folder / "hf"), "HF_HUB_CACHE": str(folder / "hf/hub")}
        yield StandInHub({"HF_ENDPOINT": server.url, **homes}, fetched, files, server.faults)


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

    with _listening(Handler) as server:
        yield server.url, spans
