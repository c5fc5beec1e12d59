"""Triton's Python backend, through tritonclient. Real Triton takes the same tests, and so vouches for them."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.servers import serving
from tests.support.triton_python import WEIGHTS, write_repository

X = np.array([[1, 2], [3, 4]], np.float32)
ROW = X[:1]
PICTURE = bytes([255, 0, 0, 1, 0, 255, 254, 0, 9, 0, 200, 100])


class Client(NamedTuple):
    library: object
    address: str

    def open(self):
        return contextlib.closing(self.library.InferenceServerClient(self.address))

    def infer(self, model, inputs, outputs=(), **options):
        tensors = []
        for name, array in inputs.items():
            tensors.append(self.library.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
            tensors[-1].set_data_from_numpy(array)
        wanted = list(map(self.library.InferRequestedOutput, outputs)) or None
        with self.open() as client:
            result = client.infer(model, tensors, outputs=wanted, **options)
        reply = result.get_response(**self._as_json)
        return {each["name"]: result.as_numpy(each["name"]) for each in reply.get("outputs", ())}

    def told(self, model, inputs, **options):
        return json.loads(self.infer(model, inputs, **options)["told"].item())

    def error(self, model, inputs, **options):
        with pytest.raises(InferenceServerException) as raised:
            self.infer(model, inputs, **options)
        return raised.value.status().removeprefix("StatusCode."), raised.value.message()

    def status(self, http, grpc):
        return grpc if self._as_json else str(http)

    def metadata(self, model):
        with self.open() as client:
            return client.get_model_metadata(model, **self._as_json)

    def config(self, model):
        with self.open() as client:
            config = client.get_model_config(model, **self._as_json)
        return config.get("config", config)

    @property
    def _as_json(self):
        return {"as_json": True} if self.library is tritonclient.grpc else {}


def clients(port, grpc_address):
    return {"http": Client(tritonclient.http, f"127.0.0.1:{port}"), "grpc": Client(tritonclient.grpc, grpc_address)}


def jitney(tmp_path_factory, *flags):
    repository = write_repository(tmp_path_factory.mktemp("repository"))
    with serving(repository, "--allow-code", "--grpc-port", 0, *flags) as server:
        yield clients(server.port, server.grpc)


@pytest.fixture(scope="module")
def one_process(tmp_path_factory):
    yield from jitney(tmp_path_factory, "--workers", 0)


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    yield from jitney(tmp_path_factory, "--workers", 2, "--no-fast-lane")


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    from benchmarks import paths, processes, servers

    paths.BUILD.mkdir(parents=True, exist_ok=True)
    repository = write_repository(tmp_path_factory.mktemp("repository"), has_onnx=False)
    with servers.triton_repository(repository, processes.BOTH_CORES, grpc=True) as server:
        yield clients(server.port, server.grpc_address)


@pytest.fixture(params=["one_process", "two_workers", pytest.param("triton", marks=pytest.mark.slow)])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def client(server, protocol):
    return server[protocol]


def texts(*rows):
    return np.array(rows, object)


def described(outputs):
    return {name: (str(array.dtype), array.tolist()) for name, array in outputs.items()}


def test_an_ensemble_of_python_onnx_and_python(client):
    scores = (np.frombuffer(PICTURE, np.uint8).reshape(3, 4) / 255) @ WEIGHTS
    outputs = client.infer("ensemble", {"picture": texts([PICTURE])}, request_id="7", parameters={"prefix": "é"})
    np.testing.assert_allclose(outputs["scores"], scores, atol=1e-5)
    assert outputs["words"].ravel().tolist() == [f"7é{'abc'[best]}".encode() for best in scores.argmax(1)]
    status, message = client.error("ensemble", {"picture": texts([PICTURE[1:]])})
    assert (status, "cut short" in message) == (client.status(400, "INVALID_ARGUMENT"), True)


def test_initialize_is_given_tritons_arguments(client):
    args = client.told("mirror", {"x": X}, parameters={"about": "args"})
    assert args.pop("model_config")["parameters"] == {"intra_op_thread_count": {"string_value": "any text"}}
    assert args == {
        "model_name": "mirror",
        "model_version": "1",
        "model_repository": ["1", "config.pbtxt", "outside.py"],
        "model_instance_kind": "CPU",
        "model_instance_name": "mirror_0_0",
        "model_instance_device_id": "0",
        "dir": "1",
        "helpers": ["1/beside.py", "1/relative.py", "outside.py"],
    }


def test_a_request_shows_all_that_its_caller_sent(client):
    inputs = {"x": X, "text": texts("é".encode(), b"\xff\0", b"")}
    parameters = {"word": 'a "b"', "number": -3, "flag": True}
    seen = client.told("mirror", inputs, outputs=["told"], request_id="é1", parameters=parameters, timeout=9_000_000)
    assert seen == {
        "id": "é1",
        "parameters": parameters,
        "outputs": ["told"],
        "others": [0, 0, 9_000_000, False],
        "inputs": {
            "x": [[2, 1, 2], True, "float32", "[[[1.0, 2.0]], [[3.0, 4.0]]]"],
            "text": [[3], True, "object", r"[b'\xc3\xa9', b'\xff\x00', b'']"],
        },
        "is_writable": True,
        "absent": None,
    }
    plain = client.told("mirror", {"x": X})
    assert (plain["id"], plain["parameters"], plain["outputs"], list(plain["inputs"])) == ("", {}, ["told", "y"], ["x"])


ANSWERS = {
    "one output": {"y": ROW},
    "no output": {},
    "undeclared output": {"y": ROW},
    "other type": {"y": ROW.astype(np.int64)},
    "other shape": {"y": np.arange(3, dtype=np.float32)},
    "no rows": {"y": ROW[:0], "text": texts([])},
    "no axes": {"y": np.array(5, np.float32), "text": np.array(b"a", object)},
    "transposed": {"y": np.array([[0, 3], [1, 4], [2, 5]], np.float32)},
    "reshaped": {"scalar": np.array([[3]], np.float32)},
    "objects": {"text": texts(["é".encode(), b"b", b"1.5", b"None", b""])},
    "fixed bytes": {"text": texts([b"a", b"bcd"])},
    "not text": {"text": texts([b"\xff\0\xfe", b"a"])},
}


def test_outputs_go_out_as_the_model_gave_them(client):
    found = {case: described(client.infer("outcomes", {"x": ROW}, parameters={"case": case})) for case in ANSWERS}
    assert found == {case: described(outputs) for case, outputs in ANSWERS.items()}


def test_an_error_has_its_codes_status_and_its_own_words(client):
    statuses = {
        "INTERNAL": (500, "INTERNAL"),
        "INVALID_ARG": (400, "INVALID_ARGUMENT"),
        "NOT_FOUND": (404, "NOT_FOUND"),
        "UNAVAILABLE": (503, "UNAVAILABLE"),
        "UNSUPPORTED": (501, "UNIMPLEMENTED"),
    }
    if client.library is tritonclient.http:
        statuses |= dict.fromkeys(["UNKNOWN", "ALREADY_EXISTS", "CANCELLED"], (400, None))
    found = {code: client.error("outcomes", {"x": ROW}, parameters={"case": code}) for code in statuses}
    assert found == {code: (client.status(*status), "my own words") for code, status in statuses.items()}


def test_a_faulty_execute_fails_its_request(client):
    for case, words in {
        "raises": "ValueError: my own words",
        "raises its own": "TritonModelException: my own words",
        "unicode array": "NumPy",
        "two responses": "2",
        "no list": "list",
    }.items():
        status, message = client.error("outcomes", {"x": ROW}, parameters={"case": case})
        assert (case, status, words in message) == (case, client.status(500, "INTERNAL"), True)


def test_a_request_is_held_to_the_configuration(client):
    for inputs in ({"x": np.ones((5, 2), np.float32)}, {"x": ROW[0]}, {"x": ROW.astype(int)}, {"z": ROW}):
        assert client.error("completed", inputs)[0] == client.status(400, "INVALID_ARGUMENT")


def test_auto_complete_config_stands_in_for_the_file(client):
    assert client.infer("completed", {"x": X})["y"].tolist() == (4 * X).tolist()
    config, metadata = client.config("completed"), client.metadata("completed")
    assert (config["backend"], config["max_batch_size"], "dynamic_batching" in config) == ("python", 4, True)
    assert (metadata["platform"], list(map(int, metadata["inputs"][0]["shape"]))) == ("python", [-1, -1])


def together(client, model, arrays):
    with ThreadPoolExecutor(len(arrays)) as pool:
        return list(pool.map(lambda x: client.told(model, {"x": x}), arrays))


def test_dynamic_batching_keeps_each_request_whole(server):
    arrays = [X, ROW + 10, ROW + 20]
    seen = together(server["grpc"], "batched", arrays)
    assert [each["x"] for each in seen] == [(x + 1).tolist() for x in arrays]
    assert [sorted(each["batch"]) for each in seen] == [[[1, 2], [1, 2], [2, 2]]] * 3


@pytest.mark.parametrize(("model", "size"), [("batched", 1), ("ragged", 2)])
def test_only_a_ragged_batch_mixes_shapes(server, model, size):
    assert [len(each["batch"]) for each in together(server["grpc"], model, [X, X[:, :1]])] == [size, size]


def test_without_dynamic_batching_each_instance_takes_one_request_a_call(server):
    seen = together(server["grpc"], "alone", [ROW] * 6)
    assert {len(each["batch"]) for each in seen} == {1}
    assert {each["instance"] for each in seen} == {"alone_0_0", "alone_0_1"}


def test_a_model_calls_others(client):
    def call(**asked):
        return client.told("caller", {"x": np.array([1, 0, 0, 0], np.float32)}, parameters=asked)

    assert call(model="completed", version=1) == {"y": "[[4.0, 0.0, 0.0, 0.0]]"}
    assert call(model="network", input="features") == {"scores": repr(WEIGHTS[:1].tolist())}
    assert call(model="outcomes", case="not text") == {"text": r"[[b'\xff\x00\xfe', b'a']]"}
    best = "abc"[(np.array([255, 0, 0, 1]) @ WEIGHTS).argmax()]
    for as_bytes in (False, True):  # Triton's own example takes the model's name from a string tensor
        told = call(model="ensemble", input="picture", outputs="words scores", as_bytes=as_bytes)
        assert told["words"] == f"[b'inner-p-{best}']"


def test_a_failed_call_is_a_response_with_an_error(client):
    for asked, words in [
        ({"model": "absent"}, "absent"),
        ({"model": "completed", "version": 7}, "completed"),
        ({"model": "completed", "outputs": "unheard"}, "unheard"),
        ({"model": "completed", "input": "unheard"}, "unheard"),
        ({"model": "outcomes", "case": "INVALID_ARG"}, "my own words"),
    ]:
        assert words in client.error("caller", {"x": ROW[0]}, parameters=asked)[1]


@pytest.mark.slow
def test_triton_tells_callers_and_models_the_same(one_process, triton, protocol):
    def observed(client):
        seen = {about: client.told("mirror", {"x": X}, parameters={"about": about}) for about in ("args", "helpers")}
        for model in ("mirror", "outcomes", "batched", "ragged", "alone", "completed", "preprocess"):
            seen[model] = client.metadata(model), client.config(model)
        seen["ensemble"] = client.metadata("ensemble")
        return seen

    assert observed(one_process[protocol]) == observed(triton[protocol])
