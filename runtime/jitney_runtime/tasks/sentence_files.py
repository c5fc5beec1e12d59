"""Reads the files of Sentence Transformers: the steps of a model, its prompts and its settings."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from jitney_runtime.core.errors import LoadError
from jitney_runtime.sources.source import SENTENCE_FILES
from jitney_runtime.tasks.context import Context
from jitney_runtime.tasks.fields import RefusedError, Stated, UnreadableError

# Of each file, the fields that are applied or refused, and after them those that change no answer.
_OF_MODEL = (
    *("model_type", "prompts", "default_prompt_name", "truncate_dim", "activation_fn"),
    *("__version__", "similarity_fn_name", "requirements", "keep_in_fp32_modules"),
)
_OF_MODULE = ("type", "path", "idx", "name", "kwargs")
_OF_TRANSFORMER = (
    *("max_seq_length", "do_lower_case", "processing_kwargs", "processor_kwargs", "tokenizer_args"),
    *("modality_config", "module_output_name", "transformer_task", "tokenizer_name_or_path"),
    # These shaped the graph, or matter only to encode_query and encode_document.
    *("model_args", "model_kwargs", "config_args", "config_kwargs", "unpad_inputs", "backend"),
    *("query_length", "document_length", "query_expansion"),
)
_ENCODERS = ("Transformer", "CLIPModel")


@dataclass(frozen=True)
class Step:
    type: str
    folder: PurePosixPath

    @property
    def kind(self) -> str:
        """A model's own code may use the library's names for something else."""
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else self.type


@dataclass(frozen=True)
class SentenceFiles:
    model: Stated  # config_sentence_transformers.json
    transformer: Stated  # sentence_bert_config.json, or one of its older names
    folder: PurePosixPath  # the transformer's
    steps: list[Step] | None  # those after the transformer; None without a modules.json

    @property
    def exist(self) -> bool:
        return self.steps is not None or bool(self.model.fields or self.transformer.fields)

    def has(self, kind: str) -> bool:
        return any(step.kind == kind for step in self.steps or ())


def read_stated(context: Context, name: str | PurePosixPath) -> Stated:
    """Empty if the file is absent."""
    try:
        return Stated(str(name), context.settings(str(name)))
    except LoadError as error:
        raise UnreadableError(str(error)) from error


def read_sentence_files(context: Context) -> SentenceFiles:
    steps, folder = _read_steps(context), PurePosixPath()
    if steps and steps[0].kind in _ENCODERS:
        folder = steps.pop(0).folder
    model = read_stated(context, "config_sentence_transformers.json")
    possible = (read_stated(context, home / name) for home in (folder, PurePosixPath()) for name in SENTENCE_FILES)
    transformer = next((each for each in possible if each.fields), Stated(SENTENCE_FILES[0], {}))
    model.account_for(context.findings, _OF_MODEL)
    transformer.account_for(context.findings, _OF_TRANSFORMER)
    return SentenceFiles(model, transformer, folder, steps)


def _read_steps(context: Context) -> list[Step] | None:
    try:
        modules = context.source.read_json("modules.json")
    except LoadError as error:
        raise UnreadableError(str(error)) from error
    if modules is None:
        return None
    if not isinstance(modules, list) or not all(isinstance(each, dict) for each in modules):
        raise UnreadableError("modules.json should hold a list of JSON objects")
    return [_step(context, number, module) for number, module in enumerate(modules)]


def _step(context: Context, number: int, module: dict[str, Any]) -> Step:
    stated = Stated("modules.json", module)
    stated.account_for(context.findings, _OF_MODULE)
    kind, path = stated.get("type", str) or "", stated.get("path", str)
    if path is None:
        path = "" if kind.endswith(_ENCODERS) else f"{number}_{kind.rpartition('.')[2]}"
    folder = PurePosixPath(path)
    if folder.is_absolute() or ".." in folder.parts or "\0" in path:
        raise RefusedError("modules.json", "path", path, "which is outside the model's folder")
    return Step(kind, folder)


def torch_activation(stated: Stated, name: str, known: Any, repair: str) -> str | None:
    """Of a field that names one of torch's classes: that name in lower case, or "none"."""
    path = stated.get(name, str)
    if path is None:
        return None
    activation = path.rpartition(".")[2].lower().replace("identity", "none")
    if not path.startswith("torch.") or activation not in known:
        raise stated.refusal(name, f"an activation that jitney lacks; {repair}")
    return activation
