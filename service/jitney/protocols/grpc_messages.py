"""The messages of the Open Inference Protocol's gRPC service, with Triton's additions."""

from jitney_runtime.config.triton_schema import ENUMS, MESSAGES
from jitney_runtime.core.messages import build_messages

_SERVICE = {
    "NamesModel": "name=1 string, version=2 string",
    "Verdict": "yes=1 bool",
    "ServerMetadata": "name=1 string, version=2 string, extensions=3 string[]",
    "ModelMetadata": """name=1 string, versions=2 string[], platform=3 string, inputs=4 TensorMetadata[],
        outputs=5 TensorMetadata[]""",
    "TensorMetadata": "name=1 string, datatype=2 string, shape=3 int64[]",
    "InferParameter": """?bool_param=1 bool, ?int64_param=2 int64, ?string_param=3 string, ?double_param=4 double,
        ?uint64_param=5 uint64""",
    "Contents": """bool_contents=1 bool[], int_contents=2 int32[], int64_contents=3 int64[], uint_contents=4 uint32[],
        uint64_contents=5 uint64[], fp32_contents=6 float[], fp64_contents=7 double[], bytes_contents=8 bytes[]""",
    "Tensor": """name=1 string, datatype=2 string, shape=3 int64[], parameters=4 string:InferParameter,
        contents=5 Contents""",
    "RequestedOutput": "name=1 string, parameters=2 string:InferParameter",
    "InferRequest": """model_name=1 string, model_version=2 string, id=3 string, parameters=4 string:InferParameter,
        inputs=5 Tensor[], outputs=6 RequestedOutput[], raw_input_contents=7 bytes[]""",
    "InferResponse": """model_name=1 string, model_version=2 string, id=3 string, outputs=5 Tensor[],
        raw_output_contents=6 bytes[]""",
    # The response is a message; as bytes it is the same on the wire, and needs no second encoding.
    "StreamResponse": "error_message=1 string, infer_response=2 bytes",
    "ConfigResponse": "config=1 ModelConfig",
    "Duration": "count=1 uint64, ns=2 uint64",
    "InferStatistics": """success=1 Duration, fail=2 Duration, queue=3 Duration, compute_input=4 Duration,
        compute_infer=5 Duration, compute_output=6 Duration, cache_hit=7 Duration, cache_miss=8 Duration""",
    "BatchStatistics": """batch_size=1 uint64, compute_input=2 Duration, compute_infer=3 Duration,
        compute_output=4 Duration""",
    "ModelStatistics": """name=1 string, version=2 string, last_inference=3 uint64, inference_count=4 uint64,
        execution_count=5 uint64, inference_stats=6 InferStatistics, batch_stats=7 BatchStatistics[]""",
    "StatisticsResponse": "model_stats=1 ModelStatistics[]",
    "IndexRequest": "repository_name=1 string, ready=2 bool",
    "IndexEntry": "name=1 string, version=2 string, state=3 string, reason=4 string",
    "IndexResponse": "models=1 IndexEntry[]",
    "LoadParameter": "bool_param=1 bool",
    "LoadRequest": "repository_name=1 string, model_name=2 string, parameters=3 string:LoadParameter",
}

messages = build_messages(MESSAGES | _SERVICE, ENUMS)
