import subprocess

import numpy as np
import pytest

from jitney.convert.environments import find_python
from tests.service.convert.checks import (
    convert,
    converted_and_served,
    refusal,
    saved_answers,
    serving_same_answers,
    verdict,
)
from tests.support.servers import serving

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]


@pytest.fixture
def saved(made):
    return made("sklearn", "scikit-learn")


def test_a_pipeline_keeps_its_labels_and_the_pickle_is_announced(saved, tmp_path):
    assert "runs any code that is pickled in it" in convert(saved / "iris.joblib", tmp_path / "iris").stderr
    assert (tmp_path / "iris" / "labels.txt").read_text().split() == ["setosa", "versicolor", "virginica"]
    with serving_same_answers(tmp_path / "iris", *saved_answers(saved, "iris")) as server:
        assert verdict(server) == "proved"


def test_a_regressor_is_compared_on_examples(saved, tmp_path):
    result = convert(saved / "trees.pkl", tmp_path / "trees", "--example", saved / "trees.inputs.npz")
    assert "on 20 rows of trees.inputs.npz and" in result.stdout
    with serving_same_answers(tmp_path / "trees", *saved_answers(saved, "trees")) as server:
        assert verdict(server) == "proved"


def test_a_table_takes_records_with_its_own_column_names(saved, tmp_path):
    with converted_and_served(saved, "table.joblib", tmp_path) as server:
        records = [{"fare paid": 2, "town": "Åre"}, {"fare paid": 30, "town": "Bath"}]
        assert [each["label"] for each in server.predict("table", records).predictions] == [0, 1]


def test_a_text_pipeline_reads_letters_outside_ascii(saved, tmp_path):
    with converted_and_served(saved, "reviews.joblib", tmp_path) as server:
        assert server.predict("reviews", ["TRÈS MAUVAIS"]).predictions[0]["label"] == "bad"


def test_a_pickle_is_read_by_the_version_that_wrote_it(uv_settings, tmp_path):
    script = (
        "import sys, joblib, sklearn.linear_model as models;"
        "joblib.dump(models.LinearRegression().fit([[0], [1]], [1, 3]), sys.argv[1])"
    )
    python = find_python("scikit-learn", ["scikit-learn==1.2.2"])
    subprocess.run([python, "-c", script, tmp_path / "line.joblib.gz"], check=True)
    assert "saved with scikit-learn==1.2.2" in convert(tmp_path / "line.joblib.gz", tmp_path / "line").stderr
    with serving(tmp_path / "line") as server:
        np.testing.assert_allclose(server.predict("line", [[10]]).predictions, [[21]], rtol=1e-6)


@pytest.mark.parametrize(
    ("file", "words"), [("unfitted.joblib", "is not fitted"), ("dictionary.joblib", "it holds a dict")]
)
def test_what_is_no_fitted_model_is_refused(saved, tmp_path, file, words):
    assert words in refusal(saved / file, tmp_path)
