"""The smallest integer divided by -1. Without its guard, each of these Divs would end the process."""

import numpy as np
import onnx.parser
import pytest
from onnx import helper

from jitney_runtime import InvalidRequestError
from jitney_runtime.graph.division import guard_division
from tests.support.engines import together
from tests.support.graphs import graph, solo

IF = "y = If(yes) <then_branch = a () => (T[] p) { p = OP(x, z) }, else_branch = b () => (T[] q) { q = Neg(x) }>"
LOOP = 'y = Loop(once, "", x) <body = c (int64 i, bool go, T[] old) => (bool on, T[] new) { on = Identity(go) BODY }>'
# The input z, and the constant k, are -1.
PLACES = {
    "input": "y = OP(x, z)",
    "initializer": "y = OP(x, k)",
    "constant": "c = Constant<value = T[1] {-1}>()  y = OP(x, c)",
    "shape": "s = Shape(z)  n = Neg(s)  c = CastLike(n, x)  y = OP(x, c)",
    "if": IF,
    "loop": LOOP.replace("BODY", "new = OP(old, k)"),
    "nested": LOOP.replace("BODY", IF.replace("y =", "new =")),
    "shadowed": 'u, y = Loop(once, "", z, x) <body = c (int64 i, bool go, T[] one, T[] old) => (bool on, T[] v, T[] w)'
    " { on = Identity(go)  v = Identity(one)  w = OP(old, one) }>",
    "scan": "y = Scan(x) <num_scan_inputs = 1, body = c (T[2] row) => (T[2] out) { out = OP(row, k) }>",
    "function": "y = local.Outer(x, k)",
    "default attribute": "y = local.ByDefault(x)",
    # ONNX cannot infer the types that onnxruntime's own ops give.
    "no types": "a = com.microsoft.GatherND(x, all)  b = com.microsoft.GatherND(z, first)  c = OP(a, b)"
    "  d = com.microsoft.GatherND(c, all)  y = Identity(d)",
}
FUNCTIONS = [
    "Outer (a, b) => (c) { c = local.Inner(a, b) }",
    "Inner (a, b) => (c) { c = OP(a, b) }",
    "ByDefault <by: tensor = T {-1}> (a) => (c) { b = Constant<value: tensor = @by>()  c = OP(a, b) }",
]


def dividing(nodes, op, kind, functions_opset=18):
    def spell(text):
        return text.replace("OP", op).replace("T[", f"{kind}[").replace("T {", f"{kind} {{")

    constants = {"k": np.array(-1, kind), "one": np.array([1], kind), "all": [[0], [1]], "first": [[0]]}
    model = graph(spell(f"(T[2, 2] x, T[1] z) => (T[2, 2] y) {{ {nodes} }}"), yes=True, once=1, **constants)
    if "local." in nodes:
        header = f'<domain: "local", opset_import: ["": {functions_opset}, "local": 1]>'
        model.functions.extend(onnx.parser.parse_function(spell(f"{header} {each}")) for each in FUNCTIONS)
        model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def extremes(kind):
    return {"x": np.array([[np.iinfo(kind).min, 7], [-7, 0]], kind), "z": np.array([-1], kind)}


@pytest.mark.parametrize("kind", ["int32", "int64"])
@pytest.mark.parametrize("op", ["Div", "Mod", "Mod<fmod = 1>"])
@pytest.mark.parametrize("place", PLACES)
def test_it_wraps_wherever_the_node_and_the_divisor_are(place, op, kind):
    model, inputs = dividing(PLACES[place], op, kind), extremes(kind)
    assert guard_division(model)
    np.testing.assert_array_equal(solo(model)(inputs)["y"], -inputs["x"] if op == "Div" else 0)


@pytest.mark.parametrize(
    "model",
    [
        dividing("y = local.Outer(x, k)", "Div", "int64", functions_opset=17),
        dividing("y = local.ByDefault(x)", "Div", "int64", functions_opset=17),
        dividing("r = Div(one, z)  y = Mul(r, x)", "Div", "int64"),
        graph("(int64[2, 2] x, int64[1] z) => (int64[2, 2] y) { y = Div(x, z) }", z=[2]),
        graph("(int64[2, 2] x, int64[1] z) => (int64[2, 2] y) { y = Div(x, z) }", opset=7),
    ],
    ids=["other opset", "other opset's attribute", "fused reciprocal", "optional input", "opset 7"],
)
def test_a_loaded_model_answers(open_engine, model):
    inputs = extremes("int64")
    (answer,) = together(open_engine(model), [inputs])
    np.testing.assert_array_equal(answer["y"], -inputs["x"])


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_other_quotients_stay_and_zero_is_refused(open_engine, bits):
    tensor = f"int{bits}[N]"
    model = graph(f"({tensor} x, {tensor} z) => ({tensor} q, {tensor} r) {{ q = Div(x, z)  r = Mod(x, z) }}")
    x, z = np.array([[-(2 ** (bits - 1)), 7, -7, 7], [-1, -1, 2, 1]], f"int{bits}")
    answer, by_zero = together(open_engine(model), [{"x": x, "z": z}, {"x": x, "z": z * 0}])
    assert (answer["q"].tolist(), answer["r"].tolist()) == ([x[0], -7, -3, 7], [0, 0, 1, 0])
    assert isinstance(by_zero, InvalidRequestError)


@pytest.mark.parametrize("op", ["Div", "Mod<fmod = 1>"])
def test_floats_of_unknown_type_keep_their_answers(op):
    model = graph(
        f"""(float[N] x, float[N] z) => (float[1, N, N] y) {{
            a = com.microsoft.ExpandDims(x, one)  b = com.microsoft.ExpandDims(z, zero)
            c = {op}(a, b)  y = com.microsoft.ExpandDims(c, zero)
        }}""",
        zero=np.int32(0),
        one=np.int32(1),
    )
    values = np.float32([-1, -1.5, -1.0000001, 0, -0.0, 2.25, np.inf, np.nan, -(2**31)])
    expected = solo(model)({"x": values, "z": values})["y"]
    assert guard_division(model)
    np.testing.assert_array_equal(solo(model)({"x": values, "z": values})["y"], expected)


SIZES = "s = Shape(x)  n = Gather(s, zero)  w = Gather(s, one)"


def reshaping(nodes):
    """`nodes` work out `rows`, which is N."""
    text = f"{SIZES}  {nodes}  to = Concat<axis = 0>(rows, w)  y = Reshape(x, to)"
    return graph(f"(float[N, W] x) => (float[N, W] y) {{ {text} }}", zero=[0], one=[1], two=[2], minus=[-1])


@pytest.mark.parametrize(
    "nodes",
    [
        "m = Mul(n, two)  rows = Div(m, two)",
        "m = Mul(n, w)  rows = Div(m, w)",
        "d = Mul(w, two)  m = Mul(n, d)  rows = Div(m, d)",
        "g = com.microsoft.Gelu(x)  h = Add(g, x)  r = Sqrt(h)  unused = Div(g, r)  rows = Identity(n)",
    ],
)
def test_floats_and_ordinary_shape_arithmetic_are_untouched(nodes):
    model = reshaping(nodes)
    assert not guard_division(model)
    assert model == reshaping(nodes)


@pytest.mark.parametrize(
    "nodes", ["m = Mul(n, minus)  rows = Div(m, minus)", "d = Sub(w, two)  m = Mul(n, d)  rows = Div(m, d)"]
)
def test_batching_is_proved_through_a_guard(open_engine, nodes):
    assert guard_division(reshaping(nodes))
    assert open_engine(reshaping(nodes)).description.verdict == "proved"
