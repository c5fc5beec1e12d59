"""Runs one of our ops on a device, which takes every layer from the driver up."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import jitney_ops
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.core.errors import DeviceError
from jitney_runtime.devices.discovery import find_device
from jitney_runtime.devices.runners import PlainRunner
from jitney_runtime.devices.sessions import SessionSettings
from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.signature import read_signature

REBUILD = "reinstall jitney with `pip install --force-reinstall --no-deps .` in its checkout"


def check_ops(device_name: str) -> str:
    device = find_device(device_name)
    try:
        path, has_cuda = jitney_ops.library_path(), jitney_ops.has_cuda_kernels()
    except OSError as error:
        raise DeviceError(f"the op library cannot be loaded ({error}); {REBUILD}") from error
    if device.kind == "cuda" and not has_cuda:
        raise DeviceError(f"the op library was built without its CUDA kernels; {REBUILD}")
    graph = helper.make_graph(
        [jitney_ops.masked_pool("hidden", "mask", "mean")],
        "selftest",
        [
            helper.make_tensor_value_info("hidden", TensorProto.FLOAT, [1, 3, 1]),
            helper.make_tensor_value_info("mask", TensorProto.INT64, [1, 3]),
        ],
        [helper.make_tensor_value_info("mean", TensorProto.FLOAT, [1, 1])],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17), jitney_ops.OPSET])
    runner = PlainRunner(Graph(model, Path("selftest.onnx"), True), read_signature(model), device, SessionSettings())
    inputs: Tensors = {"hidden": np.array([[[1], [3], [50]]], np.float32), "mask": np.array([[1, 1, 0]], np.int64)}
    mean = runner.run(inputs)["mean"].item()
    if mean != 2:
        raise DeviceError(f"on {device}, the mean of 1 and 3 came out as {mean}; {REBUILD}")
    return f"runs on {device}; {'CPU and CUDA' if has_cuda else 'CPU'} kernels in {path}"
