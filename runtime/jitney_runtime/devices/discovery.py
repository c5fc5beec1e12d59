"""Turns a device's name into a device, or says why it cannot be used and how to repair that."""

import contextlib
import ctypes
import functools
import importlib.util
import io

import onnxruntime

from jitney_runtime.config.model_yaml import parse_device
from jitney_runtime.core.cores import gpu_is_present
from jitney_runtime.core.errors import DeviceError
from jitney_runtime.devices.device import Cpu, CpuWorker, Device

CUDA_MAJOR = 13
CUDA_LIBRARIES = ("libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcudnn.so.9")
INSTALL_EXTRA = "run `pip install '.[cuda]'` in jitney's checkout"
INSTALL_DRIVER = (
    "install NVIDIA's driver, 580 or newer, and check it with `nvidia-smi`; "
    "in a container, pass the GPU in (`docker run --gpus all`)"
)
INSTALL_GPU_WHEEL = (
    "run `pip uninstall -y onnxruntime onnxruntime-gpu`, then `pip install onnxruntime-gpu`: "
    "the two wheels overwrite each other"
)


def find_device(name: str, copy: int = 0) -> Device:
    """`auto` takes the CPU only where there is no GPU. A GPU that is there and unusable is an error.

    A model's second `copy` on one device has a thread of its own, so that the two can overlap.
    """
    kind, _, number = parse_device(name).partition(":")
    if kind == "cpu" or (kind == "auto" and not gpu_is_present()):
        return _open_cpu_worker(int(number), copy) if number else Cpu()
    try:
        return _open_gpu(int(number or 0), copy)
    except DeviceError as error:
        raise DeviceError(f"cannot use the GPU: {error}. To run without it, pass --device cpu") from error


def count_gpus() -> int:
    """Those that `auto` may use."""
    if not gpu_is_present():
        return 0
    check_gpus()
    from jitney_runtime.devices import cuda

    return len(cuda.gpu_names())


def check_driver() -> str:
    """Describe the driver, or raise with the repair. The other checks do likewise."""
    if not _can_load("libcuda.so.1"):
        raise DeviceError(f"no NVIDIA driver was found (libcuda.so.1); {INSTALL_DRIVER}")
    if importlib.util.find_spec("cuda") is None or importlib.util.find_spec("cuda.bindings") is None:
        raise DeviceError(f"the package cuda-bindings is missing; {INSTALL_EXTRA}")
    from jitney_runtime.devices import cuda

    major, minor = cuda.driver_version()
    if major < CUDA_MAJOR:
        raise DeviceError(f"the driver runs CUDA {major}.{minor} and {CUDA_MAJOR} is needed; {INSTALL_DRIVER}")
    return f"runs CUDA {major}.{minor}"


def check_gpus(index: int = 0) -> str:
    check_driver()
    from jitney_runtime.devices import cuda

    try:
        names = cuda.gpu_names()
    except DeviceError as error:
        raise DeviceError(f"{error}; {INSTALL_DRIVER}") from error
    listed = ", ".join(f"cuda:{number} {name}" for number, name in enumerate(names))
    if index >= len(names):
        raise DeviceError(f"there is no cuda:{index}; the driver sees {listed or 'none'}; check CUDA_VISIBLE_DEVICES")
    return listed


def check_provider() -> str:
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise DeviceError(f"this onnxruntime was built without CUDA; {INSTALL_GPU_WHEEL}")
    return "built with CUDA"


def check_libraries() -> str:
    # This finds pip's copies of the libraries. It prints its failures and never raises.
    with contextlib.redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()
    if missing := [name for name in CUDA_LIBRARIES if not _can_load(name)]:
        raise DeviceError(f"{', '.join(missing)} cannot be loaded; {INSTALL_EXTRA}")
    return f"CUDA {CUDA_MAJOR} and cuDNN 9 load"


@functools.cache
def _open_cpu_worker(number: int, copy: int) -> Device:
    return CpuWorker(number)


@functools.cache
def _open_gpu(index: int, copy: int) -> Device:
    check_gpus(index)
    check_provider()
    check_libraries()
    from jitney_runtime.devices.gpu import Gpu

    return Gpu(index)


def _can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
