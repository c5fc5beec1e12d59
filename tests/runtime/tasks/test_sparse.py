import json

import numpy as np
import pytest

from jitney_runtime import LoadError
from tests.support.docs import curl_lines, run_curl
from tests.support.graphs import graph, noise, save, solo
from tests.support.servers import serving

WIDTH = 1000
ROWS = [
    {"indices": [3, 999], "values": [0.5, -2]},
    {"indices": []},
    {"indices": [7, 7, 1]},
    {"indices": [0], "values": [4]},
]
DENSE = np.zeros((4, WIDTH), np.float32)
DENSE[[0, 0, 2, 2, 3], [3, 999, 7, 1, 0]] = [0.5, -2, 2, 1, 4]


def linear(nodes, rows="N", more="", shape=(WIDTH, 3)):
    return graph(
        f"(float[{rows}, {WIDTH}] x {more}) => (float[{rows}, 3] y) {{ {nodes} }}", w=noise(*shape), b=noise(3)
    )


@pytest.mark.parametrize(
    "model",
    [
        linear("h = MatMul(x, w)  y = Tanh(h)"),
        linear("c = Cast<to = 1>(x)  y = Gemm<transB = 1, alpha = 2.0, beta = 0.5>(c, w, b)", shape=(3, WIDTH)),
        linear("p = MatMul(x, w)  q = Gemm(x, w, b)  y = Mul(p, q)", rows=1),
        linear("h = MatMul(x, w)  top = ReduceMax(h)  y = Sub(h, top)"),
    ],
    ids=["MatMul", "Gemm", "two products, fixed batch", "not batched"],
)
def test_sparse_rows_give_the_dense_models_answers(open_model, device, model):
    client = open_model(model, {"sparse": "x"}, device=device)
    expected = [solo(model)({"x": row[None]})["y"][0] for row in DENSE]
    for body, key in (({"instances": ROWS}, "predictions"), ({"inputs": {"x": ROWS}}, "outputs")):
        np.testing.assert_allclose(client.post("/v1/models/m:predict", json=body).json()[key], expected, atol=1e-4)


def test_sparse_rows_in_fp16(open_model, device):
    client = open_model(linear("y = Gemm<alpha = 2.0>(x, w, b)"), {"sparse": "x", "precision": "fp16"}, device=device)
    found = client.post("/v1/models/m:predict", json={"instances": ROWS}).json()["predictions"]
    np.testing.assert_allclose(found, 2 * DENSE @ noise(WIDTH, 3) + noise(3), atol=2e-2)


def test_a_record_mixes_sparse_and_dense_inputs(open_model):
    model = linear("h = MatMul(x, w)  y = Add(h, extra)", more=", float[N, 3] extra")
    records = [{"extra": extra, "x": row} for row, extra in zip(ROWS, noise(4, 3).tolist(), strict=True)]
    found = open_model(model, {"sparse": ["x"]}).post("/v1/models/m:predict", json={"instances": records}).json()
    np.testing.assert_allclose(found["predictions"], solo(model)({"x": DENSE, "extra": noise(4, 3)})["y"], atol=1e-4)


def test_served_rows_batch_and_bad_ones_never_reach_the_queue(tmp_path, lane):
    with serving(save(tmp_path / "clicks", linear("y = MatMul(x, w)"), {"sparse": "x"}), *lane) as server:
        for row, words in [
            ({"indices": [WIDTH]}, "index 1000 is out of range"),
            ({"indices": [-1]}, "index -1 is out of range"),
            ({"indices": [1.5]}, "1.5"),
            ({"indices": [1, 2], "values": [1]}, "[2] and [1]"),
            ({"indices": [1], "value": [1]}, "value"),
            ([1, 2], "as in the first instance"),
        ]:
            assert server.predict("clicks", [ROWS[0], row]).refuses(words)
        np.testing.assert_allclose(server.predict("clicks", ROWS).predictions, DENSE @ noise(WIDTH, 3), atol=1e-4)
        assert server.stats("clicks")["execution_count"] == 1
        np.testing.assert_allclose(
            server.predict("clicks", DENSE.tolist()).predictions, DENSE @ noise(WIDTH, 3), atol=1e-4
        )
        (line,) = curl_lines("docs/tasks/sparse.md")
        assert len(json.loads(run_curl(line, server.port))["predictions"]) == 2


@pytest.mark.parametrize(
    ("nodes", "name", "words"),
    [("r = Relu(x)  y = MatMul(r, w)", "x", "Relu node"), ("y = MatMul(x, w)", "z", 'no required input "z"')],
)
def test_an_input_that_cannot_be_sparse_is_refused(load_engine, nodes, name, words):
    with pytest.raises(LoadError, match=words):
        load_engine(linear(nodes), {"sparse": name})
