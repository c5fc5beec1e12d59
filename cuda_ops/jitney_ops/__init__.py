"""Finds jitney's onnxruntime custom-op library and builds its nodes."""

import ctypes
from importlib.resources import files
from pathlib import Path

from jitney_ops.geometry import letterbox_placement
from jitney_ops.nodes import DOMAIN, OPSET, batched_nms, masked_pool, resize_normalize, sparse_matmul

__all__ = [
    "DOMAIN",
    "OPSET",
    "batched_nms",
    "has_cuda_kernels",
    "letterbox_placement",
    "library_path",
    "masked_pool",
    "resize_normalize",
    "sparse_matmul",
]


def library_path() -> Path:
    """The file to give to `SessionOptions.register_custom_ops_library`."""
    return Path(str(files("jitney_ops") / "libjitney_ops.so"))


def has_cuda_kernels() -> bool:
    """Whether the library was built with its CUDA kernels. This says nothing about a GPU being present."""
    return bool(ctypes.CDLL(str(library_path())).jitney_has_cuda_kernels())
