"""Finds jitney's onnxruntime custom-op library and builds its nodes."""

from jitney_ops.geometry import letterbox_placement
from jitney_ops.library import has_cuda_kernels, library_path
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
