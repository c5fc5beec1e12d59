import csv
import io
import json
from functools import partial

import pyarrow.parquet as pq
import pytest

from jitney.score.csv_output import csv_writer
from jitney.score.parquet_output import parquet_writer
from jitney.score.table_output import TableOutput
from jitney_runtime.core.errors import JitneyError
from tests.support.scoring import predict, read, write_lines

ALL_BAD_AT_FIRST = "id,a,b\n" + "early,x,1\n" * 60 + "late,0.25,0.75\n"


def test_csv_has_the_columns_of_predict_though_the_first_rows_are_bad(scorer, score):
    rows = score("classifier", ALL_BAD_AT_FIRST, "id", to=".CSV")
    reply = scorer.predict("classifier", [[0.25, 0.75]], {"Accept": "text/csv"})
    (expected,) = csv.DictReader(io.StringIO(reply.body.decode()))
    assert list(rows[-1].items()) == [("id", "late"), *expected.items(), ("error", "")]
    assert len(rows) == 61 and rows[0]["label"] == "" and '"x"' in rows[0]["error"]


def test_parquet_has_its_types_though_the_first_rows_are_bad(score):
    rows = score("classifier", ALL_BAD_AT_FIRST, "id", to=".Parquet")
    assert rows[-1] == {"id": "late", "label": 1, "probabilities": [0.25, 0.75], "error": None}
    assert len(rows) == 61 and rows[0]["label"] is None and '"x"' in rows[0]["error"]


@pytest.mark.parametrize("to", [".csv", ".parquet"])
def test_no_name_is_used_twice(score, to):
    (row,) = score("classifier", "label,error,a,b\ntruth,none,0.25,0.75\n", "label", "error", to=to)
    assert (row["label"], row["input_error"], int(row["prediction_label"])) == ("truth", "none", 1)
    assert not row["error"]


def test_a_spreadsheet_runs_nothing(score):
    rows = score("words", "=id,text\n=1+1,@SUM(A1)\n-5,a;+b\n", "=id", to=".csv")
    assert rows == [{"'=id": "'=1+1", "y": "'@SUM(A1)", "error": ""}, {"'=id": "-5", "y": "a;'+b", "error": ""}]


def test_answers_of_many_lengths_stay_whole(score):
    texts = "a\na shared taxi is a bird\n"
    expected = [row["prediction"] for row in score("tagger", texts, kind=".txt")]
    assert len(expected[0]) != len(expected[1])
    assert [json.loads(row["prediction"]) for row in score("tagger", texts, kind=".txt", to=".csv")] == expected
    assert [row["prediction"] for row in score("tagger", texts, kind=".txt", to=".parquet")] == expected


def test_an_odd_answer_at_the_end_widens_the_columns(tmp_path):
    usual = {"n": 1, "mixed": 1, "pair": [1.5, 2.5], "big": 1}
    odd = {"n": "NaN", "mixed": "a", "pair": None, "big": 2**70, "late": {"k": True}, "nothing": {}}
    rows = write_lines(tmp_path / "rows", [*[{"prediction": usual}] * 10_000, {"prediction": odd}])
    for writer in (
        partial(csv_writer, tmp_path / "t.csv", [], list),
        partial(parquet_writer, tmp_path / "t.parquet", {}, None),
    ):
        table = TableOutput(rows, writer)
        table.catch_up()
        table.finish()
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines[:2] == ["n,mixed,pair_0,pair_1,big,late_k,nothing,error", "1,1,1.5,2.5,1,,,"]
    assert lines[-1] == f"NaN,a,,,{2**70},true,{{}},"
    last = read(tmp_path / "t.parquet")[-1]
    assert (str(last["n"]), last["mixed"], last["big"], last["late"]) == ("nan", "a", str(2**70), {"k": True})
    assert pq.read_metadata(tmp_path / "t.parquet").num_rows == 10_001


def test_nothing_else_is_overwritten(scorer, tmp_path):
    url, source = f"{scorer.url}/v2/models/plus1", write_lines(tmp_path / "in.jsonl", [[1, 2]])
    (tmp_path / "old.csv").write_text("mine")
    (tmp_path / "link.jsonl").symlink_to(source)
    (tmp_path / "dangling.jsonl").symlink_to(tmp_path / "nowhere")
    (tmp_path / "new.csv.unfinished").mkdir()
    (tmp_path / "new.csv.unfinished" / "notes").write_text("mine")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    refusals = {
        "in.jsonl": "INPUT and OUTPUT",
        "link.jsonl": "INPUT and OUTPUT",
        "old.csv": "already exists",
        "dangling.jsonl": "already exists",
        "new.csv": "is not jitney's",
        "out.xlsx": "OUTPUT ends in",
        "no/out.csv": "no folder",
    }
    for name, words in refusals.items():
        with pytest.raises(JitneyError, match=words):
            predict(url, source, tmp_path / name)
    assert before == {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}


def test_a_file_that_comes_during_the_run_is_left_alone(proxy, tmp_path):
    source, output = write_lines(tmp_path / "in.jsonl", [[1, 2]]), tmp_path / "out.jsonl"
    proxy.fault = lambda body: output.write_text("mine") and None
    with pytest.raises(JitneyError, match="already exists"):
        predict(f"{proxy.url}/v2/models/plus1", source, output)
    assert output.read_text() == "mine"
