"""What is checked for a GPU must be what the CPU's own kernels refuse."""

from pathlib import Path

import numpy as np
import pytest

from jitney_runtime import InvalidRequestError
from jitney_runtime.devices.bounds import find_bounds
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.signature import read_signature
from tests.support.encoders import PICKING, POSITION_IDS, bert, picking_bert, tokens
from tests.support.graphs import graph, noise, solo


def texts(random):
    inputs = tokens(int(random.integers(1, 3)), int(random.integers(65, 76)), int(random.integers(1000)))
    inputs["input_ids"][:, : random.integers(6)] = 1
    return inputs


def with_position(random):
    return tokens(2, int(random.integers(1, 9))) | {"position": random.integers(-7, 7, (2, 1))}


def with_short_mask(random):
    inputs = tokens(3, int(random.integers(1, 9)))
    return inputs | {"attention_mask": inputs["attention_mask"][: random.integers(1, 4)]}


def lookups(nodes, inputs="int64[N, 2] i"):
    return graph(f"({inputs}) => (float y) {{ {nodes}  y = ReduceSum<keepdims = 0>(found) }}", table=noise(9, 4), k=3)


def places(random, kind="i8"):
    return {"i": random.integers(-11, 11, (1, 2)).astype(kind)}


def with_rows(random):
    return places(random) | {"x": noise(int(random.integers(1, 12)), 9)}


WITH_ROWS = "float[R, 9] x, int64[N, 2] i"
CASES = {
    **{f"positions {name}": (bert(name, layers=1), texts) for name in POSITION_IDS},
    **{f"a token, by {way}": (picking_bert(way), with_position) for way in PICKING},
    "a mask's rows": (bert(mask="gathered", layers=1), with_short_mask),
    "an offset": (lookups("at = Add(i, k)  found = Gather(table, at)"), places),
    "from floats": (
        lookups("at = Cast<to = 7>(i)  found = Gather(table, at)", "float[N, 2] i"),
        lambda random: places(random, "f4"),
    ),
    "GatherND": (lookups("found = GatherND(table, i)"), places),
    "GatherElements": (lookups("at = Sub(i, k)  found = GatherElements(table, at)"), places),
    "into an input": (lookups("found = Gather(x, i)", WITH_ROWS), with_rows),
    "a constant into an input": (lookups("found = Gather(x, k)", WITH_ROWS), with_rows),
    "into a layer's output": (lookups("h = MatMul(x, table)  found = Gather(h, i)", WITH_ROWS), with_rows),
    "a constant into a layer's output": (lookups("h = MatMul(x, table)  found = Gather(h, k)", WITH_ROWS), with_rows),
}


def refuses(attempt, inputs, error):
    try:
        attempt(inputs)
    except error:
        return True
    return False


@pytest.mark.parametrize("name", CASES)
def test_bounds_refuse_exactly_what_the_cpu_does(name):
    model, make_inputs = CASES[name]
    bounds, on_cpu = find_bounds(Graph(model, Path("model.onnx")), read_signature(model)).checked, solo(model)
    random, seen = np.random.default_rng(0), set()
    for _ in range(80):
        inputs = make_inputs(random)
        is_refused = any(refuses(bound.check, inputs, InvalidRequestError) for bound in bounds)
        assert is_refused == refuses(on_cpu, inputs, Exception), inputs
        seen.add(is_refused)
    assert seen == {True, False}


def test_arithmetic_that_a_small_request_can_make_slow_is_kept_off_the_event_loop():
    model = graph(
        "(int64 n) => (float[M, 4] y) { at = Range(zero, n, one)  y = Gather(table, at) }",
        table=noise(9, 4),
        zero=0,
        one=1,
    )
    (bound,) = find_bounds(Graph(model, Path("model.onnx")), read_signature(model)).checked
    assert not bound.is_quick({"n": np.array(10**9)})
    with pytest.raises(InvalidRequestError, match="index 9, which is out of range in a table of 9"):
        bound.check({"n": np.array(10)})
