"""A fused graph's values, which the CPU can show and the stand-in cannot."""

from pathlib import Path

import numpy as np
import pytest

from jitney_runtime.graph.files import Graph
from jitney_runtime.graph.fusion import fuse
from jitney_runtime.graph.precision import convert
from tests.support.encoders import MASKS, POSITION_IDS, bert, spliced, tokens
from tests.support.engines import together
from tests.support.graphs import assert_same, solo


def fused(model):
    graph, gained = fuse(Graph(model, Path("model.onnx")), with_attention=True)
    return graph, dict(gained)


@pytest.mark.parametrize("scaled", ["scores", "both"])
@pytest.mark.parametrize("mask", MASKS)
def test_fused_attention_gives_the_same_answers_under_any_mask(mask, scaled):
    model = bert(mask=mask, scaled=scaled)
    graph, gained = fused(model)
    assert (gained["Attention"], gained["SkipLayerNormalization"] >= 2) == (2, True)
    assert not any(node.op_type == "Softmax" for node in graph.proto.graph.node)
    original, rewritten, random = solo(model), solo(graph.proto), np.random.default_rng(0)
    for trial in range(30):
        inputs = tokens(1 + trial % 4, int(random.integers(1, 71)), trial)
        # Nothing but zeros, zeros anywhere, and values that no mask should hold.
        inputs["attention_mask"] = random.integers(0, 1 + trial % 3, inputs["input_ids"].shape)
        assert_same(rewritten(inputs), original(inputs))


# A tensor of the first layer, and the nodes that change it.
HARMLESS = {
    "PyTorch's guard against NaN": ("p0", "is_nan = IsNaN(before)  p0 = Where(is_nan, nought, before)"),
    "a Reshape after the last MatMul": (
        "mixed0",
        "apart = Concat<axis = 0>(n1, two, s1, rest)  mixed0 = Reshape(before, apart)",
    ),
    "a scale from the head's size": (
        "scores0",
        """dims = Shape(q0)  size = Gather(dims, three)  real = Cast<to = 1>(size)  its_root = Sqrt(real)
        scores0 = Div(raw0, its_root)""",
    ),
}
# Made-up inputs would show neither: they are short, and have no padding token.
BEYOND_THE_FUSED_OP = {
    "weights that are masked after the Softmax": (
        "p0",
        "is_pad = Equal(input_ids, zero)  is_pad4 = Unsqueeze(is_pad, at12)  p0 = Where(is_pad4, nought, before)",
    ),
    "a guard that gives no zero": ("p0", "is_nan = IsNaN(before)  p0 = Where(is_nan, unit, before)"),
    "a scale that grows with the position": (
        "q0",
        """counted = Range(zero, s, one)  real = Cast<to = 1>(counted)  share = Div(real, forty)
        growth = Max(share, unit)  column = Unsqueeze(growth, at1)  q0 = Mul(before, column)""",
    ),
}


@pytest.mark.parametrize("change", HARMLESS | BEYOND_THE_FUSED_OP)
def test_attention_is_fused_only_where_the_fused_op_means_the_same(change):
    tensor, nodes = (HARMLESS | BEYOND_THE_FUSED_OP)[change]
    model = spliced(bert(), tensor, nodes, nought=0.0, two=[2], three=3, forty=40.0)
    graph, gained = fused(model)
    assert gained["Attention"] == (2 if change in HARMLESS else 1)
    inputs = tokens(2, 70)
    inputs["input_ids"][0, 30:] = 0
    assert_same(solo(graph.proto)(inputs), solo(model)(inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("config", [{}, {"precision": "fp16", "cuda_graphs": True}], ids=str)
def test_a_gpu_keeps_the_fusion_and_gives_the_cpus_answers(open_engine, config):
    model = bert(table=512)
    engine = open_engine(model, config, "cuda")
    assert "2 Attention" in engine.description.gpu.rewrites[0], engine.description.notes
    requests = [tokens(1 + length % 3, length, length) for length in (1, 16, 17, 100, 256, 300, 512)]
    requests[3]["attention_mask"][0, :70] = requests[4]["attention_mask"][0] = 0
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        is_real = inputs["attention_mask"].any(axis=1) if config else slice(None)
        assert_same(
            {"y": answer["hidden"][is_real]},
            {"y": solo(model)(inputs)["hidden"][is_real]},
            engine.description.tolerance,
        )


@pytest.mark.parametrize("positions", POSITION_IDS)
def test_fusing_and_then_fp16_keeps_the_signature_and_the_answers(positions):
    model, inputs = bert(positions), tokens(3, 21)
    inputs["attention_mask"][1, :5] = 0
    halved, _ = convert(fused(model)[0], "fp16", [])
    assert (halved.proto.graph.input, halved.proto.graph.output) == (model.graph.input, model.graph.output)
    assert_same(solo(halved.proto)(inputs), solo(model)(inputs), 1e-2)
