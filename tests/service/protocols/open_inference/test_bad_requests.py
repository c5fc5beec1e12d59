import gzip
import json
import random

import numpy as np
import pytest

from tests.support.graphs import noise
from tests.support.servers import binary_body, body_of, post_bytes

GOOD = {"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [1, 2, 3, 4]}


def assert_refused(server, model, body, words, status=400, headers=None):
    queued = server.stats(model)["inference_stats"]["queue"]["count"]
    response = server.post(model, body, headers)
    assert response.status == status, response.body
    assert all(word in response.error for word in words), response.error
    assert len(response.error) < 1000
    assert server.stats(model)["inference_stats"]["queue"]["count"] == queued


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shape": [-1, 4]}, ["[-1, 4]"]),
        ({"shape": "-1"}, ['"-1"']),
        ({"shape": [1.5]}, ["[1.5]"]),
        ({"shape": [True, 4]}, ["[true, 4]"]),
        ({"shape": [1] * 33}, ["32"]),
        ({"shape": [2**40, 2**40]}, [str(2**80), "got 4"]),
        ({"shape": [2**40, 0], "data": []}, ["empty"]),
        ({"shape": [2, 2]}, ["[-1, 4]", "[2, 2]"]),
        ({"shape": [4]}, ["[-1, 4]", "[4]"]),
        ({"data": [1, 2, 3]}, ["needs 4 values, got 3"]),
        ({"data": [1, 2, 3, 4, 5]}, ["needs 4 values, got 5"]),
        ({"data": []}, ["needs 4 values, got 0"]),
        ({"data": [[1], [2, 3, 4]]}, ["nested evenly"]),
        ({"data": [1, 2, 3, [4]]}, ["nested evenly"]),
        ({"data": [[1, 2], [3, 4]]}, ["nested evenly"]),
        ({"shape": [2, 4], "data": [[1, 2, 3], [4, 5, 6, 7, 8]]}, ["nested evenly"]),
        ({"data": [1, 2, 3, None]}, ["null", "FP32"]),
        ({"data": [1, 2, 3, True]}, ["true", "FP32"]),
        ({"data": [1, 2, 3, "4"]}, ['"4"', "FP32"]),
        ({"data": [1, 2, "3,4"]}, ["needs 4 values, got 3"]),
        ({"data": [1, 2, 3, "N[aN"]}, ["FP32"]),
        ({"data": [1, 2, 3, {"bare": "NaN"}]}, ['{"bare":"NaN"}', "FP32"]),
        ({"data": [1, 2, float("nan"), {"bare": "NaN"}]}, ['{"bare":"NaN"}', "FP32"]),
        ({"data": [1, 2, 3, 1e39]}, ["1e+39", "FP32"]),
        ({"data": [1, 2, 3, 10**400]}, ["FP32"]),
        ({"data": None}, ["needs 4 values"]),
        ({"datatype": "FP64"}, ["FP32", "FP64"]),
        ({"datatype": "INT64"}, ["FP32", "INT64"]),
        ({"datatype": "F" * 5000}, ["FP32"]),
        ({"datatype": 3}, ["datatype"]),
        ({"parameters": {"binary_data_size": 16}}, ["both"]),
        ({"parameters": {"shared_memory_region": "r"}}, ["shared memory"]),
    ],
)
def test_a_bad_tensor_is_refused_by_name(server, change, words):
    assert_refused(server, "echo", {"inputs": [GOOD | change]}, ['input "x"', *words])


@pytest.mark.parametrize(
    ("datatype", "text"),
    [
        ("INT32", "1.5"),
        ("INT32", "2147483648"),
        ("INT32", "NaN"),
        ("INT32", "true"),
        ("INT64", "9223372036854775808"),
        ("UINT8", "300"),
        ("UINT8", "-1"),
        ("UINT64", "18446744073709551616"),
        ("FP16", "70000"),
        ("BF16", "1e+39"),
        ("BOOL", "2"),
        ("BYTES", "7"),
        ("BYTES", "NaN"),
        ("BYTES", "null"),
    ],
)
def test_a_value_is_never_wrapped_or_truncated(server, datatype, text):
    body = f'{{"inputs": [{{"name": "x", "shape": [1], "datatype": "{datatype}", "data": [{text}]}}]}}'
    assert_refused(server, f"any_{datatype}", body, ['input "x"', datatype, text])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", ["empty"]),
        (b'{"inputs": [', ["not JSON"]),
        (json.dumps({"inputs": [GOOD]}).encode("utf-16"), ["UTF-8"]),
        (b'{"id": "\xff", "inputs": []}', ["UTF-8"]),
        (b"[]", ["object"]),
        ({"instances": []}, ["inputs"]),
        ({"inputs": []}, ['missing input "x"']),
        ({"inputs": [GOOD, GOOD]}, ['"x"', "twice"]),
        ({"inputs": [GOOD | {"name": "X"}]}, ['unknown input "X"', 'did you mean "x"']),
        ({"inputs": [{"name": "x", "datatype": "FP32"}]}, ['input "x"', "shape"]),
        ({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4]}]}, ['input "x"', "neither data"]),
        ({"inputs": [GOOD], "outputs": [{"name": "z"}]}, ['unknown output "z"', '"y"']),
        ({"inputs": [GOOD], "outputs": [{"name": "y"}] * 2}, ['"y"', "twice"]),
        ({"inputs": [GOOD], "outputs": [{"name": "y", "parameters": {"classification": -1}}]}, ["classification"]),
        ({"inputs": [GOOD], "parameters": {"priority": "high"}}, ["priority"]),
        ({"inputs": [GOOD], "parameters": {"timeout": -1}}, ["timeout"]),
        ({"inputs": [GOOD], "parameters": {"sequence_id": 4}}, ["keeps no state"]),
        ({"inputs": [GOOD], "parameters": {"sequence_start": True}}, ["sequence_id"]),
        (b'{"inputs": [], "x": ' + b"[" * 64 + b"]" * 64 + b"}", ["deeper", "64"]),
        (b"[" * 1_000_000, ["deeper", "64"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_body_is_refused_with_its_cause(server, body, words):
    assert_refused(server, "echo", body, words)


def test_brackets_in_text_are_not_nesting(server):
    text = np.array(['\\"[' * 100], object)
    assert server.infer("text", {"x": text})["y"] == text


@pytest.mark.parametrize(
    ("datatype", "shape", "size", "data", "words"),
    [
        ("FP32", [4], 12, bytes(12), ['"x"', "needs 16 bytes, got 12"]),
        ("FP32", [4], 16, bytes(12), ['"x"', "16", "12"]),
        ("FP32", [4], 16, bytes(20), ["4 bytes follow"]),
        ("FP32", [2**40], 16, bytes(16), ['"x"', "got 16"]),
        ("BOOL", [1], 1, b"\2", ['"x"', "0 or 1"]),
        ("BYTES", [1], 5, b"\1\0\0\0\xff", ['"x"', "UTF-8"]),
        ("BYTES", [1], 5, b"\xff\xff\xff\x7fa", ['"x"', "would end"]),
        ("BYTES", [1], 2, b"\0\0", ['"x"', "would end"]),
        ("BYTES", [2**19], 4, bytes(4), ['"x"', "got 1"]),
        ("BYTES", [1], 8, bytes(8), ['"x"', "4 bytes more"]),
    ],
)
def test_bad_binary_data_is_refused(server, datatype, shape, size, data, words):
    described = {"name": "x", "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": size}}
    body, headers = binary_body({"inputs": [described]}, data)
    assert_refused(server, f"any_{datatype}", body, words, headers=headers)


@pytest.mark.parametrize("length", ["-1", "ten", "99999", "9" * 5000, ""], ids=lambda text: text[:5])
def test_a_bad_json_length_is_refused(server, length):
    header = "Inference-Header-Content-Length"
    assert_refused(server, "echo", {"inputs": [GOOD]}, [header], headers={header: length})


def test_bad_compression_is_refused(server):
    packed = gzip.compress(json.dumps({"inputs": [GOOD]}).encode())
    as_gzip = {"Content-Encoding": "gzip"}
    assert_refused(server, "echo", packed[:-9], ["truncated"], headers=as_gzip)
    assert_refused(server, "echo", b"{}", ["not valid gzip"], headers=as_gzip)
    assert_refused(server, "echo", gzip.compress(bytes(65 * 2**20), 1), [str(2**26)], 413, as_gzip)
    assert_refused(server, "echo", packed, ['"br"'], 415, {"Content-Encoding": "br"})


def test_an_oversize_body_is_refused_before_it_is_sent(server):
    head = post_bytes("echo", b"").replace(b"Content-Length: 0", b"Content-Length: %d" % (2**26 + 1))
    response = server.connect().send(head).receive()
    assert (response.status, str(2**26) in response.error) == (413, True)


@pytest.mark.parametrize("index", [10, -11, 2**62])
def test_an_index_out_of_range_never_reaches_the_queue(server, index):
    assert_refused(server, "lookup", body_of({"ids": np.array([[0, index]])}), ['"ids"', str(index), "-10 to 9"])


@pytest.mark.parametrize(
    ("method", "path", "status", "word"),
    [
        ("POST", "/v2/models/ecko/infer", 404, 'did you mean "echo"'),
        ("POST", "/v2/models/echo/versions/7/infer", 404, 'no version "7"'),
        ("GET", "/v2/models/%ff%0d%0a/ready", 404, "unknown model"),
        ("GET", "/v2/models/echo/infer", 405, "GET"),
        ("GET", "/nowhere", 404, "/docs"),
    ],
)
def test_wrong_addresses_get_the_usual_error_body(server, method, path, status, word):
    response = server.request(method, path, b"{}")
    assert (response.status, word in response.error) == (status, True)


def test_no_damage_to_a_body_causes_a_server_error(server):
    clean = json.dumps(
        body_of({"x": noise(2, 4)}, id="a", outputs=[{"name": "y"}], parameters={"priority": 1})
    ).encode()
    pieces = [b"", b"[", b"]", b"{", b'"', b",", b"\\", b"\xff", b"NaN", b"null", b"-", b"1e999", b"[]", b"\\ud800"]
    chooser, connection, statuses = random.Random(0), server.connect(), set()
    for _ in range(1500):
        body = bytearray(clean)
        for _ in range(chooser.randint(1, 2)):
            start = chooser.randrange(len(body))
            body[start : start + chooser.randint(0, 6)] = chooser.choice(pieces)
        response = connection.send(post_bytes("echo", bytes(body))).receive()
        statuses.add(response.status)
        assert response.status in (200, 400), (body, response.body)
    assert statuses == {200, 400}
