"""The bodies are made as MLflow's `dump_input_data` and the SageMaker SDK's serializers make them."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.support.graphs import graph, save
from tests.support.servers import serving, wait_for

FRAME = pd.DataFrame({"age": [35.5, None], "city": ["007", "Oslo"], "visits": [3, 4], "member": [True, False]})
ANSWER = [{"a": 35.5, "c": "007", "v": 3, "m": True}, {"a": "NaN", "c": "Oslo", "v": 4, "m": False}]
JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
KEY = {"Authorization": "Bearer key"}


def npy(array):
    np.save(written := io.BytesIO(), array)
    return written.getvalue()


def invoke(server, model, body, content_type=JSON, accept="*/*"):
    headers = {"Content-Type": content_type, "Accept": accept, "X-Amzn-SageMaker-Target-Model": f"{model}.tar.gz"}
    return server.request("POST", "/invocations", body, headers)


def as_mlflow(server, model, body, content_type=JSON):
    return server.request("POST", f"/invocations?model={model}", body, {"Content-Type": content_type})


FORMS = {
    "dataframe_split": ({"dataframe_split": FRAME.to_dict(orient="split"), "params": {"unknown": [1]}}, JSON),
    "dataframe_split, no columns": ({"dataframe_split": {"data": FRAME.to_numpy().tolist()}}, JSON),
    "dataframe_records": ({"dataframe_records": FRAME.to_dict(orient="records"), "params": None}, JSON),
    "instances": ({"instances": FRAME.to_dict(orient="records"), "params": {}}, JSON),
    "inputs, columns": ({"inputs": FRAME.to_dict(orient="list")}, JSON),
    "inputs, records": ({"inputs": FRAME.to_dict(orient="records")}, JSON),
    "inputs, rows": ({"inputs": FRAME.to_numpy().tolist()}, JSON),
    "bare rows": (json.dumps(FRAME.to_numpy().tolist()), JSON),
    "bare records": (FRAME.to_json(orient="records"), JSON),
    "another column": ({"dataframe_records": FRAME.assign(target=1).to_dict(orient="records")}, JSON),
    "CSV, another column": (FRAME.assign(target=1).to_csv(), CSV),
    "CSV": (FRAME.to_csv(), CSV),
    "CSV, no header": (FRAME.to_csv(header=False, index=False), CSV),
    "CSV, no header, a dropped column": (FRAME.to_csv(header=False), CSV),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("caller", [invoke, as_mlflow])
def test_every_form_gives_predictions(table_server, caller, name):
    assert pd.DataFrame(caller(table_server, "people", *FORMS[name]).predictions).to_dict(orient="records") == ANSWER


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ({"inputs": [[1, 2], [4, 3]]}, JSON),
        ({"dataframe_split": pd.DataFrame([[1, 2], [4, 3]]).to_dict(orient="split")}, JSON),
        (pd.DataFrame([[1.0, 2.0], [4.0, 3.0]]).to_csv(index=False), CSV),
        ("1,2\n4,3", CSV),
        ("1,5;2,5\n4;3", CSV),
        (npy([[1, 2], [4, 3]]), NPY),
        (npy(np.asfortranarray([[1, 2], [4, 3]], ">f2")), NPY),
    ],
)
def test_a_classifier_gives_its_labels(table_server, body, content_type):
    assert as_mlflow(table_server, "classifier", body, content_type).json() == {"predictions": [1, 0]}


def test_a_flat_list_is_a_row_unless_the_model_has_one_column(table_server):
    for body, content_type in [("[1, 2, 3]", JSON), (npy([1, 2, 3]), NPY)]:
        assert invoke(table_server, "matrix", body, content_type).predictions == [[1, 2, 3]]
        assert invoke(table_server, "one", body, content_type).predictions == [1, 2, 3]
    assert invoke(table_server, "one", npy(np.float32([0.1])), NPY).predictions == [float(np.float32(0.1))]


def test_a_first_line_that_may_be_a_header_is_never_guessed_at(table_server):
    assert invoke(table_server, "matrix", "0,1,2\n3,4,5", CSV).predictions == [[0, 1, 2], [3, 4, 5]]
    assert as_mlflow(table_server, "matrix", "0,1,2\n3,4,5", CSV).refuses("may be a header or a row")
    assert as_mlflow(table_server, "matrix", "0,1,2", CSV).predictions == [[0, 1, 2]]
    assert as_mlflow(table_server, "words", "text\na", CSV).predictions == ["a"]
    assert as_mlflow(table_server, "words", "review\na", CSV).refuses("header=present")
    assert invoke(table_server, "words", "a\ntext\nb", CSV).predictions == ["a", "text", "b"]
    assert invoke(table_server, "gaps", ",\n1,", CSV).predictions == [["NaN", "NaN"], [1, "NaN"]]
    assert invoke(table_server, "gaps", "hight,weight\n1,2", CSV).refuses('unknown column "hight"')
    assert invoke(table_server, "matrix", "1,x,3\n1,2,3", CSV).refuses("row 0 (line 1)")


def test_replies_are_as_sagemakers_deserializers_read_them(table_server):
    reply = invoke(table_server, "classifier", "1,2\n4,3", CSV, CSV)
    assert (reply.headers["Content-Type"], reply.body) == (CSV, b"1\r\n0\r\n")
    assert invoke(table_server, "classifier", "a,b\n1,2", CSV, CSV).body == b"label\r\n1\r\n"
    assert invoke(table_server, "classifier", "1,2", CSV, f"{CSV}, {JSON}").body == b"label\r\n1\r\n"
    assert invoke(table_server, "classifier", "[[1, 2]]", JSON, f"{CSV};header=present").body == b"label\r\n1\r\n"
    for model, sent, expected in [("classifier", [[1, 2], [4, 3]], [1, 0]), ("words", ["é", "bc"], ["é", "bc"])]:
        reply = invoke(table_server, model, npy(sent), NPY, NPY)
        assert (reply.headers["Content-Type"], np.load(io.BytesIO(reply.body)).tolist()) == (NPY, expected)
    assert invoke(table_server, "people", FRAME.to_csv(), CSV, NPY).predictions == ANSWER


@pytest.mark.parametrize(
    ("body", "content_type", "words", "status"),
    [
        (npy(FRAME.to_numpy()), NPY, "never pickles", 400),
        (npy(np.ones((2, 3)))[:-1], NPY, "fill its shape", 400),
        (b"\x93NUMPY\x01\x00\x02\x00{(", NPY, "not a .npy file", 400),
        (npy(np.ones((20_001, 3), bool)), NPY, "20001 rows", 413),
        ("0 1:2", "text/libsvm", "is not read", 415),
        ({"inputs": [[1, 2, 3]], "params": {"top_k": 1}}, JSON, "top_k does not apply", 400),
        ({"inputs": [[1, 2, 3]], "params": 1}, JSON, "an object for params", 400),
        ("", JSON, "empty", 400),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(table_server, body, content_type, words, status):
    assert invoke(table_server, "matrix", body, content_type).refuses(words, status)


def test_with_several_models_a_call_names_one(table_server):
    def post(path, **headers):
        return table_server.request("POST", path, "[[1, 2, 3]]", headers)

    assert post("/invocations").refuses("X-Amzn-SageMaker-Target-Model")
    assert post("/endpoints/matrix/invocations").predictions == [[1, 2, 3]]
    assert post("/endpoints/any/invocations", **{"X-Amzn-SageMaker-Target-Model": "matrix"}).status == 200
    assert post("/invocations?model=cube", **{"X-Amzn-SageMaker-Target-Model": "matrix"}).refuses("two models")
    assert post("/invocations?model=matrx").refuses('did you mean "matrix"', 404)


def test_the_only_model_needs_no_name_and_keys_metrics_and_logs_apply(tmp_path, lane):
    for name in "ab":
        save(tmp_path / name, graph("(float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"))
    with serving(tmp_path, "--api-key=key", "--admin-key=admin", "--access-log", "--root-path=/ml", *lane) as server:

        def post(path="/invocations", headers=KEY):
            return server.request("POST", path, "[1, 2]", headers)

        assert [server.get(path).status for path in ("/ping", "/health", "/ml/ping")] == [200] * 3
        assert [post(path, {}).status for path in ("/invocations", "/endpoints/a/invocations")] == [401] * 2
        assert post().refuses("several models")
        assert server.admin("unload", "b").status == 200
        assert post().predictions == post("/ml/invocations").predictions == [[-1, -2]]
        assert post("/invocations?model=b").status == 404
        assert server.metric("jitney_requests_total", model="a", outcome="success") == 2
        assert wait_for(
            lambda: [line for line in server.logs("request") if (line["model"], line["status"]) == ("a", 200)]
        )
        assert server.admin("unload", "a").status == 200
        assert (post().status, server.get("/ping").status) == (503, 503)
