"""What goes on during a soak. Each actor repeats one step, on a thread of its own."""

import contextlib
import http.client
import itertools
import random
import signal
import threading
import time
from collections import Counter

import grpc
import numpy as np
import onnx
import psutil
from PIL import Image
from tritonclient.grpc import service_pb2

from tests.support import family, graphs, mistakes
from tests.support.handlers import handler_processes, save_handler
from tests.support.servers import body_of, post_bytes, wait_for
from tests.support.task_models import file_of

COLOURS = ("red", "green", "blue")
CUT_OFF = (OSError, http.client.HTTPException, IndexError, grpc.RpcError)
AMOUNTS = (1, 2)  # that the model "changing" adds, by turns
ALONE = ("isolated", "handler")  # the death of one costs only its own model's callers
HANDLER = """
def preprocess(self, row): return {"x": [int(row)] * 4}
def postprocess(self, outputs, row): return [row, outputs["y"][0]]
"""


class LostError(Exception):
    """A good caller got no answer."""


def save_models(folder):
    mistakes.save_models(folder)
    graphs.save(folder / "changing", graphs.plus(AMOUNTS[0]))
    graphs.save(folder / "apart", graphs.plus(1), {"isolate": True})
    save_handler(graphs.save(folder / "handled", graphs.plus(1)), HANDLER)
    return folder


class Scene:
    def __init__(self, server, folder, has_workers):
        self.server, self._folder = server, folder
        self.counts, self.faults = Counter(), []
        self._roles = itertools.cycle(["front", *ALONE, "engine"] if has_workers else ALONE)
        self._mistakes = itertools.cycle(mistakes.MISTAKES.items())
        self._amounts = itertools.cycle(reversed(AMOUNTS))
        self._kills = []  # each is [role, start, end]
        self._rng = random.Random(0)
        self._channel = grpc.insecure_channel(server.grpc, [("grpc.max_reconnect_backoff_ms", 100)])
        self._stop = threading.Event()

    @contextlib.contextmanager
    def playing(self, seconds_between_kills):
        steps = [(self._mistake, 0.05), (self._mistake, 0.05), (self._reload, 1), (self._stall_the_log, 2)]
        steps += [(self._kill, seconds_between_kills), (self._picture, 0.2), (self._handler, 0.02)]
        steps += [(each, 0.02) for each in (self._group, self._binary, self._rows, self._over_grpc, self._isolated)]
        threads = [threading.Thread(target=self._repeat, args=step, daemon=True) for step in steps]
        self._stop.clear()
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    def expect_losses(self):
        self._kills.append(["parent", time.monotonic(), float("inf")])

    def _repeat(self, step, pause):
        name = step.__name__.strip("_")
        while not self._stop.wait(pause):
            started = time.monotonic()
            try:
                step()
                self.counts[name] += 1
            except (LostError, *CUT_OFF) as error:
                if self._was_killed_since(started, name):
                    self.counts["lost in a killed child"] += 1
                else:
                    self.faults.append(f"{name} was lost: {error!r}")
            except Exception as error:
                self.faults.append(f"{name} went wrong: {error!r}")

    def _was_killed_since(self, started, step_name):
        return any(end > started and (role not in ALONE or role == step_name) for role, _, end in self._kills)

    def _values(self, rows=1):
        return np.array([[self._rng.randrange(10**6) for _ in range(4)] for _ in range(rows)], "f4")

    def _group(self):
        """Sent together, to a model that is reloaded meanwhile."""
        with contextlib.ExitStack() as stack:
            asked = [(stack.enter_context(contextlib.closing(self.server.connect())), self._values()) for _ in range(6)]
            for connection, x in asked:
                connection.send(post_bytes("changing", body_of({"x": x})))
            for connection, x in asked:
                y = _answered(connection.receive()).outputs["y"]
                assert any(np.array_equal(y, x + amount) for amount in AMOUNTS), (x, y)

    def _binary(self, model="m"):
        x = self._values(self._rng.choice([1, 3, 200]))
        body = body_of({"x": x}, parameters={"binary_data_output": True})
        assert np.array_equal(_answered(self.server.post(model, body)).outputs["y"], x + 1)

    def _isolated(self):
        self._binary("apart")

    def _handler(self):
        numbers = [self._rng.randrange(10**6) for _ in range(self._rng.choice([1, 5]))]
        reply = _answered(self.server.predict("handled", list(map(str, numbers))))
        assert reply.predictions == [[str(each), each + 1] for each in numbers]
        if (status := self.server.predict("handled", ["no number"]).status) != 400:
            raise LostError(status)

    def _rows(self):
        x = self._values(3)
        assert _answered(self.server.predict("m", x.tolist())).predictions == (x + 1).tolist()

    def _over_grpc(self):
        x, tensor = self._values(), {"name": "x", "datatype": "FP32", "shape": [1, 4]}
        request = service_pb2.ModelInferRequest(model_name="m", inputs=[tensor], raw_input_contents=[x.tobytes()])
        reply = self._channel.unary_unary(mistakes.INFER)(request.SerializeToString(), wait_for_ready=True, timeout=10)
        assert service_pb2.ModelInferResponse.FromString(reply).raw_output_contents == [(x + 1).tobytes()]

    def _picture(self):
        colour = self._rng.choice(COLOURS)
        reply = _answered(self.server.predict("colours", file_of(Image.new("RGB", (64, 48), colour))))
        assert reply.predictions[0][0]["label"] == colour

    def _mistake(self):
        make, expected = next(self._mistakes)
        statuses = set(make(self.server)) - {503}
        if statuses - expected == {500}:
            raise LostError(make.__name__)
        assert statuses <= expected, (make.__name__, statuses)
        self.counts[make.__name__] += 1

    def _reload(self):
        onnx.save(graphs.plus(next(self._amounts)), self._folder / "next.onnx.part")
        (self._folder / "next.onnx.part").replace(self._folder / "changing" / "model.onnx")
        _answered(self.server.admin("load", "changing"))

    def _stall_the_log(self):
        (reader,) = family.members(self.server, "cat") or [None]
        if reader is not None:
            reader.suspend()
            for _ in range(80):
                self.server.post("x" * 200, {})
            self._stop.wait(5)
            with contextlib.suppress(psutil.NoSuchProcess):
                reader.resume()

    def _kill(self):
        role = next(self._roles)
        victim, before = self._members(role)[0], len(self._members(role))
        self._kills.append(kill := [role, time.monotonic(), float("inf")])
        victim.send_signal(signal.SIGKILL)
        wait_for(lambda: family.has_ended(victim))
        wait_for(lambda: len(self._members(role)) >= before and self._serves_all(), 90)
        kill[2] = time.monotonic() + 1  # a front hears of the engine's return a moment after another

    def _members(self, role):
        return handler_processes(self.server) if role == "handler" else family.members(self.server, role)

    def _serves_all(self):
        time.sleep(0.1)
        with contextlib.suppress(*CUT_OFF):
            return all(family.is_ready(self.server, each.name) for each in self._folder.iterdir() if each.is_dir())


def _answered(response):
    if response.status in (500, 503):
        raise LostError(response.status, response.body)
    assert response.status == 200, response.body
    return response
