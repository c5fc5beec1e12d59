"""Brings along what describes a model: its tokenizer, labels and preprocessing."""

import shutil
from collections.abc import Callable
from pathlib import Path

import yaml

from jitney.convert import paddle_settings
from jitney.convert.exporters.job import write_labels
from jitney_runtime.sources.foreign import Foreign, Format, sibling
from jitney_runtime.sources.source import SETTINGS_FILES, SIDE_FILES, module_files

# Never settings: other tools have a model.yaml too, and a device or a precision would spoil the comparison.
_OF_TRANSFORMERS = tuple(name for name in SIDE_FILES if name not in SETTINGS_FILES)
_OF_ANY_MODEL = (
    "labels.txt",
    "tokenizer.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
    "processor_config.json",
)


def add_side_files(model: Foreign, folder: Path, say: Callable[[str], None]) -> None:
    if model.format in (Format.PADDLE_2, Format.PADDLE_3) and (settings := sibling(model.path, ".yml")):
        _translate_paddle_settings(settings, folder, say)
    if not model.owns_folder:
        return
    is_transformers = model.format is Format.TRANSFORMERS
    by_lower_case = {entry.name.lower(): entry for entry in model.folder.iterdir()}
    of_steps = module_files("modules.json", model.folder / "modules.json")
    for name in (*_OF_TRANSFORMERS, *of_steps) if is_transformers else _OF_ANY_MODEL:
        # Transformers may rebuild a tokenizer as it loads it, and the exporter has saved the one that it would use.
        is_rebuilt = is_transformers and name == "tokenizer.json" and (folder / name).exists()
        if (file := by_lower_case.get(name, model.folder / name)).is_file() and not is_rebuilt:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name)
    # Many tools have a config.json. Only timm's says how an exported model takes pictures.
    if (file := model.folder / "config.json").is_file() and b'"pretrained_cfg"' in file.read_bytes():
        shutil.copyfile(file, folder / file.name)


def _translate_paddle_settings(file: Path, folder: Path, say: Callable[[str], None]) -> None:
    settings = paddle_settings.read_settings(file)
    write_labels(folder, paddle_settings.labels(settings))
    try:
        config: dict[str, object] = {"image": paddle_settings.picture_settings(settings)}
    except ValueError as error:
        # Otherwise the server would guess how to prepare pictures, though the file says something else.
        say(f"The model will take tensors only. The preprocessing in {file} is left out: {error}.")
        config = {"task": "none"}
    (folder / "model.yaml").write_text(yaml.safe_dump(config, default_flow_style=None, sort_keys=False))
