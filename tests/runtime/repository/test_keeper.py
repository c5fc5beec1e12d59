import asyncio

import onnx

from jitney_runtime.repository.catalog import Catalog
from tests.support.engines import loaded
from tests.support.graphs import plus, save


def test_a_file_is_not_loaded_while_each_scan_finds_it_changed(tmp_path, monkeypatch):
    path = save(tmp_path / "m", plus(1)) / "model.onnx"
    keeper = loaded(tmp_path, watch=True, watch_seconds=0.01)
    scan, loads, loads_at_each_change = Catalog.scan, keeper.entry("m").loads, []

    def change_and_scan(catalog):
        if len(loads_at_each_change) < 5:
            loads_at_each_change.append(sum(loads.values()))
            onnx.save(plus(2, size=4 + len(loads_at_each_change)), path)
        return scan(catalog)

    async def watch_until_reloaded():
        keeper.keep_watch()
        async with asyncio.timeout(30):
            while len(loads_at_each_change) < 5 or loads["success"] < 2:
                await asyncio.sleep(0.01)

    monkeypatch.setattr(Catalog, "scan", change_and_scan)
    asyncio.run(watch_until_reloaded())
    assert (loads_at_each_change, loads) == ([1] * 5, {"success": 2, "failure": 0})
