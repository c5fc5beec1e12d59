"""Makes flags from `Settings`, so that each setting is described once."""

from collections.abc import Mapping
from typing import Annotated, Any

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


def flag(setting: str) -> Any:
    field = Settings.model_fields[setting]
    default = (
        False
        if field.default is None
        else str(field.default).lower()
        if isinstance(field.default, bool)
        else str(field.default)
    )
    return typer.Option(help=field.description, show_default=default)


def read_settings(flags: Mapping[str, Any]) -> Settings:
    """A flag that was left out is None, and leaves the setting to the environment or the default."""
    try:
        return Settings(
            **{name: value for name, value in flags.items() if name in Settings.model_fields and value is not None}
        )
    except pydantic.ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise JitneyError(f"{explain(error)} (from --{name.replace('_', '-')} or JITNEY_{name.upper()})") from error
