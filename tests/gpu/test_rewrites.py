"""What is done to a graph for a GPU, what is not, and what `jitney inspect` and the log say of it."""

import json

import numpy as np
import pytest

from tests.support import graphs
from tests.support.encoders import bert
from tests.support.graphs import graph, noise, save
from tests.support.task_models import with_files

CONVOLUTION = """(float[N, 3, 6, 6] x) => (float[N, 3, 1, 1] y)
    { c = Conv(x, k)  m = MaxPool<kernel_shape = [2, 2]>(c)  y = GlobalAveragePool(m) }"""
SMALL = {"batching": {"max_rows": 2}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with_files(folder / "bert", bert(), SMALL | {"cuda_graphs": True, "threads": 3})
    save(folder / "other axis", bert(mask="none", softmax_axis=-2), SMALL)
    save(folder / "opset 22", graph(CONVOLUTION, 22, k=noise(3, 3, 3, 3)), SMALL)
    save(folder / "no kernel", graph("(float[N, 2] x) => (float[N, 2] y) { y = ai.onnx.ml.Binarizer(x) }"), SMALL)
    # The size of its table depends on the values.
    found = "{ kept = Compress(x, keep)  y = Gather(kept, i) }"
    save(folder / "unchecked", graph(f"(float[N] x, bool[N] keep, int64[M] i) => (float[M] y) {found}"))
    quantised = save(folder / "int8", graphs.resnet(), SMALL | {"precision": "int8"})
    (quantised / "samples").mkdir()
    np.savez(quantised / "samples" / "1.npz", x=noise(4, 3, 6, 6))
    return folder


@pytest.fixture(scope="module")
def inspected(new_standin, folder):
    result = new_standin(zeros=True).run("-m", "jitney", "inspect", folder, "--json", "--device", "cuda")
    assert (result.returncode, result.stderr) == (0, "")
    return {each["name"]: each for each in json.loads(result.stdout)["models"]}


def test_inspect_says_what_was_fused_and_captured(inspected):
    model = inspected["bert"]
    assert "2 Attention" in model["gpu"]["rewrites"][0]
    assert (model["gpu"]["graphs"], model["gpu"]["cpu_nodes"], model["notes"]) == (2 * model["gpu"]["buckets"], [], [])
    assert (model["gpu"]["buckets"], model["batching"]["verdict"]) == (10, "proved")
    assert "with CUDA graphs runner, 10 buckets, 20 graphs captured" in model["task"]["details"][-1]


def test_a_fusion_that_changes_the_answers_is_not_kept(inspected):
    model = inspected["other axis"]
    assert model["notes"][0].startswith('attention is not fused: output "hidden" moves by')
    assert "Attention" not in model["gpu"]["rewrites"][0]


def test_an_opset_with_no_kernels_is_converted(inspected):
    model = inspected["opset 22"]
    assert (model["gpu"]["rewrites"], model["gpu"]["cpu_nodes"]) == (
        ["converted to opset 21, which has CUDA kernels"],
        [],
    )


def test_nodes_on_the_cpu_are_named(inspected):
    model = inspected["no kernel"]
    assert (model["gpu"]["cpu_nodes"], 'Binarizer "y"' in model["notes"][0]) == (['Binarizer "y"'], True)


def test_int8_says_where_its_nodes_run_and_suggests_fp16(inspected):
    model = inspected["int8"]
    assert "precision: fp16" in model["notes"][-1]
    assert all(node in model["notes"][0] for node in model["gpu"]["cpu_nodes"][:3])


def test_the_log_is_json_lines_only_and_warns_of_nodes_on_the_cpu(serve, folder):
    with serve(folder) as server:
        lines = server.stderr.splitlines()
        assert all(json.loads(line)["message"] for line in lines)
        assert [each["level"] for each in server.logs("model note") if "Binarizer" in each["note"]] == ["warning"]
        assert "graphs captured" in server.stdout


def test_graphs_are_refused_with_the_nodes_that_prevent_them(new_standin, folder):
    arguments = ("inspect", folder / "no kernel", "--json", "--device", "cuda", "--set", "cuda_graphs=true")
    result = new_standin(zeros=True).run("-m", "jitney", *arguments)
    assert 'run on the CPU: Binarizer "y"' in json.loads(result.stdout)["models"][0]["error"]


def test_a_lookup_that_cannot_be_checked_gets_a_note(inspected):
    note = 'the indices of Gather node "y" cannot be checked, and on a GPU a bad one gives no error'
    assert note in inspected["unchecked"]["notes"]
