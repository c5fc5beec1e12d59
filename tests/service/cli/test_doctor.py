"""`jitney doctor`, and the device that it is asked about."""

import pytest

from jitney_runtime.devices import discovery
from tests.standin import Standin
from tests.support.servers import run_jitney

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def doctor(*flags, **environment):
    done = run_jitney("doctor", *flags, **NO_GPU | environment)
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("flags", "environment", "gpu"),
    [([], {"JITNEY_DEVICE": "cuda"}, "cuda:0"), (["--device", "CUDA:1"], {"JITNEY_DEVICE": "cpu"}, "cuda:1")],
)
def test_a_gpu_that_is_asked_for_and_unusable_is_a_problem_with_a_repair(flags, environment, gpu):
    status, printed = doctor(*flags, **environment)
    repair = "check CUDA_VISIBLE_DEVICES" if discovery.gpu_is_present() else "install NVIDIA's driver"
    assert status == 1
    assert all(words in printed for words in ("PROBLEM", repair, f"cannot run on {gpu}", "--device cpu")), printed


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"JITNEY_DEVICE": "cpu"}, "on the CPU, as asked"),
        ({"JITNEY_DEVICE": "", "JITNEY_PORT": "tcp://here"}, "hides every GPU"),
    ],
)
def test_the_cpu_needs_no_gpu(environment, words):
    status, printed = doctor(**environment)
    assert (status, words in printed, "PROBLEM" in printed) == (0, True, False), printed


def test_a_gpu_past_the_last_one_is_a_problem(tmp_path):
    done = run_jitney("doctor", "--device", "cuda:1", **Standin(tmp_path, ops=False, gpus=1).environment)
    assert (done.returncode, "there is no cuda:1; the driver sees cuda:0" in done.stdout) == (1, True), done.stdout


def test_a_name_that_is_no_device_is_refused():
    status, printed = doctor(JITNEY_DEVICE="gpu")
    assert status == 1
    assert all(words in printed for words in ('"gpu" is not a device', "JITNEY_DEVICE")), printed
