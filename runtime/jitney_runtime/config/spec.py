"""A model's settings: its config.pbtxt, with its model.yaml laid over that, and --set over both."""

from typing import NamedTuple

from jitney_runtime.config.model_yaml import ROLL_OUT_KEYS, ModelConfig, read_config
from jitney_runtime.config.overrides import with_overrides
from jitney_runtime.config.triton_file import TritonConfig, read_triton_config
from jitney_runtime.config.triton_settings import with_triton_settings
from jitney_runtime.core.errors import LoadError
from jitney_runtime.sources.source import YAML_FILES, Source


class ModelSettings(NamedTuple):
    config: ModelConfig = ModelConfig()
    triton: TritonConfig | None = None


def read_settings(source: Source) -> ModelSettings:
    own_file, triton_file = source.side_file(*YAML_FILES), source.side_file("config.pbtxt")
    config = read_config(own_file)
    if own_file and own_file.parent != source.folder and (keys := config.model_fields_set & ROLL_OUT_KEYS):
        raise LoadError(f"{own_file}: `{min(keys)}` belongs in the model.yaml beside the versions' folders")
    triton = read_triton_config(triton_file) if triton_file else None
    config = with_triton_settings(config, triton) if triton else config
    config = with_overrides(config, source.overrides)
    if config.shadow and config.sequence:
        raise LoadError("a model that keeps state cannot have a shadow, which skips requests; use a canary")
    return ModelSettings(config, triton)
