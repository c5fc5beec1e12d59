"""The compiled library."""

import ctypes
from importlib.resources import files
from pathlib import Path


def library_path() -> Path:
    """The file to give to `SessionOptions.register_custom_ops_library`."""
    return Path(str(files("jitney_ops") / "libjitney_ops.so"))


def has_cuda_kernels() -> bool:
    """Whether the library was built with its CUDA kernels. This says nothing about a GPU being present."""
    return bool(ctypes.CDLL(str(library_path())).jitney_has_cuda_kernels())
