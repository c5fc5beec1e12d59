"""Feeds mutated bodies to every decoder. Anything but an answer or a 4xx is a crash. `make fuzz` runs it.

So is a body that fits a template and that the decoder reads otherwise.
"""

import gc
import gzip
import json
import sys
import tempfile
import types
from pathlib import Path

import atheris
import numpy as np
import onnx

from jitney.protocols.bodies import compression, media
from jitney.protocols.open_inference.grpc_infer import GrpcDecoder
from jitney.protocols.open_inference.oip import OipDecoder
from jitney.protocols.open_inference.oip_request import JSON_LENGTH
from jitney.protocols.predicting.forms import FormsDecoder
from jitney.protocols.predicting.invocations import InvocationsDecoder
from jitney.protocols.templates import learn_request
from jitney.protocols.text_apis.embeddings import EmbeddingsDecoder
from jitney.protocols.text_apis.rerank import RerankDecoder
from jitney.protocols.wire import QUERY
from jitney.serving.failures import classify
from jitney.settings import Settings
from jitney_runtime.core.messages import messages
from tests.fuzz.models import save_models, table_bodies, text_route_bodies
from tests.support.engines import loaded
from tests.support.graphs import solo
from tests.support.servers import DTYPES, binary_body, body_of, raw_bytes
from tests.support.templates import check_against_decoder


def targets(folder):
    """Each is a function of a body, with a valid body to start from."""
    settings, task_bodies = Settings(max_picture_megapixels=1), save_models(folder)
    tables = table_bodies(folder)
    # Their replies are made of the caller's text, so those are written too.
    runners = {name: solo(onnx.load(folder / name / "model.onnx")) for name in ("tags", "asks", "rerank")}
    for engine in loaded(folder).engines:
        name = engine.description.name

        def reading(wire_format, seed, headers_for=lambda body: {}, engine=engine):
            decoder = wire_format(engine.description, settings)

            def decoding_like(body):
                headers = {QUERY: b"", **headers_for(body)}
                return lambda each: decoder.decode(each, headers)

            template = learn_request(seed, decoding_like(seed))

            def read(body):
                if template:
                    check_against_decoder(template, [body, seed, body], decoding_like(seed))
                decode = decoding_like(body)
                decoded = decode(body)
                request = decoded.request
                if not decoder.is_slow and (own := learn_request(body, decode)):
                    check_against_decoder(own, [body.replace(b"1", b"2"), seed, body], decode)
                for item in request.items:
                    (engine.task_batcher if request.for_task else engine.batcher).intake.accept(item)
                if request.for_task and (run := runners.get(engine.description.name)):
                    decoded.encode([run(item) for item in request.items])

            return read, seed

        if name in tables:
            for content_type, seed in tables[name]:
                for wire_format in (FormsDecoder, InvocationsDecoder):
                    yield answering(wire_format, engine.description, settings, content_type), seed
            continue
        if name in task_bodies:
            wire_format = {"embed": EmbeddingsDecoder, "rerank": RerankDecoder}.get(name, FormsDecoder)
            yield from (reading(wire_format, seed) for seed in task_bodies[name])
            yield from (reading(*pair) for pair in text_route_bodies().get(name, ()))
            continue
        x = np.full((2, 2), "a" if name == "BYTES" else 1, DTYPES[name])
        tensor, raw = {"name": "x", "shape": [2, 2], "datatype": name}, raw_bytes(x)
        flat = body_of({"x": x}, outputs=[{"name": "y"}])
        nested = {"inputs": [tensor | {"data": np.reshape(flat["inputs"][0]["data"], (2, 2)).tolist()}]}
        for document in (flat, nested):
            yield reading(OipDecoder, json.dumps(document).encode())
        yield reading(FormsDecoder, json.dumps({"instances": nested["inputs"][0]["data"]}).encode())
        binary, _ = binary_body({"inputs": [tensor | {"parameters": {"binary_data_size": len(raw)}}]}, raw)
        yield reading(OipDecoder, binary, lambda body: {JSON_LENGTH: b"%d" % (body.find(b"}]}") + 3)})
        yield reading(OipDecoder, raw, lambda body: {JSON_LENGTH: b"0"})
        for given in (
            {"inputs": [tensor], "raw_input_contents": [raw]},
            {"inputs": [tensor | {"contents": {"int_contents": [1] * 4}}]},
            {"inputs": [tensor | {"contents": {"uint_contents": [1] * 4}}]},
        ):
            for parameters in ({}, {"priority": {"int64_param": 1}}):
                yield reading(GrpcDecoder, messages.InferRequest(parameters=parameters, **given).SerializeToString())
    yield lambda text: media.sent({b"content-type": text}), b'text/csv; charset="utf-8"; header=absent'
    yield lambda text: media.accepted({b"accept": text}, (media.JSON, media.CSV)), b"text/*;q=0.5, */*;q=0"
    yield lambda body: compression.decompress(body, b"gzip", 2**16), gzip.compress(b"{}")


def answering(wire_format, description, settings, content_type):
    """The inputs stand in for the answers, so that callers' text reaches the writer of CSV."""
    decoder, outputs = wire_format(description, settings), description.signature.outputs

    def read(body):
        decoded = decoder.decode(body, {b"content-type": content_type, b"accept": b"text/csv"})
        decoded.encode([dict(zip(outputs, item.values(), strict=True)) for item in decoded.request.items])

    return read


def instrument():
    """atheris's import hook does not see an editable install."""
    ours = ("jitney.protocols", "jitney_runtime.core.binary_tensors", "jitney_runtime.core.tasks")
    for each in gc.get_objects():
        if type(each) is types.FunctionType and str(each.__module__).startswith(ours):
            atheris.instrument_func(each)


def main():
    instrument()
    folder = Path(tempfile.mkdtemp(prefix="jitney-fuzz-"))
    readers, seeds = zip(*targets(folder / "models"), strict=True)
    (folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (folder / "corpus" / str(number)).write_bytes(bytes([number]) + seed)

    def try_one(data):
        try:
            readers[data[0] % len(readers) if data else 0](data[1:])
        except Exception as error:
            if classify(error).status >= 500:
                raise

    atheris.Setup([*sys.argv, f"-artifact_prefix={folder}/", str(folder / "corpus")], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
