"""`create_app`, and the settings that only `jitney serve` can apply."""

import warnings

import pytest
from fastapi.testclient import TestClient

import jitney


@pytest.mark.parametrize(
    "setting",
    [{"host": "127.0.0.2"}, {"port": 9000}, {"fast_lane": False}, {"drain_seconds": 0}, {"shutdown_seconds": 5}],
    ids=str,
)
def test_a_setting_that_it_cannot_apply_is_accepted_with_a_warning(models, setting):
    (name,) = setting
    with pytest.warns(UserWarning, match=f"^{name} has no effect in create_app") as caught:
        app = jitney.create_app(models / "m", device="cpu", **setting)
    assert [each.filename for each in caught if name in str(each.message)] == [__file__]
    assert TestClient(app).get("/v2/models/m/ready").status_code == 200


@pytest.mark.parametrize("setting", [{"grpc_port": 0}, {"max_upload_seconds": 5}], ids=str)
def test_a_setting_that_it_must_not_go_on_without_is_refused(models, setting):
    with pytest.raises(ValueError, match=f"{min(setting)} is a setting of `jitney serve` only"):
        jitney.create_app(models / "m", device="cpu", **setting)


def test_tls_is_refused(models, certificate):
    with pytest.raises(ValueError, match="tls_cert_file is a setting of `jitney serve` only"):
        jitney.create_app(models / "m", device="cpu", tls_cert_file=certificate[0], tls_key_file=certificate[1])


def test_a_setting_that_it_applies_or_a_variable_brings_no_warning(models, monkeypatch):
    monkeypatch.setenv("JITNEY_PORT", "9000")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        app = jitney.create_app(models / "m", device="cpu", max_body_bytes=10)
    assert [each for each in caught if "create_app" in str(each.message)] == []
    assert TestClient(app).post("/v2/models/m/infer", content=b" " * 11).status_code == 413
