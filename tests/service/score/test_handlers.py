import pytest

from jitney.score import model_files
from tests.support.scoring import predict, read, write_lines
from tests.support.servers import run_jitney, serving

HANDLER = """
import os

class Handler:
    def predict(self, rows):
        if "crash" in rows:
            os._exit(1)
        if "wrong" in rows:
            raise ValueError("not that one")
        if "bug" in rows:
            raise KeyError("in the handler")
        return [len(row) if isinstance(row, bytes) else row for row in rows]
"""


def save_handler(folder):
    folder.mkdir()
    (folder / "handler.py").write_text(HANDLER)
    return folder


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(save_handler(tmp_path_factory.mktemp("code") / "echo"), "--allow-code") as server:
        yield server.url


def test_a_row_that_crashes_the_handler_fails_alone(url, tmp_path):
    rows = [f"row {number}" for number in range(60)]
    rows[20] = "crash"
    predict(url, write_lines(tmp_path / "in.jsonl", rows), output := tmp_path / "out.jsonl")
    assert [row.get("prediction", "crash") for row in read(output)] == rows


def test_a_handler_gets_records_of_a_csv_and_the_bytes_of_pictures(url, tmp_path):
    (source := tmp_path / "in.csv").write_text("id;n;note\n007;1,5;12\n8;;a\n")
    predict(url, source, output := tmp_path / "out.jsonl", "id")
    expected = [{"id": "007", "n": 1.5, "note": "12"}, {"id": "8", "n": None, "note": "a"}]
    assert [row["prediction"] for row in read(output)] == expected
    (tmp_path / "pictures").mkdir()
    for size in (1, 2):
        (tmp_path / "pictures" / f"{size}.png").write_bytes(b"x" * size)
    predict(url, tmp_path / "pictures", output := tmp_path / "out.csv")
    assert [list(row.values()) for row in read(output)] == [["1.png", "1", ""], ["2.png", "2", ""]]


@pytest.mark.slow
def test_code_runs_only_with_the_flag(tmp_path):
    source, output = write_lines(tmp_path / "in.jsonl", ["a", "wrong", "bug"]), tmp_path / "out.jsonl"
    arguments = ["predict", save_handler(tmp_path / "echo"), source, output]
    refused = run_jitney(*arguments)
    assert (refused.returncode, "--allow-code" in refused.stderr) == (1, True), refused.stderr
    done = run_jitney(*arguments, "--allow-code")
    assert (done.returncode, "KeyError: 'in the handler'" in done.stderr) == (3, True), done.stderr
    good, wrong, bug = read(output)
    assert (good, wrong, list(bug)) == ({"prediction": "a"}, {"error": "not that one"}, ["error"])


def test_any_file_beside_the_code_is_part_of_the_model(tmp_path):
    folder = save_handler(tmp_path / "echo")
    first = model_files.fingerprint(str(folder), "1", [])
    (folder / "in.csv").write_text("x"), (folder / "run.log").write_text("x")
    assert model_files.fingerprint(str(folder), "1", [folder / "in.csv"]) == first
    assert model_files.fingerprint(str(folder), "1", []) != first
