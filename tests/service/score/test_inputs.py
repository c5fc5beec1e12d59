"""Files as people save them. The judge is what :predict gives a row alone."""

import csv
import datetime
import json
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from jitney.score import csv_input
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.tasks import pictures
from tests.support.task_models import b64, file_of

PEOPLE = 'id,age,city,visits,member\n007,1.5,"Oslo, Å",3,true\n008,,"two\nlines",4,false\n9,1.234,,5,1\n'
ANSWERS = [
    {"id": "007", "prediction": {"a": 1.5, "c": "Oslo, Å", "v": 3, "m": True}},
    {"id": "008", "prediction": {"a": "NaN", "c": "two\nlines", "v": 4, "m": False}},
    {"id": "9", "prediction": {"a": 1.234, "c": "?", "v": 5, "m": True}},
]
SEMICOLONS = 'id;age;city;visits;member\n007;1,5;Oslo, Å;3;true\n008;;"two\nlines";4;false\n9;1,234;;5;1\n'


def with_crlf(text):
    return text.replace("\n", "\r\n").replace("two\r\n", "two\n")


SAVED = {
    "plain": PEOPLE,
    "no last line end": PEOPLE.rstrip(),
    "Excel": "\ufeff" + with_crlf(PEOPLE + ",,,,\n,,,,\n"),
    "decimal commas": "\ufeff" + with_crlf(SEMICOLONS),
    "semicolons and points": SEMICOLONS.replace("1,5", "1.5").replace("1,234", "1.234"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "UTF-16 with tabs": with_crlf(SEMICOLONS.replace(";", "\t")).encode("utf-16"),
    "blank lines": "\n" + PEOPLE.replace("true\n", "true\n\n  \n") + "\n\n",
    "title": "Visitors in May\n\n" + PEOPLE,
    "padded title": "Visitors in May;;;;\n;;;;\n" + SEMICOLONS,
    "letter case": PEOPLE.replace("age,city", "Age, CITY "),
    "empty columns": with_crlf(PEOPLE).replace("\r\n", ",,\r\n"),
    "pandas' index": "," + PEOPLE.replace("\n0", "\n0,0").replace("\n9", "\n2,9"),
}


def predictions(rows):
    return [row.get("prediction") for row in rows]


@pytest.mark.parametrize("way", SAVED)
def test_a_csv_is_the_same_however_it_was_saved(score, way):
    assert score("people", SAVED[way], "id") == ANSWERS


def test_a_broken_csv_row_costs_no_other(score):
    rows = score("gaps", b'id,Height,body weight\na,1,2\nb,1\nc,1,2,3\nd,"1,2\ne,x,2\nf,\xe9,2\ng,"3",4\n', "id")
    assert [row["id"] for row in rows] == list("abcdefg")
    assert predictions(rows) == [[1, 2], None, None, None, None, None, [3, 4]]
    causes = [
        "line 3 has 2 cells",
        "line 4 has 4 cells",
        "line 5 has a quote",
        'column "Height"',
        "line 7 is not UTF-8",
    ]
    assert [row["error"][: len(cause)] for row, cause in zip(rows[1:], causes, strict=False)] == causes


@pytest.mark.parametrize("seed", range(3))
def test_a_csv_row_gets_what_predict_gives_it_alone(scorer, score, seed):
    rng = random.Random(seed)
    usual = [["1.5", "-2e3", "7"], ["x", "Oslo"] if seed else ["12", "3"], ["1", "25"], ["1", "0"]]
    odd = ["", "007", "NA", "nan", "+1", "1.", " 2", "1e999", "true", "null", '"1,2"', "[1]", "1.0", "Infinity", "\\"]
    lines = [",".join(rng.choice(odd if rng.random() < 0.08 else cells) for cells in usual) for _ in range(120)]
    header = "age,city,visits,member\n"
    for line, row in zip(lines, score("people", header + "\n".join(lines)), strict=True):
        alone = scorer.predict("people", (header + line).encode(), {"Content-Type": "text/csv"})
        assert row.get("prediction") == (alone.predictions[0] if alone.status == 200 else None), line


def test_a_number_that_may_be_thousands_is_an_error(score):
    rows = score("gaps", "Height;body weight\n1,5;2,25\n1.234;2\n")
    assert rows[0] == {"prediction": [1.5, 2.25]} and "ambiguous" in rows[1]["error"]


def test_a_csv_cell_may_hold_a_vector(score):
    rows = score("plus1", 'id,x\n1,"[1, 2.5]"\n2,"[1,"\n3,"[3,4]"\n', "id")
    assert [row.get("prediction") for row in rows] == [[2, 3.5], None, [4, 5]]
    assert predictions(score("words", 'text\n"[1, 2]"\n')) == ["[1, 2]"]


def test_an_error_says_nothing_of_the_request_that_carried_its_row(score, tmp_path):
    assert score("embed", "a\nb\n" + "a " * 900, kind=".txt")[2]["error"].startswith("the row has 902 tokens")
    lines = ["age,city,visits,member", *["1,a,1,true"] * 4, f"1,{'a' * 200_000},x,true"]
    assert score("people", "\n".join(lines))[4]["error"].startswith("the row has a cell of over")
    (folder := tmp_path / "pictures").mkdir()
    (folder / "a.png").write_text("no picture")
    assert score("colours", folder)[0]["error"] == f"the picture is not one of {', '.join(pictures.FORMATS)}"
    with pytest.raises(JitneyError, match="holds pictures, and the model takes none"):
        score("plus1", folder)


def test_lines_may_end_with_cr_alone(score):
    assert predictions(score("words", "a\rb\r", kind=".txt")) == ["a", "b"]
    assert predictions(score("words", "a\rb\nc\n", kind=".txt")) == ["a\rb", "c"]
    assert predictions(score("plus1", "[1,2]\r[3,4]\r", kind=".jsonl")) == [[2, 3], [4, 5]]


def test_gaps_stay_rows(score):
    assert predictions(score("one", "x\n1\n\n3\n\n")) == [[1], ["NaN"], [3]]
    assert predictions(score("gaps", "Height,body weight\n1,2\n,\n")) == [[1, 2], ["NaN", "NaN"]]


@pytest.mark.parametrize(
    ("model", "content", "keep", "words"),
    [
        ("gaps", "id,Height,body weight\n1,2,3\n", [], 'unknown column "id".*--keep'),
        ("gaps", "id,Height\n1,2\n", ["id"], 'missing column "body weight"'),
        ("gaps", "id,Height,body weight\n1,2,3\n", ["ID2"], 'no column "ID2"; did you mean "id"'),
        ("gaps", "Height,Height\n1,2\n", [], "more than once"),
        ("matrix", "1,2,3\n4,5,6\n", [], "needs a header row"),
        ("matrix", "id,a,b,c\n1,2,3,4\n", ["id", "a"], "could read"),
        ("gaps", b"PK\x03\x04\x14\0\0\0", [], "workbook"),
    ],
)
def test_a_file_that_cannot_fit_is_refused_at_once(score, tmp_path, model, content, keep, words):
    with pytest.raises(JitneyError, match=words):
        score(model, content, *keep)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("kind", [".csv", ".jsonl", ".parquet"])
def test_a_kept_column_reaches_the_model_only_if_it_takes_it(score, tmp_path, kind):
    frame, path = pd.DataFrame({"id": ["a"], "body weight": [2.5], "Height": [1.5]}), tmp_path / f"frame{kind.upper()}"
    frame.to_json(path, orient="records", lines=True) if kind == ".jsonl" else getattr(frame, f"to_{kind[1:]}")(path)
    height = "1.5" if kind == ".csv" else 1.5
    assert score("gaps", path, "Height", "id") == [{"Height": height, "id": "a", "prediction": [1.5, 2.5]}]


def test_columns_with_no_names_go_by_position(score):
    assert score("matrix", "a,id,b,c\n1,9,2,3\n", "id") == [{"id": "9", "prediction": [1, 2, 3]}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(score, encoding):
    lines = ["[1, 2]", "", "[1, 2", "[1,2],[3,4]", '{"x": [3, NaN]}', "  ", '"two"', "[5,6]"]
    rows = score("plus1", "\r\n".join(lines).encode(encoding), kind=".jsonl")
    assert predictions(rows) == [[2, 3], None, None, [4, "NaN"], None, [6, 7]]
    assert rows[1]["error"].startswith("line 3 is not one JSON value")
    assert [list(row) for row in rows[:2]] == [["prediction"], ["error"]]


def test_kept_json_stays_what_it_was(score):
    ids = ["007", 12345678901234567890123, {"a": [1]}, None]
    lines = [json.dumps({"id": each, "features": [1, 2]}) for each in ids]
    rows = score("plus1", "\n".join([*lines, '{"features": [1, 2]}', '{"id": NaN}', "{"]), "id", kind=".jsonl")
    assert [row["id"] for row in rows] == [*ids, None, "NaN", None]
    assert predictions(rows) == [[2, 3]] * 5 + [None] * 2


def test_each_line_of_text_is_a_row(scorer, score):
    texts = ["a taxi", "", "  ", "a\u2028bird\x0cis", "good"]
    rows = score("embed", b"\xef\xbb\xbf" + "\r\n".join(texts).encode() + b"\r\n\xff\r\n", "text", kind=".TXT")
    assert [row["text"] for row in rows] == [*texts, None] and "line 6 is not UTF-8" in rows[-1]["error"]
    alone = [scorer.predict("embed", [text]).predictions[0] for text in texts]
    np.testing.assert_allclose(predictions(rows[:-1]), alone, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "content", "keep", "row"),
    [
        ("embed", "id,review\nbad,a taxi\n", ["id"], "a taxi"),
        ("embed", "id,text\nbad,a taxi\n", [], "a taxi"),
        ("embed", "id,text\nbad,a taxi\n", ["text"], "a taxi"),
        ("embed", '{"id": "bad", "text": "a taxi"}', ["id", "text"], "a taxi"),
        ("rank", "id,query,document\n1,a taxi,good\n", ["id"], ["a taxi", "good"]),
        ("answerer", "id,context,question\n1,a shared taxi,what\n", ["id"], ["what", "a shared taxi"]),
        ("cube", '{"id": 1, "x": [[1, 2], [3, 4]]}', ["id"], [[1, 2], [3, 4]]),
    ],
)
def test_the_model_finds_its_columns(scorer, score, model, content, keep, row):
    rows = score(model, content, *keep, kind=".jsonl" if content[0] == "{" else ".csv")
    assert predictions(rows) == scorer.predict(model, [row]).predictions


def test_an_id_is_never_taken_for_half_of_a_pair(score):
    assert "error" in score("embed", "id,review\nbad,a taxi\n")[0]


def test_rows_do_not_meet_in_a_model_that_mixes_them(score):
    assert predictions(score("centred", "x\n1\n2\n6\n")) == [[0]] * 3


def test_parquet(score, tmp_path):
    kept = {
        "day": [datetime.date(2024, 2, 29), None, None],
        "at": pa.array([1, None, 2], pa.timestamp("ns", "UTC")),
        "price": [Decimal("12345678901234567890.10"), None, None],
        "tags": [["a"], [], None],
    }
    features = {"Height": [Decimal("1.25"), None, Decimal(3)], "body weight": [1.0, float("nan"), float("inf")]}
    pq.write_table(table := pa.table(kept | features), path := tmp_path / "in.parquet")
    rows = score("gaps", path, *kept)
    assert predictions(rows) == [[1.25, 1], ["NaN", "NaN"], [3, "Infinity"]]
    first = [rows[0][name] for name in kept]
    assert first == ["2024-02-29", "1970-01-01 00:00:00.000000001Z", "12345678901234567890.10", ["a"]]
    score("gaps", path, *kept, to=".parquet")
    assert pq.read_table(tmp_path / "out1.parquet").select(list(kept)).equals(pq.read_table(path).select(list(kept)))
    pq.write_table(pa.table({"day": table["day"], "x": [[1.0, 2.0], None, [1.0]]}), path)
    assert predictions(score("plus1", path, "day")) == [[2, 3], None, None]
    with pytest.raises(JitneyError, match="as Parquet"):
        score("gaps", "not so", kind=".parquet")


def test_a_folder_of_pictures(scorer, score, tmp_path, capsys):
    red, blue = (file_of(Image.new("RGB", (20, 20), colour)) for colour in ("red", "blue"))
    files = {"b.PNG": red, "a/z.png": blue, "c.jpg": red[:40], "notes.txt": b"", ".DS_Store": b"", "é,1.png": blue}
    (tmp_path / "pictures" / "a").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / "pictures" / name).write_bytes(content)
    rows = score("colours", tmp_path / "pictures")
    assert [row["file"] for row in rows] == ["a/z.png", "b.PNG", "c.jpg", "é,1.png"]
    as_red, as_blue = scorer.predict("colours", [b64(red), b64(blue)]).predictions
    assert predictions(rows) == [as_blue, as_red, None, as_blue]
    assert 'Leaving out 1 of the files, such as "notes.txt"' in capsys.readouterr().err


@pytest.mark.parametrize("to", [".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize(("kind", "content"), [(".jsonl", "\n"), (".csv", ""), (".csv", "id,x\n"), (".txt", "")])
def test_an_empty_input_gives_an_empty_output(score, kind, content, to):
    assert score("one", content, *([] if kind == ".txt" else ["id"]), kind=kind, to=to) == []


def test_a_huge_row_fails_alone(score):
    texts = ["a", "b" * 900_000, "c" * 30_000_000, "d"]
    rows = score("words", "\n".join(texts), kind=".txt")
    assert predictions(rows) == [*texts[:2], None, "d"] and "limit" in rows[2]["error"]


@pytest.mark.parametrize("seed", range(4))
def test_no_block_boundary_changes_a_csv(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    cells = [*["a", "007", "é"] * 9, "", "x\r\ny", 'say "so"', "1,5"]
    rows = [[rng.choice(cells) for _ in range(2)] for _ in range(400)] + [["", ""], ["last", "row"]]
    with (path := tmp_path / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["p", "q"], *rows])
    monkeypatch.setattr(csv_input, "BLOCK_BYTES", rng.randrange(1, 60))
    source = csv_input.CsvInput(path, [])
    found = [row for block, _ in source.blocks() for row in zip(*(source.kept(block, n) for n in "pq"), strict=True)]
    assert found == list(map(tuple, rows))


def test_a_misspelt_key_in_the_first_rows_is_their_own_error(score):
    rows = score("plus1", '{"y": [1, 2]}\n' * 40 + '{"x": [1, 2]}\n', kind=".jsonl")
    assert predictions(rows) == [None] * 40 + [[2, 3]]


def test_an_error_does_not_count_rows_from_a_requests_start(score):
    rows = score("embed", "a\n" + "taxi " * 9000, kind=".txt")
    assert rows[1]["error"].startswith("the row has 9002 tokens")
