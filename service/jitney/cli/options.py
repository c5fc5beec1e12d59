"""Makes flags from `Settings`, so that each setting is described once."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar, get_args

import pydantic
import typer

from jitney.settings import Settings
from jitney_runtime.config.model_yaml import explain
from jitney_runtime.core.errors import JitneyError

Models = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[MODEL]...",
        help="A .onnx file, a model folder, a folder of those, hf://ORG/NAME or s3://BUCKET/PREFIX. "
        "None: the bundled examples.",
    ),
]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=Settings.model_fields["set"].description)
]

Command = TypeVar("Command", bound=Callable[..., None])


def with_flags(names: Iterable[str]) -> Callable[[Command], Command]:
    """Gives a command a flag for each of these settings. They reach it as keywords, None where they were left out."""

    def add_flags(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        flags = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_flag(name))
            for name in names
        ]
        command.__signature__ = signature.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ |= {each.name: each.annotation for each in flags}
        return command

    return add_flags


def _flag(name: str) -> Any:
    if name == "set":
        return Set
    field = Settings.model_fields[name]
    kinds = get_args(field.annotation) or (field.annotation,)
    kind = next((each for each in (bool, int, float) if each in kinds), str)
    value = field.get_default(call_default_factory=True)
    default = str(value).lower() if kind is bool else str(value)
    return Annotated[kind | None, typer.Option(help=field.description, show_default=value is not None and default)]


def read_settings(flags: Mapping[str, Any]) -> Settings:
    """A flag that was left out is None, and leaves the setting to the environment or the default."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except pydantic.ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise JitneyError(f"{explain(error)} (from --{name.replace('_', '-')} or JITNEY_{name.upper()})") from error
