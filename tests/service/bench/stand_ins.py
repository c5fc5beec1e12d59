"""Servers that are not jitney."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def reply(self, status, content):
        data = json.dumps(content).encode()
        self.wfile.write(b"HTTP/1.1 %d Status\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data))


class EchoStatus(Handler):
    """Answers with the status in the body, and hangs up on 0."""

    def do_POST(self):
        status = int(self.body())
        self.close_connection = not status
        if status:
            self.reply(status, {"error": f"as asked, {status}"})


class Plain(Handler):
    """One model behind a path prefix, with no statistics."""

    def do_GET(self):
        self.answer("/team/v2/models/m", {"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}]})

    def do_POST(self):
        self.body()
        self.answer("/team/v2/models/m/infer", {"outputs": []})

    def answer(self, path, content):
        self.reply(*((200, content) if self.path == path else (404, {"error": "no route"})))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """The load generator resets its connections when it ends."""


@contextlib.contextmanager
def stand_in(handler):
    with _Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
