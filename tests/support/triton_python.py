"""A repository for Triton's Python backend, which jitney and real Triton are both given."""

import textwrap

import numpy as np
import onnx

from tests.support.graphs import graph, noise

WEIGHTS = noise(4, 3)
HEADER = """\
import json
import os
import time

import numpy as np
import triton_python_backend_utils as pb_utils


def get(request, name):
    return pb_utils.get_input_tensor_by_name(request, name).as_numpy()


def reply(**arrays):
    return pb_utils.InferenceResponse([pb_utils.Tensor(name, array) for name, array in arrays.items()])


def told(value):
    return reply(told=np.array([json.dumps(value, sort_keys=True)], dtype=object))


class TritonPythonModel:
"""
X = 'input { name: "x" data_type: TYPE_FP32 dims: -1 }'
Y = 'output { name: "y" data_type: TYPE_FP32 dims: -1 }'
TOLD = 'output { name: "told" data_type: TYPE_STRING dims: 1 }'
DOUBLES = """
    def execute(self, requests):
        return [reply(y=2 * get(request, "x")) for request in requests]
"""


def write_model(folder, config, methods, file_name="model.py", version=1):
    (folder / str(version)).mkdir(parents=True)
    if config is not None:
        (folder / "config.pbtxt").write_text(f'backend: "python"\n{config}')
    (folder / str(version) / file_name).write_text(HEADER + textwrap.indent(textwrap.dedent(methods), "    "))
    return folder


def write_repository(root, has_onnx=True):
    """The Triton that PyPI has lacks the ONNX backend, so there Python stands in for it."""
    for write in (
        _write_introspection,
        _write_outcomes,
        _write_batching,
        _write_completed,
        _write_ensemble,
        _write_caller,
    ):
        write(root)
    tensors = """
        max_batch_size: 8
        input { name: "features" data_type: TYPE_FP32 dims: 4 }
        output { name: "scores" data_type: TYPE_FP32 dims: 3 }
    """
    if has_onnx:
        (root / "network" / "1").mkdir(parents=True)
        (root / "network" / "config.pbtxt").write_text(f'backend: "onnxruntime" {tensors}')
        text = "(float[N, 4] features) => (float[N, 3] scores) { scores = MatMul(features, w) }"
        onnx.save(graph(text, w=WEIGHTS), root / "network" / "1" / "model.onnx")
    else:
        methods = """
        def execute(self, requests):
            weights = np.load(os.path.join(pb_utils.get_model_dir(), "weights.npy"))
            return [reply(scores=get(request, "features") @ weights) for request in requests]
        """
        np.save(write_model(root / "network", tensors, methods) / "1" / "weights.npy", WEIGHTS)
    return root


def _write_introspection(root):
    config = f"""
        default_model_filename: "main.py"
        input {{ name: "x" data_type: TYPE_FP32 dims: [2, -1] reshape {{ shape: [2, 1, -1] }} }}
        input {{ name: "text" data_type: TYPE_STRING dims: -1 optional: true }}
        {TOLD} {Y}
        parameters {{ key: "intra_op_thread_count" value {{ string_value: "any text" }} }}
        instance_group {{ kind: KIND_CPU }}
    """
    methods = """
    def initialize(self, args):
        import beside
        import outside
        from . import relative

        self.args = args | {"model_config": json.loads(args["model_config"])}
        self.args["model_repository"] = sorted(set(os.listdir(args["model_repository"])) - {"__pycache__"})
        self.args["helpers"] = [beside.NAME, relative.NAME, outside.NAME]
        self.args["dir"] = os.path.relpath(pb_utils.get_model_dir(), args["model_repository"])
        pb_utils.Logger.log_warn("a warning\\nof two lines")
        pb_utils.Logger.log("a remark", pb_utils.Logger.INFO)
        pb_utils.Logger.log_verbose("a whisper")

    def execute(self, requests):
        (request,) = requests
        about = json.loads(request.parameters()).get("about", "request")
        return [told(getattr(self, "about_" + about)(request))]

    def about_args(self, request):
        return self.args

    def about_request(self, request):
        return {
            "id": request.request_id(),
            "parameters": json.loads(request.parameters()),
            "outputs": sorted(request.requested_output_names()),
            "others": [request.correlation_id(), request.flags(), request.timeout(), request.is_cancelled()],
            "inputs": {
                each.name(): [each.shape(), each.is_cpu(), str(each.as_numpy().dtype), repr(each.as_numpy().tolist())]
                for each in request.inputs()
            },
            "is_writable": get(request, "x").flags.writeable,
            "absent": pb_utils.get_input_tensor_by_name(request, "absent"),
        }

    def about_helpers(self, request):
        config, x = self.args["model_config"], pb_utils.get_input_tensor_by_name(request, "x")
        packed = pb_utils.serialize_byte_tensor(np.array(["é", b"\\0", 3], dtype=object))
        return {
            "input": pb_utils.get_input_config_by_name(config, "x"),
            "output": pb_utils.get_output_config_by_name(config, "x"),
            "by_name": [pb_utils.triton_string_to_numpy(name).__name__ for name in pb_utils.TRITON_STRING_TO_NUMPY],
            "by_number": [kind and np.dtype(kind).name for kind in map(pb_utils.triton_to_numpy_type, range(15))],
            "numbers": list(map(pb_utils.numpy_to_triton_type, [np.bool_, np.int64, np.object_, np.bytes_])),
            "packed": [packed.hex(), repr(pb_utils.deserialize_bytes_tensor(packed).tolist())],
            "is_decoupled": pb_utils.using_decoupled_model_transaction_policy(config),
            "code": int(pb_utils.TritonError("words").code()),
            "dlpack": pb_utils.Tensor.from_dlpack("copy", x.to_dlpack()).as_numpy().tolist(),
        }
    """
    folder = write_model(root / "mirror", config, methods, "main.py")
    for path in ("1/beside.py", "1/relative.py", "outside.py"):
        (folder / path).write_text(f"NAME = {path!r}")


def _write_outcomes(root):
    config = f"""
        max_batch_size: 4 {X} {Y}
        output {{ name: "text" data_type: TYPE_STRING dims: -1 }}
        output {{ name: "scalar" data_type: TYPE_FP32 dims: 1 reshape {{ shape: [] }} }}
    """
    methods = """
    def execute(self, requests):
        (request,) = requests
        case, x = json.loads(request.parameters())["case"], get(request, "x")
        if case.isupper():
            error = pb_utils.TritonError("my own words", getattr(pb_utils.TritonError, case))
            return [pb_utils.InferenceResponse(output_tensors=[pb_utils.Tensor("y", x)], error=error)]
        if case.startswith("raises"):
            raise (ValueError if case == "raises" else pb_utils.TritonModelException)("my own words")
        return {
            "one output": lambda: [reply(y=x)],
            "no output": lambda: [reply()],
            "undeclared output": lambda: [reply(y=x, other=x)],
            "other type": lambda: [reply(y=x.astype(np.int64))],
            "other shape": lambda: [reply(y=np.arange(3, dtype=np.float32))],
            "no rows": lambda: [reply(y=x[:0], text=np.empty((1, 0), object))],
            "no axes": lambda: [reply(y=np.array(5, np.float32), text=np.array("a", object))],
            "transposed": lambda: [reply(y=np.arange(6, dtype=np.float32).reshape(2, 3).T)],
            "reshaped": lambda: [reply(scalar=x.sum(axis=1))],
            "objects": lambda: [reply(text=np.array([["é", b"b", 1.5, None, ""]], dtype=object))],
            "fixed bytes": lambda: [reply(text=np.array([[b"a", b"bcd"]]))],
            "not text": lambda: [reply(text=np.array([[b"\\xff\\0\\xfe", b"a"]], dtype=object))],
            "unicode array": lambda: [reply(text=np.array([["a"]]))],
            "two responses": lambda: [reply(y=x), reply(y=x)],
            "no list": lambda: reply(y=x),
        }[case]()
    """
    write_model(root / "outcomes", config, methods)


def _write_batching(root):
    methods = """
    def initialize(self, args):
        self.name = args["model_instance_name"]

    def execute(self, requests):
        time.sleep(0.05)
        batch = [list(get(request, "x").shape) for request in requests]
        for request in requests:
            x = get(request, "x")
            x += 1
            if (x < 0).any():
                raise ValueError(f"{x.min()} is negative")
        return [told({"batch": batch, "x": get(each, "x").tolist(), "instance": self.name}) for each in requests]
    """
    waits = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 400000 }"
    ragged = 'input { name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }'
    write_model(root / "batched", f"{waits} {X} {TOLD}", methods)
    write_model(root / "ragged", f"{waits} {ragged} {TOLD}", methods)
    write_model(root / "alone", f"max_batch_size: 4 {X} {TOLD} instance_group {{ count: 2 kind: KIND_CPU }}", methods)


def _write_completed(root):
    methods = """
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [-1]})
        config.add_output({"name": "y", "data_type": "TYPE_FP32", "dims": [-1]})
        config.set_max_batch_size(config.as_dict()["max_batch_size"] + 4)
        config.set_dynamic_batching()
        return config

    def initialize(self, args):
        config = json.loads(args["model_config"])
        assert pb_utils.get_input_config_by_name(config, "x")["optional"] is False
        self.factor = config["max_batch_size"]

    def execute(self, requests):
        return [reply(y=self.factor * get(request, "x")) for request in requests]
    """
    write_model(root / "completed", None, methods)


def _write_ensemble(root):
    """Like that of Triton's tutorial: bytes in, a step that gives more rows than it takes, and text out."""
    config = """
        max_batch_size: 8 dynamic_batching {}
        input { name: "file" data_type: TYPE_STRING dims: 1 }
        output { name: "crops" data_type: TYPE_FP32 dims: 4 }
    """
    methods = """
    def initialize(self, args):
        crops = pb_utils.get_output_config_by_name(json.loads(args["model_config"]), "crops")
        self.dtype = pb_utils.triton_string_to_numpy(crops["data_type"])

    def execute(self, requests):
        return [self.crops(get(request, "file")[0, 0]) for request in requests]

    def crops(self, file):
        if len(file) % 4:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("cut short", pb_utils.TritonError.INVALID_ARG))
        return reply(crops=(np.frombuffer(file, np.uint8).reshape(-1, 4) / 255).astype(self.dtype))
    """
    write_model(root / "preprocess", config, methods)
    config = """
        max_batch_size: 8
        input { name: "scores" data_type: TYPE_FP32 dims: 3 }
        output { name: "words" data_type: TYPE_STRING dims: -1 }
    """
    methods = """
    def execute(self, requests):
        (request,) = requests
        prefix = request.request_id() + json.loads(request.parameters()).get("prefix", "")
        words = [prefix + "abc"[best] for best in get(request, "scores").argmax(1)]
        return [reply(words=np.array(words, dtype=object))]
    """
    write_model(root / "postprocess", config, methods)
    (root / "ensemble" / "1").mkdir(parents=True)
    (root / "ensemble" / "config.pbtxt").write_text("""
        platform: "ensemble"
        max_batch_size: 8
        input { name: "picture" data_type: TYPE_STRING dims: 1 }
        output { name: "words" data_type: TYPE_STRING dims: -1 }
        output { name: "scores" data_type: TYPE_FP32 dims: 3 }
        ensemble_scheduling { step [
          { model_name: "preprocess" model_version: -1
            input_map { key: "file" value: "picture" } output_map { key: "crops" value: "crops" } },
          { model_name: "network" model_version: -1
            input_map { key: "features" value: "crops" } output_map { key: "scores" value: "scores" } },
          { model_name: "postprocess" model_version: -1
            input_map { key: "scores" value: "scores" } output_map { key: "words" value: "words" } }
        ] }
    """)


def _write_caller(root):
    methods = """
    def execute(self, requests):
        (request,) = requests
        asked = json.loads(request.parameters())
        x = get(request, "x")[None]
        if asked.get("input") == "picture":
            x = np.array([[b"\\xff\\0\\0\\1"]], dtype=object)
        spelled = str.encode if asked.get("as_bytes") else str
        response = pb_utils.InferenceRequest(
            model_name=spelled(asked["model"]),
            model_version=asked.get("version", -1),
            request_id=spelled("inner-"),
            inputs=[pb_utils.Tensor(spelled(asked.get("input", "x")), x)],
            requested_output_names=spelled(asked.get("outputs", "")).split(),
            parameters={"case": asked.get("case", ""), "prefix": "p-"},
        ).exec()
        if response.has_error():
            return [pb_utils.InferenceResponse(error=response.error())]
        outputs = {each.name(): each.as_numpy() for each in response.output_tensors()}
        return [told({name: repr(each.tolist()) for name, each in outputs.items()})]
    """
    write_model(root / "caller", f"{X} {TOLD}", methods)
