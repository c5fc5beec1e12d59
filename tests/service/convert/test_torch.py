import numpy as np
import pytest

from tests.service.convert.checks import converted_and_served, refusal, verdict

pytestmark = [pytest.mark.convert, pytest.mark.timeout(900)]


@pytest.fixture
def saved(made):
    return made("torch", "torch")


def test_a_program_keeps_its_variable_axes(saved, tmp_path):
    with converted_and_served(saved, "pooled.pt2", tmp_path) as server:
        assert verdict(server) == "proved"
        assert [each["shape"] for each in server.get("/v2/models/pooled").json()["inputs"]] == [[-1, -1]] * 2


def test_a_program_of_fixed_batch_takes_any(saved, tmp_path):
    with converted_and_served(saved, "fixed-batch.pt2", tmp_path) as server:
        (scores,) = server.infer("fixed-batch", {"input": np.ones((5, 1, 8, 8), np.float32)}).values()
    assert scores.shape == (5, 2)


def test_a_program_exported_in_training_mode_does_not_match(saved, tmp_path):
    assert "does not match its source, so nothing was written" in refusal(saved / "training.pt2", tmp_path)
