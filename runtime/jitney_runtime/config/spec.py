"""Resolves a model's settings once: the flags, then config.pbtxt, then model.yaml, then --set, each over the last."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import ConfigDict

from jitney_runtime.config import triton_settings
from jitney_runtime.config.model_yaml import ROLL_OUT_KEYS, ModelConfig, read_config
from jitney_runtime.config.options import Options
from jitney_runtime.config.overrides import overridden_keys, with_overrides
from jitney_runtime.config.triton_file import TritonConfig, read_triton_config
from jitney_runtime.core.code import Handler
from jitney_runtime.core.cores import recent_usable_cores
from jitney_runtime.core.errors import LoadError
from jitney_runtime.core.limits import QueueLimits
from jitney_runtime.sources.source import YAML_FILES, Source


class Spec(ModelConfig):
    """Every key of model.yaml, as it holds for one version, and the settings that have no key there."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    source: Source
    options: Options
    origins: Mapping[str, str]  # where each key that is set came from, by its dotted name
    notes: tuple[str, ...]  # of settings that have no effect
    thread_share: int  # for all of its instances, unless `threads` is set
    queue: QueueLimits
    preferred_rows: tuple[int, ...]
    session: Mapping[str, object]  # attributes of onnxruntime's SessionOptions
    declared: TritonConfig | None  # config.pbtxt, for the tensors, labels and warm-up requests that it declares
    handler: Handler | None = None  # once it has loaded

    def origin(self, key: str) -> str:
        return self.origins.get(key) or self.origins.get(key.partition(".")[0], "the default")

    def is_set(self, key: str) -> bool:
        return key in self.origins


class Stated(NamedTuple):
    """What a model's files and --set say. It takes no device or flag, so it is enough to choose among versions."""

    config: ModelConfig
    triton: TritonConfig | None = None
    origins: Mapping[str, str] = {}


def read_settings(source: Source) -> Stated:
    own_file, triton_file = source.side_file(*YAML_FILES), source.side_file("config.pbtxt")
    own = read_config(own_file)
    if own_file and own_file.parent != source.folder and (keys := own.model_fields_set & ROLL_OUT_KEYS):
        raise LoadError(f"{own_file}: `{min(keys)}` belongs in the model.yaml beside the versions' folders")
    triton = read_triton_config(triton_file) if triton_file else None
    translated = triton_settings.as_model_yaml(triton) if triton else ModelConfig()
    given = {key: getattr(own, key) for key in own.model_fields_set}
    if "batching" in given:
        given["batching"] = translated.batching.model_copy(update=own.batching.model_dump(exclude_unset=True))
    config = with_overrides(translated.model_copy(update=given), source.overrides)
    if config.shadow and config.sequence:
        raise LoadError("a model that keeps state cannot have a shadow, which skips requests; use a canary")
    origins = dict.fromkeys(_keys(translated), "config.pbtxt") | dict.fromkeys(_keys(own), "model.yaml")
    origins |= dict.fromkeys(overridden_keys(source.overrides), "--set")
    return Stated(config, triton, {key: origins.get(key, "--set") for key in _keys(config)})


def resolve(source: Source, options: Options, count_gpus: Callable[[], int], models: int = 1) -> Spec:
    """`count_gpus` gives those that `options.device` may use. The threads are shared among so many `models`."""
    config, triton, origins = read_settings(source)
    share = max(1, (options.threads or recent_usable_cores()) // max(1, models))
    queue = QueueLimits(
        options.max_queue_requests, options.max_queue_rows, options.max_queue_bytes, options.max_queue_seconds
    )
    devices, notes = config.device, list[str]()
    preferred_rows: tuple[int, ...] = ()
    session: dict[str, object] = {}
    if triton:
        notes = triton_settings.without_effect(triton, source.name)
        queue = triton_settings.queue_limits(triton, queue)
        preferred_rows = tuple(sorted(size for size in triton.dynamic_batching.preferred_batch_size if size > 0))
        session = triton_settings.session_options(triton, share)
        if "device" not in origins and not config.placement and not config.pipeline:
            devices = triton_settings.instance_devices(triton, options.device, count_gpus, notes)
    keys: dict[str, Any] = {key: getattr(config, key) for key in ModelConfig.model_fields}
    keys["device"] = [options.device if name == "auto" else name for name in devices]
    # Each part has been validated already.
    return Spec.model_construct(
        **keys,
        source=source,
        options=options,
        origins=origins,
        notes=tuple(notes),
        thread_share=share,
        queue=queue,
        preferred_rows=preferred_rows,
        session=session,
        declared=triton,
    )


def _keys(config: ModelConfig) -> list[str]:
    """Those that are set: each section, and each key in it."""
    keys = list(config.model_fields_set)
    for section in config.model_fields_set:
        keys += [f"{section}.{key}" for key in getattr(getattr(config, section), "model_fields_set", ())]
    return keys
