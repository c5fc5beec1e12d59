"""What Triton's own clients get from a Triton repository, over HTTP and gRPC, with and without workers."""

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from google.protobuf import json_format
from google.protobuf.text_format import Parse
from PIL import Image
from tritonclient.grpc import model_config_pb2, service_pb2
from tritonclient.utils import InferenceServerException

from tests.support import graphs
from tests.support.servers import DATATYPES, body_of, post_bytes, serving, wait_for
from tests.support.task_models import b64, colour_classifier, file_of

SCORES = np.float32([[1, 5, 2], [6, 3, 4]])
ENSEMBLE = """platform: "ensemble" max_batch_size: 8
input { name: "IN" data_type: TYPE_FP32 dims: 2 }
output { name: "OUT" data_type: TYPE_FP32 dims: [2, 3] }
ensemble_scheduling { step [
  { model_name: "lookup" model_version: -1 input_map { key: "ids" value: "n" } output_map { key: "y" value: "OUT" } },
  { model_name: "to_ids" model_version: 1 input_map { key: "x" value: "IN" } output_map { key: "ids" value: "n" } }
] }"""
QUEUES = """parameters { key: "owner" value { string_value: "us" } }
dynamic_batching {
  priority_levels: 4 default_priority_level: 2 default_queue_policy { max_queue_size: 2 }
  priority_queue_policy { key: 3 value { max_queue_size: 1 } }
  priority_queue_policy { key: 4 value { default_timeout_microseconds: 1000 } }
}"""


def labelled(dims, max_batch_size=0):
    return f"""max_batch_size: {max_batch_size} input {{ name: "x" data_type: TYPE_FP32 dims: {dims} }}
    output {{ name: "y" data_type: TYPE_FP32 dims: {dims} label_filename: "labels.txt" }}"""


@pytest.fixture(scope="module", params=[0, 2], ids=["alone", "workers"])
def server(request, tmp_path_factory):
    folder, rows, fixed = tmp_path_factory.mktemp("triton"), graphs.echo(shape="[N, M]"), graphs.echo(shape="[2, 3]")
    models = {
        "whole": (fixed, labelled([2, 3]), "a\nb\nc\nd\ne\nf\n"),
        "whole_rows": (rows, labelled([-1, 3]), "a\nb\n"),
        "found_whole": (fixed, 'backend: "onnxruntime"', None),
        "found_rows": (rows, 'backend: "onnxruntime"', None),
        "blank": (rows, labelled([3], 8), "a\n\nc\nd\n"),
        "spare": (rows, labelled([-1], 8), "a\nb\nc\nd\ne"),
        "colours": (colour_classifier(), 'output { name: "y" label_filename: "labels.txt" }', "red\n\nblue\ngrey\n"),
        "to_ids": (graphs.graph("(float[N, 2] x) => (int64[N, 2] ids) { ids = Cast<to = 7>(x) }"), "", None),
        "lookup": (graphs.lookup(), "", None),
        "queues": (graphs.busy(), QUEUES, None),
        "shown": (rows, QUEUES, None),
    }
    for name, (model, config, labels) in models.items():
        graphs.save(folder / name / "1", model)
        (folder / name / "config.pbtxt").write_text(config)
        if labels:
            (folder / name / "labels.txt").write_text(labels)
    (folder / "colours" / "model.yaml").write_text("task: classify-image")
    (folder / "lookup" / "model.yaml").write_text(f"isolate: {bool(request.param)}")
    (folder / "ensemble" / "1").mkdir(parents=True)
    (folder / "ensemble" / "config.pbtxt").write_text(ENSEMBLE)
    workers = ["--workers", request.param] if request.param else []
    with serving(folder, "--grpc-port", 0, "--triton-metrics", *workers) as started:
        yield started


class Client:
    """Either of Triton's clients, with the answers of both as gRPC's messages."""

    def __init__(self, module, address):
        self.module, self.inner = module, module.InferenceServerClient(address)

    def infer(self, model, name, array, classes=0, **options):
        given = self.module.InferInput(name, list(array.shape), DATATYPES[array.dtype]).set_data_from_numpy(array)
        outputs = [self.module.InferRequestedOutput("y", class_count=classes)] if classes else None
        return self.inner.infer(model, [given], outputs=outputs, **options)

    def config(self, model):
        found = self.inner.get_model_config(model)
        return json_format.ParseDict(found, model_config_pb2.ModelConfig()) if isinstance(found, dict) else found.config

    def statistics(self, model):
        found = self.inner.get_inference_statistics(model)
        if isinstance(found, dict):
            found = json_format.ParseDict(found, service_pb2.ModelStatisticsResponse())
        return found.model_stats[0].inference_stats


@pytest.fixture
def clients(server):
    both = [Client(tritonclient.http, f"127.0.0.1:{server.port}"), Client(tritonclient.grpc, server.grpc)]
    yield both
    for each in both:
        each.inner.close()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("whole", [b"6.0:3:d", b"5.0:1:b"]),
        ("whole_rows", [b"6.0:3", b"5.0:1:b"]),
        ("found_whole", [b"6.0:3", b"5.0:1"]),
        ("found_rows", [[b"5.0:1", b"2.0:2"], [b"6.0:0", b"4.0:2"]]),
        ("blank", [[b"5.0:1", b"2.0:2:c"], [b"6.0:0:a", b"4.0:2:c"]]),
        ("spare", [[b"5.0:1:b", b"2.0:2:c"], [b"6.0:0:a", b"4.0:2:c"]]),
    ],
)
def test_classification_follows_max_batch_size_and_the_labels_lines(clients, model, expected):
    for client in clients:
        assert client.infer(model, "x", SCORES, classes=2).as_numpy("y").tolist() == expected
        assert (client.config(model).max_batch_size > 0) == (np.ndim(expected) == 2)


def test_a_task_reads_the_labels_by_their_lines(server):
    (found,) = server.predict("colours", [b64(file_of(Image.new("RGB", (16, 16), (0, 128, 255))))]).predictions
    assert [each["label"] for each in found] == ["blue", "1", "red"]


def test_config_repeats_what_was_written(clients):
    for client in clients:
        assert client.config("ensemble") == Parse(f'name: "ensemble" {ENSEMBLE}', model_config_pb2.ModelConfig())
        shown, written = client.config("shown"), Parse(QUEUES, model_config_pb2.ModelConfig())
        assert (shown.dynamic_batching, shown.parameters) == (written.dynamic_batching, written.parameters)


def test_an_ensembles_steps_count_its_requests(server, clients):
    for client in clients:
        client.infer("ensemble", "IN", np.float32([[1, 2], [3, 4]]))
        client.infer("to_ids", "x", np.float32([[1, 2]]))
        with pytest.raises(InferenceServerException, match="index 99"):
            client.infer("ensemble", "IN", np.float32([[1, 99]]))
    for client in clients:
        found = {model: client.statistics(model) for model in ("ensemble", "to_ids", "lookup")}
        counts = {model: (each.success.count, each.fail.count) for model, each in found.items()}
        assert counts == {"ensemble": (2, 2), "to_ids": (6, 0), "lookup": (2, 2)}
        whole, first, last = (each.compute_infer.ns for each in found.values())
        assert 0 < last < whole < first + last
        assert last < found["lookup"].success.ns < found["ensemble"].success.ns
    assert server.metric("nv_inference_request_success", model="lookup") == 2
    assert server.metric("nv_inference_request_failure", model="lookup") == 2


def test_each_priority_has_a_queue_of_its_own(server, clients):
    """It leaves a run going, so it is the last."""
    endless, waiting = np.array(10**15), []

    def send(priority):
        body = body_of({"steps": endless}, parameters={"priority": priority})
        waiting.append(server.connect().send(post_bytes("queues", body)))

    def wait_until_queued(count):
        wait_for(lambda: server.metric("jitney_queue_requests", model="queues") == count)

    send(0)
    wait_for(lambda: server.metric("jitney_running_batches", model="queues") == 1)
    for priority, size in ((0, 2), (3, 1), (1, 2)):
        for _ in range(size):
            send(priority)
        wait_until_queued(len(waiting) - 1)
        for client in clients:
            with pytest.raises(InferenceServerException, match=f"limit is {size} requests of priority {priority or 2}"):
                client.infer("queues", "steps", endless, priority=priority)
    with pytest.raises(InferenceServerException, match="timeout"):
        clients[0].infer("queues", "steps", endless, priority=4)
    waiting.pop().close()
    wait_until_queued(4)
    send(1)
    wait_until_queued(5)
    for connection in waiting:
        connection.close()
