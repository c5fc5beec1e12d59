"""Checks and times each runner beside plain `InferenceSession.run`. Prints one JSON object a line."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.gpu.kernels import report
from jitney_runtime.audit.trials import require_same
from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.config.options import Options
from jitney_runtime.loading.load import load
from jitney_runtime.repository.catalog import find_sources

BATCHES = (1, 8, 32)
RUNNERS = {"plain": "runner: plain", "bucketed": "runner: bucketed", "CUDA graphs": "cuda_graphs: true"}
RUNNERS |= {"FP16": "precision: fp16", "FP16 with CUDA graphs": "precision: fp16\ncuda_graphs: true"}


def network(op: str, widths: list[int], row_shape: list[int]) -> onnx.ModelProto:
    """Layers of `op`, MatMul or Conv, with seeded weights."""
    random, nodes, weights, source = np.random.default_rng(0), [], [], "x"
    for layer, (before, after) in enumerate(pairwise(widths)):
        shape, fan_in = ((after, before, 3, 3), 9 * before) if op == "Conv" else ((before, after), before)
        values = random.standard_normal(shape, np.float32) * np.float32((2 / fan_in) ** 0.5)
        weights.append(numpy_helper.from_array(values, f"w{layer}"))
        nodes.append(helper.make_node(op, [source, f"w{layer}"], [f"sum{layer}"]))
        if op == "Conv":
            nodes[-1].attribute.append(helper.make_attribute("strides", [2 - layer % 2] * 2))
        nodes.append(helper.make_node("Relu", [f"sum{layer}"], [source := f"active{layer}"]))
    nodes.append(helper.make_node("GlobalAveragePool" if op == "Conv" else "Softmax", [source], ["y"]))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *row_shape])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, op, [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def models(device: str) -> dict[str, onnx.ModelProto]:
    side, channels = (224, [64, 64, 128, 128, 256, 256, 512, 512]) if device == "cuda" else (32, [8, 8])
    return {
        "MLP": network("MatMul", [64, 256, 256, 10], [64]),
        "convolutions": network("Conv", [3, *channels], [3, side, side]),
    }


def batches_a_second(run: Callable[[], object], threads: int, seconds: float) -> float:
    def keep_running(_: int) -> int:
        runs = 0
        while time.perf_counter() < started + seconds or not runs:
            run()
            runs += 1
        return runs

    with ThreadPoolExecutor(threads) as pool:
        started = time.perf_counter()
        runs = sum(pool.map(keep_running, range(threads)))
        return runs / (time.perf_counter() - started)


def compare(model: onnx.ModelProto, config: str, device: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        Path(folder, "model.yaml").write_text(f"{config}\nbatching: {{max_rows: {max(BATCHES)}}}")
        engine = load(find_sources([Path(folder)])[0], Options(device=device, threads=1))
    assert isinstance(engine, GraphEngine)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    provider = ("CUDAExecutionProvider", {"use_tf32": "0"}) if device == "cuda" else ("CPUExecutionProvider", {})
    stock = onnxruntime.InferenceSession(model.SerializeToString(), options, [provider], enable_fallback=False)
    if provider[0] not in stock.get_providers():
        raise RuntimeError("the stock session is not on the device")
    runner, seconds, results = engine.batcher.runner, 0.2 if device == "cuda" else 0.03, []
    for rows in BATCHES:
        inputs = {
            "x": np.random.default_rng(rows).random(
                (rows, *(engine.description.signature.inputs["x"].shape or ())[1:]), "f4"
            )
        }
        require_same(
            {"y": stock.run(None, inputs)[0]},
            runner.run(inputs),
            3e-2 if "fp16" in config else 1e-3,
            "from InferenceSession.run's",
        )
        ours, theirs = partial(runner.run, inputs), partial(stock.run, None, inputs)
        rates = [
            (batches_a_second(ours, runner.depth, seconds), batches_a_second(theirs, 1, seconds)) for _ in range(3)
        ]
        ratio, rate = statistics.median(own / other for own, other in rates), statistics.median(own for own, _ in rates)
        results.append(f"batch {rows}: {rate * rows:,.0f} rows/s, {ratio:.2f} x")
    engine.close()
    return f"correct; against FP32 InferenceSession.run, {'; '.join(results)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device, all_ok = parser.parse_args().device, True
    for model_name, model in models(device).items():
        for runner_name, config in RUNNERS.items():
            if device == "cpu" and "cuda" in config:
                continue
            name = f"{device.upper()} {model_name}, {runner_name}"
            try:
                report(name, True, compare(model, config, device))
            except Exception as error:
                report(name, all_ok := False, f"{type(error).__name__}: {error}")
    sys.exit(0 if all_ok else 1)


if __name__ == "__main__":
    main()
