"""A collector of spans and an object store, on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class _Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keeps the tests' output clean."""


@contextlib.contextmanager
def _listening(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def collector():
    bodies = []

    class Collector(_Handler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                bodies.append(body)
            self.reply(200)

    with _listening(Collector) as url:
        yield SimpleNamespace(url=url, bodies=bodies)


def store(key, content):
    """An S3 endpoint whose every bucket holds one small object."""
    listing = f"""<ListBucketResult><Contents>
        <Key>{key}</Key><Size>{len(content)}</Size><ETag>"1"</ETag><LastModified>2020-01-01T00:00:00Z</LastModified>
    </Contents></ListBucketResult>"""
    about = {"ETag": '"1"', "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}

    class Store(_Handler):
        def do_GET(self):
            if "list-type" in self.path:
                self.reply(200, listing.encode())
            elif "Range" in self.headers:
                self.reply(206, content, about | {"Content-Range": f"bytes 0-{len(content) - 1}/{len(content)}"})
            else:
                self.reply(200, content, about)

    return _listening(Store)
