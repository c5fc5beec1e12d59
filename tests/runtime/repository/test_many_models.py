"""What each further model costs, where that can be counted."""

import asyncio
import shutil
import threading

import numpy as np
import pytest

from jitney_runtime.config.options import Options
from jitney_runtime.core import cores
from jitney_runtime.repository import lookout
from jitney_runtime.repository.catalog import Catalog
from jitney_runtime.repository.keeper import Keeper
from jitney_runtime.repository.sightings import sight
from tests.support import graphs
from tests.support.graphs import save


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


CHANGES = {
    "a new model": lambda root: write(root / "new" / "1" / "model.onnx"),
    "a model in a folder that had none": lambda root: write(root / "empty" / "3" / "model.onnx"),
    "a new version": lambda root: write(root / "m" / "2" / "model.onnx"),
    "a file in a version's empty folder": lambda root: write(root / "m" / "5" / "model.onnx"),
    "a graph rewritten in place": lambda root: write(root / "m" / "1" / "model.onnx", "longer"),
    "new settings": lambda root: write(root / "m" / "model.yaml", "threads: 1"),
    "settings that asked for a missing version": lambda root: write(root / "lacking" / "model.yaml", "versions: [1]\n"),
    "a new sample": lambda root: write(root / "m" / "samples" / "b.json"),
    "a link that gains its target": lambda root: write(root / ".elsewhere" / "model.onnx"),
    "a removal": lambda root: shutil.rmtree(root / "m"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_watch_scans_only_when_something_has_changed(tmp_path, monkeypatch, change):
    monkeypatch.setattr(lookout, "SCAN_WAIT", 1e9)
    for path in ("m/1/model.onnx", "m/5/notes", "m/samples/a.json", "empty/3/notes", "lacking/1/model.onnx"):
        write(tmp_path / path)
    write(tmp_path / "lacking" / "model.yaml", "versions: [2]")
    (tmp_path / "linked").symlink_to(".elsewhere")
    catalog, scans = Catalog([tmp_path], tmp_path / ".cache"), []

    def scan():
        scans.append({name: sight(listing, {}) for name, listing in catalog.scan().items()})
        return scans[-1]

    watch = lookout.Lookout(scan, catalog.local_paths)
    before = [watch.look() for _ in range(10)][-1]
    assert len(scans) == 2
    CHANGES[change](tmp_path)
    assert before != watch.look() == scan()


def test_models_add_no_threads_and_share_readings_of_the_host(tmp_path, monkeypatch):
    for number in range(30):
        save(tmp_path / f"m{number}", graphs.echo())
    readings, read = [], cores.free_memory
    monkeypatch.setattr(cores, "FRESH_SECONDS", 1e9)
    monkeypatch.setattr(cores, "free_memory", lambda: readings.append(1) or read())
    cores._room.cache_clear()
    keeper, before = Keeper([tmp_path], Options(device="cpu")), threading.active_count()
    asyncio.run(keeper.start())
    assert (len(keeper.engines), len(readings)) == (30, 1)
    assert threading.active_count() <= before + 6
    for engine in keeper.engines:
        engine.close()


def test_memory_that_this_process_takes_counts_at_once(monkeypatch):
    monkeypatch.setattr(cores, "FRESH_SECONDS", 1e9)
    before = cores.recent_free_memory()
    taken = np.ones(2**26, np.uint8)
    assert before - cores.recent_free_memory() > taken.nbytes / 2
