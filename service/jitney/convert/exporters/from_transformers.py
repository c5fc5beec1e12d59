"""Transformers folders, through torch.onnx. Code that comes with a model is never run."""

import codecs
import contextlib
import inspect
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers

from . import library_answers
from .job import Job, run
from .library_answers import read_json
from .samples import Array, Input, Refusal, Trial

INT64, FP32 = np.dtype("int64"), np.dtype("float32")
_TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model", "spm.model")


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives plain tensors, in order."""

    def __init__(self, model: Any, input_names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names
        self.left_out: set[str] = set()

    def named_outputs(self, tensors: list[Any]) -> dict[str, Any]:
        outputs = self.model(**dict(zip(self.input_names, tensors, strict=True)))
        if "logits" in outputs and "pred_boxes" not in outputs:
            return {"logits": outputs["logits"]}
        return {name: each for name, each in outputs.items() if torch.is_tensor(each) and name not in self.left_out}

    def forward(self, tensors: list[Any]) -> tuple[Any, ...]:
        return tuple(self.named_outputs(tensors).values())


def export(job: Job) -> None:
    job = replace(job, source=_without_byte_order_marks(job))
    model, lacks_pooler = _load(job)
    tokenizer = processor = None
    if model.main_input_name == "input_ids":
        tokenizer = _tokenizer(job)
        inputs = _text_inputs(model, tokenizer)
    elif model.main_input_name == "pixel_values" and not model.config.is_encoder_decoder:
        processor = _processor(job)
        inputs = [_picture_input(job, model.config, processor)]
    else:
        raise Refusal(
            f"{type(model).__name__} is not a model of text or of pictures alone; "
            "save the part to serve with torch.export, and convert that"
        )
    flat = _Flat(model, [each.name for each in inputs]).eval()
    flat.left_out = {"pooler_output"} if lacks_pooler else set()

    def answer(arrays: list[Array]) -> list[Array]:
        return [each.numpy() for each in flat(list(map(torch.from_numpy, arrays)))]

    with torch.no_grad():
        cases = job.record(inputs, answer)
        library_answers.record(job.source, job.workspace, model, tokenizer, processor)
        # The exporter takes a size of 1 for a constant.
        example = list(map(torch.from_numpy, next(case for case in cases if len(case[0]) > 1)))
        program = torch.onnx.export(
            flat,
            (example,),
            input_names=flat.input_names,
            output_names=list(flat.named_outputs(example)),
            dynamic_shapes=([_variable_axes(each) for each in inputs],),
            verbose=False,
        )
    program.save(job.onnx_file)
    _unpickle_steps(job)


def _unpickle_steps(job: Job) -> None:
    """Older Dense steps have their weights only in torch's format, which the server cannot read."""
    for step in read_json(job.source / "modules.json"):
        folder = Path(step.get("path", ""))
        pickled, plain = job.source / folder / "pytorch_model.bin", folder / "model.safetensors"
        is_inside = folder.parts and not folder.is_absolute() and ".." not in folder.parts
        if is_inside and pickled.is_file() and not (job.source / plain).is_file():
            weights = torch.load(pickled, map_location="cpu", weights_only=True)
            (job.folder / folder).mkdir(parents=True, exist_ok=True)
            safetensors.torch.save_file({name: each.contiguous() for name, each in weights.items()}, job.folder / plain)


def _without_byte_order_marks(job: Job) -> Path:
    """Links to the source's files. Transformers refuses JSON that starts with a mark, and misreads a vocabulary."""
    folder = job.workspace / "source"
    folder.mkdir()
    for entry in job.source.iterdir():
        if entry.suffix in (".json", ".txt") and entry.is_file():
            (folder / entry.name).write_bytes(entry.read_bytes().removeprefix(codecs.BOM_UTF8))
        else:
            (folder / entry.name).symlink_to(entry)
    return folder


def _load(job: Job) -> tuple[Any, bool]:
    """The model, and whether its files lack the weights of its pooler, as an embedder's often do."""
    config = transformers.AutoConfig.from_pretrained(job.source, trust_remote_code=False)
    config.use_cache, config.return_dict = False, True
    is_pooled = any(step["type"].endswith(".Pooling") for step in read_json(job.source / "modules.json"))
    is_embedder = is_pooled or (job.source / "1_Pooling" / "config.json").is_file()
    name = "AutoModel" if is_embedder or not config.architectures else config.architectures[0]
    if is_embedder and config.model_type in ("t5", "mt5", "umt5"):
        name = "AutoModelForTextEncoding"
    if not hasattr(transformers, name):
        raise Refusal(f"Transformers {transformers.__version__} has no {name}, and a model's own code is never run")
    model, loading = getattr(transformers, name).from_pretrained(
        job.source, config=config, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    # Transformers fills in missing weights at random, and both sides of the comparison would have the same ones.
    has_head = model.base_model is not model
    if missing := sorted(key for key in loading["missing_keys"] if has_head or not key.startswith("pooler.")):
        raise Refusal(f"its files lack weights that {name} needs: {', '.join(missing[:5])}")
    return model, bool(loading["missing_keys"])


def _tokenizer(job: Job) -> Any:
    if not any((job.source / name).is_file() for name in _TOKENIZER_FILES):
        return None
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.source, trust_remote_code=False)
    if hasattr(tokenizer, "backend_tokenizer"):
        tokenizer.backend_tokenizer.save(str(job.folder / "tokenizer.json"))
    return tokenizer


def _text_inputs(model: Any, tokenizer: Any) -> list[Input]:
    accepted = inspect.signature(model.forward).parameters
    inputs = [
        Input("input_ids", INT64, (None, None), partial(_token_ids, model.config)),
        Input("attention_mask", INT64, (None, None), partial(_mask, model.config)),
    ]
    if tokenizer is not None and "token_type_ids" in tokenizer.model_input_names and "token_type_ids" in accepted:
        inputs.append(Input("token_type_ids", INT64, (None, None), partial(_token_types, model.config)))
    if model.config.is_encoder_decoder and "Classification" not in type(model).__name__:
        inputs.append(Input("decoder_input_ids", INT64, (None, None), partial(_decoder_ids, model.config)))
    return inputs


def _mask(config: Any, trial: Trial) -> Array:
    """Each row is padded by one token more than the row before."""
    length = min(trial.length, getattr(config, "max_position_embeddings", None) or trial.length)
    return np.asarray(np.arange(length) < length - np.arange(trial.rows)[:, None], INT64)


def _token_ids(config: Any, trial: Trial) -> Array:
    mask = _mask(config, trial)
    # The first few ids are usually special.
    ids = trial.random.integers(min(5, config.vocab_size - 1), config.vocab_size, mask.shape)
    if isinstance(end := getattr(config, "eos_token_id", None), int) and end < config.vocab_size:
        ids[np.arange(trial.rows), mask.sum(axis=1) - 1] = end
    return np.where(mask, ids, getattr(config, "pad_token_id", None) or 0)


def _token_types(config: Any, trial: Trial) -> Array:
    return trial.random.integers(0, max(getattr(config, "type_vocab_size", 1), 1), _mask(config, trial).shape)


def _decoder_ids(config: Any, trial: Trial) -> Array:
    return trial.random.integers(0, config.vocab_size, (trial.rows, trial.length // 3))


def _processor(job: Job) -> Any:
    """None if the model has none, or one that needs a package that is not here."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    with contextlib.suppress(OSError, ValueError, ImportError):
        return AutoImageProcessor.from_pretrained(job.source, trust_remote_code=False)
    return None


def _picture_input(job: Job, config: Any, processor: Any) -> Input:
    """Of the size that its processor makes, else that it was trained on."""
    stated = read_json(job.source / "processor_config.json").get("image_processor")
    stated = stated or read_json(job.source / "preprocessor_config.json")
    crop = stated.get("crop_size") if stated.get("do_center_crop", True) else None
    size = crop or stated.get("size") or getattr(config, "image_size", None)
    if processor and stated.get("do_resize", True):
        made = {tuple(processor(each)["pixel_values"][0].shape[-2:]) for each in library_answers.pictures()}
        size = made.pop() if len(made) == 1 else size
    if isinstance(size, dict) and "longest_edge" in size:
        size = None  # it keeps each picture's proportions
    elif isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    height, width = size if isinstance(size, list | tuple) else (size, size)
    return Input("pixel_values", FP32, (None, getattr(config, "num_channels", 3), height, width))


def _variable_axes(described: Input) -> dict[int, str]:
    names = {"pixel_values": ("batch", "channels", "height", "width"), "decoder_input_ids": ("batch", "decoder_length")}
    axes = names.get(described.name, ("batch", "length"))
    return {axis: axes[axis] for axis, size in enumerate(described.shape) if size is None}


if __name__ == "__main__":
    run(export)
