"""Reloading and unloading give device and pinned memory back, and disturb no caller."""

import threading

import onnx
import pytest

from tests.gpu.memory import assert_comes_to_hold, held
from tests.gpu.models import RUNNERS, change_file, check_products, in_parallel, products
from tests.support.graphs import save
from tests.support.servers import wait_for
from tests.support.task_models import colour_classifier, encoder, with_files

SMALL_BATCHES = {"batching": {"max_rows": 4}}
NAMES = [*RUNNERS, "embed", "colours"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reloads")
    for runner, config in RUNNERS.items():
        save(folder / runner, products(), config | SMALL_BATCHES)
    with_files(folder / "embed", encoder(), SMALL_BATCHES, about={"max_position_embeddings": 64})
    with_files(folder / "colours", colour_classifier(), SMALL_BATCHES, labels=["red", "green", "blue"])
    return folder


def manage(server, action, name):
    response = server.admin(action, name)
    assert response.status == 200, response.body


def reload(server, folder):
    loads = len(server.logs("model ready"))
    change_file(folder)
    manage(server, "load", folder.name)
    wait_for(lambda: len(server.logs("model ready")) > loads, 10)


def test_reloads_hold_no_more_memory_and_unloading_returns_it_all(serve, folder):
    with serve(folder, "--admin-key", "admin") as server:
        for name in NAMES:
            manage(server, "unload", name)
        assert_comes_to_hold(server, (0, 0))
        for name in NAMES:
            manage(server, "load", name)
            once = held(server)
            assert once[0] > 0
            for _ in range(2):
                reload(server, folder / name)
            assert_comes_to_hold(server, once)
            manage(server, "unload", name)
            assert_comes_to_hold(server, (0, 0))


@pytest.fixture(scope="module")
def server(serve, folder):
    runners = [folder / runner for runner in RUNNERS]
    with serve(*runners, "--admin-key", "admin", zeros=False, wait_ms=1) as started:
        yield started


@pytest.mark.parametrize("runner", RUNNERS)
def test_callers_get_right_answers_throughout_reloads(server, folder, runner):
    reloaded = threading.Event()

    def reload_or_call(caller):
        if caller == 0:
            try:
                for _ in range(3):
                    reload(server, folder / runner)
            finally:
                reloaded.set()
        calls = 0
        while not reloaded.wait(0.005):
            calls += 1
            check_products(server, list(RUNNERS)[caller % 3], 1 + calls % 4, 100 * calls + caller)
        return calls

    assert min(in_parallel(reload_or_call, 7)[1:]) > 0


def test_new_weights_take_effect(serve, tmp_path):
    for runner, config in RUNNERS.items():
        save(tmp_path / runner, products(), config | SMALL_BATCHES)
    with serve(tmp_path, "--admin-key", "admin", zeros=False) as server:
        for runner in RUNNERS:
            onnx.save(products(seed=1), tmp_path / runner / "model.onnx")
            check_products(server, runner, seed=0)
            manage(server, "load", runner)
            check_products(server, runner, seed=1)
