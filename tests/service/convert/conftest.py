import functools
import os
import subprocess
from pathlib import Path

import pytest

from jitney.convert.environments import find_python

MAKERS = Path(__file__).with_name("makers")


@pytest.fixture(scope="session")
def uv_settings():
    with pytest.MonkeyPatch.context() as patch:
        # Where pip has been told of local wheels, such as a CPU build of torch, uv takes them too.
        if links := os.environ.get("PIP_FIND_LINKS"):
            patch.setenv("UV_FIND_LINKS", os.environ.get("UV_FIND_LINKS") or ",".join(links.split()))
        # With no cached bytecode, a framework takes three times as long to import.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture(scope="session")
def made(tmp_path_factory, uv_settings):
    """The folder that a script in makers/ fills, in one of convert's own environments."""

    @functools.cache
    def make(maker, environment, **variables):
        folder = tmp_path_factory.mktemp(maker)
        command = [find_python(environment), MAKERS / f"make_{maker}.py", folder]
        subprocess.run(command, check=True, env=os.environ | variables)
        return folder

    return make
