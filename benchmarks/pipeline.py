"""What a pipeline costs: two steps, each the small MLP's size, against the small MLP alone."""

import shutil

import onnx
from onnx import helper

from benchmarks import servers, workloads
from benchmarks.comparison import Plan, throughputs
from benchmarks.paths import BUILD
from benchmarks.results import Result, ratio

STEPS = "pipeline:\n- {model: first, outputs: {y: between}}\n- {model: second, inputs: {x: between}}\n"


def pipeline(plan: Plan) -> Result:
    workload, folder = workloads.small_mlp(BUILD), BUILD / "pipeline"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / workload.model.stem).mkdir(parents=True)
    (folder / workload.model.stem / "model.yaml").write_text(STEPS)
    shutil.copy(workload.model, folder / "second.onnx")
    onnx.save(_passing_its_input_on(onnx.load(workload.model)), folder / "first.onnx")
    with servers.jitney(workload.model) as alone, servers.jitney(folder) as chained:
        figures = throughputs({"one model": (alone, workload), "two steps": (chained, workload)}, plan)
    return Result(figures, ratio(figures, "two steps", "one model", ">=", 0.333))


def _passing_its_input_on(model: onnx.ModelProto) -> onnx.ModelProto:
    """Does all the MLP's work, then gives its input plus zero, so that the pipeline's answer can be checked."""
    graph = model.graph
    graph.node[-1].output[0] = "scores"
    graph.node.extend(
        [
            helper.make_node("ReduceMax", ["scores"], ["best"], axes=[1]),
            helper.make_node("Sub", ["best", "best"], ["zero"]),
            helper.make_node("Add", ["x", "zero"], ["y"]),
        ]
    )
    graph.output[0].type.CopyFrom(graph.input[0].type)
    return model
