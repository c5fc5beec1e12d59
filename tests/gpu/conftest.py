"""Servers and scripts on the stand-in for CUDA. Every test here is marked `standin`, and fails if it breaks a rule."""

import contextlib

import pytest

from tests.standin import Standin, build
from tests.support.servers import serving


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.standin)


@pytest.fixture(scope="session", autouse=True)
def _built():
    """Before any test's own time limits start."""
    build.libraries()
    build.op_library()


@pytest.fixture(scope="module")
def _standins():
    """Each Standin that the module has made, with how many of its violations a test has already failed for."""
    return {}


@pytest.fixture(autouse=True)
def _no_rule_is_broken(_standins):
    yield
    broken = []
    for standin, known in _standins.items():
        violations = standin.violations()
        broken += violations[known:]
        _standins[standin] = len(violations)
    assert broken == []


@pytest.fixture(scope="module")
def new_standin(tmp_path_factory, _standins):
    """Takes a Standin's settings."""

    def make(**settings):
        standin = Standin(tmp_path_factory.mktemp("standin"), **settings)
        _standins[standin] = 0
        return standin

    return make


@pytest.fixture(scope="module")
def serve(new_standin):
    """`with serve(folder, "--watch", wait_ms=5) as server:` runs `jitney serve`, with its Standin as `server.gpu`.

    Downloads give zeros unless `zeros=False`, so that any model passes the checks at load. Keywords in capitals are
    environment variables.
    """

    @contextlib.contextmanager
    def start(*arguments, device="cuda", zeros=True, **keywords):
        variables = {name: value for name, value in keywords.items() if name.isupper()}
        settings = {name: value for name, value in keywords.items() if name not in variables}
        standin = new_standin(zeros=zeros, **settings)
        with serving(*arguments, device=device, **standin.environment | variables) as server:
            server.gpu = standin
            yield server

    return start
