"""Tables as JSON on :predict. The models answer with their inputs, so a reply shows what was read."""

import json
import random
import threading
import tracemalloc
from dataclasses import replace
from unicodedata import normalize

import msgspec
import numpy as np
import pandas as pd
import pytest

from jitney.protocols.json_text.json_body import read_envelope
from jitney.protocols.predicting.predict import PredictDecoder, PredictRequest
from jitney.protocols.tabular.json_tables import form_of, read_table
from jitney.protocols.tabular.table_reader import TableReader
from jitney.protocols.templates import learn_request
from jitney.settings import Settings
from jitney_runtime.core.errors import InvalidRequestError, LoadError
from jitney_runtime.core.table import table_of
from tests.support import graphs
from tests.support.engines import Watched, loaded, together
from tests.support.graphs import graph, save
from tests.support.groups import stepped_server
from tests.support.servers import LANES, post_bytes, run_jitney, serving
from tests.support.tables import GAP, RECORD, STATED, forms_of, people, stating
from tests.support.templates import check_against_decoder

WIDE = [f"c{index}" for index in range(120)]
ODD_CELLS = [
    *"""null NaN Infinity -Infinity true false 0 1 -0 -0.0 1.0 2 3.0 3.00 3.05 3.0e1 1e2 01 1. 1e39 1e309 1e-999 nul
    2147483648 -2147483648 9007199254740992.0 9007199254740993 9223372036854775808 16777217 [1] [[1]] [] [1,2] [null] {}
    "" "S" "XL" "NaN" "1" "\\u0053" "\\ud800" "\\ud83d\\ude00" "\\q" "a\\"b" "a\\\\" "\\u0000" "é" ["L"]""".split(),  # noqa: SIM905
    '"\t"',
    '{"b64": "Uw=="}',
]


def matrix(names, **more):
    columns = [{"name": name, "input": "x", "index": index} for index, name in enumerate(names)]
    return stating(graphs.echo("FP64", f"[N, {len(names)}]"), {"columns": columns, **more})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    strict = graph(
        """(string[N, 1] s) => (float[N, 1] y) {
            at = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_int64s = [0, 1], default_int64 = 9>(s)
            y = Gather(w, at)
        }""",
        w=[1.0, 2.0],
    )
    models = {
        "people": people(),
        "fixed": people(1),
        "array": matrix(["x0", "x1", "x2"], named=False),
        "booster": matrix(["fare_paid", "a_b_c"], underscores=True),
        "picky": stating(
            graph("(double[N, 3] x, float[N] z) => (double[N, 3] y, float[N] w) { y = Identity(x) w = Identity(z) }"),
            {
                "columns": [
                    {"name": "c", "input": "x", "index": 2, "finite": True},
                    {"name": "a", "input": "x", "index": 0, "missing": "NaN", "finite": True},
                    {"name": "b", "input": "x", "index": 1},
                    {"name": "z", "input": "z", "finite": True},
                ]
            },
        ),
        "wide": matrix(WIDE),
        "strict": stating(strict, {"columns": [{"name": "s", "input": "s", "categories": ["a", "b"]}]}),
        "plain": graph("(float[N, 1] a, string[N] s) => (float[N, 1] y, string[N] t) { y = Neg(a) t = Identity(s) }"),
        "plain_matrix": graphs.echo("FP32", "[N, 2]"),
        "centred": graph("(float[N, 1] a) => (float[N, 1] y) { m = ReduceMean(a) y = Sub(a, m) }"),
        "cube": graphs.echo("FP32", "[N, 2, 2]"),
    }
    for name, model in models.items():
        save(folder / name, model, {"batching": {"enabled": False}} if name == "fixed" else None)
    return folder


@pytest.fixture(scope="module", params=LANES)
def server(request, folder):
    with serving(folder, *LANES[request.param]) as started:
        yield started


@pytest.fixture(scope="module")
def descriptions(folder):
    return {engine.description.name: engine.description for engine in loaded(folder).engines}


def ask(server, model, body):
    data = body if isinstance(body, str) else json.dumps(body)
    return server.request("POST", f"/v1/models/{model}:predict", data.encode())


def records_of(count, seed=0):
    chance = random.Random(seed)
    choices = {
        "age": [None, 1_700_000_001, -2.5],
        "km/h é": [0, 1.5, True],
        "id": [None, "x", 7],
        "city": [None, "", "Zürich", 'a "b"\\', "NaN", "東京/😀"],
        "size": ["S", "M", "L"],
        "rate": [None, 0.5, 3],
        "count": [0, -7, 2**40],
        "floor": [None, 3],
        "member": [True, False],
    }
    return [{name: chance.choice(cells) for name, cells in choices.items()} for _ in range(count)]


def echoed(record):
    def cell(name, gap):
        return gap if record[name] is None else record[name]

    return {
        "y_X": [record["km/h é"], cell("age", "NaN")],
        "y_city": [cell("city", GAP)],
        "y_size": record["size"],
        "y_rate_1": [cell("rate", "NaN")],
        "y_count": [record["count"]],
        "y_floor": [cell("floor", -1)],
        "y_member": [record["member"]],
    }


@pytest.mark.parametrize(("model", "count"), [("people", 1), ("people", 40), ("people", 5000), ("fixed", 5)])
def test_a_frame_is_read_however_pandas_writes_it(server, model, count):
    records = records_of(count)
    frame = pd.DataFrame(records).sample(frac=1, axis=1, random_state=count).rename(index=str)
    for body in forms_of(frame)[:: 5 if count > 100 else 1]:
        assert ask(server, model, body).predictions == list(map(echoed, records)), body[:200]


def test_rows_by_position_by_input_and_as_columns(server):
    records = records_of(3)
    expected, needed = list(map(echoed, records)), [name for name in RECORD if name != "id"]
    for names in (list(RECORD), needed):
        lists = [[record[name] for name in names] for record in records]
        assert ask(server, "people", {"instances": lists}).predictions == expected
        assert ask(server, "people", {"dataframe_split": {"data": lists}}).predictions == expected
    by_input = [
        {"X": [each["km/h é"], each["age"]], "rate_1": each["rate"]}
        | {name: [each[name]] for name in ("city", "size", "count", "floor", "member")}
        for each in records
    ]
    assert ask(server, "people", {"instances": by_input}).predictions == expected
    outputs = {"outputs": {name: [row[name] for row in expected] for name in expected[0]}}
    for rows in (records, by_input):
        for inputs in (rows, {name: [row[name] for row in rows] for name in rows[0]}):
            for model in ("people", "fixed"):
                assert ask(server, model, {"inputs": inputs}).json() == outputs


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        ("people", {"dataframe_records": []}, []),
        ("people", {"dataframe_split": {"columns": list(RECORD), "index": [], "data": []}}, []),
        ("array", {"instances": [[1, True, 3], {"x": [4, 5, 6]}]}, [[1, 1, 3], [4, 5, 6]]),
        ("array", {"instances": [{"x2": 3, "x0": 1, "x1": 2}]}, [[1, 2, 3]]),
        ("array", {"dataframe_split": {"columns": [2, 0, 1], "data": [[3, 1, 2]]}}, [[1, 2, 3]]),
        ("array", {"dataframe_records": [{"2": 3, "0": 1, "1": 2}]}, [[1, 2, 3]]),
        ("array", {"dataframe_records": [{"c": 1, "b": 2, "a": 3}, {"a": 6, "b": 5, "c": 4}]}, [[1, 2, 3], [4, 5, 6]]),
        ("booster", {"instances": [{"a b_c": 2, "fare paid": 1}, {"a b c": 4, "fare_paid": 3}]}, [[1, 2], [3, 4]]),
        ("booster", {"dataframe_split": {"columns": ["a b c", "fare paid"], "data": [[2, 1]]}}, [[1, 2]]),
        ("people", {"instances": [{normalize("NFD", name): RECORD[name] for name in RECORD}]}, [echoed(RECORD)]),
        ("strict", {"instances": ["b", ["a"], {"b64": "Yg=="}]}, [[2], [1], [2]]),
        ("plain", {"dataframe_split": {"columns": ["s", "a"], "data": [["x", True]]}}, [{"y": [-1], "t": "x"}]),
        ("plain", {"instances": [{"s": "x", "a": "NaN"}]}, [{"y": ["NaN"], "t": "x"}]),
        ("plain_matrix", {"dataframe_split": {"columns": ["p", "q"], "data": [[1, 2]]}}, [[1, 2]]),
        ("array", {"signature_name": "s", "instances": [[1, 2, 3]], "params": {}}, [[1, 2, 3]]),
        ("array", {"other": {"instances": [[7, 8, 9]]}, "instances": [[1, 2, 3]]}, [[1, 2, 3]]),
        ("array", {'x"instances': [[7, 8, 9]], "instances": [[1, 2, 3]]}, [[1, 2, 3]]),
        ("array", '\ufeff{"instances": [[7, 8, 9]],\r\n"instances": [[1, 2, 3]]}\r\n', [[1, 2, 3]]),
        ("centred", {"dataframe_records": [{"a": 1}, {"a": 3}]}, [[-1], [1]]),
    ],
)
def test_other_tables(server, model, body, expected):
    assert ask(server, model, body).predictions == expected


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("km/h é", None, "the value is missing"),
        ("km/h é", np.nan, "the value is missing"),
        ("km/h é", "NaN", "the value is missing"),
        ("size", None, "the value is missing"),
        ("member", None, "the value is missing"),
        ("size", "XL", 'the model was not fitted on "XL"; it takes ["S","M","L"]'),
        ("city", 7, "the model takes text here, got 7"),
        ("age", "30", '"30" is not a valid FP64'),
        ("rate", 1e39, "1e+39 is out of range for FP32"),
        ("count", 2.5, "2.5 is not a valid INT64"),
        ("floor", 2**31, "2147483648 is out of range for INT32"),
        ("member", 2, "2 is not a valid BOOL"),
    ],
)
def test_an_error_names_the_row_and_the_column(server, column, cell, words):
    records = [RECORD, RECORD, RECORD | {column: cell}, RECORD]
    split = {"columns": list(RECORD), "data": [list(record.values()) for record in records]}
    columns = {name: [record[name] for record in records] for name in RECORD}
    for body in ({"instances": records}, {"dataframe_split": split}, {"inputs": columns}):
        assert ask(server, "people", body).refuses(f'row 2, column "{column}": {words}')


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        ("people", {"instances": [RECORD] * 4000 + [RECORD | {"count": None}]}, 'row 4000, column "count"'),
        ("people", {"instances": [RECORD, RECORD | {"Age": 1}]}, 'row 1: unknown column "Age"; did you mean "age"'),
        ("people", {"instances": [RECORD, {"age": 1}]}, 'row 1: missing column "km/h é", "city"'),
        ("people", {"instances": [RECORD | {"X": [1, 2]}]}, 'row 0: column "age" is given more than once'),
        ("people", {"instances": [RECORD, 5]}, "row 1 is not a record"),
        ("people", {"instances": [[1, 2]]}, "row 0: the model takes 9 columns"),
        ("people", {"instances": [], "dataframe_records": []}, "either `instances`"),
        ("array", {"instances": [[1, 2, 3], [1, 2]]}, "row 1 has 2 values, and there are 3 columns"),
        ("array", {"instances": [{"a": 1, "b": 2, "c": 3}]}, 'unknown column "a"'),
        ("array", {"instances": [[0] * 200_000]}, "row 0 has 200000 values"),
        ("array", '{"instances": [[1, 1e999, 3]]}', 'row 0, column "x1": 1e999 is not a valid FP64'),
        ("array", {"inputs": {"x0": [1], "x1": [1, 2], "x2": [1]}}, 'column "x1" has 2 rows, and "x0" has 1'),
        ("array", {"dataframe_split": {"columns": ["x0", "x0", "x1"], "data": [[1, 2, 3]]}}, "more than once"),
        ("array", {"dataframe_split": [[1, 2, 3]]}, 'expected {"columns"'),
        ("array", {"dataframe_records": {"x0": 1}}, "expected a list for dataframe_records"),
        (
            "plain",
            {"instances": [{"a": 1, "s": "x"}, {"a": None, "s": "x"}]},
            'row 1, column "a": the value is missing',
        ),
        ("plain", {"inputs": {"a": [[1], [2]], "s": ["x", None]}}, 'row 1, column "s": the value is missing'),
        ("plain_matrix", {"instances": [[1, None]]}, 'row 0, column "1": the value is missing'),
        ("array", {"other": {"instances": [[7, 8, 9]]}, "instances": ["the table"]}, "row 0 is one value"),
        ("array", '{"instances": [[1, 2, 3]]} x', "not JSON"),
        ("array", {"instances": [[1, 2, 3]], "parameters": {"top_k": 1}}, "top_k does not apply"),
        ("cube", {"dataframe_records": [{"x": 1}]}, "takes no table"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refusals(server, model, body, words):
    assert ask(server, model, body).refuses(words)


def test_other_number_types_fill_a_tables_fp64_input(server):
    for dtype in ("f4", "i8", "?", "f4"):
        found = server.infer("array", {"x": np.array([[1, 0, 1]], dtype)})
        np.testing.assert_array_equal(found["y"], np.array([[1.0, 0, 1]]), strict=True)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", "abcz")
def test_a_float_that_the_source_refuses_gets_no_answer_on_any_route(server, name, value):
    frame = pd.DataFrame(1.0, range(3), list("abcz"))
    frame.loc[1, name] = value
    inputs = [
        {"name": "x", "shape": [3, 3], "datatype": "FP64", "data": frame[list("abc")].to_numpy().tolist()},
        {"name": "z", "shape": [3], "datatype": "FP32", "data": frame["z"].tolist()},
    ]
    for reply in (
        server.request("POST", "/v2/models/picky/infer", json.dumps({"inputs": inputs}).encode()),
        ask(server, "picky", {"instances": frame.to_dict("records")}),
    ):
        is_taken = name == ("a" if np.isnan(value) else "b")
        assert reply.status == 200 if is_taken else reply.refuses(f'row 1, column "{name}"')


def test_a_route_may_take_unknown_columns(descriptions):
    description = descriptions["people"]
    lenient = PredictDecoder(replace(description, table=replace(description.table, takes_others=True)), Settings())
    expected = repr(lenient.decode(json.dumps({"instances": [RECORD] * 2}).encode(), {}).request)
    for others in ({"note": "x", "n": None}, {"é": [1, 2]}):
        frame = pd.DataFrame([others | RECORD] * 2)
        for body in [*forms_of(frame)[:-1], json.dumps({"inputs": frame.to_dict("list")})]:
            assert repr(lenient.decode(body.encode(), {}).request) == expected
    for body in forms_of(pd.DataFrame([RECORD]).rename(columns={"age": "Age"})):
        with pytest.raises(InvalidRequestError, match='unknown column "Age"'):
            lenient.decode(body.encode(), {})


def test_the_limits_are_on_rows_and_strings(descriptions):
    decode = PredictDecoder(descriptions["people"], Settings(max_instances=3, max_strings=40)).decode
    for body in forms_of(pd.DataFrame([RECORD] * 3)):
        assert len(decode(body.encode(), {}).request.items) == 1
    for body in forms_of(pd.DataFrame([RECORD] * 4)):
        with pytest.raises(InvalidRequestError, match="has 4 items, and the limit is 3"):
            decode(body.encode(), {})
    decode = PredictDecoder(descriptions["people"], Settings(max_strings=8)).decode
    with pytest.raises(InvalidRequestError, match="9 strings, and the limit is 8"):
        decode(json.dumps({"instances": [RECORD] * 3}).encode(), {})


def test_the_most_rows_of_many_columns_fit_in_what_the_budget_counts(descriptions):
    record = json.dumps(dict(zip(WIDE, range(len(WIDE)), strict=True)))
    body = f'{{"instances": [{",".join([record] * 10_000)}]}}'.encode()
    decoder = PredictDecoder(descriptions["wide"], Settings())
    tracemalloc.start()
    try:
        (tensors,) = decoder.decode(body, {}).request.items
        assert tracemalloc.get_traced_memory()[1] < 4 * len(body)
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(tensors["x"], np.tile(np.arange(120.0), (10_000, 1)), strict=True)


def spoilt_bodies(count):
    chance = random.Random(0)
    for seed in range(count):
        records = records_of(chance.choice([1, 1, 2]), seed)
        if chance.random() < 0.8:
            chance.choice(records)[chance.choice(list(RECORD))] = "@"
        names = chance.sample(list(RECORD), 9) if chance.random() < 0.9 else chance.choices(list(RECORD), k=9)
        key, value = chance.choice(
            [
                ("instances", [{name: record[name] for name in names} for record in records]),
                ("instances", [[record[name] for name in RECORD if name != "id" or seed % 2] for record in records]),
                ("inputs", {name: [record[name] for record in records] for name in names}),
                ("dataframe_split", {"columns": names, "data": [[each[name] for name in names] for each in records]}),
            ]
        )
        text = json.dumps({key: value}, ensure_ascii=seed % 3 == 0).replace('"@"', chance.choice(ODD_CELLS)).encode()
        at = chance.randrange(len(text))
        yield key, text[:at] + chance.choice([b"", b"\xff", b",", b'"']) + text[at + 1 :] if seed % 8 == 0 else text


def test_the_compiled_reader_agrees_with_python_on_a_body_that_fits(descriptions):
    table, taken = descriptions["people"].table, 0
    settings = Settings()
    reader, envelope = TableReader(table, settings), msgspec.json.Decoder(PredictRequest)
    for key, body in spoilt_bodies(4000):
        opening, _, text = body.partition(b": ")
        form = form_of(key, text)
        found, after = reader.read(text, form) or (None, None)
        if (opening, after) == (b'{"%s"' % key.encode(), b"}"):
            expected = read_table(getattr(read_envelope(body, envelope, settings), key), form, key, table, 10)
            assert repr({name: each.tolist() for name, each in found.items()}) == repr(
                {name: each.tolist() for name, each in expected.items()}
            ), body
            taken += 1
    assert 1000 < taken < 3000


def test_a_table_that_is_cut_short_is_declined(descriptions):
    reader = TableReader(descriptions["people"].table, Settings())
    for text in forms_of(pd.DataFrame(records_of(2)))[:5]:
        table, form = text.partition(": ")[2][:-1].encode(), form_of(text.split('"')[1], b"")
        assert reader.read(table, form)
        assert not any(reader.read(table[:stop], form) for stop in range(len(table)))


def test_each_table_that_fits_a_template_is_read_as_it_is_alone(descriptions):
    decoder = PredictDecoder(descriptions["people"], Settings())
    template = learn_request(json.dumps({"instances": [RECORD]}).encode(), lambda body: decoder.decode(body, {}))
    bodies, fitted = [body for _, body in spoilt_bodies(1200)], 0
    for start in range(0, len(bodies), 6):
        fitted += sum(check_against_decoder(template, bodies[start : start + 6], lambda each: decoder.decode(each, {})))
    assert fitted > 100


def test_records_that_arrive_together_travel_together(folder):
    records = [dict(random.Random(seed).sample(list(each.items()), 9)) for seed, each in enumerate(records_of(20))]
    records[5]["size"], records[9]["count"] = "XL", None
    bodies = [json.dumps({"instances": [record]}).encode() for record in records]
    requests = [
        post_bytes("people", body).replace(b"/v2/models/people/infer", b"/v1/models/people:predict") for body in bodies
    ]
    with stepped_server(folder) as server:
        watched = Watched(server.engine("people"))
        replies = server.receive(server.send(requests))
        assert server.stacks == [18]
        assert watched.shapes("X") == [(18, 2)]
    assert replies.pop(9).refuses('row 0, column "count"') and replies.pop(5).refuses('row 0, column "size"')
    del records[9], records[5]
    assert [reply.predictions for reply in replies] == [[echoed(record)] for record in records]


def test_only_short_texts_run_on_the_loop(folder):
    (engine,) = loaded(folder / "people").engines
    decoder, runner, threads = PredictDecoder(engine.description, Settings()), engine.batcher.runner, []
    run = runner.run
    runner.run = lambda inputs: threads.append(threading.current_thread()) or run(inputs)
    assert engine.batcher.may_run_inline
    together(engine, [decoder.decode(json.dumps({"instances": [RECORD | {"city": "x" * 2**18}]}).encode(), {}).request])
    assert threads and threading.current_thread() not in threads


def test_a_graph_that_takes_only_its_categories_is_audited(descriptions):
    assert descriptions["strict"].verdict == "proved"
    assert descriptions["strict"].example["s"].item() in "ab"


def test_inspect_shows_the_columns(folder):
    shown = run_jitney("inspect", folder / "people").stdout
    assert "null in age, city, rate, floor" in shown and "ignores id" in shown


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"columns": STATED["columns"][1:]}, "one column for each place in a row of input X"),
        ({"columns": [*STATED["columns"][:-1], {"name": "member", "input": "member", "missing": "NaN"}]}, "missing"),
        ({"order": ["age"]}, "`order` must list each column"),
        ({"columns": 3}, "Expected `array`"),
    ],
)
def test_metadata_that_does_not_fit_the_graph_is_refused(descriptions, change, words):
    with pytest.raises(LoadError, match=words):
        table_of(json.dumps(STATED | change), descriptions["people"].signature)
