import numpy as np
import pytest

from jitney_runtime import InvalidRequestError, LoadError
from jitney_runtime.batching.costs import CostModel
from tests.support import graphs
from tests.support.encoders import PICKING, picking_bert, tokens
from tests.support.engines import Watched, together
from tests.support.graphs import assert_same, graph, noise, solo

LENGTHS = [3, 9, 5, 9, 12]
TOKEN_PADS = {"input_ids": 0, "attention_mask": 0}


def sentence(length, mask=None):
    ids = np.random.default_rng(length).integers(1, 50, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids) if mask is None else np.array([mask])}


def convolution(settings="pads = [1, 1]"):
    return graph(f"(float[N, 2, L] x) => (float[N, 3, M] y) {{ y = Conv<{settings}>(x, k) }}", k=noise(3, 2, 3))


def watch(engine):
    """As on a GPU: a run costs the same whatever its size, so padding always pays."""
    engine.batcher.policy.costs = CostModel([(1, 0.001), (2**30, 0.001)])
    return Watched(engine)


def check_one_run(engine, model, requests, name):
    runner = watch(engine)
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert len(runner.runs) == 1
    return runner.runs[0][name]


def test_a_masked_transformer_is_padded_by_itself(open_engine):
    model = graphs.transformer()
    requests = [*map(sentence, LENGTHS), sentence(4, [1, 0, 1, 0])]
    assert check_one_run(open_engine(model), model, requests, "input_ids").shape == (6, 12)


@pytest.mark.parametrize("way", PICKING)
def test_a_model_whose_other_input_picks_a_place_along_the_length_is_not_padded(open_engine, way):
    model = picking_bert(way)
    engine = open_engine(model)
    assert (engine.description.layout is not None, engine.description.padding) == (True, None)
    assert "a request could pick the filler" in str(engine.description.notes)
    watch(engine)
    # Beside the long one, these would pick the filler: the first counts from the end, and the second is past it.
    requests = [tokens(1, length) | {"position": np.array([[at]])} for length, at in ((5, -1), (5, 7), (12, 7))]
    last, outside, long = together(engine, requests)
    assert_same(last, solo(model)(requests[0]))
    assert_same(long, solo(model)(requests[2]))
    assert isinstance(outside, InvalidRequestError)


def test_a_mask_that_would_not_hide_the_filler_is_not_padded(open_engine):
    model = graphs.transformer()
    engine = open_engine(model)
    runner, requests = watch(engine), [sentence(9), sentence(3, [0, 0, 0]), sentence(3, [1, 2, 1])]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert runner.shapes("input_ids") == [(1, 9), (2, 3)]


def test_a_request_too_long_for_the_model_fails_alone(open_engine):
    engine = open_engine(graphs.transformer())
    watch(engine)
    short, long = together(engine, [sentence(5), sentence(65)])
    assert_same(short, solo(graphs.transformer())(sentence(5)))
    assert isinstance(long, InvalidRequestError)


@pytest.mark.parametrize(
    "nodes", ["y = ReduceMean(x, at1)", "y = ReduceSum(x, at1)", "a = Abs(x)  y = ReduceMax(a, at1)"]
)
def test_a_mask_that_is_ignored_earns_no_padding(open_engine, nodes):
    model = graph(f"(float[N, L] x, int64[N, L] mask) => (float[N, 1] y) {{ {nodes} }}", at1=[1])
    engine = open_engine(model)
    assert "only equal lengths" in engine.description.notes[0]
    runner, requests = watch(engine), [{"x": noise(1, n), "mask": np.ones((1, n), "i8")} for n in LENGTHS]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert runner.shapes("x") == [(1, 3), (2, 9), (1, 5), (1, 12)]


@pytest.mark.parametrize(
    ("settings", "side"),
    [
        ("pads = [1, 1]", "right"),
        ("pads = [0, 0]", "right"),
        ("pads = [2, 0]", "left"),
        ("pads = [1, 1], strides = [3]", "right"),
    ],
)
def test_the_owner_pads_a_convolution(open_engine, settings, side):
    model = convolution(settings)
    engine = open_engine(model, {"padding": {"values": {"x": 0}, "side": side}})
    joined = check_one_run(engine, model, [{"x": noise(1, 2, length)} for length in LENGTHS], "x")
    assert (joined[0, 0, 0] == 0, joined[0, 0, -1] == 0) == (side == "left", side == "right")


def test_padding_never_rescues_an_input_that_fails_alone(open_engine):
    engine = open_engine(convolution("pads = [0, 0]"), {"padding": {"values": {"x": 0}}})
    watch(engine)
    results = together(engine, [{"x": noise(1, 2, length)} for length in (8, 1)])
    assert [type(result) for result in results] == [dict, InvalidRequestError]


def test_the_owner_pads_a_time_major_stacked_lstm(open_engine):
    model = graphs.lstm()
    engine = open_engine(model, {"padding": {"values": {"x": 7.5}}})
    joined = check_one_run(engine, model, [{"x": noise(length, 1, 4)} for length in LENGTHS], "x")
    assert (joined.shape, joined[-1, 0, 0]) == ((12, 5, 4), 7.5)


def test_padding_that_changes_answers_is_refused_unless_accepted(open_engine):
    left = {"padding": {"values": TOKEN_PADS, "side": "left"}}
    with pytest.raises(LoadError, match=r"depend on its neighbours.*moves by"):
        open_engine(graphs.transformer(), left)
    assert (
        "depend on its neighbours"
        in open_engine(graphs.transformer(), left | {"batching": {"enabled": True}}).description.notes[0]
    )


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("rows", "length"), [("N", "S"), ("N", 12), (1, 12)])
def test_a_fixed_length_gives_one_answer_alone_or_together(open_engine, rows, length, side):
    model = graphs.transformer(rows, length)
    engine = open_engine(model, {"padding": {"values": TOKEN_PADS, "length": 12, "side": side}})
    runner, requests = Watched(engine), [*map(sentence, LENGTHS)]
    answers = together(engine, requests) + together(engine, requests[:1])
    for inputs, answer in zip(requests + requests[:1], answers, strict=True):
        real = inputs["input_ids"].shape[1]
        widths = [(0, 0), (12 - real, 0) if side == "left" else (0, 12 - real)]
        expected = solo(model)({name: np.pad(array, widths) for name, array in inputs.items()})
        assert_same(answer, expected | {"hidden": expected["hidden"][:, widths[1][0] :][:, :real]})
    assert runner.shapes("input_ids") == [(5, 12), (1, 12)]


@pytest.mark.parametrize("limit", [{"length": 8}, {"max_length": 8}])
def test_too_long_is_an_error_unless_truncation_was_asked_for(open_engine, limit):
    model, padding = graphs.transformer(), {"values": TOKEN_PADS, **limit}
    (refused,) = together(open_engine(model, {"padding": padding}), [sentence(9)])
    assert "length 9 is over the model's limit of 8" in str(refused)
    (cut,) = together(open_engine(model, {"padding": padding | {"truncate": True}}), [sentence(9)])
    assert_same(cut, solo(model)({name: array[:, :8] for name, array in sentence(9).items()}))


def test_an_output_that_only_happens_to_have_the_fixed_length_must_be_settled(open_engine):
    padding = {"values": TOKEN_PADS, "length": 8}
    with pytest.raises(LoadError, match=r"padding\.axes"):
        open_engine(graphs.transformer("N", 8), {"padding": padding})
    engine = open_engine(graphs.transformer("N", 8), {"padding": padding | {"axes": {"hidden": 1, "first": None}}})
    assert [array.shape for array in together(engine, [sentence(3)])[0].values()] == [(1, 3, 8), (1, 8)]


@pytest.mark.parametrize(
    ("padding", "words"),
    [
        ({"values": {"input_id": 0}}, 'did you mean "input_ids"'),
        ({"values": TOKEN_PADS | {"input_ids": 0.5}}, "not a valid INT64"),
        ({"values": TOKEN_PADS | {"input_ids": 50}}, "out of range"),
        ({"values": TOKEN_PADS, "truncate": True}, "needs a limit"),
        ({"values": TOKEN_PADS, "axes": {"input_ids": 0}}, "could be its length"),
        ({"values": {"input_ids": 0}}, "attention_mask"),
    ],
)
def test_bad_padding_settings_are_named(open_engine, padding, words):
    with pytest.raises(LoadError, match=words):
        open_engine(graphs.transformer(), {"padding": padding})


@pytest.mark.parametrize(
    ("start", "stop", "stride", "lengths"), [(0, 8, 1, (4, 6)), (-32, 999, 1, (40, 44)), (0, 999, 32, (30, 34))]
)
def test_a_window_that_shows_only_at_other_lengths_is_not_padded(open_engine, start, stop, stride, lengths):
    nodes = "m = Mul(x, mask)  y = Slice(m, start, stop, at1, stride)"
    bounds = {"start": [start], "stop": [stop], "at1": [1], "stride": [stride]}
    model = graph(f"(float[N, L] x, float[N, L] mask) => (float[N, K] y) {{ {nodes} }}", **bounds)
    engine, requests = open_engine(model), [{"x": noise(1, n), "mask": np.ones((1, n), "f4")} for n in lengths]
    watch(engine)
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))


def test_one_of_two_variable_axes_is_padded(open_engine):
    model = graph("(float[N, H, W] x) => (float[N, H, W] y) { y = Relu(x) }")
    engine = open_engine(model, {"padding": {"values": {"x": 0}, "max_length": 9, "axes": {"x": 2}}})
    runner, requests = Watched(engine), [{"x": noise(1, height, width)} for height, width in ((4, 8), (4, 9), (5, 9))]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert sorted(runner.shapes("x")) == [(1, 5, 9), (2, 4, 9)]
