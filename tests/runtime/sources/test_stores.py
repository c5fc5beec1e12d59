"""Against MinIO. Every client has an endpoint, keys and a region, so that it looks nowhere else."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from jitney_runtime.loading.named_files import named_files
from jitney_runtime.repository.listings import choose_versions
from jitney_runtime.sources.stores import Mirror
from tests.support.graphs import plus
from tests.support.peers import Minio
from tests.support.servers import run_jitney, serving, wait_for
from tests.support.traffic import added, traffic

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    server.start()
    yield server
    server.stop()


def downloads(server):
    return [line["file"] for line in server.logs("downloading") if not line["bytes"]]


def test_a_prefix_is_watched_like_a_folder_and_an_outage_unloads_nothing(minio, tmp_path):
    for version in (1, 2):
        minio.store.put(f"watched/m/{version}/model.onnx", plus(version).SerializeToString())
    flags = ("s3://bucket/watched", "--watch", "--watch-seconds", 0.1, "--cache-folder", tmp_path)
    with serving(*flags, **minio.environment) as server:
        assert downloads(server) == ["m/2/model.onnx"]
        with traffic(server) as seen:
            minio.store.put("watched/m/3/model.onnx", b"corrupt")
            wait_for(lambda: server.logs("model unavailable"))
            minio.store.put("watched/m/3/model.onnx", plus(3).SerializeToString())
            wait_for(lambda: seen[3])
            minio.stop()
            wait_for(lambda: server.logs("cannot look for changes"), 90)
            minio.start()
            minio.store.put("watched/m/model.yaml", b"versions: 1")
            wait_for(lambda: seen[1])
        assert set(seen) <= {1, 2, 3}
        minio.store.put("watched/my modèle.onnx", plus(5).SerializeToString())
        wait_for(lambda: ("my modèle", "1") in server.index())
        minio.store.delete([each["path"] for each in minio.store.list("watched/m").collect()])
        wait_for(lambda: added(server) == 404)
    with serving(*flags, **minio.environment) as server:
        assert (added(server, "my%20mod%C3%A8le"), downloads(server)) == (5, [])


def test_a_failed_download_changes_no_file_and_a_lost_manifest_is_made_again(minio, tmp_path, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    mirror = Mirror("s3://bucket/whole", tmp_path, choose_versions, named_files)

    def upload(content):
        for name in ("model.yaml", "labels.txt", "model.onnx"):
            minio.store.put(f"whole/{name}", content * (2**20 if name == "model.onnx" else 1))

    upload(b"1")
    mirror.update()
    upload(b"2")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
        assert "is free" in str(*mirror.update())
    assert [path.read_bytes()[:1] for path in mirror.path.iterdir()] == [b"1"] * 3
    for manifest in tmp_path.rglob(".*.json"):
        manifest.write_bytes(b"")
    mirror.update()
    assert [path.read_bytes()[:1] for path in mirror.path.iterdir()] == [b"2"] * 3


def test_the_versions_that_the_command_line_asks_for_are_downloaded_and_kept(minio):
    for version in (1, 2):
        minio.store.put(f"chosen/m/{version}/model.onnx", plus(version).SerializeToString())
    with serving("s3://bucket/chosen", "--set", "versions=1", **minio.environment) as server:
        assert (downloads(server), added(server)) == (["m/1/model.onnx"], 1)
        assert run_jitney("inspect", "s3://bucket/chosen", "--device", "cpu", **minio.environment).returncode == 0
        assert list(server.index()) == [("m", "1")]


def test_a_key_that_the_library_cannot_list_is_skipped(minio):
    # The stand-in checks no signature, and this listing is signed in a way of its own.
    minio.store.put("odd keys+é/my m+/model.onnx", plus(6).SerializeToString())
    minio.put_odd_key("odd keys+é/Icon\r")
    with serving("s3://bucket/odd keys+é", **minio.environment) as server:
        assert added(server, "my%20m+") == 6


def test_long_listings_and_large_files_arrive_whole(minio):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(minio.store.put, [f"many/a/{number}.txt" for number in range(1100)], itertools.repeat(b"")))
    model = plus(4)
    model.doc_string = "several parts " * 3_000_000
    minio.store.put("many/z.onnx", model.SerializeToString())
    for address in ("s3://bucket/many/", "s3://bucket/many/z.onnx"):
        with serving(address, **minio.environment) as server:
            assert added(server, "z") == 4


@pytest.mark.parametrize(
    ("address", "secret", "words"),
    [
        ("bucket/none", "not-a-secret", "s3://bucket/none holds no model"),
        ("bucket/x", "wrong-secret", "403"),
        ("", "-", "BUCKET"),
    ],
)
def test_a_store_that_cannot_be_used_is_explained(minio, address, secret, words):
    result = run_jitney(
        "serve", f"s3://{address}", "--port", 0, **minio.environment | {"AWS_SECRET_ACCESS_KEY": secret}
    )
    assert (result.returncode, words in result.stderr, secret in result.stderr and len(secret) > 1) == (1, True, False)
