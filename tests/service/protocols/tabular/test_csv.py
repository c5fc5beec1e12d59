import csv
import gzip
import io
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from jitney.protocols.predicting.forms import FormsDecoder
from jitney.protocols.tabular.csv_tables import read_cells
from jitney.settings import Settings
from jitney_runtime.core.room import RoomWantedError, room_for
from tests.support.engines import loaded

CLEAN = "age,city,visits,member\n35.5,007,3,True\n,São Paulo,9007199254740993,False\n"
ANSWER = [{"a": 35.5, "c": "007", "v": 3, "m": True}, {"a": "NaN", "c": "São Paulo", "v": 2**53 + 1, "m": False}]
GERMAN = CLEAN.replace(",", ";").replace("35.5", "35,5")
HEADER = "age,city,visits,member\n"


def post(server, model, body, options="", **headers):
    body = body.encode() if isinstance(body, str) else body
    return server.predict(model, body, {"Content-Type": f"text/csv{options}", **headers})


def cells_of(reply, **dialect):
    assert (reply.status, reply.headers.get_content_type()) == (200, "text/csv"), reply.body
    return list(csv.reader(io.StringIO(reply.body.decode(), newline=""), **dialect))


SAVED = {
    "clean": CLEAN,
    "Excel": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("True", "TRUE").replace("False", "FALSE"),
    "German Excel": "\ufeff" + GERMAN + ";;;\n;;;\n",
    "Excel's empty rows": (CLEAN + ",,,\n").replace("\n", "\r\n"),
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs": GERMAN.replace(";", "\t"),
    "sep=": "\ufeffsep=;\r\n" + GERMAN,
    "sep= of its own": "sep=~\n" + CLEAN.replace(",", "~"),
    "CR": CLEAN.replace("\n", "\r").strip(),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\r\r\n"),
    "quoted": '"age","city","visits","member"\n"35,5","007","3","1"\n"","São Paulo","9007199254740993","0"',
    "index": ",age,city,visits,member\n0,35.5,007,3.0,true\n1,NA,São Paulo,9007199254740993,false\n",
    "index twice": ",Unnamed: 0," + HEADER + "0,0,35.5,007,3,true\n1,1,NaN,São Paulo,9007199254740993,false\n",
    "order": "member,id,visits,city,age\nTrue,a,3,007,35.5\nFalse,,9007199254740993,São Paulo,\n",
    "case": CLEAN.replace("age,city", " AGE ,City"),
    "padding": CLEAN.replace(",", ", "),
    "title": "Customers, by city\nExported;2024\n;;;\n\n" + GERMAN,
    "empty columns": CLEAN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_is_read_however_it_was_saved(table_server, name):
    assert post(table_server, "people", SAVED[name]).predictions == ANSWER


@pytest.mark.parametrize("charset", ["windows-1252", "ISO-8859-1", "utf-16", '"UTF-8"'])
def test_a_declared_charset_is_used(table_server, charset):
    assert post(table_server, "people", CLEAN.encode(charset.strip('"')), f"; charset={charset}").predictions == ANSWER


def test_whatever_pandas_writes_is_read_back(table_server):
    random = np.random.default_rng(0)
    for _ in range(60):
        rows = int(random.integers(1, 40))
        frame = pd.DataFrame(
            {
                "age": np.where(
                    random.random(rows) < 0.2, np.nan, random.normal(size=rows) * 10.0 ** random.integers(-9, 9)
                ),
                "city": ["".join(random.choice([*'a0,;"\t\n |é'], random.integers(0, 5))) for _ in range(rows)],
                "visits": random.integers(-(2**62), 2**62, rows),
                "member": random.random(rows) < 0.5,
            }
        )
        separator = str(random.choice([*",;\t|"]))
        text = frame[random.permutation(frame.columns)].to_csv(
            sep=separator,
            decimal=str(random.choice([*".,"])),
            index=bool(random.integers(2)),
            quoting=int(random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        )
        read = pd.DataFrame(post(table_server, "people", text).predictions)
        np.testing.assert_array_equal(read["a"].astype(float), frame["age"])
        assert list(read["c"]) == [each or "?" for each in frame["city"]]
        assert (list(read["v"]), list(read["m"])) == (list(frame["visits"]), list(frame["member"]))


@pytest.mark.parametrize(
    ("model", "body", "predictions"),
    [
        ("gaps", "BODY_WEIGHT,height\n2,1\n,\n3,\n,\n", [[1, 2], ["NaN", "NaN"], ["NaN", 3], ["NaN", "NaN"]]),
        ("gaps", "height;body weight\n1,234;1.234,5\n", [[1.234, 1234.5]]),
        ("gaps", "height;body weight\n1.234;2.5\n", [[1.234, 2.5]]),
        ("gaps", 'height,body weight\n1.234,"1,234,567.5"\n', [[1.234, 1234567.5]]),
        ("gaps", "height,body weight\n", []),
        ("one", 'x\n1\n""\n2\n\n', [[1], ["NaN"], [2]]),
        ("one", "sep=;\nx\n1,5\n", [[1.5]]),
        ("words", 'text\nNA\n007\n"a;b"\nc;d\n" e\n\nf"\n', ["NA", "007", "a;b", "c;d", " e\n\nf"]),
        ("matrix", "a,b,c\n1,2,3\n", [[1, 2, 3]]),
        ("matrix", "Report;;\n\na;b;c\n1,5;2,5;3\n", [[1.5, 2.5, 3]]),
        ("matrix", ",0,1,2\n0,7,8,9\n", [[7, 8, 9]]),
        ("matrix", "2,0,1\n9,7,8\n", [[7, 8, 9]]),
        ("matrix", '{"instances": [[1, 2, 3]]}', [[1, 2, 3]]),
    ],
)
def test_rows_keep_their_places_and_values(table_server, model, body, predictions):
    assert post(table_server, model, body).predictions == predictions


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        ("people", HEADER + "1,a,2,true\n\n1,a,,true\n", 'row 1 (line 4), column "visits": the value is missing'),
        ("people", HEADER + "1,a,2,true\n,,,\n1,a,2,true\n", 'row 1 (line 3), column "visits"'),
        ("people", HEADER + "1,a,2,true\n,,,\n", 'row 1 (line 3), column "visits"'),
        ("people", HEADER + ",,,\n", 'row 0 (line 2), column "visits"'),
        ("people", HEADER + "1_0,a,2,true\n", 'row 0 (line 2), column "age"'),
        ("people", HEADER + "1e999,a,2,true\n", 'column "age"'),
        ("people", HEADER + "1,a,2.5,true\n", 'column "visits"'),
        ("people", HEADER + "1,a,2,2\n", 'column "member"'),
        ("people", HEADER + "1,5,a,2,true\n", "row 0 (line 2) has 5 cells, and the header has 4"),
        ("people", HEADER + "1,a,2\n", "has 3 cells"),
        ("people", HEADER + '1,"a,2,true\n1,b,2,true\n', "line 2 has a quote that is not closed"),
        ("people", "age,city,visits,member,\n1,a,2,true,x\n", "in a column with no name"),
        ("people", "age,cty,visits,member\n1,a,2,true\n", 'unknown column "cty"; did you mean "city"?'),
        ("people", "age;visits;member\n1;2;true\n", 'missing column "city"'),
        ("people", "age,Age,city,visits,member\n", 'column "age" is given more than once'),
        ("people", "1,a,2,true\n" + CLEAN, "line 1 looks like a row"),
        ("people", "1,a,2,true\n", "needs a header row"),
        ("people", CLEAN.replace("\n", ""), "--data-binary"),
        ("people", CLEAN.encode("cp1252"), "not UTF-8"),
        ("people", CLEAN.encode("utf-16"), "charset=utf-16"),
        ("people", HEADER.encode("utf-16-le"), "charset=utf-16"),
        ("people", b"PK\x03\x04", "workbook"),
        ("people", "\ufeff\r\n", "empty"),
        ("gaps", "height;body weight\n1.234;2,5\n", 'column "Height": "1.234" is ambiguous'),
        ("gaps", "height;body weight\n1.234;2\n", "write 1234 or 1.2340"),
        ("gaps", 'height,body weight\n"1,234",2\n', "ambiguous"),
        ("gaps", 'height,body weight\n2.5,1.234\n3,"2,5"\n', 'column "body weight": "1.234" is ambiguous'),
        ("people", HEADER + '1.5,a,"1,200",true\n', 'column "visits": "1,200" is ambiguous'),
        ("one", "x\n1\n\n2\n", "a blank line above line 4 may be a missing value"),
        ("one", "x\n1,5\n", "has 2 cells"),
        ("matrix", "1,2,3\n4,5,6\n", "needs a header row"),
        ("matrix", "a,b\n1,2\n", "takes 3 columns, got 2"),
        ("cube", "a,b\n1,2\n", "takes no table"),
    ],
)
def test_a_refusal_names_the_cause(table_server, model, body, words):
    assert post(table_server, model, body).refuses(words)


def test_the_content_type_is_heeded(table_server):
    assert post(table_server, "matrix", "0,1,2", "; header=absent").predictions == [[0, 1, 2]]
    assert post(table_server, "matrix", "7,8,9\n1,2,3", "; header=present").predictions == [[1, 2, 3]]
    assert post(table_server, "people", CLEAN, "; charset=punycode").refuses("unknown charset")
    assert post(table_server, "people", CLEAN, "; charset=cp999").refuses("unknown charset")
    assert table_server.predict("people", CLEAN.encode()).refuses("Content-Type: text/csv")
    zipped = post(table_server, "people", gzip.compress(CLEAN.encode()), **{"Content-Encoding": "gzip"})
    assert zipped.predictions == ANSWER


def test_a_file_of_several_pieces_and_the_limits(table_server):
    rows = "".join(f"{row},,,,,,,,{row}.5,-1\n" for row in range(20_000))
    header = "a,,,,,,,,b,c\n"
    assert post(table_server, "matrix", header + rows).predictions == [[row, row + 0.5, -1] for row in range(20_000)]
    assert post(table_server, "matrix", header + rows[:-3] + "x").refuses("row 19999 (line 20001)")
    assert post(table_server, "matrix", header + rows + rows).refuses("limit of 20000 rows", 413)
    for body in ["\n" * 2**20, ",,\n" * 2**18, "," * 2**22, '"\n",' * 2**20, "1" * 2**18]:
        assert post(table_server, "matrix", "a,b,c\n" + body).status == 413
    assert post(table_server, "matrix", "a," * 2**15).status == 413


def test_reading_takes_no_more_memory_than_it_asks_for(table_models):
    (engine,) = loaded(table_models / "people").engines
    body, headers = (HEADER + "1,ab,22,1\n" * 10_000).encode(), {b"content-type": b"text/csv"}
    decoder = FormsDecoder(engine.description, Settings(max_instances=10_000))
    with room_for(0), pytest.raises(RoomWantedError) as wanted:
        decoder.decode(body, headers)
    tracemalloc.start()
    try:
        decoder.decode(body, headers)
        assert tracemalloc.get_traced_memory()[1] < wanted.value.nbytes
    finally:
        tracemalloc.stop()


def test_cells_are_read_with_no_model():
    assert read_cells(b"Title\n;A;zip;y\n0;1,5;01,5;x\n", ["a", "zip"], ["zip"]) == {
        "a": ["1.5"],
        "zip": ["01,5"],
        "y": ["x"],
    }
    assert read_cells(b"a;b\n1,5;\n") == {"a": ["1.5"], "b": [""]}


@pytest.mark.parametrize(
    ("accept", "is_csv"),
    [
        ("text/csv", True),
        ("Text/CSV; charset=utf-8", True),
        ("text/csv, application/json", True),
        ("*/*, text/csv", True),
        ("application/json;q=0.5, text/*", True),
        ("application/json;q=0, */*", True),
        ("application/json, text/csv", False),
        ("text/csv;q=0.9, */*", False),
        ("text/csv; q=0", False),
        ("text/html,*/*;q=0.8", False),
        ("image/png;;q=", False),
    ],
)
def test_accept_chooses_the_reply(table_server, accept, is_csv):
    reply = table_server.predict("matrix", [[1, -2.5, 3]], {"Accept": accept})
    assert reply.body == (b"y_0,y_1,y_2\r\n1.0,-2.5,3.0\r\n" if is_csv else b'{"predictions":[[1.0,-2.5,3.0]]}')


def test_a_csv_reply_has_a_column_for_each_value(table_server):
    def asked(model, body):
        return table_server.predict(model, body, {"Accept": "text/csv"})

    assert cells_of(post(table_server, "people", CLEAN, Accept="text/csv")) == [
        ["a", "c", "v", "m"],
        ["35.5", "007", "3", "true"],
        ["NaN", "São Paulo", "9007199254740993", "false"],
    ]
    expected = [
        ["label", "probabilities_no", "probabilities_yes;'=1+1"],
        ["1", "0.1", "0.9"],
        ["0", "NaN", "-Infinity"],
    ]
    rows = [[0.1, 0.9], ["NaN", "-Infinity"]]
    assert cells_of(asked("classifier", rows)) == cells_of(asked("classifier", {"inputs": rows})) == expected
    assert cells_of(asked("cube", [[[1, 2], [3, 4]]]))[0] == ["y_0_0", "y_0_1", "y_1_0", "y_1_1"]
    assert cells_of(asked("words", ["", "a"])) == [["y"], [""], ["a"]]
    assert asked("matrix", [[1]]).headers.get_content_type() == "application/json"


def test_an_answer_that_is_no_table_is_refused(table_server):
    assert table_server.predict("ragged", [[1], [1, 2]], {"Accept": "text/csv"}).refuses("rows differ in shape")
    assert table_server.predict("ragged", [[1] * 20_000], {"Accept": "text/csv"}).refuses("more than 16384 values")


def test_text_in_a_reply_cannot_become_a_formula(table_server):
    risky = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1", "a;=1", 'a;"=1', "a\n=1", "a\t-b"]
    harmless = ["-1", "-2.5e-3", "a=b", "a,=b", "it's"]
    reply = table_server.predict("words", risky + harmless, {"Accept": "text/csv"})
    texts = [text for (text,) in cells_of(reply)[1:]]
    assert [text.replace("'", "") for text in texts[: len(risky)]] == risky
    assert texts[len(risky) :] == harmless
    for separator in ",;\t":
        starts = [
            cell for row in cells_of(reply, delimiter=separator) for cell in row if cell.lstrip()[:1] in [*"=+-@\uff1d"]
        ]
        assert starts == harmless[:2]


def test_callers_at_once_each_get_the_form_they_asked_for(table_server):
    def ask(number):
        is_csv, wants_csv = number % 2, number % 3 == 0
        body = f"a,b,c\n{number},0,0" if is_csv else json.dumps({"instances": [[number, 0, 0]]})
        headers = {
            "Content-Type": "text/csv" if is_csv else "application/json",
            "Accept": "text/csv" if wants_csv else "*/*",
        }
        reply = table_server.predict("matrix", body, headers)
        return float((cells_of(reply)[1] if wants_csv else reply.predictions[0])[0])

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, range(200))) == list(range(200))
