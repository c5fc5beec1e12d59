import ctypes
import platform
import subprocess
import sys

import pytest

import jitney_ops

WITH_CUDA = (sys.platform, platform.machine()) == ("linux", "x86_64")


def test_cuda_kernels_are_built_on_linux_x86_64():
    assert jitney_ops.has_cuda_kernels() == WITH_CUDA


@pytest.mark.skipif(not WITH_CUDA, reason="built without CUDA kernels")
@pytest.mark.parametrize(("rows", "mode", "error"), [(0, 0, 0), (-1, 0, 1), (1, 3, 1), (1 << 32, 0, 9)])
def test_ctypes_can_call_a_launcher_which_checks_its_settings(rows, mode, error):
    launcher = ctypes.CDLL(str(jitney_ops.library_path())).jitney_masked_pool_cuda
    launcher.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int64] * 6 + [ctypes.c_void_p]
    assert launcher(None, None, None, rows, 2, 4, 0, mode, 0, None) == error


def test_the_package_imports_neither_onnxruntime_nor_the_server():
    script = "import sys, jitney_ops; jitney_ops.has_cuda_kernels(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"onnxruntime", "jitney", "jitney_runtime"} & set(modules)
