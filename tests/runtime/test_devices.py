import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

from jitney_runtime import DeviceError
from jitney_runtime.devices import cores, discovery
from jitney_runtime.devices.sessions import create_session
from jitney_runtime.graph.files import Graph
from tests.support import graphs
from tests.support.outside import tool
from tests.support.servers import run_jitney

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
    gpu = types.SimpleNamespace(kind="cuda", index=0)
    with pytest.raises(DeviceError, match="jitney doctor"):
        create_session(Graph(graphs.mlp(), Path("mlp.onnx"), rewritten=True), gpu, 1, cuda_graphs=False)


@pytest.fixture(scope="module")
def fake_driver(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("CUDA is for Linux")
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("fake_libcuda.c")
    subprocess.run(
        [tool("cc"), "-shared", "-fPIC", source, "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1"], check=True
    )
    return {"LD_LIBRARY_PATH": str(folder), "FAKE_VERSION": "13000", "FAKE_INIT_STATUS": "0"}


@without_gpu
@pytest.mark.parametrize(
    ("device", "driver", "words"),
    [
        ("cuda", {"FAKE_VERSION": "12040"}, ["runs CUDA 12.4", "580 or newer"]),
        ("cuda", {"FAKE_INIT_STATUS": "803"}, ["SYSTEM_DRIVER_MISMATCH", "nvidia-smi"]),
        ("cuda", {"FAKE_INIT_STATUS": "100"}, ["sees none", "CUDA_VISIBLE_DEVICES"]),
        ("cuda:1", {}, ["no cuda:1", "cuda:0 Fake GPU"]),
    ],
)
def test_an_unusable_gpu_exits_with_the_cause_and_the_repair(fake_driver, device, driver, words):
    done = run_jitney("serve", "--device", device, **fake_driver | driver)
    assert done.returncode == 1
    assert all(word in done.stderr for word in words), done.stderr


def test_the_driver_calls_are_well_formed_and_free_what_they_allocate(fake_driver):
    script = """if True:
        import ctypes
        from jitney_runtime.devices import cuda
        live = ctypes.CDLL("libcuda.so.1").live_allocations
        assert cuda.gpu_names() == ["Fake GPU"]
        gpu = cuda.Gpu(0)
        buffer, sent, received = gpu.call(lambda: (gpu.allocate(8), gpu.allocate_staging(8), gpu.allocate_staging(8)))
        gpu.call(gpu.check)
        sent[:] = range(8)
        gpu.call(lambda: (gpu.upload(buffer, sent), gpu.download(received, buffer)))
        view = received[2:]
        del buffer, sent, received
        print(view.tolist(), gpu.call(gpu.free_memory), gpu.call(live))
    """
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | fake_driver, capture_output=True, text=True)
    assert done.stdout == "[2, 3, 4, 5, 6, 7] 1000 1\n", done.stderr


@pytest.mark.gpu
def test_doctor_finds_nothing_wrong_with_the_gpu():
    done = run_jitney("doctor")
    assert (done.returncode, "runs on cuda:0" in done.stdout) == (0, True), done.stdout
