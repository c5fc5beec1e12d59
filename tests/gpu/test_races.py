"""Captures, collections and unloads that meet other work. The stand-in fails a test whose capture is spoiled."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.gpu.models import change_file, check_products, in_parallel, products
from tests.support.graphs import graph, noise, save
from tests.support.servers import wait_for

GRAPHS = {"cuda_graphs": True, "batching": {"max_rows": 4}}

# The collector runs while `Threads.start` holds its lock, which is when it calls `min`.
COLLECT_INSIDE_SUBMIT = """
import gc, sys, time
from jitney_runtime import load_model
from jitney_runtime.core import threads
from tests.standin import counts_here

collections = []

def collect_first(*arguments):
    collections.append(gc.collect())
    return min(*arguments)

kept = load_model(sys.argv[1], device="cuda")
time.sleep(0.2)
before = counts_here().pinned_bytes
gc.disable()
cycle = [load_model(sys.argv[1], device="cuda")]
cycle[0].close()
cycle.append(cycle)
del cycle
assert counts_here().pinned_bytes > before
threads.min = collect_first
import asyncio, numpy
asyncio.run(kept.infer({"x": numpy.ones((1, 4), "f4")}))
assert collections, "the collector did not run"
while counts_here().pinned_bytes > before:
    time.sleep(0.01)
"""


def test_a_collection_inside_submit_frees_the_model_and_does_not_deadlock(new_standin, tmp_path):
    result = new_standin().run("-c", COLLECT_INSIDE_SUBMIT, save(tmp_path / "m", products(), GRAPHS))
    assert (result.returncode, result.stderr) == (0, "")


def test_captures_succeed_while_other_gpus_work_and_sessions_are_destroyed(serve, tmp_path):
    save(tmp_path / "captured", products(), GRAPHS | {"device": ["cuda:0", "cuda:0"]})
    save(tmp_path / "staged", products(), {"device": "cuda:1", "batching": {"max_rows": 4}})
    save(tmp_path / "plain", products(), {"device": "cuda:1", "runner": "plain"})
    stop = threading.Event()
    with serve(tmp_path, "--admin-key", "admin", zeros=False, capture_ms=15) as server, ThreadPoolExecutor(3) as pool:

        def keep_calling(name):
            calls = 0
            while not stop.is_set():
                check_products(server, name, rows=1 + calls % 4, caller=(calls := calls + 1))
            return calls

        callers = [pool.submit(keep_calling, name) for name in ("captured", "staged", "plain")]
        try:
            with server.gpu.counting() as counts:
                # Each reload's captures meet the end of the sessions that the one before it replaced.
                for name in ["plain", "captured", "captured", "staged", "captured"]:
                    change_file(tmp_path / name)
                    assert server.admin("load", name).status == 200
        finally:
            stop.set()
        assert min(each.result() for each in callers) > 10
        assert (counts.captures, counts.device_frees > 0) == (3 * 2 * 6, True)


def test_unloading_a_model_with_graphs_after_a_lost_device_is_logged_and_does_not_abort(serve, tmp_path):
    for name in ("first", "second"):
        save(tmp_path / name, products(), GRAPHS)
    with serve(tmp_path, "--admin-key", "admin", "--drain-seconds", 0) as server:
        server.gpu.lose_device()
        assert server.admin("unload", "first").status == 200
        (logged,) = wait_for(lambda: server.logs("a failed device's memory is not freed"))
        assert (logged["level"], "700" in logged["error"]) == ("error", True)
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_one_batch_is_copied_while_another_runs(serve, tmp_path):
    with serve(save(tmp_path / "m", products(), GRAPHS), zeros=False, wait_ms=5) as server:
        with server.gpu.counting() as counts:
            in_parallel(lambda caller: check_products(server, "m", rows=4, caller=caller), 60)
        assert counts.overlapped_uploads > 10
        assert counts.waits == counts.graph_launches == 60


def test_a_run_outside_the_buckets_leaves_the_graphs_whole(serve, tmp_path):
    """A run that is larger than any before it must free nothing, since the graphs hold addresses."""
    text = "(float[N, 4] x, float[3] b) => (float[N, 3] y) { y = Gemm(x, w, b) }"
    folder = save(tmp_path / "m", graph(text, w=noise(4, 3), b=noise(3)), GRAPHS)
    with serve(folder) as server:
        small, with_optional = {"x": noise(2, 4)}, {"x": noise(500, 4), "b": noise(3)}
        with server.gpu.counting() as counts:
            assert server.infer("m", with_optional)["y"].shape == (500, 3)
            assert server.infer("m", small)["y"].shape == (2, 3)
        assert (counts.graph_launches, counts.launches > 0, counts.device_frees) == (1, True, 0)
