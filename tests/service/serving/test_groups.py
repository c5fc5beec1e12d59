"""Requests that arrive together get what each would get alone."""

import json
import random
import threading
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from tritonclient.grpc import service_pb2

from jitney.protocols.open_inference.oip import OipDecoder
from jitney.serving.call import Call
from jitney.serving.groups import Gatherer, kind_of
from jitney.serving.routes import Route, Target
from tests.support import graphs
from tests.support.engines import Watched
from tests.support.graphs import graph, save
from tests.support.groups import stepped_server
from tests.support.servers import DTYPES, body_of, post_bytes
from tests.support.task_models import colour_classifier, file_of, with_files

CROWD = 12
MAX_QUEUE_REQUESTS = 40
ODD_NUMBERS = """-0 -0.0 0e0 1E2 1e+2 3.0 2.5 01 1. .5 +1 1e - 0x1 1e39 -1e39 3.4028235e38 3.4028236e38 1e309
    1e-46 1e-320
    1e-999 16777217 1.00000005960464478 2147483647 2147483648 -2147483648 -2147483649 9007199254740993 -1 10 255 256 0
    9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551617 NaN Infinity -Infinity "NaN" "1"
    true null [1] [] 1,1 {}""".split()  # noqa: SIM905
CONTENTS = {"FP32": "fp32", "FP64": "fp64", "INT32": "int", "INT64": "int64", "UINT8": "uint"}

# Each is exact, so that the size of a batch cannot change a bit of an answer.
MODELS = {
    **{datatype: graphs.echo(datatype, "[N, M]") for datatype in ("FP32", "FP64", "INT32", "INT64", "UINT8", "FP16")},
    "pair": graph("(float[N, 2] a, int64[N, 2] b) => (int64[N, 2] d, float[N, 2] c) { c = Neg(a) d = Neg(b) }"),
    "inverse": graph("(float[N, 2] x) => (float[N, 2] y) { y = Div(one, x) }", one=1.0),
    "best": graph("(float[N, 2] x) => (float[N, 2] y, int64[N] at) { y = Neg(x) at = ArgMax<axis=1, keepdims=0>(x) }"),
    "narrow": graph("(int32[N, 2] x) => (int32[N, 2] y, uint8[N, 2] z) { y = Identity(x) z = Cast<to = 2>(x) }"),
    "half": graph("(float[N, 2] x) => (float[N, 2] y, float16[N, 2] z) { y = Neg(x) z = Cast<to = 10>(x) }"),
    "sign": graph("(float[N, 2] x) => (float[N, 2] y, bool[N, 2] z) { y = Neg(x) z = Less(x, y) }"),
    "lookup": graphs.lookup(),
    "divide": graph("(int64[N, 2] x) => (int64[N, 2] y) { y = Div(k, x) }", k=840),
    "zipped": graph(
        """(float[N, 2] x) => (seq(map(string, float)) p) {
            s = Neg(x)  p = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(s)
        }"""
    ),
    "optional": graph("(float[N, 2] x, float[2] by) => (float[N, 2] y) { y = Add(x, by) }", by=[10.0, 20.0]),
    "rewritten": graphs.echo("FP32", "[4, 2]"),
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    for name, model in MODELS.items():
        save(folder / name, model)
    (folder / "best" / "labels.txt").write_text("a\nb\n")
    save(folder / "m", graphs.plus(1), {"batching": {"max_rows": 16}})
    save(folder / "shared", graph("(float[N, 2] x, float[2] by) => (float[N, 2] y) { y = Add(x, by) }"))
    with_files(folder / "picture", colour_classifier(), {"task": "classify-image"})
    with stepped_server(folder, max_queue_requests=MAX_QUEUE_REQUESTS) as started:
        yield started


@pytest.fixture
def server(running, caplog):
    running.stacks.clear()
    running.service._kept.clear()
    for name in running.service.repository.models:
        running.service.repository.entry(name).requests.by_outcome.clear()
    yield running
    running.hang_up()
    running.until(lambda: all(engine.snapshot().is_idle for engine in running.service.repository.engines))
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


class Bodies:
    """Bodies for one model that differ only in their values, but for the few that are spoilt."""

    def __init__(self, description, chance, is_plain):
        self.chance, self.model = chance, description.name
        rows = 2 if is_plain else chance.choice([1, 1, 3])
        specs = description.signature.required if is_plain else description.signature.inputs.values()
        self.inputs = [(spec.name, spec.datatype.name, [rows, 2][-len(spec.shape) :]) for spec in specs]
        outputs = list(description.signature.outputs)
        choices = [
            {},
            {"outputs": [{"name": outputs[-1]}]},
            {"outputs": [{"name": name} for name in reversed(outputs)]},
            {"outputs": [{"name": name, "parameters": {"classification": at}} for at, name in enumerate(outputs)]},
            {"outputs": [{"name": outputs[0], "parameters": {"classification": 2}}]},
            {"outputs": [{"name": name, "parameters": {"binary_data": not at}} for at, name in enumerate(outputs)]},
            {"parameters": {"binary_data_output": True}},
            {"parameters": {"priority": 1}},
            {"id": "7"},
        ]
        self.extra = {} if is_plain else chance.choice(choices)
        self.is_other_form = not is_plain and chance.random() < 0.5

    def values(self, datatype, shape, is_odd):
        numbers = np.random.default_rng(self.chance.getrandbits(32))
        values = numbers.uniform(1, 10, shape).astype(DTYPES[datatype])
        if is_odd:
            odd = [np.nan, np.inf, -0.0, 0, 1e-7, -6e4] if datatype[0] == "F" else [0, 10, 127, 128, 255]
            values.flat[numbers.integers(values.size)] = self.chance.choice(odd)
        return values

    def text(self, datatype, shape, is_odd, is_nested=True):
        words = self.values(datatype, shape, False).astype(str).astype(object)
        if is_odd:
            words.flat[self.chance.randrange(words.size)] = self.chance.choice(ODD_NUMBERS)
        return str((words if is_nested else words.ravel()).tolist()).replace("'", "")

    def json(self, is_odd):
        tensors = [{"name": name, "datatype": kind, "shape": shape, "data": "%s"} for name, kind, shape in self.inputs]
        form = json.dumps({"inputs": tensors, **self.extra}).replace('"%s"', "%s")
        return (form % tuple(self.text(*each[1:], is_odd, self.is_other_form) for each in self.inputs)).encode(), []

    def binary(self, is_odd):
        data = [self.values(*each[1:], is_odd).tobytes() for each in self.inputs]
        tensors = [
            {"name": name, "datatype": kind, "shape": shape, "parameters": {"binary_data_size": len(own)}}
            for (name, kind, shape), own in zip(self.inputs, data, strict=True)
        ]
        is_raw = self.is_other_form and len(data) == 1
        text = b"" if is_raw else json.dumps({"inputs": tensors, **self.extra}).encode()
        return text + b"".join(data), [f"Inference-Header-Content-Length: {len(text)}"]

    def predict(self, is_odd):
        def record(skipped_axes):
            texts = {name: self.text(kind, [*shape[skipped_axes:]] or [2], is_odd) for name, kind, shape in self.inputs}
            return "{" + ", ".join(f'"{name}": {text}' for name, text in texts.items()) + "}"

        if self.is_other_form:
            return f'{{"inputs": {record(0)}}}'.encode(), []
        return f'{{"instances": [{", ".join(record(1) for _ in range(self.inputs[0][2][0]))}]}}'.encode(), []

    def grpc(self, is_odd):
        message = service_pb2.ModelInferRequest(model_name=self.model, id=self.extra.get("id"))
        for output in self.extra.get("outputs", []):
            classes = output.get("parameters", {}).get("classification", 0)
            message.outputs.add(name=output["name"], parameters={"classification": {"int64_param": classes}})
        for name, kind, shape in self.inputs:
            tensor, values = message.inputs.add(name=name, datatype=kind, shape=shape), self.values(kind, shape, is_odd)
            if self.is_other_form and kind in CONTENTS:
                getattr(tensor.contents, f"{CONTENTS[kind]}_contents").extend(values.ravel().tolist())
            else:
                message.raw_input_contents.append(values.tobytes())
        return message.SerializeToString(), []

    def crowd(self, wire):
        for place in range(CROWD):
            body, headers = getattr(self, wire)(is_odd=place > 3 and self.chance.random() < 0.5)
            if place > 3 and self.chance.random() < 0.25:
                at, byte = self.chance.randrange(len(body)), bytes([self.chance.choice(b'09 ,]"\xc8')])
                body = body[:at] + self.chance.choice([byte, byte + body[at:], byte + body[at + 1 :], body[at + 1 :]])
            request = post_bytes(self.model, body, *headers, f"X-Request-Id: caller-{place}")
            if wire == "predict":
                request = request.replace(b"/v2/", b"/v1/", 1).replace(b"/infer", b":predict", 1)
            yield body if wire == "grpc" else request


def over_http(server, connections, requests):
    responses = server.receive(server.send(requests, connections))
    return [
        (each.status, [pair for pair in each.headers.items() if pair[0] != "date"], each.body) for each in responses
    ]


@pytest.mark.parametrize("wire", ["json", "binary", "predict", "grpc"])
@pytest.mark.parametrize("rounds", [2, pytest.param(6, marks=pytest.mark.slow)])
def test_together_and_alone_give_the_same_replies(server, wire, rounds):
    chance, connections = random.Random(f"{wire} {rounds}"), server.connect(CROWD)
    call = server.call_grpc if wire == "grpc" else lambda requests: over_http(server, connections, requests)
    grouped, statuses = set(), set()
    for model in [*MODELS, "shared"]:
        for number in range(rounds):
            requests = list(Bodies(server.engine(model).description, chance, is_plain=not number).crowd(wire))
            server.stacks.clear()
            before = Counter(server.outcomes(model))
            alone = [call([request])[0] for request in requests]
            counts = Counter(server.outcomes(model)) - before
            assert not server.stacks
            server.service._kept.clear()  # or it would rest from learning
            for request, found, expected in zip(requests, call(requests), alone, strict=True):
                assert found == expected, request
            assert Counter(server.outcomes(model)) == before + counts + counts
            statuses |= {each[0] for each in alone}
            grouped |= {model} if max(server.stacks, default=0) > 1 else set()
    assert statuses >= ({"OK", "INVALID_ARGUMENT"} if wire == "grpc" else {200, 400})
    never = {"shared"} if wire in ("binary", "grpc") else {"shared", "UINT8", "FP16"}
    # When gRPC's messages arrive is up to its threads.
    assert len(MODELS.keys() - never - grouped) <= (len(MODELS) // 2 if wire == "grpc" else 0), grouped


def numbered(count, *headers, first=0, **parameters):
    extra = {"parameters": parameters} if parameters else {}
    bodies = [body_of({"x": np.full((1, 4), number, "f4")}, **extra) for number in range(first, first + count)]
    return [post_bytes("m", body, *headers) for body in bodies]


def numbers_of(responses):
    return [int(each.outputs["y"][0, 0]) - 1 if each.status == 200 else -each.status for each in responses]


@pytest.fixture
def gated(server):
    """The runner of "m", with its gate shut."""
    batcher = server.engine("m").batcher
    watched = Watched(server.engine("m"), gate_open=False)
    yield watched
    watched.gate.set()
    batcher.runner = watched.inner


def occupy(server, gated):
    server.send(numbered(1, first=1000))
    server.run(gated.started())


def numbers_run(gated):
    return [int(number) for run in gated.runs for number in run["x"][:, 0]]


def queued(server):
    return server.engine("m").snapshot().queued_requests


def test_a_row_that_fails_the_model_costs_only_its_caller(server):
    divisors = [1, 2, 0, 3, 4, 5, 0, 6]
    requests = [post_bytes("divide", body_of({"x": np.full((1, 2), each)})) for each in divisors]
    responses = server.receive(server.send(requests))
    found = [each.outputs["y"][0, 0] if each.status == 200 else each.status for each in responses]
    assert (server.stacks, found) == ([8], [840, 420, 400, 280, 210, 168, 400, 140])
    assert sorted(server.outcomes("divide").values()) == [2, 6]


def test_each_caller_has_its_own_id_and_counts(server):
    before = server.engine("m").snapshot().stats.queue_seconds.count
    requests = [*numbered(4), *numbered(1, "X-Request-Id: mine", first=4), *numbered(1, "X-Request-Id: é", first=5)]
    responses = server.receive(server.send(requests))
    ids = [each.headers["x-request-id"] for each in responses]
    assert (server.stacks, numbers_of(responses)) == ([6], [0, 1, 2, 3, 4, 5])
    assert len(set(ids)) == 6 and ids[4] == "mine" and ids[5].isascii()
    assert server.outcomes("m") == {"success": 6}
    assert server.engine("m").snapshot().stats.queue_seconds.count - before == 6


def test_a_timeout_and_a_priority_hold_among_a_group(server, gated):
    occupy(server, gated)
    requests = [*numbered(20), *numbered(2, first=20, timeout=20_000), *numbered(2, first=22, priority=1)]
    connections = server.send(requests)
    assert all(each.refuses("timeout of 0.02 s", 503) for each in server.receive(connections[20:22]))
    gated.gate.set()
    assert numbers_of(server.receive(connections[:20] + connections[22:])) == [*range(20), 22, 23]
    assert server.stacks == [20] and {22, 23} <= set(gated.runs[1]["x"][:, 0])


def grpc_message(number):
    tensor, data = {"name": "x", "datatype": "FP32", "shape": [1, 4]}, np.full(4, number, "f4").tobytes()
    return service_pb2.ModelInferRequest(model_name="m", inputs=[tensor], raw_input_contents=[data]).SerializeToString()


def test_grpc_callers_keep_their_own_deadlines_and_cancellations(server, gated):
    occupy(server, gated)
    hurried = server.start_grpc([grpc_message(99)], timeout=0.5)
    calls = server.start_grpc([grpc_message(number) for number in range(12)])
    server.until(lambda: hurried[0].done() and queued(server) == 12)
    calls.pop(5).cancel()
    server.until(lambda: queued(server) == 11)
    gated.gate.set()
    server.until(lambda: all(call.done() for call in calls))
    replies = [service_pb2.ModelInferResponse.FromString(call.result()).raw_output_contents[0] for call in calls]
    kept = [number for number in range(12) if number != 5]
    assert [np.frombuffer(each, "f4")[0] - 1 for each in replies] == kept == sorted(numbers_run(gated)[1:])
    assert hurried[0].code().name == "DEADLINE_EXCEEDED" and max(server.stacks) > 1


def test_a_caller_that_goes_before_its_group_runs_is_dropped(server, gated):
    gated.gate.set()
    route, answered = Route(OipDecoder, Target("m")), {}

    class Carrier:
        def open_call(self, caller):
            return Call(server.service, route, {}, lambda reply: answered.update({caller: reply.body}))

        def answer(self, callers, bodies, headers):
            answered.update(zip(callers, bodies, strict=True))

    async def send():
        gatherer, kind = Gatherer(server.service, Carrier()), kind_of(server.service, route, {}, 100)
        groups = [gatherer.add(kind, str(at), each.partition(b"\r\n\r\n")[2]) for at, each in enumerate(numbered(4))]
        groups[1].abandon("1")

    server.run(send())
    server.until(lambda: len(answered) == 3)
    found = {caller: json.loads(body)["outputs"][0]["data"][0] for caller, body in answered.items()}
    assert (found, numbers_run(gated), server.stacks) == ({"0": 1, "2": 3, "3": 4}, [0, 2, 3], [3])
    assert server.outcomes("m") == {"success": 3, "cancelled": 1}


@pytest.mark.parametrize("leaving", [[1], [0, 1, 2, 3, 9], list(range(10))])
@pytest.mark.parametrize("when", ["queued", "running"])
def test_callers_that_hang_up_cost_the_others_nothing(server, gated, when, leaving):
    if when == "queued":
        occupy(server, gated)
    connections = server.send(numbered(10))
    server.until(lambda: queued(server) == 10 if when == "queued" else gated.runs)
    for place in leaving:
        connections[place].close()
    server.until(lambda: server.outcomes("m").get("cancelled") == len(leaving))
    staying = [place for place in range(10) if place not in leaving]
    assert queued(server) == (len(staying) if when == "queued" else 0)
    gated.gate.set()
    assert numbers_of(server.receive([connections[place] for place in staying])) == staying
    server.until(lambda: server.engine("m").snapshot().is_idle)
    assert numbers_run(gated) == ([1000, *staying] if when == "queued" else list(range(10)))
    assert server.outcomes("m").get("success", 0) == len(staying) + (when == "queued") and server.stacks == [10]


def test_the_queues_limit_holds_for_groups(server, gated):
    occupy(server, gated)
    connections = []
    for first in (0, 30, 60):
        connections += server.send(numbered(30, first=first))
        server.until(lambda: queued(server) + sum(server.outcomes("m").values()) == len(connections))  # noqa: B023
    assert (queued(server), server.stacks) == (MAX_QUEUE_REQUESTS, [30, 30])
    gated.gate.set()
    numbers = numbers_of(server.receive(connections))
    assert numbers.count(-503) == 50 and all(each in (place, -503) for place, each in enumerate(numbers))


def test_a_group_is_refused_while_bodies_are_over_their_budget(server):
    connections, over = server.connect(4), server.service.budget.body_limit + 1
    server.service.budget.bodies[0] += over
    responses = server.receive(server.send(numbered(4), connections))
    server.service.budget.bodies[0] -= over
    assert numbers_of(responses) == [-503] * 4


def test_a_lone_request_waits_for_nobody(server):
    (connection,) = server.send(numbered(1))
    engine, loop = server.engine("m"), server.loop
    before = engine.snapshot().stats.queue_seconds.count
    engine.batcher.policy._expected_back = 0  # of an earlier test's crowd
    for _ in range(3):  # it is read, its group closes, and its batch leaves; no turn waits for a timer
        loop.call_soon(loop.stop)
        loop.run_forever()
    assert engine.snapshot().stats.queue_seconds.count == before + 1
    assert numbers_of(server.receive([connection])) == [0] and not server.stacks


def test_pictures_that_arrive_together_are_not_decoded_on_the_loop(server, monkeypatch):
    body, threads, open_picture = file_of(Image.new("RGB", (8, 8))), [], Image.open
    request = b"POST /v1/models/picture:predict HTTP/1.1\r\nHost: t\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)

    def noting_thread(*arguments, **options):
        threads.append(threading.current_thread())
        return open_picture(*arguments, **options)

    monkeypatch.setattr(Image, "open", noting_thread)
    assert [each.status for each in server.receive(server.send([request] * 3))] == [200] * 3
    assert threads and threading.current_thread() not in threads
