"""The public names of `jitney` and `jitney_runtime`."""

import asyncio
import os
import shutil

import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import jitney
import jitney_runtime
from jitney_runtime import DeviceError, InvalidRequestError, JitneyError, LoadError, Model, load_model

from .helpers import ANSWER, MODELS, REQUEST, assert_signature_kept

LIMITS = {
    "max_body_bytes": 1000,
    "max_total_body_bytes": 10_000,
    "max_json_depth": 8,
    "max_instances": 2,
    "max_picture_megapixels": 0.5,
    "max_queue_requests": 8,
    "max_queue_rows": 64,
    "max_queue_bytes": 2**20,
    "max_queue_seconds": 0.5,
    "max_run_seconds": 200.5,
    "memory_reserve_bytes": 0,
}
SWITCHES = {"watch": False, "triton_metrics": True, "access_log": False}


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("JITNEY_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("JITNEY_CACHE_FOLDER", str(tmp_path / "cache"))


def test_signatures():
    assert_signature_kept(load_model, 'path, *, device="auto", threads=None')
    assert_signature_kept(Model.close, "self")
    assert_signature_kept(
        Model.infer,
        "self, inputs, *, priority=0, timeout=None, sequence_id=None, sequence_start=False, sequence_end=False",
    )


def test_version():
    assert jitney.__version__[0].isdigit()


@pytest.mark.parametrize("name", ["LoadError", "DeviceError", "InvalidRequestError", "OverloadedError", "ExpiredError"])
def test_errors_share_a_base(name):
    assert issubclass(getattr(jitney_runtime, name), JitneyError)


def test_a_model_from_loading_to_closing():
    row = {"x": np.float32([[1, 2]])}

    async def use():
        with load_model(MODELS / "plain", device="cpu", threads=1) as model:
            assert isinstance(model, Model)
            assert model.name == "plain"
            outputs = await model.infer(row, priority=1, timeout=60)
            assert (outputs["y"].dtype, outputs["y"].tolist()) == (np.float32, [ANSWER])
            with pytest.raises(InvalidRequestError):
                await model.infer({"x": np.float64([[1, 2]])})
        with pytest.raises(JitneyError):
            await model.infer(row)

    asyncio.run(use())


def test_a_sequence():
    async def second_answer(model):
        await model.infer({"x": np.float32([[2]])}, sequence_id="a", sequence_start=True)
        return await model.infer({"x": np.float32([[3]])}, sequence_id="a", sequence_end=True)

    with load_model(str(MODELS / "sequence"), device="cpu") as model:
        assert asyncio.run(second_answer(model))["y"].tolist() == [[5]]


def test_a_missing_model(tmp_path):
    with pytest.raises(LoadError):
        load_model(tmp_path / "absent.onnx", device="cpu")


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ("device: cuda:999", DeviceError),  # well spelt, but no machine has it
        ("placement: {'*': 'cuda:999'}", DeviceError),
        ("unheard_of: 1", LoadError),
    ],
)
def test_settings_that_cannot_be_met(tmp_path, settings, error):
    folder = shutil.copytree(MODELS / "plain", tmp_path / "model")
    (folder / "model.yaml").write_text(settings)
    with pytest.raises(error):
        load_model(folder, device="cpu")


def test_the_server_inside_an_application(tmp_path):
    (tmp_path / "keys").write_text("from-file\n")
    inner = jitney.create_app(
        MODELS / "plain",
        str(MODELS / "bare.onnx"),
        device="cpu",
        threads=1,
        api_key="callers",
        admin_key_file=tmp_path / "keys",
        watch_seconds=5,
        cache_folder=tmp_path,
        report_folder=tmp_path,
        **LIMITS,
        **SWITCHES,
    )
    assert isinstance(inner, FastAPI)
    app = FastAPI()
    app.mount("/ml", inner)
    with TestClient(app, headers={"Authorization": "Bearer callers"}) as client:
        assert client.post("/ml/v2/models/plain/infer", json=REQUEST).json()["outputs"][0]["data"] == ANSWER
        assert client.post("/ml/v2/models/bare/infer", content=" " * 1001).status_code == 413
        assert client.get("/ml/v2", headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert client.get("/ml/v2", headers={"Authorization": "Bearer from-file"}).status_code == 200


def test_the_bundled_examples():
    with TestClient(jitney.create_app(device="cpu", threads=1)) as client:
        assert client.get("/v2/models/digits/ready").status_code == 200


@pytest.mark.parametrize("setting", [*LIMITS, *SWITCHES, "device", "threads", "watch_seconds"])
def test_each_variable_is_read(monkeypatch, setting):
    """It would take heavy traffic to show some of these at work, but a bad value shows that they are read."""
    monkeypatch.setenv(f"JITNEY_{setting.upper()}", "nonsense")
    with pytest.raises((ValueError, JitneyError), match="nonsense"):
        jitney.create_app(MODELS / "bare.onnx")
