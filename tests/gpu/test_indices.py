"""A GPU reads outside a table in silence, so what the CPU would refuse is refused before the queue."""

import numpy as np
import pytest

from tests.support.encoders import PICKING, POSITION_IDS, POSITIONS, bert, picking_bert, tokens
from tests.support.graphs import graph, noise, save
from tests.support.servers import body_of

SETUPS = {"fused": {}, "captured": {"precision": "fp16", "cuda_graphs": True}, "unfused": {"precision": "int8"}}


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for positions in POSITION_IDS:
        for setup, config in SETUPS.items():
            save(folder / f"{positions} {setup}", bert(positions, layers=1), config | {"batching": {"max_rows": 2}})
    for way in PICKING:
        save(folder / way, picking_bert(way), {"batching": {"max_rows": 2}})
    save(folder / "gathered mask", bert(mask="gathered", layers=1), {"batching": {"max_rows": 2}})
    offset = "(int64[N] i) => (float[N, 4] y) { at = Add(i, k)  y = Gather(table, at) }"
    save(folder / "offset", graph(offset, table=noise(9, 4), k=3))
    with serve(folder) as server:
        yield server


def refuses_before_the_queue(server, model, inputs, words):
    queued = server.stats(model)["inference_stats"]["queue"]
    with server.gpu.counting() as counts:
        assert server.post(model, body_of(inputs)).refuses(words)
    return (counts.kernels, server.stats(model)["inference_stats"]["queue"]) == (0, queued)


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("positions", POSITION_IDS)
def test_one_token_more_than_the_positions_is_refused(server, positions, setup):
    model, longest = f"{positions} {setup}", POSITIONS - 2 if positions == "from values" else POSITIONS
    with server.gpu.counting() as counts:
        assert server.infer(model, tokens(2, longest))["hidden"].shape[:2] == (2, longest)
    assert counts.graph_launches == (setup == "captured")
    assert refuses_before_the_queue(server, model, tokens(2, longest + 1), str(POSITIONS))
    assert server.post(model, body_of(tokens(1, 3000))).status == 400


def test_padding_tokens_take_no_position_as_on_the_cpu(server):
    inputs = tokens(1, 100)
    inputs["input_ids"][:, 68:] = 1
    assert server.infer("from values fused", inputs)["hidden"].shape[:2] == (1, 100)


def test_an_index_that_is_computed_from_an_input(server):
    assert (
        server.post("offset", {"inputs": [{"name": "i", "shape": [1], "datatype": "INT64", "data": [5]}]}).status == 200
    )
    assert refuses_before_the_queue(server, "offset", {"i": tokens(1, 1)["attention_mask"][0] * 6}, "index 9")


def assert_runs_fused(server, model, inputs):
    with server.gpu.counting() as counts:
        server.infer(model, inputs)
    assert counts.kernels_named("attention") > 0, counts.kernels_by_name


@pytest.mark.parametrize("way", PICKING)
def test_a_position_outside_the_text_is_refused_also_after_fusion(server, way):
    def at(position):
        return tokens(2, 9) | {"position": np.array([[0], [position]])}

    for position in (8, -9):
        assert_runs_fused(server, way, at(position))
    for position in (9, -10, 2**40):
        assert refuses_before_the_queue(server, way, at(position), f"index {position}")


def test_a_mask_with_too_few_rows_is_refused_also_after_fusion(server):
    inputs = tokens(2, 9)
    assert_runs_fused(server, "gathered mask", inputs)
    short = inputs | {"attention_mask": inputs["attention_mask"][:1]}
    assert refuses_before_the_queue(server, "gathered mask", short, "index 9")
