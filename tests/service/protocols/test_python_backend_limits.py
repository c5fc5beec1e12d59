"""Where Python models go their own way from Triton's: what is refused, what fails alone, and the manual's example."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitney_runtime.handlers import triton_utils
from tests.support import docs, graphs
from tests.support.servers import binary_body, body_of, post_bytes, serving, wait_for
from tests.support.triton_python import DOUBLES, TOLD, X, Y, write_model, write_repository

ROW = np.array([[1, 2]], np.float32)
PAGE = "docs/triton-python.md"


def completing(line):
    return f"""
    @staticmethod
    def auto_complete_config(config):
        {line}
        return config
    {DOUBLES}"""


# Each model's config.pbtxt, its methods, and some words of its error.
UNLOADABLE = {
    "decoupled": (f"{X} {Y} model_transaction_policy {{ decoupled: true }}", DOUBLES, "decoupled"),
    "late": (f"{X} {Y}", completing("config.set_model_transaction_policy({'decoupled': True})"), "decoupled"),
    "sequence": (f"{X} {Y} sequence_batching {{}}", DOUBLES, "sequence_batching"),
    "environment": (f'{X} {Y} parameters {{ key: "EXECUTION_ENV_PATH" }}', DOUBLES, "EXECUTION_ENV_PATH"),
    "asynchronous": (f"{X} {Y}", DOUBLES.replace("def ", "async def "), "async def execute"),
    "bfloat": (f"{X} {Y.replace('FP32', 'BF16')}", DOUBLES, "TYPE_BF16"),
    "outputless": (X, DOUBLES, "needs its outputs listed"),
    "idle": (f"{X} {Y}", "pass", "with a method execute"),
    "contradicts": (
        f"{X} {Y}",
        completing("config.add_input({'name': 'x', 'data_type': 'TYPE_FP32', 'dims': [3]})"),
        "model.py, line 25: ValueError: the input 'x' has dims [-1] already",
    ),
    "metrics": (
        f"{X} {Y}",
        f"\n    def initialize(self, args): pb_utils.MetricFamily(name='a'){DOUBLES}",
        "model.py, line 23: TritonModelException: jitney does not support custom metrics (MetricFamily)",
    ),
}
CALLS_ON = """
    def execute(self, requests):
        (request,) = requests
        route = json.loads(request.parameters()).get("route", "").split()
        time.sleep(0.1)
        if not route:
            return [reply(y=get(request, "x"))]
        parameters = {"route": " ".join(route[1:])}
        return [pb_utils.InferenceRequest(model_name=route[0], inputs=request.inputs(), parameters=parameters).exec()]
"""
WAITS_FOR_A_FILE = """
    def execute(self, requests):
        (request,) = requests
        while not os.path.exists(json.loads(request.parameters()).get("file", ".")):
            time.sleep(0.01)
        return [reply(y=get(request, "x"))]
"""
COUNTS_ITS_BATCH = """
    def execute(self, requests):
        rows = sum(len(get(request, "x")) for request in requests)
        return [reply(y=get(request, "x") + 1000 * rows) for request in requests]
"""
GIVES_BYTES = """
    def execute(self, requests):
        return [reply(told=np.full((len(get(request, "x")), 1), b"\\xff")) for request in requests]
"""
REUSES_ITS_OUTPUT = """
    y = np.zeros((1, 2), np.float32)

    def execute(self, requests):
        (request,) = requests
        self.y[:] = get(request, "x")
        return [reply(y=self.y, told=np.array([[" ".join(sorted(request.requested_output_names()))]], object))]
"""


def write_ensemble(folder, tensors, *steps):
    (folder / "1").mkdir(parents=True)
    written = ", ".join(f'{{ model_name: "{model}" model_version: -1 {maps} }}' for model, maps in steps)
    (folder / "config.pbtxt").write_text(f'platform: "ensemble" {tensors} ensemble_scheduling {{ step [{written}] }}')


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = write_repository(tmp_path_factory.mktemp("repository"))
    for name, (config, methods, _) in UNLOADABLE.items():
        write_model(root / name, config, methods)
    for name in ("ping", "pong"):
        write_model(root / name, f"{X} {Y}", CALLS_ON)
    write_ensemble(root / "around", "", ("ping", ""))
    write_model(root / "reuses", f"max_batch_size: 4 {X} {Y} {TOLD}", REUSES_ITS_OUTPUT)
    write_model(root / "binary", f"max_batch_size: 4 {X} {TOLD}", GIVES_BYTES)
    write_model(root / "waits", f"{X} {Y}", WAITS_FOR_A_FILE)
    write_model(root / "counts", f"max_batch_size: 5 dynamic_batching {{}} {X} {Y}", COUNTS_ITS_BATCH)
    (root / "words" / "1").mkdir(parents=True)
    onnx.save(graphs.echo("BYTES", "[N, M]"), root / "words" / "1" / "model.onnx")
    to_words = 'input_map { key: "x" value: "text" } output_map { key: "y" value: "y" }'
    write_ensemble(root / "chain", "", ("outcomes", 'output_map { key: "text" value: "text" }'), ("words", to_words))
    (root / "shout" / "1").mkdir(parents=True)
    (root / "shout" / "config.pbtxt").write_text(docs.blocks(PAGE, "protobuf")[0])
    (root / "shout" / "1" / "model.py").write_text(docs.blocks(PAGE, "python")[0])
    with serving(root, "--allow-code") as server:
        yield server


def post(server, model, x=ROW, **parameters):
    return server.post(model, body_of({"x": x}, parameters=parameters))


def at_once(call, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(call, arguments))


def test_the_manuals_example(server):
    (line,) = docs.curl_lines(PAGE)
    assert json.loads(docs.run_curl(line, server.port))["outputs"][0]["data"] == ["HI"]
    assert server.predict("shout", ["a", "b"]).predictions == [["A"], ["B"]]


@pytest.mark.parametrize("model", UNLOADABLE)
def test_a_model_that_cannot_be_served_says_why(server, model):
    state, reason = server.index()[model, "1"]
    assert state == "UNAVAILABLE"
    assert UNLOADABLE[model][2] in reason


class OnGpu:
    def __dlpack__(self, **_):
        raise BufferError("Unsupported device in DLTensor")


REFUSED = {
    "get_response_sender": lambda: triton_utils.InferenceRequest().get_response_sender(),
    "async_exec": lambda: triton_utils.InferenceRequest().async_exec(),
    "decoupled": lambda: triton_utils.InferenceRequest().exec(decoupled=True),
    "correlation_id": lambda: triton_utils.InferenceRequest(correlation_id=4),
    "flags": lambda: triton_utils.InferenceRequest(flags=triton_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START),
    "set_release_flags": lambda: triton_utils.InferenceRequest().set_release_flags(2),
    "TRITONSERVER_MEMORY_GPU": lambda: triton_utils.PreferredMemory(triton_utils.TRITONSERVER_MEMORY_GPU, 0),
    "GPU tensors": lambda: triton_utils.Tensor.from_dlpack("x", OnGpu()),
    "parameters": lambda: triton_utils.InferenceResponse(parameters={"a": 1}),
    "load_model": lambda: triton_utils.load_model(model_name="m"),
    "unload_model": lambda: triton_utils.unload_model(model_name="m"),
    "is_model_ready": lambda: triton_utils.is_model_ready(model_name="m"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_lacking_is_refused_by_name(name):
    with pytest.raises(triton_utils.TritonModelException, match=f"jitney does not support .*{name}"):
        REFUSED[name]()


def test_a_request_that_makes_execute_raise_fails_alone_and_its_neighbours_inputs_are_intact(server):
    first, bad, *others = at_once(lambda x: post(server, "batched", x), [ROW, ROW - 9, ROW + 1, ROW + 2])
    assert (bad.status, bad.error) == (500, "ValueError: -7.0 is negative")
    assert [json.loads(each.outputs["told"].item())["x"] for each in (first, *others)] == [[[2, 3]], [[3, 4]], [[4, 5]]]
    wait_for(lambda: any("model.py" in line.get("traceback", "") for line in server.logs()))


def test_a_cycle_of_calls_is_refused(server):
    assert post(server, "ping", ROW[0], route="pong").outputs["y"].tolist() == [1, 2]
    for route in ("ping", "pong ping", "around", "pong around"):
        response = post(server, "ping", ROW[0], route=route)
        assert (route, response.status, "wait" in response.error) == (route, 500, True)
    # Neither request has a cycle of its own, yet each would hold the instance that the other needs.
    crossing = at_once(lambda pair: post(server, pair[0], ROW[0], route=pair[1]), [("ping", "pong"), ("pong", "ping")])
    assert 200 in [each.status for each in crossing]
    assert post(server, "pong", ROW[0], route="ping").status == 200


def test_bytes_that_are_not_text_reach_neither_json_nor_onnx(server):
    post(server, "outcomes", case="not text").refuses("ask for binary_data")
    assert post(server, "chain", case="fixed bytes").outputs["y"].tolist() == [["a", "bcd"]]
    post(server, "chain", case="not text").refuses("UTF-8")
    assert server.predict("binary", [[1], [2]]).predictions == [[{"b64": "/w=="}]] * 2


@given(st.binary(max_size=12))
def test_any_bytes_reach_the_model_as_they_were_sent(server, data):
    packed = triton_utils.serialize_byte_tensor(np.array([data], object))
    envelope = body_of({"x": np.ones((2, 1), np.float32)})
    text = {"name": "text", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": len(packed)}}
    envelope["inputs"].append(text)
    told = json.loads(server.post("mirror", *binary_body(envelope, packed)).outputs["told"].item())
    assert told["inputs"]["text"][3] == repr([data])


def test_a_step_that_leaves_out_an_output_fails_its_request(server):
    post(server, "chain", case="no output").refuses('step "outcomes": it gave no output "text"', 500)


def test_requests_that_arrive_together_each_get_their_own_answer_and_envelope(server):
    wanted = [[{"name": "y"}, {"name": "told"}], [{"name": "told"}]]
    connections = [server.connect() for _ in range(16)]
    turns = 40  # enough for quick requests to cross together
    for turn in range(turns):
        for place, connection in enumerate(connections):
            connection.send(post_bytes("reuses", body_of({"x": ROW + place + turn}, outputs=wanted[place // 8])))
        for place, connection in enumerate(connections):
            expected = (
                {"told": [["told"]]} if place // 8 else {"told": [["told y"]], "y": (ROW + place + turn).tolist()}
            )
            assert {name: each.tolist() for name, each in connection.receive().outputs.items()} == expected
    for connection in connections:
        connection.close()
    assert server.stats("reuses")["execution_count"] == turns * len(connections)


def test_batches_that_cross_together_keep_to_their_limit_and_are_counted_apart(server):
    requests_by_batch_rows = Counter()
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(server.connect())) for _ in range(24)]
        arrays = [np.full((1 + place // 12, 2), place, np.float32) for place in range(24)]
        for _ in range(40):
            for x, connection in zip(arrays, connections, strict=True):
                connection.send(post_bytes("counts", body_of({"x": x})))
            for x, connection in zip(arrays, connections, strict=True):
                batch_rows, own = divmod(connection.receive().outputs["y"], 1000)
                assert own.tolist() == x.tolist()
                requests_by_batch_rows[int(batch_rows[0, 0])] += 1
    assert max(requests_by_batch_rows) == 5
    counted = {each["batch_size"] for each in server.stats("counts")["batch_stats"]}
    assert counted == requests_by_batch_rows.keys()


def test_a_few_quick_requests_do_not_make_the_next_wait_for_a_slow_one_behind_it(server, tmp_path):
    for _ in range(20):
        assert post(server, "waits", ROW[0]).status == 200
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(server.connect())) for _ in range(3)]
        for place, connection in enumerate(connections):
            connection.send(post_bytes("waits", body_of({"x": ROW[0]}, parameters={"file": f"{tmp_path}/{place}"})))
            wait_for(lambda queued=place: server.metric("jitney_queue_requests", model="waits") == queued)
        for place, connection in enumerate(connections):
            (tmp_path / str(place)).touch()
            assert connection.receive().status == 200


def test_the_logger_writes_to_the_servers_log(server):
    def lines():
        return [(each["level"], each["text"]) for each in server.logs("handler output") if each["model"] == "mirror"]

    wait_for(lambda: len(lines()) > 1)
    assert lines() == [("warning", "a warning\nof two lines"), ("info", "a remark")]


def test_each_instance_is_finalized_at_an_unload_and_at_the_end(tmp_path):
    methods = f"""
    def initialize(self, args):
        self.name = args["model_instance_name"]

    def finalize(self):
        open(os.path.join({str(tmp_path / "ended")!r}, self.name), "x").close()
    {DOUBLES}"""
    (tmp_path / "ended").mkdir()
    write_model(tmp_path / "models" / "first", f"{X} {Y} instance_group {{ count: 2 }}", methods)
    second = write_model(tmp_path / "models" / "second", f"{X} {Y} instance_group {{ count: 3 }}", methods)
    (second / "model.yaml").write_text("instances: 1")

    def ended():
        return sorted(path.name for path in (tmp_path / "ended").iterdir())

    with serving(tmp_path / "models", "--allow-code", "--admin-key", "admin") as server:
        assert server.admin("unload", "first").status == 200
        wait_for(lambda: ended() == ["first_0_0", "first_0_1"])
        server.process.terminate()
        assert server.process.wait(30) == 0
    assert ended() == ["first_0_0", "first_0_1", "second_0_0"]


def test_a_model_outlives_a_crash_and_follows_its_files_however_they_were_saved(tmp_path):
    methods = """
    def execute(self, requests):
        from handler import FACTOR

        if get(requests[0], "x").size == 1:
            os._exit(3)
        return [reply(y=FACTOR * get(request, "x")) for request in requests]
    """
    folder = write_model(tmp_path / "m", None, methods)
    ragged = X.replace("dims", "allow_ragged_batch: true dims")
    (folder / "config.pbtxt").write_text(f"{ragged}\n{Y}\n")  # it names no backend
    (folder / "1" / "handler.py").write_text("FACTOR = 2\n")  # here, only a module like any other
    for path in (folder / "config.pbtxt", folder / "1" / "model.py"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    with serving(folder, "--allow-code", "--watch") as server:
        assert post(server, "m", ROW[0, :1]).status == 500
        assert post(server, "m", ROW[0]).outputs["y"].tolist() == [2, 4]
        (folder / "1" / "handler.py").write_text("FACTOR = 30\n")
        wait_for(lambda: post(server, "m", ROW[0]).outputs["y"].tolist() == [30, 60])
