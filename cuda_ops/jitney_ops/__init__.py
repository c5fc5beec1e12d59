"""Finds jitney's onnxruntime custom-op library and builds its nodes."""

from jitney_ops.library import has_cuda_kernels, library_path
from jitney_ops.nodes import DOMAIN, OPSET, masked_pool

__all__ = ["DOMAIN", "OPSET", "has_cuda_kernels", "library_path", "masked_pool"]
