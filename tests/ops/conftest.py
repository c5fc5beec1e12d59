import re

import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from benchmarks.gpu.kernel_case import open_session
from tests.ops.emulator.harness import MODES, Emulator

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
EMULATED = ["forward", "backward", *(pytest.param(mode, marks=pytest.mark.slow) for mode in ["tsan", "asan"])]


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return Emulator(tmp_path_factory.mktemp("emulator"))


@pytest.fixture(scope="session", params=["cpu", CUDA])
def provider(request):
    return PROVIDERS[request.param]


@pytest.fixture(scope="session", params=["cpu", CUDA, *EMULATED])
def way(request):
    return request.param


@pytest.fixture(scope="session")
def run_case(way, emulator):
    """A function from a `Case` to its outputs: through onnxruntime on each device, and in each mode of the emulator."""
    if way in MODES:
        return lambda case: emulator.run(way, case)
    provider = PROVIDERS[way]
    sessions = {}

    def run(case):
        model = case.model()
        key = model.SerializeToString()
        if key not in sessions:
            sessions[key] = open_session(model, provider)
        assert sessions[key].get_providers()[0] == provider
        return sessions[key].run(None, case.inputs)

    return run


@pytest.fixture(scope="session")
def check_refusal(way, run_case):
    """Checks a case with input out of range: the CPU must raise `message`, and CUDA must give the expected answer."""

    def check(case, message):
        if way == "cpu":
            with pytest.raises(InvalidArgument, match=re.escape(message)):
                run_case(case)
        else:
            case.check(run_case(case))

    return check
