"""Against a stand-in for S3, which has odd keys and fails on request."""

import onnx
import pytest

from jitney_runtime.repository.catalog import Catalog
from tests.support.graphs import plus, save
from tests.support.peers import SILENT, stand_in_store
from tests.support.servers import serving, wait_for
from tests.support.traffic import added

WATCH = ("--watch", "--watch-seconds", 0.05)


def model(amount):
    return plus(amount).SerializeToString()


@pytest.fixture
def store(monkeypatch):
    with stand_in_store() as started:
        for name, value in started.environment.items():
            monkeypatch.setenv(name, value)
        yield started


@pytest.fixture
def copy_of(store, tmp_path):
    """Brings an address up to date, and gives its listings."""
    catalogs = {}

    def update(address):
        catalog = catalogs.setdefault(address, Catalog([address], tmp_path / "cache"))
        catalog.downloads.update_all()
        return catalog.scan()

    return update


def with_weights(amount, folder, name):
    folder = folder / f"plus{amount}"
    folder.mkdir()
    onnx.save(plus(amount), folder / name, save_as_external_data=True, size_threshold=0, location="w.weights")
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def held(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("inner", "home"), [("", ""), ("onnx/", ""), ("onnx/", "onnx/")])
def test_a_file_comes_with_all_that_it_would_use_on_disk(store, copy_of, tmp_path, inner, home):
    wanted = {inner + name: data for name, data in with_weights(1, tmp_path, "model.onnx").items()}
    sides = ["config.json", "1_Pooling/config.json", "Labels.txt", "names/y.txt", "warmup/x", "samples/1.npz"]
    sides += ["p[1]/config.json", "d/e/model.safetensors", "processor_config.json", "sentence_xlnet_config.json"]
    wanted |= {home + name: b"{}" for name in sides}
    wanted |= {home + "modules.json": b'[{"type": "a.Pooling", "path": "p[1]"}, {"type": "a.Dense", "path": "d/e"}]'}
    wanted[home + "config.pbtxt"] = b'output { label_filename: "names/y.txt" }'
    store.objects.update({f"e/{name}": data for name, data in wanted.items()})
    store.objects.update({f"e/{inner}other.onnx": b"x", "e/logs/1.txt": b"x"})
    (source,) = copy_of(f"s3://bucket/e/{inner}model.onnx")["model"].wanted
    root = source.path.parents[bool(inner)]
    assert (held(root), source.folder) == (wanted, root / home)


@pytest.mark.parametrize(
    "odd",
    ["logs//a.txt", "Icon\r", "m/Icon\r", "m/1/../x", "/x", "a/./b", "n" * 300 + ".txt"],
    ids=lambda key: ascii(key[:12]),
)
@pytest.mark.parametrize("is_public", ["true", "false"])
def test_an_odd_key_is_skipped(store, copy_of, monkeypatch, odd, is_public):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", is_public)
    names = ["a b+é", "m", *(f"z{number}" for number in range(5))]
    store.objects.update({f"r/{name}/1/model.onnx": model(1) for name in names} | {f"r/{odd}": b"odd"})
    found = copy_of("s3://bucket/r")
    assert {name: held(each.wanted[0].folder) for name, each in found.items()} == {
        name: {"1/model.onnx": model(1)} for name in names
    }


def test_a_folders_marker_is_a_folder_and_an_empty_file_is_a_file(store, copy_of):
    store.objects.update(dict.fromkeys(["r/", "r/m/", "r/m/1/", "r/m/2/model.onnx/", "r/e/3/", "r/empty.onnx"], b""))
    store.objects.update({"r/m/1/model.onnx": model(1), "r/e/model.yaml": b"pipeline: [{model: m}]"})

    def versions():
        return {name: each.wanted[0].version for name, each in copy_of("s3://bucket/r").items()}

    assert versions() == {"m": "1", "e": "3", "empty": "1"}
    del store.objects["r/e/3/"]
    store.objects.update({"r/m/2/model.onnx/model.onnx": model(2), "r/e/2/": b""})
    assert versions() == {"m": "2", "e": "2", "empty": "1"}
    del store.objects["r/m/2/model.onnx/model.onnx"]
    store.objects["r/m/2/model.onnx"] = model(3)
    assert copy_of("s3://bucket/r")["m"].wanted[0].path.read_bytes() == model(3)


@pytest.mark.parametrize("denied", ["a.onnx", "w.weights"])
def test_a_file_that_stands_alone_changes_only_along_with_its_weights(store, copy_of, tmp_path, denied):
    old, new = with_weights(1, tmp_path, "a.onnx"), with_weights(2, tmp_path, "a.onnx")
    new["a.onnx"] += onnx.ModelProto(doc_string="new").SerializeToString()
    store.objects.update({f"r/{name}": data for name, data in old.items()})
    folder = copy_of("s3://bucket/r")["a"].wanted[0].path.parent
    store.objects.update({f"r/{name}": data for name, data in new.items()} | {"r/b.onnx": model(5)})
    store.faults[denied] = 403
    copy_of("s3://bucket/r")
    assert held(folder) == old | {"b.onnx": model(5)}
    store.faults.clear()
    copy_of("s3://bucket/r")
    assert held(folder) == new | {"b.onnx": model(5)}


def test_an_object_that_cannot_be_fetched_holds_back_only_its_own_model(store):
    store.objects.update({f"r/{name}/1/model.onnx": model(1) for name in "abc"} | {"r/logs/secret.txt": b"x"})
    store.objects.update({"r/old/1/model.onnx": model(1), "r/old/2/model.onnx": b"corrupt", "r/old/3/model.onnx": b"x"})
    store.faults.update({"r/a/1": 403, "secret": 403, "r/old/3": 403})
    with serving("s3://bucket/r", *WATCH, "--admin-key", "admin") as server:
        assert [added(server, name) for name in "abc"] == [503, 1, 1]
        assert "403" in server.index()["a", "1"][1]
        store.faults["r/b/2"] = 403
        store.objects.update({"r/b/2/model.onnx": model(2), "r/c/2/model.onnx": model(2)})
        wait_for(lambda: added(server, "c") == 2)
        assert server.admin("load", "b").refuses('cannot download "b/2/model.onnx"')
        assert added(server, "b") == 1
        del store.faults["r/a/1"], store.faults["r/b/2"]
        wait_for(lambda: [added(server, name) for name in ("a", "b", "old")] == [1, 2, 1])
        assert server.get("/v2/health/ready").status == 200


def test_an_outage_is_retried_at_the_start_and_delays_no_other_load_or_unload(store, tmp_path):
    store.objects["r/remote/model.onnx"] = model(9)
    store.faults[""] = 503
    save(tmp_path / "m", plus(1))
    with serving("s3://bucket/r", tmp_path, *WATCH, "--admin-key", "admin", wait=False) as server:
        wait_for(lambda: added(server) == 1 and server.logs("cannot look for changes"))
        assert server.get("/v2/health/ready").status == 503
        store.faults.clear()
        wait_for(lambda: server.get("/v2/health/ready").status == 200)
        assert (added(server, "remote"), server.logs("model unavailable")) == (9, [])

        store.faults[""], refused = SILENT, len(store.refused)
        onnx.save(plus(2), tmp_path / "m" / "model.onnx")
        wait_for(lambda: added(server) == 2, 10)
        save(tmp_path / "new", plus(3))
        assert [server.admin(*order).status for order in [("load", "new"), ("unload", "remote")]] == [200, 200]
        assert (added(server, "new"), added(server, "remote"), len(store.refused)) == (3, 404, refused)
