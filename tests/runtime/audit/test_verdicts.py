"""Which graphs are batched, and why the others are not."""

from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest

from jitney_runtime import LoadError
from jitney_runtime.audit import timing
from tests.support import graphs
from tests.support.engines import Watched, together
from tests.support.graphs import assert_same, graph, noise, solo

CONSTANTS = {
    "zero": 0,
    "one": 1,
    "at0": [0],
    "at1": [1],
    "at2": [2],
    "rest": [-1],
    "far": [2**62],
    "before": [-(2**62)],
    "rare": 1e9,
    "half": 0.5,
    "w": noise(4, 4),
}


def on_rows(nodes, shape="[N, 4]", output="float[]", **weights):
    used = {
        name: value
        for name, value in CONSTANTS.items()
        if name in nodes.replace(",", " ").replace("(", " ").replace(")", " ").split()
    }
    return graph(f"(float{shape} x) => ({output} y) {{ {nodes} }}", **used, **weights)


def only_when_rare(mixing):
    """Uses `m`, which mixes rows, only for values that no audit would try."""
    return f"{mixing}  odd = Greater(x, rare)  y = Where(odd, m, x)"


MIXERS = {
    "sum over rows": ("s = ReduceSum(x, at0)  y = Add(x, s)", "ReduceSum"),
    "scale by the largest": (
        "top = ReduceMax(x)  big = Greater(top, rare)  d = Div(x, top)  y = Where(big, d, x)",
        "ReduceMax",
    ),
    "first row for all": (only_when_rare("m = Gather(x, at0)"), "Gather"),
    "first row by slice": (only_when_rare("m = Slice(x, at0, at1, at0)"), "Slice"),
    "rows reversed": (only_when_rare("m = Slice(x, rest, before, at0, rest)"), "Slice"),
    "softmax over rows": (only_when_rare("m = Softmax<axis = 0>(x)"), "Softmax"),
    "softmax after transposing": (only_when_rare("t = Transpose(x)  s = Softmax(t)  m = Transpose(s)"), "Softmax"),
    "running total": (only_when_rare("m = CumSum(x, zero)"), "CumSum"),
    "rows against rows": (only_when_rare("t = Transpose(x)  g = MatMul(t, x)  m = MatMul(x, g)"), "MatMul"),
    "einsum over rows": (only_when_rare('m = Einsum<equation = "ij->j">(x)'), "Einsum"),
    "reshape for transpose": (only_when_rare("t = Transpose(x)  s = Shape(x)  m = Reshape(t, s)"), "Reshape"),
    "batch size in a value": (
        only_when_rare("s = Shape(x)  n = Gather(s, zero)  f = Cast<to = 1>(n)  m = Div(x, f)"),
        "Div",
    ),
    "element count in a value": (only_when_rare("n = Size(x)  f = Cast<to = 1>(n)  m = Mul(x, f)"), "Mul"),
    "row number in a value": (
        only_when_rare(
            "s = Shape(x)  n = Gather(s, zero)  r = Range(zero, n, one)  u = Unsqueeze(r, at1)  m = Cast<to = 1>(u)"
        ),
        "order",
    ),
    "the row before": (
        only_when_rare("s = Shape(x)  n = Gather(s, zero)  r = Range(zero, n, one)  p = Sub(r, one)  m = Gather(x, p)"),
        "Gather",
    ),
    "lower triangle": (only_when_rare("m = Trilu(x)"), "Trilu"),
    "norm over everything": (
        only_when_rare("g = Gather(w, zero)  m = LayerNormalization<axis = 0>(x, g)"),
        "LayerNormalization",
    ),
    "dynamic quantisation": (
        "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
        "DynamicQuantizeLinear",
    ),
    "hits": ("hit = Greater(x, half)  at = NonZero(hit)  t = Transpose(at)  y = Cast<to = 1>(t)", "NonZero"),
    "shape as output": ("s = Shape(x)  y = Cast<to = 1>(s)", "number of rows"),
    "squeeze everything": ("y = Squeeze(x)", "Squeeze"),
    "flatten everything": ("y = Reshape(x, rest)", "merged"),
    "rows twice": ("y = Concat<axis = 0>(x, x)", "Concat"),
    "random": ("r = RandomUniformLike(x)  y = Add(x, r)", "random"),
    "inside a branch": (
        """top = ReduceMax<keepdims = 0>(w)  go = Greater(top, rare)
        y = If(go) <then_branch = a () => (float[] p) { p = Softmax<axis = 0>(x) },
                    else_branch = b () => (float[] q) { q = Identity(x) }>""",
        "Softmax",
    ),
    "a branch on the batch size": (
        """s = Shape(x)  n = Gather(s, zero)  f = Cast<to = 1>(n)  go = Greater(f, rare)
        y = If(go) <then_branch = a () => (float[] p) { p = Neg(x) },
                    else_branch = b () => (float[] q) { q = Abs(x) }>""",
        "If",
    ),
    "inside a loop": (
        only_when_rare("""m = Loop(one, "", x) <body = b (int64 i, bool go, float[] v) => (bool again, float[] u) {
            again = Identity(go)  u = CumSum(v, zero) }>"""),
        "CumSum",
    ),
    "a branch that the sample does not take, after a doubt": (
        """q = SequenceConstruct(x)  a = SequenceAt(q, zero)
        top = ReduceMax<keepdims = 0>(w)  go = Greater(top, rare)
        y = If(go) <then_branch = t () => (float[] p) { p = Softmax<axis = 0>(a) },
                    else_branch = e () => (float[] r) { r = Identity(a) }>""",
        "Softmax",
    ),
    "rows captured by a subgraph": (
        only_when_rare("""q = SequenceConstruct(half)
            r = SequenceMap(q) <body = b (float e) => (float o) { o = ReduceSum<keepdims = 0>(x) }>
            m = SequenceAt(r, zero)"""),
        "SequenceMap",
    ),
    "elements of merged rows": (
        only_when_rare("""to = Concat<axis = 0>(rest, at1)  d = Reshape(x, to)
            k = ArgMax<axis = 1>(x)  z = Sub(k, k)  m = GatherElements<axis = 1>(d, z)"""),
        "GatherElements",
    ),
    "after an unknown op": (
        only_when_rare("u = com.microsoft.MurmurHash3<positive = 0>(x)  f = Cast<to = 1>(u)  m = ReduceMax(f, at0)"),
        "ReduceMax",
    ),
}


@pytest.mark.parametrize("name", MIXERS)
def test_a_graph_that_mixes_rows_is_not_batched_and_the_node_is_named(open_engine, name):
    nodes, culprit = MIXERS[name]
    report = open_engine(on_rows(nodes)).description
    assert report.verdict == "not batched"
    assert culprit in report.reason


def test_a_local_function_is_traced_like_any_other_nodes(open_engine):
    model = on_rows(only_when_rare("m = local.Mix(x)"))
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    text = '<domain: "local", opset_import: ["": 18]> Mix (a) => (b) { b = Softmax<axis = 0>(a) }'
    model.functions.append(onnx.parser.parse_function(text))
    assert "Softmax" in open_engine(model).description.reason


def test_the_audit_catches_what_the_tracer_cannot_follow(open_engine):
    nodes = "g = com.microsoft.FusedMatMul<transA = 1>(x, x)  y = com.microsoft.FusedMatMul(x, g)"
    report = open_engine(on_rows(nodes)).description
    assert report.verdict == "not batched"
    assert "moves by" in report.reason


TREE = """y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
    nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
    target_ids = [0, 0], target_weights = [3.0, 7.0]>(x)"""


def rows_of(*shape):
    return lambda seed: {"x": noise(*[1 + seed % 2 if size is None else size for size in shape], seed=seed)}


def tokens(seed):
    ids = np.random.default_rng(seed).integers(0, 50, (1, 5))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


BATCHED = {
    "mlp": ("proved", graphs.mlp(), rows_of(None, 4)),
    "tree ensemble": ("proved", on_rows(TREE), rows_of(None, 4)),
    "resnet": ("proved", graphs.resnet(), rows_of(None, 3, 6, 6)),
    "transformer": ("proved", graphs.transformer(), tokens),
    "output transposed": ("proved", on_rows("y = Transpose(x)"), rows_of(1, 4)),
    "time-major lstm": ("proved", graphs.lstm(), rows_of(3, None, 4)),
    "lstm with its state": (
        "proved",
        graphs.lstm(state=True),
        lambda seed: {"x": noise(3, 1, 4, seed=seed), "h0": noise(1, 1, 4, seed=seed)},
    ),
    "rows merged and parted": (
        "proved",
        on_rows(
            "t = Transpose<perm = [1, 0, 2]>(x)  f = Reshape(t, flat)  g = Gemm(f, w)  s = Shape(t)  y = Reshape(g, s)",
            "[N, 3, 4]",
            flat=[-1, 4],
        ),
        rows_of(None, 3, 4),
    ),
    "class token": (
        "proved",
        on_rows(
            "n = Shape<end = 1>(x)  s = Concat<axis = 0>(n, at1, at1)  c = Expand(token, s) y = Concat<axis = 1>(c, x)",
            "[N, 3, 4]",
            token=noise(1, 1, 4),
        ),
        rows_of(None, 3, 4),
    ),
    "boxes through our NMS": (
        "proved",
        on_rows(
            "b, s, c, n = ai.jitney.BatchedNms<iou_threshold = 0.5, score_threshold = 0.1>(x, x)  y = Softmax(s)",
            "[N, 6, 4]",
        ),
        rows_of(None, 6, 4),
    ),
    "scikit-learn's class lookup": (
        "proved",
        on_rows(
            """s = ai.onnx.ml.Scaler<offset = [0.5], scale = [2.0]>(x)  best = ArgMax<axis = 1>(s)
            found = ai.onnx.ml.ArrayFeatureExtractor(classes, best)  y = Reshape(found, rest)""",
            classes=noise(4),
        ),
        rows_of(None, 4),
    ),
    "our own op": (
        "proved",
        on_rows("m = ArgMax<axis = 2, keepdims = 0>(x)  y = ai.jitney.MaskedPool(x, m)", "[N, 3, 4]"),
        rows_of(None, 3, 4),
    ),
    "axis names that lie": (
        "proved",
        graph("(float[P, 4] x, float[Q, 4] z) => (float[R, 4] y) { y = Add(x, z) }"),
        lambda seed: {"x": noise(1, 4, seed=seed), "z": noise(1, 4)},
    ),
    "own row by number": (
        "tested",
        on_rows("s = Shape(x)  n = Gather(s, zero)  r = Range(zero, n, one)  y = Gather(x, r)"),
        rows_of(None, 4),
    ),
    "an unknown op": ("tested", on_rows("y = com.microsoft.FusedMatMul(x, w)"), rows_of(None, 4)),
    "a loop": (
        "tested",
        on_rows("""y = Loop(one, "", x) <body = b (int64 i, bool go, float[] v) => (bool again, float[] u) {
            again = Identity(go)  u = MatMul(v, w) }>"""),
        rows_of(None, 4),
    ),
    "fixed at 1": ("proved", graphs.resnet(1, "Reshape(p, row)"), rows_of(1, 3, 6, 6)),
    "fixed at 1, with a free axis": ("proved", on_rows("y = Reshape(x, to)", "[1, 4]", to=[1, -1, 2]), rows_of(1, 4)),
    "fixed at 1, time-major, zero state": ("proved", graphs.lstm(1, 3, state="constant"), rows_of(3, 1, 4)),
    "fixed at 3": ("proved", on_rows("y = Reshape(x, to)", "[3, 4]", to=[3, 2, 2]), rows_of(3, 4)),
}


@pytest.mark.parametrize("name", BATCHED)
def test_a_graph_that_keeps_rows_apart_is_batched(open_engine, name):
    verdict, model, make_request = BATCHED[name]
    engine = open_engine(model)
    assert engine.description.verdict == verdict, engine.description.reason
    runner, requests = Watched(engine), [make_request(seed) for seed in range(4)]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(model)(inputs))
    assert len(runner.runs) == 1


def test_a_fixed_graph_whose_rows_meet_keeps_its_shape(open_engine):
    for rows, nodes in ((1, "m = ReduceMean(x)  y = Sub(x, m)"), (4, "y = Add(x, w)"), (4, "y = MatMul(w, x)")):
        report = open_engine(on_rows(nodes, f"[{rows}, 4]")).description
        assert (report.verdict, report.signature.inputs["x"].shape) == ("not batched", (rows, 4))


def test_a_graph_that_stays_fixed_has_short_batches_filled(open_engine):
    engine = open_engine(on_rows("y = Concat<axis = 1>(x, ones)", "[3, 4]", ones=np.ones((3, 1), "f4")))
    runner, requests = Watched(engine), [{"x": noise(rows, 4, seed=seed)} for seed, rows in enumerate([1, 1, 2, 7, 3])]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, {"y": np.pad(inputs["x"], [(0, 0), (0, 1)], constant_values=1)})
    assert set(runner.shapes("x")) == {(3, 4)}
    assert len(runner.runs) <= 6


def test_no_hits_is_an_answer_with_no_rows(open_engine):
    engine = open_engine(on_rows(MIXERS["hits"][0]))
    answers = together(engine, [{"x": np.array([[hits > column for column in range(4)]], "f4")} for hits in (0, 1, 3)])
    assert [answer["y"].shape for answer in answers] == [(0, 2), (1, 2), (3, 2)]


def test_a_model_with_no_valid_sample_runs_unbatched(open_engine):
    model = on_rows("y = MatMul(x, odd)", "[N, F]", odd=noise(37, 2))
    engine = open_engine(model)
    assert (engine.description.verdict, "no valid input" in engine.description.reason) == ("not batched", True)
    assert_same(together(engine, [{"x": noise(1, 37)}])[0], solo(model)({"x": noise(1, 37)}))


def test_the_owner_can_overrule_the_verdict(open_engine):
    assert open_engine(graphs.mlp(), {"batching": {"enabled": False}}).description.layout is None
    engine = open_engine(on_rows(MIXERS["dynamic quantisation"][0]), {"batching": {"enabled": True}})
    runner = Watched(engine)
    together(engine, [{"x": noise(1, 4)}] * 3)
    assert (engine.description.verdict, runner.shapes("x")) == ("forced", [(3, 4)])
    with pytest.raises(LoadError, match="cannot be batched"):
        open_engine(on_rows("y = ReduceSum(x, at0)"), {"batching": {"enabled": True}})


@pytest.mark.parametrize(("datatype", "tolerance"), [("FP64", 1e-9), ("FP32", 1e-4), ("FP16", 1e-2)])
def test_the_tolerance_follows_the_precision(open_engine, datatype, tolerance):
    assert open_engine(graphs.echo(datatype)).description.tolerance == tolerance


@pytest.mark.parametrize(
    ("rows", "declared", "nodes", "value"),
    [
        ("N", "int64", "y = CumSum(x, given)", 0),
        ("N", "int64[1]", "m = ReduceMean(x, given)  y = Sub(x, m)", [0]),
        ("N", "int64[2]", "y = Expand(x, given)", [2, 4]),
        (2, "int64[2]", "y = Reshape(x, given)", [4, 2]),
    ],
)
def test_axes_and_shapes_that_a_caller_chooses_are_not_batched_on_one_samples_word(
    open_engine, rows, declared, nodes, value
):
    model = graph(f"(float[{rows}, 4] x, {declared} given) => (float[] y) {{ {nodes} }}")
    requests = [{"x": noise(1 if rows == "N" else rows, 4, seed=seed), "given": np.array(value)} for seed in range(2)]
    for inputs, answer in zip(requests, together(open_engine(model), requests), strict=True):
        assert_same(answer, solo(model)(inputs))


def in_branches(first, second):
    branch = "g () => (float[] o) {{ t = Reshape(x, {})  u = Softmax<axis = 2>(t)  o = Flatten(u) }}"
    nodes = f"y = If(c) <then_branch = {branch.format('a')}, else_branch = {branch.format('b')}>"
    return graph(f"(float[1, 6] x, bool c) => (float[1, 6] y) {{ {nodes} }}", a=first, b=second)


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (
            graph(
                '(float[2, 1, 1] x, float[1, 1, 1] h) => (float[] y) { y = RNN<hidden_size = 1>(x, w, w, "", "", h) }',
                h=np.zeros((1, 1, 1), "f4"),
                w=noise(1, 1, 1),
            ),
            {"x": noise(2, 1, 1), "h": np.ones((1, 1, 1), "f4")},
        ),
        (
            graph("(float[1, 6] x, int64[3] to) => (float[] y) { y = Reshape(x, to) }", to=[1, 2, 3]),
            {"x": noise(1, 6), "to": np.array([1, 3, 2])},
        ),
        *((in_branches([1, 2, 3], [1, 3, 2]), {"x": noise(1, 6), "c": np.array(choice)}) for choice in (True, False)),
    ],
    ids=["optional state", "optional shape", "then", "else"],
)
def test_the_rewrite_keeps_optional_inputs_and_branches_that_no_sample_tries(open_engine, model, inputs):
    assert_same(together(open_engine(model), [inputs])[0], solo(model)(inputs))


def test_a_fault_in_the_checks_leaves_the_model_unbatched(open_engine, monkeypatch):
    monkeypatch.setattr("jitney_runtime.audit.verdict.trace", Mock(side_effect=KeyError))
    engine = open_engine(graphs.mlp())
    assert (engine.description.verdict, "unexpectedly" in engine.description.reason) == ("not batched", True)
    runner, requests = Watched(engine), [{"x": noise(rows, 4)} for rows in (1, 2, 3)]
    for inputs, answer in zip(requests, together(engine, requests), strict=True):
        assert_same(answer, solo(graphs.mlp())(inputs))
    assert runner.shapes("x") == [(1, 4), (2, 4), (3, 4)]


@pytest.mark.parametrize("max_rows", [None, 1, 2, 64, 10_000])
@pytest.mark.parametrize("shape", ["[N, 1, D, H, W]", "[N, 65536]"])
def test_warm_up_stays_small_whatever_the_batch_limit(open_engine, monkeypatch, shape, max_rows):
    run, sizes = onnxruntime.InferenceSession.run, []

    def measured(session, outputs, inputs, options):
        sizes.append(inputs["x"].nbytes)
        assert sizes[-1] <= 2**28, "going on could exhaust the memory"
        return run(session, outputs, inputs, options)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", measured)
    # With time to spare, only the bound on size can end the warm-up.
    monkeypatch.setattr(timing, "BUDGET_SECONDS", {"cpu": 60})
    monkeypatch.setattr(timing, "LONG_RUN_SECONDS", 60)
    engine = open_engine(graphs.echo("FP32", shape), {"batching": {"max_rows": max_rows}})
    assert engine.description.verdict == "proved"
    assert max(sizes) <= 2**25
    if max_rows:
        assert engine.description.limits.max_rows == max_rows


def test_an_encoder_that_refuses_unknown_text_is_sampled_with_what_it_knows(open_engine):
    encoder = 'ai.onnx.ml.OneHotEncoder<cats_strings = ["Oslo", "Lima"], zeros = 0>'
    engine = open_engine(graph(f"(string[N, 1] x) => (float[N, 1, 2] y) {{ t = Identity(x)  y = {encoder}(t) }}"))
    assert engine.description.verdict == "proved"
