"""What a library's files say of pictures, before model.yaml is laid over it."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import BeforeValidator, ConfigDict, Field

from jitney_runtime.config.model_yaml import Positive
from jitney_runtime.core.tasks.resizing import Resizing
from jitney_runtime.tasks.fields import RefusedError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DESCRIBE_IT = "describe the pictures under `image` in model.yaml"


def _for_each_channel(value: Any) -> Any:
    values = list(value) if isinstance(value, list | tuple) else [value]
    return values * 3 if len(values) == 1 else values


Means = Annotated[tuple[float, float, float], BeforeValidator(_for_each_channel)]
Deviations = Annotated[tuple[Positive, Positive, Positive], BeforeValidator(_for_each_channel)]
Pixels = Annotated[int, Field(gt=0, le=16_384)]
CropShare = Annotated[float, Field(ge=0.25, le=4)]


@dataclass(frozen=True)
class Recipe:
    file: str
    levels: dict[str, Any]  # divide_by, mean, std and channels, as in model.yaml
    filter: str
    resizing: Resizing | None  # None: it is stretched to the model's own size, or model.yaml says how
    sized_by: tuple[str, Any]  # the field that decides the size, and its value
    is_size_stated: bool = True  # else it is only the library's default


class Fields(pydantic.BaseModel):
    """The fields of one file that are applied."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


F = TypeVar("F", bound=Fields)


def read_fields(kind: type[F], file: str, stated: dict[str, Any]) -> F:
    try:
        return kind.model_validate({name: value for name, value in stated.items() if value is not None})
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        why = f"which cannot be used ({problem['msg'].lower()}); correct it, or {DESCRIBE_IT}"
        raise RefusedError(file, name, stated.get(name), why) from error
