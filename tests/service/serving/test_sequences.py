"""An open sequence finishes on the version that started it."""

import numpy as np
import pytest

from tests.support.graphs import graph, save
from tests.support.servers import body_of, serving, wait_for


def counter(step, name):
    text = f"(float[N, 1] {name}, float[N, 1] s) => (float[N, 1] y) {{ t = Add(s, {name})  y = Add(t, k) }}"
    return graph(text, k=step)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, lane):
    return tmp_path_factory.mktemp("counters")


@pytest.fixture(scope="module")
def server(folder, lane):
    with serving(folder, "--admin-key", "admin", *lane) as started:
        yield started
        assert not [line for line in started.logs() if line["level"] == "error"]


class Counter:
    """A model whose version 1 counts in ones, and whose version 2 in hundreds."""

    def __init__(self, server, folder):
        self._server, self._folder = server, folder
        self._load("1", counter(1.0, "x"))

    def replace(self, input_name="x"):
        self._load("2", counter(100.0, input_name))
        assert self.old_state() == "UNLOADING"

    def _load(self, version, model):
        save(self._folder / version, model)
        (self._folder / "model.yaml").write_text("sequence: {state: {s: y}}")
        assert self._server.admin("load", self._folder.name).status == 200

    def unload(self):
        """Waits until both versions are closed, which a lease that was never released would prevent."""
        assert self._server.admin("unload", self._folder.name).status == 200
        wait_for(lambda: self._server.index()[self._folder.name, "2"][0] == "UNAVAILABLE", 10)

    def old_state(self):
        return self._server.index()[self._folder.name, "1"][0]

    def step(self, sequence_id, name="x", version=None, **flags):
        path = f"/v2/models/{self._folder.name}" + (f"/versions/{version}" if version else "")
        body = body_of({name: np.zeros((1, 1), "f4")}, parameters={"sequence_id": sequence_id, **flags})
        return self._server.request("POST", f"{path}/infer", body)

    def count(self, *arguments, **keywords):
        return self.step(*arguments, **keywords).outputs["y"].item()


@pytest.fixture
def model(server, folder):
    return Counter(server, folder / f"counter{len(list(folder.iterdir()))}")


def test_a_new_start_moves_a_sequence_to_the_new_version(model):
    assert [model.count(7, sequence_start=True), model.count(8, sequence_start=True)] == [1, 1]
    model.replace()
    assert [model.count(7), model.count(8, sequence_start=True), model.count(8)] == [2, 100, 200]
    assert model.step(9).refuses('sequence "9" is not open')
    assert model.count(7, sequence_end=True) == 3
    wait_for(lambda: model.old_state() == "UNAVAILABLE")
    assert model.count(8, sequence_end=True) == 300
    model.unload()


def test_a_sequence_may_name_its_retired_version_but_no_new_one_may(model):
    assert model.count(7, version=1, sequence_start=True) == 1
    model.replace()
    assert model.count(7, version=1) == 2
    assert model.step(7, version=2).refuses('sequence "7" is not open')
    assert model.step(8, version=1, sequence_start=True).refuses('has no version "1"', 404)
    assert model.step(8, version=1).refuses('has no version "1"', 404)
    assert model.count(7, version=1, sequence_end=True) == 3
    wait_for(lambda: model.old_state() == "UNAVAILABLE")
    assert model.step(7, version=1).status == 404


def test_a_sequence_keeps_its_inputs_when_the_new_version_renames_them(model):
    assert model.count(7, sequence_start=True) == 1
    model.replace(input_name="renamed")
    assert [model.count(7), model.count(8, "renamed", sequence_start=True)] == [2, 100]
    assert model.step(9, sequence_start=True).refuses('unknown input "x"')
    assert model.step(8).refuses('unknown input "x"')
    assert [model.count(8, "renamed"), model.count(7, sequence_end=True)] == [200, 3]
    wait_for(lambda: model.old_state() == "UNAVAILABLE")
