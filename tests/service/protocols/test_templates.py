"""A template beside the decoder that it was learnt from."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from jitney.protocols.open_inference.grpc_infer import GrpcDecoder
from jitney.protocols.open_inference.oip import OipDecoder
from jitney.protocols.open_inference.oip_request import JSON_LENGTH
from jitney.protocols.predicting.predict import PredictDecoder
from jitney.protocols.templates import MAX_GAPS, learn_request
from jitney.settings import Settings
from jitney_runtime.core.messages import messages
from tests.support import graphs
from tests.support.engines import loaded
from tests.support.servers import DTYPES, body_of
from tests.support.templates import check_against_decoder

WIDE = ["FP32", "FP64", "INT32", "INT64"]
NARROW = ["FP16", "BF16", "UINT8", "UINT64"]
FORMS = {
    "flat": (OipDecoder, '{"inputs":[{"name":"x","datatype":"TYPE","shape":[1,2],"data":[%s,%s]}]}'),
    "nested": (OipDecoder, '{"inputs":[{"data": [[%s], [%s]], "name":"x","datatype":"TYPE","shape":[2,1]}]}'),
    "rows": (PredictDecoder, '{"instances":[{"x":[%s]},{"x":[%s]}]}'),
    "numbers": (PredictDecoder, '{"instances":[{"x":%s},{"x":%s}]}'),
    "columns": (PredictDecoder, '{"inputs":[[%s,%s]]}'),
}
EDGES = [sign * (2**bits + step) for sign in (1, -1) for bits in (24, 31, 53, 63, 64, 128, 1024) for step in (-1, 0, 1)]
WORDS = st.one_of(
    st.text("0159-+.eE ,]", max_size=6),
    st.builds("{}.{}{}".format, st.integers(), st.integers(0), st.sampled_from(["", "", "e1", "E-40", "e+30"])),
    st.integers().map(str),
    st.floats().map(json.dumps),
    st.sampled_from(EDGES).map(str),
    st.sampled_from(["-0", "-0.0", "3.4028235e38", "3.4028236e38", "4e-324", "0e99999999999", f"1{'0' * 900}e-900"]),
)


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    for datatype in [*WIDE, *NARROW, "BOOL"]:
        kind = graphs.ONNX_NAMES[datatype]
        graphs.save(folder / datatype, graphs.echo(datatype, "[]"))
        both = f"(float[N, 2] x) => (float[N, 2] y, {kind}[N, 2] z) {{ y = Neg(x) z = CastLike(x, like) }}"
        graphs.save(folder / f"and_{datatype}", graphs.graph(both, like=np.zeros(1, DTYPES[datatype])))
    descriptions, defaults = {}, Settings()
    for engine in loaded(folder).engines:
        descriptions[engine.description.name] = engine.description
        engine.close()

    def decoder(model, wire_format=OipDecoder, headers=None):
        made = wire_format(descriptions[model], defaults)
        return lambda body: made.decode(body, headers or {})

    return decoder


@pytest.mark.parametrize("datatype", WIDE)
@settings(max_examples=40)
@given(st.sampled_from(list(FORMS)), st.lists(WORDS, min_size=5, max_size=10))
def test_a_body_that_fits_means_what_the_decoder_says(decoder, datatype, form, words):
    wire_format, text = FORMS[form]
    text, decode = text.replace("TYPE", datatype), decoder(datatype, wire_format)
    pairs = [(1, 2), *((word, 7) for word in words), *((7, word) for word in words), (-3, 4)]
    bodies = [(text % pair).encode() for pair in pairs]
    fits = check_against_decoder(learn_request(bodies[0], decode), bodies, decode)
    assert fits[0] and fits[-1]


def test_a_body_cut_short_or_run_on_does_not_fit(decoder):
    x, described = np.ones((1, 2), "f4"), {"name": "x", "datatype": "FP32", "shape": [1, 2]}
    message = messages.InferRequest(inputs=[described], raw_input_contents=[x.tobytes()]).SerializeToString()
    for wire_format, body in ((OipDecoder, json.dumps(body_of({"x": x})).encode()), (GrpcDecoder, message)):
        decode = decoder("FP32", wire_format)
        template = learn_request(body, decode)
        for other in [*(body[:length] for length in range(len(body))), body + b"0"]:
            assert check_against_decoder(template, [body, other], decode) == [True, False]


@pytest.mark.parametrize(
    "fields",
    [
        '"id":"a"',
        '"parameters":{"priority":1}',
        '"parameters":{"priority":0}',
        '"parameters":{"timeout":5}',
        '"parameters":{"sequence_id":"a"}',
        '"outputs":[{"name":"y","parameters":{"classification":1}}]',
        '"inputs":[{"name":"x","datatype":"FP32","shape":[1],"data":[5]}]',
        '"ignored":[1]',
        '"ignored":[' + '"a",1,' * MAX_GAPS + "1]",
    ],
    ids=lambda fields: fields[:40],
)
def test_a_number_that_is_no_value_or_a_field_of_the_callers_own_is_not_learnt(decoder, fields):
    text = '{"inputs":[{"name":"x","datatype":"FP32","shape":[1],"data":[1]}],%s}'
    assert learn_request((text % '"ignored":"[1] \\" 2"').encode(), decoder("FP32"))
    assert learn_request((text % fields).encode(), decoder("FP32")) is None


def test_a_header_that_states_the_length_holds_for_every_body(decoder):
    text = b'{"inputs":[{"name":"x","datatype":"FP32","shape":[1],"data":[%s]}]}'
    body = text % b"0.12345"  # as long as a probe's number
    assert learn_request(body, decoder("FP32", headers={JSON_LENGTH: b"%d" % len(body)})) is None


@pytest.mark.parametrize(("datatype", "contents"), [("UINT8", {"uint_contents": [1, 2]}), ("BOOL", None)])
def test_bytes_that_may_not_take_every_value_are_not_learnt(decoder, datatype, contents):
    tensor = {"name": "x", "datatype": datatype, "shape": [2], "contents": contents}
    body = messages.InferRequest(inputs=[tensor], raw_input_contents=[] if contents else [b"\0\1"]).SerializeToString()
    decode = decoder(datatype, GrpcDecoder)
    assert decode(body).request.items[0]["x"].size == 2
    assert learn_request(body, decode) is None


def test_a_decoder_that_breaks_leaves_the_body_to_its_own_call():
    assert learn_request(b"[1]", lambda body: 1 / 0) is None


def request_for(reply):
    x = np.ones((2, 2), "f4")
    if reply == "grpc":
        tensor = {"name": "x", "datatype": "FP32", "shape": [2, 2]}
        return GrpcDecoder, messages.InferRequest(inputs=[tensor], raw_input_contents=[x.tobytes()]).SerializeToString()
    wire_format, document = {
        "json": (OipDecoder, body_of({"x": x})),
        "binary": (OipDecoder, body_of({"x": x}, parameters={"binary_data_output": True})),
        "mixed": (
            OipDecoder,
            body_of({"x": x}, outputs=[{"name": "y", "parameters": {"binary_data": True}}, {"name": "z"}]),
        ),
        "rows": (PredictDecoder, {"instances": x.tolist()}),
        "columns": (PredictDecoder, {"inputs": x.tolist()}),
    }[reply]
    return wire_format, json.dumps(document).encode()


@pytest.mark.parametrize("reply", ["json", "binary", "mixed", "rows", "columns", "grpc"])
@pytest.mark.parametrize("datatype", [*WIDE, *NARROW])
def test_replies_are_the_encoders_byte_for_byte(decoder, datatype, reply):
    wire_format, body = request_for(reply)
    template = learn_request(body, decoder(f"and_{datatype}", wire_format))
    is_binary, chance = reply in ("binary", "grpc"), np.random.default_rng(0)
    written = 0
    for _ in range(40):
        answers = {
            name: np.frombuffer(chance.bytes(12 * dtype.itemsize), dtype).reshape(3, 2, 2)
            for name, dtype in (("y", DTYPES["FP32"]), ("z", DTYPES[datatype]))
        }
        writer = template.reply_for(answers)
        for place, found in enumerate((writer and writer.write(answers)) or ()):
            expected = template.decoded.encode([{name: each[place] for name, each in answers.items()}])
            assert (found, writer.headers) == (expected.body, expected.headers)
            written += 1
    assert written or not (is_binary or (datatype in WIDE and reply != "mixed"))


@given(arrays.arrays("f4", arrays.array_shapes(max_dims=4, max_side=3)), st.sampled_from(["flat", "columns"]))
def test_floats_of_any_shape_are_written_alike_unless_json_has_no_number_for_one(decoder, values, form):
    wire_format, text = FORMS[form]
    template = learn_request((text.replace("TYPE", "FP32") % (1, 2)).encode(), decoder("FP32", wire_format))
    expected = [template.decoded.encode([{"y": values[place, ...]}]).body for place in range(len(values))]
    assert template.reply_for({"y": values}).write({"y": values}) == (expected if np.isfinite(values).all() else None)


@pytest.mark.parametrize("datatype", ["FP32", "UINT8"])
def test_a_reply_that_ranks_its_values_is_not_learnt(decoder, datatype):
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2]}
    outputs = [{"name": "y"}, {"name": "z", "parameters": {"classification": {"int64_param": 1}}}]
    body = messages.InferRequest(inputs=[tensor], outputs=outputs, raw_input_contents=[b"12345678"]).SerializeToString()
    template = learn_request(body, decoder(f"and_{datatype}", GrpcDecoder))
    assert template.reply_for({"y": np.ones((2, 1, 2), "f4"), "z": np.ones((2, 1, 2), DTYPES[datatype])}) is None
