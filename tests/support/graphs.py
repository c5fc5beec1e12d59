"""Small graphs, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import yaml
from onnx import numpy_helper

import jitney_ops

ONNX_NAMES = {
    "BOOL": "bool",
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    "FP16": "float16",
    "FP32": "float",
    "FP64": "double",
    "BF16": "bfloat16",
    "BYTES": "string",
}


def graph(text, opset=18, **weights):
    """`text` is "(inputs) => (outputs) { nodes }". Python numbers in `weights` become INT64 or FP32."""
    ours = ', "ai.jitney": 1' if "ai.jitney" in text else ""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1{ours}]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    for name, value in weights.items():
        array = np.asarray(value)
        is_plain_float = array.dtype == np.float64 and not isinstance(value, np.ndarray)
        model.graph.initializer.append(numpy_helper.from_array(array.astype("f4") if is_plain_float else array, name))
    return model


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def echo(datatype="FP32", shape="[N, 4]"):
    return graph(f"({ONNX_NAMES[datatype]}{shape} x) => ({ONNX_NAMES[datatype]}{shape} y) {{ y = Identity(x) }}")


def mlp(rows="N"):
    text = f"(float[{rows}, 4] x) => (float[{rows}, 3] y) {{ h = Gemm(x, w, b) r = Relu(h) y = MatMul(r, v) }}"
    return graph(text, w=noise(4, 8), b=noise(8), v=noise(8, 3))


def plus(amount, size=4):
    """Its answer tells which version gave it."""
    return graph(f"(float[N, {size}] x) => (float[N, {size}] y) {{ y = Add(x, k) }}", k=np.full(size, amount, "f4"))


def to_ids():
    return graph("(float[N, 2] x) => (int64[N, 2] ids) { ids = Cast<to = 7>(x) }")


def lookup():
    return graph("(int64[N, 2] ids) => (float[N, 2, 3] y) { y = Gather(table, ids) }", table=noise(10, 3))


def busy():
    """Takes longer the larger `steps` is: about a second for each million."""
    return graph(
        """(int64 steps) => (float y) {
            y = Loop(steps, "", zero) <body = step (int64 i, bool go, float sum) => (bool again, float more) {
                again = Identity(go)
                more = Add(sum, one)
            }>
        }""",
        zero=0.0,
        one=1.0,
    )


def transformer(rows="N", length="S"):
    """One encoder layer with learnt positions, written the way PyTorch's exporter writes BERT."""
    return graph(
        f"""(int64[{rows}, {length}] input_ids, int64[{rows}, {length}] attention_mask)
            => (float[{rows}, {length}, 8] hidden, float[{rows}, 8] first) {{
            shape = Shape(input_ids)
            n = Gather(shape, zero)  s = Gather(shape, one)  n1 = Unsqueeze(n, at0)  s1 = Unsqueeze(s, at0)
            places = Slice(all_places, at0, s1, at1)
            words = Gather(word_table, input_ids)  where = Gather(place_table, places)  x = Add(words, where)
            split = Concat<axis = 0>(n1, s1, heads)  joined = Concat<axis = 0>(n1, s1, rest)
            q0 = MatMul(x, wq)  q1 = Reshape(q0, split)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
            k0 = Reshape(x, split)  k = Transpose<perm = [0, 2, 3, 1]>(k0)  v = Transpose<perm = [0, 2, 1, 3]>(k0)
            wanted = Concat<axis = 0>(n1, at1, s1, s1)
            is_free = Equal(wanted, rest)  target = Where(is_free, one, wanted)
            m0 = Unsqueeze(attention_mask, at12)  m1 = Expand(m0, target)  m2 = Cast<to = 1>(m1)
            hidden_places = Sub(unit, m2)  bias = Mul(hidden_places, lowest)
            raw = MatMul(q, k)  scores = Add(raw, bias)  weights = Softmax<axis = -1>(scores)
            mixed = MatMul(weights, v)  back = Transpose<perm = [0, 2, 1, 3]>(mixed)  merged = Reshape(back, joined)
            sum = Add(x, merged)  hidden = LayerNormalization(sum, gain)
            first = Gather<axis = 1>(hidden, zero)
        }}""",
        **dict(zero=0, one=1, at0=[0], at1=[1], at12=[1, 2], heads=[2, 4], rest=[-1], unit=1.0, lowest=-1e9),  # noqa: C408
        all_places=np.arange(64)[None],
        word_table=noise(50, 8),
        place_table=noise(64, 8),
        wq=noise(8, 8) / 3,
        gain=noise(8),
    )


def lstm(rows="N", steps="T", layers=2, state=False):
    nodes, source = "", "x"
    for layer in range(layers):
        initial = ', "", "", h0' if state and layer == 0 else ""
        nodes += f" all{layer}, last{layer} = LSTM<hidden_size = 4>({source}, w, r{initial})"
        nodes += f" {(source := f'out{layer}')} = Squeeze(all{layer}, at1)"
    extra = f", float[1, {rows}, 4] h0" if state is True else ""
    weights = {"h0": np.zeros((1, int(rows), 4), "f4")} if state == "constant" else {}
    text = (
        f"(float[{steps}, {rows}, 4] x {extra}) => (float[{steps}, {rows}, 4] y) {{ {nodes} y = Identity({source}) }}"
    )
    return graph(text, w=noise(1, 16, 4), r=noise(1, 16, 4, seed=1), at1=[1], **weights)


def resnet(rows="N", flatten="Flatten(p)"):
    nodes = f"""c = Conv<pads = [1, 1, 1, 1]>(x, k)  n = BatchNormalization(c, g, g, g, g)  r = Relu(n)  s = Add(r, x)
        m = MaxPool<kernel_shape = [2, 2]>(s)  p = GlobalAveragePool(m)  f = {flatten}  y = Gemm<transB = 1>(f, d)"""
    shape = {"row": [1, 3]} if "row" in flatten else {}
    text = f"(float[{rows}, 3, 6, 6] x) => (float[{rows}, 5] y) {{ {nodes} }}"
    return graph(text, k=noise(3, 3, 3, 3), g=np.ones(3, "f4"), d=noise(5, 3), **shape)


def save(folder, model, config=None):
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    if config is not None:
        (folder / "model.yaml").write_text(yaml.safe_dump(config))
    return folder


def solo(model):
    """onnxruntime's own answers, as a function from inputs to outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.register_custom_ops_library(str(jitney_ops.library_path()))
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].shape, found[name].dtype) == (array.shape, array.dtype), name
        if array.dtype.kind == "f":
            scale = np.abs(array[np.isfinite(array)]).max(initial=0.1)
            np.testing.assert_allclose(found[name], array, rtol=0, atol=tolerance * float(scale), err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name)
