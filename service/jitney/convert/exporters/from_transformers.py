"""Transformers folders, through torch.onnx. Code that comes with a model is never run."""

import inspect
import json
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from .job import Job, run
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
    model, lacks_pooler = _load(job)
    if model.main_input_name == "input_ids":
        inputs = _text_inputs(job, model)
    elif model.main_input_name == "pixel_values" and not model.config.is_encoder_decoder:
        inputs = [_picture_input(job, model.config)]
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


def _load(job: Job) -> tuple[Any, bool]:
    """The model, and whether its files lack the weights of its pooler, as an embedder's often do."""
    config = transformers.AutoConfig.from_pretrained(job.source, trust_remote_code=False)
    config.use_cache, config.return_dict = False, True
    is_embedder = (job.source / "1_Pooling" / "config.json").is_file()
    name = "AutoModel" if is_embedder or not config.architectures else config.architectures[0]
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


def _text_inputs(job: Job, model: Any) -> list[Input]:
    tokenizer = None
    if any((job.source / name).is_file() for name in _TOKENIZER_FILES):
        tokenizer = transformers.AutoTokenizer.from_pretrained(job.source, trust_remote_code=False)
        if hasattr(tokenizer, "backend_tokenizer"):
            tokenizer.backend_tokenizer.save(str(job.folder / "tokenizer.json"))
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


def _picture_input(job: Job, config: Any) -> Input:
    """Of the size that its processor makes, else that it was trained on."""
    file = job.source / "preprocessor_config.json"
    processor = json.loads(file.read_bytes()) if file.is_file() else {}
    crop = processor.get("crop_size") if processor.get("do_center_crop", True) else None
    size = crop or processor.get("size") or getattr(config, "image_size", None)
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
