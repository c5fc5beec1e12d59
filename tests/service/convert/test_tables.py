"""Models over tables, with scikit-learn as the judge. SEED=n in the environment draws other tables and pipelines."""

import codecs
import contextlib
import json
import shlex
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from jitney.convert import ConvertError, conversion
from jitney.convert.environments import find_python
from tests.service.convert.checks import convert, refusal
from tests.support.docs import blocks, curl_lines, run_curl
from tests.support.servers import serving

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]

PAGE = "docs/tables.md"
REFUSALS = {
    "nearest-imputer": 'the step "knnimputer" (KNNImputer) cannot be converted',
    "hidden-trees": "would change the branches of its HistGradientBoostingClassifier",
    "own-function": '"functiontransformer" (FunctionTransformer) cannot be converted: it calls <lambda>',
    "own-class": '"doubled" (Doubled) cannot be converted: it runs Python code of its own',
    "no-converter": '"splinetransformer" (SplineTransformer) cannot be converted: neither jitney nor skl2onnx',
}


@pytest.fixture(scope="module")
def exported(made):
    return made("tables", "scikit-learn")


@pytest.fixture(scope="module")
def server(exported, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    for workspace in converted(exported):
        shutil.copytree(workspace / "model", models / workspace.name)
    with serving(models) as server:
        yield server


def converted(exported):
    return [each for each in sorted(exported.iterdir()) if each.name not in (*REFUSALS, "embedding")]


def asked(exported, name):
    return json.loads((exported / name / "asked.json").read_text())


def without_ties(scores):
    """An exact tie goes to the first class, but the source may break one by the last bit of a sum."""
    if scores.dtype.kind != "f" or scores.ndim != 2:
        return slice(None)
    lead = np.ptp(np.sort(scores)[:, -2:], axis=1)
    return (lead == 0) | (lead > 1e-12)


def compare(workspace):
    with contextlib.closing(conversion._load(workspace / "model")) as engine:
        return conversion._compare(engine, workspace), engine.description


def test_only_what_has_no_graph_is_refused_and_the_step_is_named(exported):
    errors = {file.parent.name: file.read_text() for file in exported.glob("*/error.txt")}
    assert errors.keys() == REFUSALS.keys(), errors
    for name, words in REFUSALS.items():
        assert words in errors[name]


def test_each_model_passes_the_comparison_and_batches(exported):
    for workspace in converted(exported):
        _, description = compare(workspace)
        assert description.layout or workspace.name.startswith(("prose", "quadratic")), (
            workspace.name,
            description.reason,
        )


def test_each_model_gives_its_sources_answers_to_rows_that_convert_never_saw(exported, server):
    for workspace in converted(exported):
        source = asked(exported, workspace.name)
        replies = server.predict(workspace.name, source["rows"]).predictions
        outputs = zip(*(reply.values() if isinstance(reply, dict) else [reply] for reply in replies), strict=True)
        for served, expected in zip(map(np.array, outputs), map(np.array, source["answers"]), strict=True):
            served = served.reshape(expected.shape)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(served, expected, 0, 1e-5 * np.ptp(expected) + 1e-7, err_msg=workspace.name)
            else:
                clear = without_ties(np.array(source["answers"][-1]))
                assert served[clear].tolist() == expected[clear].tolist(), workspace.name


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("closed", {"city": "Oslo"}, 'row 1, column "city"'),
        ("textbook", {"member": None}, 'row 1, column "member"'),
        ("boosted-huber", {"age": None}, 'row 1, column "age"'),
        ("textbook", {"age": "Infinity"}, 'row 1, column "age": the value is infinite'),
        ("domain", {"age": -1}, "outside the domain"),
        ("domain", {"age": 0}, "outside the domain"),
    ],
)
def test_a_row_that_the_source_refuses_gets_no_answer(exported, server, name, change, words):
    row = asked(exported, name)["rows"][0]
    assert server.predict(name, [row, row | change]).refuses(words)


def test_the_graph_itself_refuses_an_unknown_category(exported, server):
    row = asked(exported, "closed")["rows"][0] | {"city": "Oslo", "age": 1, "income": 1}
    inputs = [
        {"name": name, "shape": [1, 1], "datatype": "BYTES" if isinstance(cell, str) else "FP64", "data": [cell]}
        for name, cell in (row | {"member": 1}).items()
        if name not in ("id", "floor")
    ]
    assert server.post("closed", {"inputs": inputs}).refuses("an unknown category of city")


def test_a_step_that_skl2onnx_gets_wrong_is_named(exported):
    with pytest.raises(ConvertError, match=r'null.*Suspect the step "randomtreesembedding"'):
        compare(exported / "embedding")


def spoiled(exported, name, folder, attribute_name, spoil):
    shutil.copytree(exported / name, folder / name)
    model = onnx.load(file := folder / name / "model" / "model.onnx")
    (trees,) = [node for node in model.graph.node if node.op_type == "TreeEnsembleRegressor"]
    spoil(next(each for each in trees.attribute if each.name == attribute_name))
    onnx.save(model, file)
    return folder / name


@pytest.mark.parametrize("name", ["timestamps", "forest", "histograms", "textbook-sparse"])
@pytest.mark.parametrize("direction", [-1, 1])
def test_the_comparison_notices_thresholds_that_are_slightly_off(exported, tmp_path, name, direction):
    def move(attribute):
        thresholds = onnx.numpy_helper.to_array(attribute.t)
        # Neighbouring timestamps are 4e-9 apart once they are scaled.
        step = 1e-8 if name == "timestamps" else 0
        moved = np.nextafter(thresholds + direction * step, direction * np.inf)
        attribute.t.CopyFrom(onnx.numpy_helper.from_array(moved))

    with pytest.raises(ConvertError, match=r"differs on .* rows made from the model\. For"):
        compare(spoiled(exported, name, tmp_path, "nodes_values_as_tensor", move))


@pytest.mark.parametrize("name", ["gap-goes-left", "forest", "histograms"])
def test_the_comparison_notices_gaps_that_go_the_wrong_way(exported, tmp_path, name):
    def send_right(attribute):
        attribute.ints[:] = [0] * len(attribute.ints)

    with pytest.raises(ConvertError, match=r"differs on .*null"):
        compare(spoiled(exported, name, tmp_path, "nodes_missing_value_tracks_true", send_right))


@pytest.fixture(scope="module")
def fitted(uv_settings, tmp_path_factory):
    """The folder in which the manual's Python has run."""
    folder = tmp_path_factory.mktemp("manual")
    script = blocks(PAGE, "python")[0] + 'customers.assign(outcome=outcome).to_parquet("customers.parquet")'
    subprocess.run([find_python("scikit-learn"), "-c", script], cwd=folder, check=True)
    return folder


def test_the_manual_goes_from_fit_to_curl(fitted, monkeypatch):
    monkeypatch.chdir(fitted)
    converting, serve = (shlex.split(line)[2:] for line in blocks(PAGE, "sh")[0].splitlines())
    assert "on 6 rows of customers.csv and" in convert(*converting).stdout
    with serving(*serve) as server:
        records, split, table = (run_curl(line, server.port, fitted) for line in curl_lines(PAGE))
    assert json.loads(records, parse_float=lambda text: round(float(text), 3)) == json.loads(blocks(PAGE, "json")[0])
    assert json.loads(split)["predictions"][0]["label"] == "stays"
    assert [line.split(",")[0] for line in table.decode().splitlines()] == ["label", *["leaves", "stays"] * 3]


def test_examples_come_as_parquet_and_as_excel_saves_them(fitted, tmp_path):
    sheet = tmp_path / "Sheet.CSV"
    sheet.write_bytes(codecs.BOM_UTF8 + "Member;Age;City;Note\r\nTRUE;30,5;Åre;x\r\n\r\nFALSE;;;y\r\n".encode())
    flags = ["--example", fitted / "customers.parquet", "--example", sheet]
    summary = convert(fitted / "churn.joblib", tmp_path / "churn", *flags).stdout
    assert "on 6 rows of customers.parquet and 2 rows of Sheet.CSV and" in summary


def test_a_bad_cell_of_an_example_is_named(fitted, tmp_path):
    (tmp_path / "rows.csv").write_text("age,city,member\n1,Oslo,true\nold,Oslo,true\n")
    message = refusal(fitted / "churn.joblib", tmp_path, "--example", tmp_path / "rows.csv")
    assert "row 2, column \"age\": 'old' is not a number" in message


IN_FP32 = """
import joblib, numpy as np, pandas as pd
from sklearn import compose, impute, pipeline, preprocessing
from xgboost import XGBClassifier

random = np.random.default_rng(0)
frame = pd.DataFrame(random.integers(0, 60, (500, 5)) / 10, columns=list("abcde"))
target = frame.sum(axis=1) + random.normal(size=500) > 15
frame = frame.astype(dict.fromkeys("abcd", "float32"))
frame.loc[::9, "a"] = np.nan
columns = compose.make_column_transformer(
    (pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["a"]),
    (preprocessing.MinMaxScaler(), ["b"]),
    (preprocessing.RobustScaler(), ["c"]),
    (preprocessing.StandardScaler(), ["d", "e"]),
)
model = pipeline.make_pipeline(columns, XGBClassifier(n_estimators=10, n_jobs=1)).fit(frame, target)
joblib.dump(model, "model.joblib")
frame[:2].to_parquet("rows.parquet")
frame.to_csv("rows.csv", index=False)
np.save("answers.npy", model.predict_proba(frame))
"""


def test_a_parquet_example_shows_that_the_source_scales_in_fp32(uv_settings, tmp_path):
    subprocess.run([find_python("scikit-learn"), "-c", IN_FP32], cwd=tmp_path, check=True)
    convert(tmp_path / "model.joblib", tmp_path / "single", "--example", tmp_path / "rows.parquet")
    with serving(tmp_path / "single") as server:
        reply = server.predict("single", (tmp_path / "rows.csv").read_bytes(), {"Content-Type": "text/csv"})
    served = [each["probabilities"] for each in reply.predictions]
    np.testing.assert_allclose(served, np.load(tmp_path / "answers.npy"), atol=1e-5)
