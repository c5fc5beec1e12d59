"""XGBoost, LightGBM, MLflow and skops. Each library judges what a server answers for its own models."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import jitney.convert
from jitney.convert.environments import find_python
from jitney.convert.table_comparison import compare_table
from jitney_runtime.config.options import Options
from jitney_runtime.loading.load import load
from jitney_runtime.repository.catalog import find_sources
from tests.service.convert.checks import convert, refusal
from tests.service.convert.conftest import MAKERS
from tests.support.servers import run_jitney, serving

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]


def make(maker, folder, python):
    settings = {
        "PYTHONPATH": str(Path(jitney.convert.__file__).parent),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "ORT_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": "1",
    }
    subprocess.run([python, MAKERS / f"make_{maker}.py", folder], check=True, cwd=folder, env=os.environ | settings)
    return folder


@pytest.fixture(scope="module")
def boosters(tmp_path_factory, uv_settings):
    return make("boosters", tmp_path_factory.mktemp("boosters"), find_python("scikit-learn"))


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory, uv_settings):
    return make("mlflow", tmp_path_factory.mktemp("mlflow"), find_python("skops", ["mlflow-skinny==3.19.0"]))


def cases_in(folder):
    return json.loads((folder / "cases.json").read_text())


def check_answers(server, name, case, rtol=2e-5):
    predictions = server.predict(name, case["rows"]).predictions
    if isinstance(predictions[0], dict):
        answers = [[row[output] for row in predictions] for output in ("label", "probabilities")]
    else:
        answers = [predictions]
    for answer, wanted in zip(answers, map(np.array, case["answers"]), strict=False):
        answer = np.reshape(answer, wanted.shape)
        if wanted.dtype.kind == "f":
            assert np.ptp(wanted, axis=0).max() > 1e-3, "a model that ignored its rows would pass"
            np.testing.assert_allclose(answer, wanted, rtol=rtol, atol=2e-6)
        else:
            assert answer.tolist() == wanted.tolist()


def faults_in(folder, parent):
    """By model, so that one run shows them all."""
    cases = {name: case for name, case in cases_in(folder).items() if not name.startswith("refused")}
    faults = {name: case["refusal"] for name, case in cases.items() if case["refusal"]}
    for name in cases.keys() - faults.keys():
        (parent / name).symlink_to(folder / "jobs" / name / "model")
    with serving(parent) as server:
        for name in sorted(cases.keys() - faults.keys()):
            try:
                # That one is for the rounding in XGBoost's own sums, which `convert` must allow.
                check_answers(server, name, cases[name], rtol=2e-4 if name.startswith("x-long-sum") else 2e-5)
            except (AssertionError, ValueError) as error:
                faults[name] = str(error)
    # And `convert` would have written each.
    for name in sorted(cases.keys() - faults.keys()):
        with contextlib.closing(load(find_sources([parent / name])[0], Options(device="cpu"))) as engine:
            try:
                compare_table(engine, folder / "jobs" / name / "table.json")
            except jitney.convert.ConvertError as error:
                faults[name] = str(error)
    return "\n\n".join(f"{name}: {fault}" for name, fault in faults.items())


def test_boosters_answer_as_their_libraries_do(boosters, tmp_path):
    if faults := faults_in(boosters, tmp_path):
        pytest.fail(faults)


def test_mlflow_folders_and_skops_files_answer_as_their_models_do(mlflow, tmp_path):
    if faults := faults_in(mlflow, tmp_path):
        pytest.fail(faults)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("linear", "LGBMRegressor cannot be converted: linear_tree=True"),
        ("custom", "with a custom objective"),
        ("letters", 'the column "town" has categories with letters outside ASCII'),
        ("doubt", '"shop" and "count" are in doubt'),
        ("cut-text", "cut short"),
        ("cut-json", "cut short"),
        ("cut-ubj", "cut short"),
        ("old-categories", 'the column "town" has native categories'),
    ],
)
def test_what_cannot_be_made_right_is_refused_by_name(boosters, name, words):
    refusals = [case["refusal"] for key, case in cases_in(boosters).items() if key.startswith(f"refused-{name}")]
    assert refusals and all(words in each for each in refusals), refusals


def test_the_advised_line_converts_a_file_that_windows_saved(boosters, tmp_path):
    source = boosters / "windows.model"
    assert f"is a LightGBM model, not ONNX. Run: jitney convert {source}" in run_jitney("serve", source).stderr
    assert "pickled" not in convert(source, tmp_path / "light").stderr
    with serving(tmp_path / "light") as server:
        check_answers(server, "light", cases_in(boosters)["windows"])


def test_an_mlflow_folder_brings_its_code_and_its_signature(mlflow, tmp_path):
    convert(mlflow / "own-code", tmp_path / "own")
    with serving(tmp_path / "own") as server:
        check_answers(server, "own", cases_in(mlflow)["own-code"])
        inputs = {each["name"]: each["datatype"] for each in server.get("/v2/models/own").json()["inputs"]}
    assert inputs == {"fare paid": "FP64", "stops": "INT64", "member": "BOOL", "weight": "FP32"}


def test_other_flavours_and_untrusted_types_are_refused(mlflow, tmp_path):
    assert "its flavours are python_function" in cases_in(mlflow)["refused-python"]["refusal"]
    assert "could run code as it is opened: posix.getcwd" in refusal(mlflow / "untrusted.skops", tmp_path)


def test_an_older_xgboost_reads_its_own_pickle_and_its_binary_format(uv_settings, tmp_path):
    script = (
        "import pickle, xgboost; model = xgboost.XGBRegressor().fit([[0], [1]] * 9, [1, 3] * 9);"
        "pickle.dump(model, open('old.pkl', 'wb'));"
        "open('old.bst', 'wb').write(model.get_booster().save_raw('deprecated'))"
    )
    subprocess.run([find_python("scikit-learn", ["xgboost-cpu==3.0.5"]), "-c", script], check=True, cwd=tmp_path)
    for suffix in ("pkl", "bst"):
        assert "=3.0.5.\n" in convert(tmp_path / f"old.{suffix}", tmp_path / "models" / suffix).stderr
    with serving(tmp_path / "models") as server:
        for name in ("pkl", "bst"):
            check_answers(server, name, {"rows": [[0], [1]], "answers": [[1.0, 3.0]]}, rtol=1e-2)
