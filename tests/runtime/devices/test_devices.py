import contextlib
import os
import types
from pathlib import Path

import pytest

from jitney_runtime import DeviceError
from jitney_runtime.core import cores
from jitney_runtime.devices import discovery
from jitney_runtime.devices.sessions import SessionSettings, create_session
from jitney_runtime.graph.files import Graph
from tests.standin import Standin
from tests.support import graphs
from tests.support.servers import run_jitney, serving

without_gpu = pytest.mark.skipif(discovery.gpu_is_present(), reason="this machine has a GPU")


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "400000 100000"}, 0.5),
        (
            "2:cpuset:/\n1:cpu,cpuacct:/host/path",
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_tightest_cgroup_quota_is_found(tmp_path, membership, files, quota):
    for name, content in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert cores.cpu_quota(tmp_path, tmp_path / "membership") == quota


@pytest.mark.parametrize(("quota", "threads"), [(None, 8), (2.9, 2), (0.25, 1), (64, 8)])
def test_threads_are_the_smaller_of_affinity_and_quota(monkeypatch, quota, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    assert cores.usable_cores() == threads


@without_gpu
def test_auto_does_not_fall_back_from_a_gpu_that_is_there(monkeypatch):
    assert str(discovery.find_device("auto")) == "cpu"
    monkeypatch.setattr(discovery, "gpu_is_present", lambda: True)
    with pytest.raises(DeviceError, match=r"no NVIDIA driver.*580 or newer.*--device cpu"):
        discovery.find_device("auto")


@without_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnxruntimes_silent_fallback_to_the_cpu_is_caught():
    gpu = types.SimpleNamespace(kind="cuda", index=0, stream=0, in_use=contextlib.nullcontext)
    with pytest.raises(DeviceError, match="jitney doctor"):
        create_session(Graph(graphs.mlp(), Path("mlp.onnx"), rewritten=True), gpu, SessionSettings())


@pytest.mark.parametrize(
    ("device", "driver", "words"),
    [
        ("cuda", {"driver_version": 12040}, ["runs CUDA 12.4", "580 or newer"]),
        ("cuda", {"init_status": 803}, ["SYSTEM_DRIVER_MISMATCH", "nvidia-smi"]),
        ("cuda", {"gpus": 0}, ["sees none", "CUDA_VISIBLE_DEVICES"]),
        ("cuda:1", {"gpus": 1}, ["no cuda:1", "cuda:0 Stand-in"]),
    ],
)
def test_an_unusable_gpu_exits_with_the_cause_and_the_repair(tmp_path, device, driver, words):
    done = run_jitney("serve", "--device", device, **Standin(tmp_path, ops=False, **driver).environment)
    assert done.returncode == 1
    assert all(word in done.stderr for word in words), done.stderr


@without_gpu  # onnxruntime would load the real libraries
def test_the_calls_to_cuda_are_well_formed_and_free_what_they_allocate(tmp_path):
    script = """if True:
        from jitney_runtime.devices.discovery import find_device
        from tests.standin import counts_here

        def held():
            gpu.call(gpu.free_memory)  # which first frees what is no longer used
            return counts_here().device_bytes, counts_here().pinned_bytes

        gpu = find_device("cuda:1")
        slot = gpu.call(lambda: gpu.open_slot(1024))
        part = slot.host[:4]
        part[:] = range(4)
        gpu.call(lambda: slot.upload([part]))
        slot.wait()
        part[:] = 9
        gpu.call(lambda: slot.download([part]))
        slot.wait()
        gpu.call(gpu.check)
        print(part.tolist(), gpu.call(gpu.free_memory))
        del slot
        print(held())
        del part
        print(held())
    """
    standin = Standin(tmp_path, ops=False, mb=1)
    done = standin.run("-c", script)
    assert done.stdout.splitlines() == [f"[0, 1, 2, 3] {2**20 - 1024}", "([0, 1024], 1024)", "([0, 0], 0)"], done.stderr
    assert standin.violations() == []


def test_gpu_metrics_come_from_nvml(tmp_path, lane):
    gauges = {"utilization_ratio": 0.4, "memory_used_bytes": 0, "memory_total_bytes": 2**30, "power_watts": 71.5}
    with serving(*lane, **Standin(tmp_path, ops=False, mb=1024).environment) as server:
        assert {name: server.metric(f"jitney_gpu_{name}", gpu_uuid="GPU-standin-0") for name in gauges} == gauges
        # The second GPU does not report its use.
        assert server.get("/metrics").body.count(b'"GPU-standin-1"') == 3


@pytest.mark.gpu
def test_doctor_finds_nothing_wrong_with_the_gpu():
    done = run_jitney("doctor")
    assert (done.returncode, "runs on cuda:0" in done.stdout) == (0, True), done.stdout
