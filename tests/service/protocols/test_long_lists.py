"""Millions of entries wherever a request has a list or a map, and the readers that work in pieces for their sake."""

import json
import math
import re
from pathlib import Path

import grpc
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2

from jitney.protocols.json_text import json_outline
from tests.support import graphs
from tests.support.servers import DTYPES, binary_body, serving
from tests.support.task_models import encoder, picture_echo, text_scorer, with_files

MANY = 2_000_000
X = '{"name":"x","datatype":"FP32","shape":[1],"data":[1]}'
INFER, PREDICT = "/v2/models/any_FP32/infer", "/v1/models/any_FP32:predict"
ENTRIES = "objects and keys"
# In each body, @ stands for MANY of the entry.
LONG_JSON = {
    "outputs": (INFER, '{"inputs":[X],"outputs":[@]}', '{"name":"y"}', 400, ENTRIES),
    "inputs": (INFER, '{"inputs":[@]}', "{}", 400, ENTRIES),
    "bare inputs": (INFER, '{"inputs":[@]}', "NaN", 400, "name"),
    "parameters": (INFER, '{"inputs":[X],"parameters":{@}}', '"a":1', 400, ENTRIES),
    "a tensor's parameters": (INFER, '{"inputs":[{"parameters":{@}}]}', '"a":1', 400, ENTRIES),
    "shape": (INFER, '{"inputs":[{"name":"x","datatype":"FP32","shape":[@]}]}', "1000", 400, "up to 32 sizes"),
    "objects as data": (INFER, '{"inputs":[{"name":"x","datatype":"FP32","shape":[1],"data":[@]}]}', "{}", 400, "got"),
    "instances": (PREDICT, '{"instances":[@]}', "[]", 413, "limit is 10000"),
    "a record": (PREDICT, '{"instances":[{@}]}', '"a":1', 400, ENTRIES),
    "columns": (PREDICT, '{"inputs":{@}}', '"a":1', 400, ENTRIES),
    "strings": ("/v1/models/any_BYTES:predict", '{"inputs":[@]}', '"ab"', 413, "strings"),
    "a picture": ("/v1/models/picture:predict", '{"instances":[{"a":"",@}]}', '"a":1', 400, ENTRIES),
    "a pair": ("/v1/models/rerank:predict", '{"instances":[["a",@]]}', "[]", 400, "a pair"),
    "texts to embed": ("/v1/embeddings", '{"input":[@]}', '"ab"', 413, "limit"),
    "token ids": ("/v1/embeddings", '{"input":[@],"truncate":false}', "1000", 400, "tokens"),
    "texts to rank": ("/rerank", '{"query":"a","texts":[@]}', "[]", 413, "limit"),
    "index": ("/v2/repository/index", "{@}", '"a":1', 413, "limited"),
}


def sized(number, payload):
    """A protobuf field. Its length takes four bytes, as the format allows."""
    length = [len(payload) >> shift & 0x7F | (0x80 if shift < 21 else 0) for shift in (0, 7, 14, 21)]
    return bytes([number << 3 | 2, *length]) + payload


def infer_message(datatype="FP32", shape=(1,), tensor_ends=b"", **contents):
    tensor = service_pb2.ModelInferRequest.InferInputTensor(name="x", datatype=datatype, shape=shape, contents=contents)
    return sized(1, f"any_{datatype}".encode()) + sized(5, tensor.SerializeToString() + tensor_ends)


ENVELOPE = "beside its tensors' data"
LONG_MESSAGES = {
    "outputs": ("ModelInfer", lambda: infer_message() + sized(6, b"") * MANY, ENVELOPE),
    "inputs": ("ModelInfer", lambda: infer_message() + sized(5, b"") * MANY, ENVELOPE),
    "raw contents": ("ModelInfer", lambda: infer_message() + sized(7, b"") * MANY, ENVELOPE),
    "parameters": ("ModelInfer", lambda: infer_message() + sized(4, b"") * MANY, ENVELOPE),
    "shape": ("ModelInfer", lambda: infer_message(tensor_ends=sized(3, b"\1" * MANY)), ENVELOPE),
    "numbers": ("ModelInfer", lambda: infer_message("INT64", (1,), sized(5, sized(3, bytes(MANY)))), "at least"),
    "strings": ("ModelInfer", lambda: infer_message("BYTES", (1,), sized(5, sized(8, b"") * MANY)), "at least"),
    "declared strings": ("ModelInfer", lambda: infer_message("BYTES", (MANY,)) + sized(7, bytes(4 * MANY)), "limit"),
    "a load's parameters": ("RepositoryModelLoad", lambda: sized(3, b"") * MANY, ENVELOPE),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for datatype in ("FP32", "FP64", "INT8", "INT64", "BOOL", "BYTES"):
        graphs.save(folder / f"any_{datatype}", graphs.echo(datatype, "[]"))
    with_files(folder / "embed", encoder(), about={"max_position_embeddings": 64})
    with_files(folder / "rerank", text_scorer(1), tokenizer_config={"model_max_length": 16})
    with_files(folder / "picture", picture_echo(), preprocessor_config={"size": {"height": 8, "width": 12}})
    with serving(folder, "--grpc-port", 0, "--admin-key", "admin", "--workers", 0) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


def call(server, method, message):
    with grpc.insecure_channel(server.grpc, [("grpc.max_receive_message_length", -1)]) as channel:
        send = channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
        return send(message, metadata=[("authorization", "Bearer admin")])


def watch_memory(server):
    """Gives a function that says how far the server's memory has risen since, at its highest."""
    folder = Path(f"/proc/{server.process.pid}")

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[1])

    (folder / "clear_refs").write_text("5")
    before = peak()
    return lambda: peak() - before


@pytest.mark.parametrize("case", LONG_JSON)
def test_a_long_list_in_json_is_refused_unbuilt(server, case):
    path, form, entry, status, words = LONG_JSON[case]
    body, risen = form.replace("X", X).replace("@", ",".join([entry] * MANY)), watch_memory(server)
    assert server.request("POST", path, body).refuses(words, status)
    assert risen() < 6 * len(body) + 2**25


@pytest.mark.parametrize("case", LONG_MESSAGES)
def test_a_long_list_over_grpc_is_refused_unbuilt(server, case):
    method, make, words = LONG_MESSAGES[case]
    message, risen = make(), watch_memory(server)
    with pytest.raises(grpc.RpcError, match=words.replace("'", ".{1,2}")):
        call(server, method, message)
    assert risen() < 6 * len(message) + 2**25


def test_strings_in_binary_are_counted_too(server):
    tensor = {"name": "x", "datatype": "BYTES", "shape": [MANY], "parameters": {"binary_data_size": 4 * MANY}}
    assert server.post("any_BYTES", *binary_body({"inputs": [tensor]}, bytes(4 * MANY))).refuses("strings", 413)


@pytest.mark.parametrize(
    ("datatype", "field"),
    [("FP32", "fp32"), ("FP64", "fp64"), ("INT8", "int"), ("INT64", "int64"), ("BOOL", "bool")],
)
def test_large_contents_are_read_whole(server, datatype, field):
    random = np.random.default_rng(0)
    count = 1_100_000 if datatype == "BOOL" else 300_000
    x = (random.integers(-(2**62), 2**62, count) >> random.integers(0, 63, count)).astype(DTYPES[datatype])
    message = infer_message(datatype, x.shape, **{f"{field}_contents": x.tolist()})
    assert len(message) > 2**20
    reply = service_pb2.ModelInferResponse.FromString(call(server, "ModelInfer", message))
    assert reply.raw_output_contents[0] == x.tobytes()


def test_many_strings_are_read_whole(server):
    texts = [f'{number}"],[:\\ NaN é{{' for number in range(60_000)]
    assert server.infer("any_BYTES", {"x": np.array(texts, object).reshape(-1, 2)})["y"].ravel().tolist() == texts
    nested = np.reshape(texts, (-1, 3)).tolist()
    assert server.predict("any_BYTES", {"inputs": nested}).json() == {"outputs": nested}
    message = infer_message("BYTES", [len(texts)], bytes_contents=[text.encode() for text in texts])
    reply = service_pb2.ModelInferResponse.FromString(call(server, "ModelInfer", message))
    assert reply.raw_output_contents[0] == b"".join(len(t.encode()).to_bytes(4, "little") + t.encode() for t in texts)


def test_bare_words_are_read_across_pieces(server):
    x = np.random.default_rng(0).choice([math.nan, math.inf, -math.inf, 1.5], 300_000)
    np.testing.assert_array_equal(server.infer("any_FP64", {"x": x})["y"], x)


@pytest.mark.parametrize("value", [{"bare": "NaN"}, {"bare": "-Infinity"}, {}, "\udc00"], ids=ascii)
@pytest.mark.parametrize("beside", [1, math.nan])
def test_nothing_else_passes_for_a_bare_word(server, value, beside):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2], "data": [beside, value]}
    assert server.post("any_FP32", {"inputs": [tensor]}).status == 400
    for body in ({"instances": [beside, value]}, {"instances": [[beside, value]]}, {"inputs": {"x": [beside, value]}}):
        assert server.predict("any_FP32", body).status == 400


@given(st.lists(st.text('"\\[]{},:a')), st.integers(1, 9))
def test_an_outline_blanks_the_strings_wherever_the_pieces_end(texts, piece_bytes):
    expected = "[" + ", ".join('"' + "\0" * (len(json.dumps(text)) - 2) + '"' for text in texts) + "]"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_outline, "PIECE_BYTES", piece_bytes)
        assert json_outline.outline_of(json.dumps(texts).encode()) == expected.encode()
