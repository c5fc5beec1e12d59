"""A model with a task holds its weights once, and still serves its own tensors."""

import numpy as np
import psutil
import pytest

from tests.support.graphs import solo
from tests.support.heavy import HEAVY, NARROW, WEIGHT_BYTES, WIDE, load_and_use
from tests.support.servers import serving


@pytest.mark.parametrize("kind", HEAVY)
def test_resident_memory_grows_by_one_copy(tmp_path, kind):
    with serving(tmp_path, "--admin-key", "admin", "--threads", 1) as server:
        process = psutil.Process(server.process.pid)
        # A narrow twin comes first, so that libraries are not counted.
        load_and_use(server, tmp_path, kind, NARROW)
        before = process.memory_info().rss
        model, inputs, outputs = load_and_use(server, tmp_path, kind, WIDE)
        copies = (process.memory_info().rss - before) / WEIGHT_BYTES
    print(f"{kind}: {copies:.2f} copies")
    assert 0.8 < copies < 1.5
    np.testing.assert_array_equal(outputs["y"], solo(model)(inputs)["y"])
