"""Paddle inference models, through paddle2onnx. Paddle 3 reads its JSON graphs, and Paddle 2 the older protobuf ones."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import paddle
import yaml
from paddle import inference

from .job import Job, run
from .samples import Array, Input, Refusal

OPSET = 17
_JOINED_WEIGHTS = ("__params__", "params")


def export(job: Job) -> None:
    graph_file = _save_as_two_files(job) if job.source.is_dir() else job.source
    _convert(graph_file, job.onnx_file)
    graph = onnx.load(job.onnx_file, load_external_data=False).graph
    predictor = _open_predictor(job.source)

    def answer(arrays: list[Array]) -> list[Array]:
        for value, array in zip(graph.input, arrays, strict=True):
            predictor.get_input_handle(value.name).copy_from_cpu(np.ascontiguousarray(array))
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    job.record([_input(value) for value in graph.input], answer)
    _copy_labels(job)


def _joined_weights(folder: Path) -> Path | None:
    return next((folder / name for name in _JOINED_WEIGHTS if (folder / name).is_file()), None)


def _save_as_two_files(job: Job) -> Path:
    """Given the old format, paddle2onnx reports success and writes an empty file."""
    paddle.enable_static()
    executor, joined = paddle.static.Executor(paddle.CPUPlace()), _joined_weights(job.source)
    program = paddle.static.deserialize_program((job.source / "__model__").read_bytes())
    weights = [value for value in program.list_vars() if paddle.static.io.is_persistable(value)]
    if missing := [value.name for value in weights if not joined and not (job.source / value.name).is_file()]:
        raise Refusal(f"the files of these weights are missing: {', '.join(missing[:10])}")
    paddle.static.io.load_vars(executor, str(job.source), program, weights, filename=joined and joined.name)
    graph_file = job.workspace / "joined.pdmodel"
    graph_file.write_bytes(program.desc.serialize_to_string())
    paddle.static.io.save_vars(executor, str(job.workspace), program, weights, filename="joined.pdiparams")
    return graph_file


def _convert(graph_file: Path, onnx_file: Path) -> None:
    """In a process of its own, because it aborts on an op that it lacks."""
    options = {
        "model_dir": graph_file.parent,
        "model_filename": graph_file.name,
        "params_filename": graph_file.with_suffix(".pdiparams").name,
        "save_file": onnx_file,
        "opset_version": OPSET,
    }
    if graph_file.suffix == ".json":
        options["optimize_tool"] = "None"  # any other installs a package while it runs
    command = [Path(sys.executable).with_name("paddle2onnx"), *(f"--{key}={value}" for key, value in options.items())]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if result.returncode or not onnx_file.is_file() or not onnx_file.stat().st_size:
        raise Refusal("\n  ".join(["paddle2onnx failed. Its last words were:", *result.stdout.splitlines()[-10:]]))


def _open_predictor(source: Path) -> Any:
    """From the user's own files, with nothing fused, so that the answers owe nothing to the conversion."""
    if not source.is_dir():
        config = inference.Config(str(source), str(source.with_suffix(".pdiparams")))
    elif joined := _joined_weights(source):
        config = inference.Config(str(source / "__model__"), str(joined))
    else:
        config = inference.Config(str(source))
    config.disable_gpu()
    config.switch_ir_optim(False)
    if source.suffix == ".json":
        config.disable_mkldnn()
    return inference.create_predictor(config)


def _input(value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return Input(value.name, np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)), shape)


def _copy_labels(job: Job) -> None:
    """PaddleClas and PaddleX list a classifier's labels in a file beside the graph."""
    file = job.source.with_suffix(".yml")
    labels = yaml.safe_load(file.read_bytes()) if file.is_file() else None
    for key in ("PostProcess", "Topk", "label_list"):
        labels = labels.get(key) if isinstance(labels, dict) else None
    if isinstance(labels, list):
        job.write_labels(labels)


if __name__ == "__main__":
    run(export)
