"""model.yaml. Every key is optional, and an unknown one is an error."""

import re
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import pydantic
import yaml
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import ErrorDetails

from jitney_runtime.core.errors import LoadError, quote, suggest
from jitney_runtime.core.tasks.heads import Activation


def parse_device(name: str) -> str:
    """The canonical spelling: auto, cpu, cpu:N or cuda:N."""
    match = re.fullmatch(r"auto|(cpu|cuda)(?::([0-9]{1,3}))?", name.strip().lower())
    if match is None:
        raise ValueError(f"{quote(name)} is not a device; use auto, cpu, cuda, cuda:N or cpu:N")
    return match[0] if match[0] in ("auto", "cpu") else f"{match[1]}:{int(match[2] or 0)}"


_any_case = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
DeviceName = Annotated[str, AfterValidator(parse_device)]
Count = Annotated[int, Field(gt=0, strict=True)]


class CombinationError(ValueError):
    """Each key is right in itself, but they do not go together."""


class _Section(pydantic.BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError(f"expected keys and values, such as `{next(iter(cls.model_fields))}: ...`")
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {quote(str(key))}; {suggest(str(key), cls.model_fields)}")
        # A key with nothing after it is a section whose lines are commented out.
        return {key: value for key, value in data.items() if value is not None}


class BatchingConfig(_Section):
    enabled: bool | None = None  # None: as the tracer and the audit decide
    max_rows: Count | None = None
    max_delay_ms: Annotated[float, Field(ge=0, le=60_000)] = 0


class PaddingConfig(_Section):
    values: Annotated[dict[str, bool | int | float | str], Field(min_length=1)]
    side: Annotated[Literal["left", "right"], _any_case] = "right"
    length: Annotated[Literal["longest"] | Count, _any_case] = "longest"
    max_length: Count | None = None
    truncate: bool = False
    axes: dict[str, Annotated[int, Field(ge=0)] | None] = {}  # length axes, where the graph leaves a doubt

    @pydantic.model_validator(mode="after")
    def _check_limits(self) -> "PaddingConfig":
        if self.length != "longest" and self.max_length is not None:
            raise CombinationError("a fixed length is already the limit; remove max_length")
        if self.truncate and self.length == "longest" and self.max_length is None:
            raise CombinationError("truncate needs a limit: set max_length, or a fixed length")
        return self


class SequenceConfig(_Section):
    state: Annotated[dict[str, str], Field(min_length=1)]  # input -> the output that holds its next value
    max_sequences: Count = 1024
    idle_seconds: Annotated[float, Field(gt=0)] = 60


class TextConfig(_Section):
    max_length: Count | None = None
    truncate: bool = False
    truncation_direction: Annotated[Literal["left", "right"], _any_case] | None = None
    prompts: dict[str, str] = {}
    prompt_name: str | None = None  # "": none, whatever the model's files say
    pooling: Annotated[Literal["mean", "first", "last", "max"], _any_case] | None = None
    normalize: bool | None = None
    dimensions: Count | None = None


def _one_for_each(count: int) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value] * count)


Side = Annotated[Count, Field(le=16_384)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class ImageConfig(_Section):
    size: Annotated[tuple[Side, Side], _one_for_each(2)] | None = None  # height, width
    fit: Annotated[Literal["stretch", "crop", "letterbox", "center"], _any_case] | None = None
    shortest_edge: Side | None = None
    filter: Annotated[Literal["bilinear", "bicubic"], _any_case] | None = None
    divide_by: Positive | None = None
    mean: Annotated[tuple[float, float, float], _one_for_each(3)] | None = None
    std: Annotated[tuple[Positive, Positive, Positive], _one_for_each(3)] | None = None
    fill: Annotated[float, Field(ge=0, le=255)] | None = None
    channels: Annotated[Literal["rgb", "bgr"], _any_case] | None = None
    layout: Annotated[Literal["nchw", "nhwc"], _any_case] | None = None


class DetectionConfig(_Section):
    score_threshold: Share | None = None
    iou_threshold: Share = 0.45
    max_detections: Annotated[Count, Field(le=10_000)] = 100
    across_classes: bool = False
    box_format: Annotated[Literal["corners", "center"], _any_case] | None = None
    box_units: Annotated[Literal["pixels", "fractions"], _any_case] | None = None
    background: Annotated[Literal["first", "last", "none"], _any_case] | None = None


class StepConfig(_Section):
    model: str
    name: str | None = None
    version: Count | None = None
    # Each maps a tensor of the step's model to one of the pipeline.
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}


class LatestVersions(_Section):
    latest: Count


class CanaryConfig(_Section):
    version: Count
    share: Share


class ShadowConfig(_Section):
    version: Count
    tolerance: Positive | None = None


def _policy(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler([value] if isinstance(value, int) else value)
    except pydantic.ValidationError as error:
        raise ValueError("expected latest, all, a list of version numbers, or {latest: COUNT}") from error


VersionPolicy = Annotated[
    Annotated[Literal["latest", "all"], _any_case] | Annotated[list[Count], Field(min_length=1)] | LatestVersions,
    WrapValidator(_policy),
]
ROLL_OUT_KEYS = {"versions", "canary", "shadow"}
PIPELINE_KEYS = {"pipeline", "outputs"}
TaskName = Literal[
    "embed",
    "rerank",
    "classify-text",
    "entities",
    "answer",
    "classify-image",
    "embed-image",
    "detect",
    "pictures",
    "none",
]


class ModelConfig(_Section):
    task: Annotated[TaskName, _any_case] | None = None  # None: as the model and its files suggest
    task_output: str | None = None
    activation: Annotated[Activation, _any_case] | None = None
    text: TextConfig | None = None
    image: ImageConfig | None = None
    detection: DetectionConfig | None = None
    sparse: Annotated[list[str], _one_for_each(1)] = []
    device: Annotated[list[DeviceName], _one_for_each(1), Field(min_length=1, max_length=64)] = ["auto"]
    placement: dict[str, DeviceName] = {}
    pipeline: list[StepConfig] = []
    outputs: Annotated[list[str], _one_for_each(1)] = []
    precision: Annotated[Literal["fp32", "fp16", "int8"], _any_case] = "fp32"
    precision_tolerance: Positive | None = None
    tf32: bool = False
    threads: Count | None = None
    runner: Annotated[Literal["auto", "plain", "bucketed"], _any_case] = "auto"
    cuda_graphs: bool | None = None  # None: jitney's default
    isolate: bool = False
    instances: Annotated[Count, Field(le=64)] = 1  # processes that run its Python
    batching: BatchingConfig = BatchingConfig()
    padding: PaddingConfig | None = None
    sequence: SequenceConfig | None = None
    versions: VersionPolicy = "latest"
    canary: CanaryConfig | None = None
    shadow: ShadowConfig | None = None

    @property
    def candidate(self) -> str | None:
        """The version on trial."""
        trial = self.canary or self.shadow
        return str(trial.version) if trial else None

    @pydantic.model_validator(mode="after")
    def _check_combinations(self) -> "ModelConfig":
        if self.canary and self.shadow:
            raise CombinationError("a model has a canary or a shadow, not both")
        if self.precision_tolerance and self.precision == "fp32":
            raise CombinationError("precision_tolerance needs a precision of fp16 or int8")
        return self


class _NoDuplicatesLoader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win, silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(problem=f"{quote(str(key.value))} is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | IO[bytes]) -> Any:
    try:
        return yaml.load(text, _NoDuplicatesLoader)
    except Exception as error:  # PyYAML lets through whatever making a value raises, as for the date 2026-02-30
        raise ValueError(" ".join(str(error).split())) from error


def read_config(path: Path | None) -> ModelConfig:
    if path is None:
        return ModelConfig()
    try:
        with path.open("rb") as file:
            data = parse_yaml(file)
        return ModelConfig.model_validate({} if data is None else data)
    except pydantic.ValidationError as error:
        raise LoadError(f"{path}: {explain(error)}") from error
    except (OSError, ValueError) as error:
        raise LoadError(f"{path}: {error}") from error


def explain(error: pydantic.ValidationError) -> str:
    return "; ".join(map(explain_problem, error.errors()))


def explain_problem(problem: ErrorDetails) -> str:
    where = ".".join(str(part) for part in problem["loc"][:2])
    message = problem["msg"].removeprefix("Value error, ")
    got = "" if problem["type"] in ("value_error", "missing") else f", got {quote(str(problem['input']))}"
    return f"{where}: {message}{got}" if where else message
