"""Finds where a text's vector comes from: an output of the graph, or its tokens' vectors and the steps after them."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from onnx import TensorProto, numpy_helper

from jitney_runtime.config.model_yaml import TextConfig
from jitney_runtime.core.datatypes import Array
from jitney_runtime.core.errors import LoadError, quote
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.tasks.heads import Embedder
from jitney_runtime.core.tasks.texts import INPUT_NAMES, TextReader
from jitney_runtime.graph.editor import Editor
from jitney_runtime.tasks.context import Attached, Context, Draft
from jitney_runtime.tasks.fields import RefusedError, Stated, UnreadableError
from jitney_runtime.tasks.pooling import Builder, check_steps, stated_modes
from jitney_runtime.tasks.sentence_files import SentenceFiles, Step, read_sentence_files, read_stated
from jitney_runtime.tasks.tokenizing import find_prompts, open_reader, read_config

_USUAL_POOLING = PurePosixPath("1_Pooling")
_is_cache = re.compile(r"past(_key_values|_key|_value)?[._][0-9]|use_cache_branch$").match
_is_vector = re.compile("embed|pooler|pooled", re.IGNORECASE).search
_DECODERS = (
    "llama|qwen|mistral|ministral|mixtral|gemma|phi|olmoe?|granite|smollm|stablelm|starcoder|deepseek|glm|cohere|exaone"
    "|falcon|bloom|mpt|opt|xglm|codegen|biogpt|nemotron|mamba|rwkv|openaigpt|gpt(neox?|j|bigcode|oss)?"
)
# Takes a class's name or a model_type, with no separators. Bidirectional ones, such as LlamaBiModel, do not match.
_is_decoder_name = re.compile(f"({_DECODERS})(v?[0-9]|moe|next|text)*(lmhead)?(model)?", re.IGNORECASE).fullmatch


@dataclass(frozen=True)
class Vector:
    reader: TextReader
    details: list[str]
    attached: Attached | None
    output: str
    how: str
    pooling: str | None = None
    normalize: bool = False  # left to the head, so that a caller can do without it

    def try_once(self, context: Context) -> Array:
        examined = self.attached.examined if self.attached else context.examined
        return np.asarray(examined.try_once()[self.output][0], np.float32)


def hidden_states(context: Context) -> list[TensorSpec]:
    """A language model's or a tagger's scores have the same rank, but make no embedding."""
    return [
        spec
        for spec in context.float_outputs(3)
        if "logits" not in spec.name and not context.architecture_is("ForTokenClassification")
    ]


def gives_vectors(context: Context, has_pooling: bool) -> bool:
    rows = [spec.name for spec in context.float_outputs(2)]
    if hidden_states(context) or "sentence_embedding" in context.signature.outputs:
        return True
    has_labels = context.config.activation or context.source.side_file("labels.txt")
    if has_labels or context.architecture_is("Classification") or "logits" in rows:
        return False
    return any(map(_is_vector, rows)) or (len(rows) == 1 and has_pooling)


def open_embed(context: Context) -> Draft:
    context.findings.is_second_choice = True  # if its files cannot even be read
    owners, files = context.config.text or TextConfig(), read_sentence_files(context)
    context.findings.is_second_choice = _is_new(context, files, owners)
    if files.model.get("model_type", str) not in (None, "SentenceTransformer") and not owners.pooling:
        raise files.model.refusal("model_type", "which does not make one dense vector of a text; set text.pooling")
    try:
        vector = open_vector(context, files, "sentence_embedding")
    except RefusedError as error:
        # The graph's own vector is right for a text with no prompt.
        if "sentence_embedding" not in context.signature.outputs or find_prompts(context, files)[1]:
            raise
        vector = open_vector(context, files, "sentence_embedding", takes_prompts=False)
        vector.reader.why_no_prompts = f"they must be left out of the pooling, and {error}"
        vector.details.append(f"prompts are refused: {vector.reader.why_no_prompts}")
    trial = vector.try_once(context)
    kept = owners.dimensions or files.model.get("truncate_dim", int)
    if owners.dimensions and owners.dimensions > trial.size:
        raise LoadError(f"text.dimensions is {owners.dimensions}, and the model's vectors have {trial.size}")
    if kept is not None and kept < 1:
        raise files.model.refusal("truncate_dim", "which leaves no vector; set text.dimensions")
    is_unit = vector.pooling is None and bool(abs(np.linalg.norm(trial) - 1) < 1e-2)
    if is_unit and owners.normalize is False:
        raise LoadError(f"output {quote(vector.output)} is already normalised; remove text.normalize")
    head = Embedder(
        vector.output,
        trial.size,
        is_unit,
        normalizes=vector.normalize,
        kept=min(kept or trial.size, trial.size),
        # The library cuts last of all, and leaves what remains shorter than 1.
        is_cut_last=not (owners.dimensions or owners.normalize) and files.steps is not None,
        pooling=vector.pooling,
    )
    size = f"{head.kept} dimensions" if head.kept == head.size else f"the first {head.kept} of {head.size} dimensions"
    return Draft(vector.reader, head, [*vector.details, f"{size}: {vector.how}"], vector.attached)


def _is_new(context: Context, files: SentenceFiles, owners: TextConfig) -> bool:
    """Whether the model needs anything that the first releases did not embed with."""
    outputs, named = [spec.name for spec in context.float_outputs(2)], context.config.task_output
    if files.model.fields.get("default_prompt_name") or not context.source.side_file("tokenizer.json"):
        return True
    if any(spec.name not in INPUT_NAMES for spec in context.signature.required):
        return True
    if (named or "sentence_embedding") in outputs:
        return False
    steps = {step.type.rpartition(".")[2] for step in files.steps or ()}
    if not context.float_outputs(3) or steps - {"Transformer", "Pooling", "Normalize"}:
        return True
    stated = read_stated(context, _USUAL_POOLING / "config.json")
    return not owners.pooling and stated_modes(context, stated) not in (["mean"], ["first"], ["last"])


def open_vector(context: Context, files: SentenceFiles, result: str, takes_prompts: bool = True) -> Vector:
    """`result` is the library's name for what its last step gives."""
    owners = context.config.text or TextConfig()
    pooling, later = _split_steps(context, files, owners)
    refuse_chat_template(context, files, is_guessed=not (pooling.fields or owners.pooling))
    has_prompts = takes_prompts and any(find_prompts(context, files)[0].values())
    skips_prompt = has_prompts and pooling.get("include_prompt", bool) is False
    pooled = _pooled_output(context, files, owners, bool(pooling.fields), skips_prompt)
    if pooled and (pooled.name == "sentence_embedding" or context.config.task_output or files.has("Pooling")):
        later = []  # the graph has them
    check_steps(later)
    normalize = files.steps is None and pooled is None
    if later and later[-1].kind == "Normalize" and not _is_routed(context, later[-1]):
        normalize, later = True, later[:-1]
    normalize = normalize if owners.normalize is None else owners.normalize

    cache, builder = _cache_inputs(context), None
    if pooled and not later and not cache:
        attached, output, modes, how = None, pooled.name, None, f"{pooled.name}, as the graph pools it"
    else:
        builder = Builder(context)
        _leave_cache_empty(builder.editor, cache)
        if pooled:
            source, modes = pooled, None
            output, how = builder.editor.op("Cast", pooled.name, to=TensorProto.FLOAT), pooled.name
        else:
            usual = (_stated_output(files) or "", "last_hidden_state", "token_embeddings")
            source = context.choose_output(context.float_outputs(3), usual, "a vector for each token")
            modes = [owners.pooling] if owners.pooling else _modes(context, files, pooling, bool(cache))
            output = builder.pool(source, modes, skips_prompt)
            how = (
                f"{' and '.join(modes)} token pooling of {source.name}{', without the prompt' if skips_prompt else ''}"
            )
        if later or result != "sentence_embedding":
            output = builder.follow(output, _width(context, source) * len(modes or [None]), later, result)
        builder.editor.keep_outputs({output: TensorProto.FLOAT})
        attached = context.attach(builder.editor, edits_inside=bool(cache), is_new_model=bool(cache))
    how += "".join(f", {step.kind}" for step in later) + (", normalised" if normalize else "")
    if builder:
        from_files = "its sentence-transformers files" if pooling.fields or files.steps else "the default"
        how += f", from {'model.yaml' if owners.pooling or owners.normalize is not None else from_files}"
    inputs = {spec.name: spec for spec in context.signature.required if spec not in cache}
    if attached:
        edited = attached.examined.blueprint.signature.required
        inputs = {spec.name: spec for spec in edited} if cache else {spec.name: spec for spec in edited} | inputs
    reader, details = open_reader(context, list(inputs.values()))
    return Vector(reader, details, attached, output, how, "+".join(modes) if modes else None, normalize)


def refuse_chat_template(context: Context, files: SentenceFiles, is_guessed: bool = False) -> None:
    """Sentence Transformers wraps each text in it if its files say so, or if it has no files to go by."""
    why = "so each text would be wrapped in a chat template, which jitney lacks"
    modalities = files.transformer.section("modality_config")
    if "message" in modalities.fields:
        raise modalities.refusal("message", f"{why}; to send texts that are wrapped already, remove the field")
    if is_guessed and not files.exist and hidden_states(context) and not context.config.task_output:
        repair = "to embed texts as they are, set text.pooling"
        if context.source.side_file("chat_template.jinja"):
            raise UnreadableError(f"there is a chat_template.jinja, {why}; {repair}")
        if (stated := read_stated(context, "tokenizer_config.json")).fields.get("chat_template"):
            raise stated.refusal("chat_template", f"{why}; {repair}")


def _split_steps(context: Context, files: SentenceFiles, owners: TextConfig) -> tuple[Stated, list[Step]]:
    """The pooling's file, which may be empty, and the other steps."""
    steps, folder = list(files.steps or ()), _USUAL_POOLING
    # A transformer of the model's own code may do anything, unless the owner says how its tokens are pooled.
    if owners.pooling and steps and steps[0].type.endswith("Transformer"):
        del steps[0]
    first = next((step for step in steps if step.kind != "Dropout"), None)
    if first and first.kind == "Pooling":
        steps.remove(first)
        folder = first.folder
    stated = read_stated(context, folder / "config.json")
    if folder != _USUAL_POOLING and not stated.fields and not owners.pooling and not _has_whole_pipeline(context):
        raise RefusedError("modules.json", "path", str(folder), "which has no config.json; add it, or set text.pooling")
    return stated, steps


def _has_whole_pipeline(context: Context) -> bool:
    return "sentence_embedding" in context.signature.outputs or not context.float_outputs(3)


def _is_routed(context: Context, step: Step) -> bool:
    stated = read_stated(context, step.folder / "config.json")
    return any(value not in (None, "sentence_embedding") for value in stated.fields.values())


def _stated_output(files: SentenceFiles) -> str | None:
    name = files.transformer.section("modality_config").section("text").fields.get("method_output_name")
    return name if name is None or isinstance(name, str) else ".".join(map(str, np.ravel(name)))


def _pooled_output(
    context: Context, files: SentenceFiles, owners: TextConfig, has_pooling: bool, skips_prompt: bool
) -> TensorSpec | None:
    """The output that is one vector for each text, unless the tokens' vectors are to be pooled."""
    rows, named = {spec.name: spec for spec in context.float_outputs(2)}, context.config.task_output
    can_pool = bool(context.float_outputs(3))
    if named in rows and owners.pooling:
        raise LoadError(f"output {quote(named)} is already pooled; remove text.pooling")
    if named or owners.pooling:
        return rows.get(named or "")
    if skips_prompt and not can_pool:
        raise RefusedError(
            "the Pooling step", "include_prompt", False, "and the graph pools by itself; export its tokens' vectors"
        )
    if "sentence_embedding" in rows:
        return None if can_pool and (skips_prompt or owners.normalize is not None) else rows["sentence_embedding"]
    stated, text = _stated_output(files), files.transformer.section("modality_config").section("text")
    if text.fields.get("method") == "get_text_features" and "text_embeds" in rows:
        return rows["text_embeds"]
    if stated in rows:
        return rows[stated]
    if can_pool and stated not in (None, "last_hidden_state", *context.signature.outputs):
        raise text.refusal("method_output_name", "and the graph has no such output; name one with task_output")
    if can_pool:
        return None if has_pooling else rows.get("text_embeds") or _siglips_own(context, rows)
    return context.choose_output(list(rows.values()), ("text_embeds", "pooler_output"), "a vector for each text")


def _siglips_own(context: Context, rows: dict[str, TensorSpec]) -> TensorSpec | None:
    """SigLIP has no projection apart from its pooler, whose output is then the text's vector."""
    return rows.get("pooler_output") if context.architecture_is("Siglip") else None


def _modes(context: Context, files: SentenceFiles, pooling: Stated, has_cache: bool) -> list[str]:
    if pooling.fields:
        return stated_modes(context, pooling)
    model = read_config(context, files).fields
    names = str(model.get("architectures") or model.get("model_type"))
    looks_ahead = model.get("use_bidirectional_attention") in (True, "all")
    is_named = not looks_ahead and _is_decoder_name(re.sub(r"[\W_]", "", names))
    is_decoder = has_cache or "ForCausalLM" in names or is_named
    return ["last" if is_decoder and model.get("is_causal", True) else "mean"]


def _width(context: Context, output: TensorSpec) -> int:
    declared = (output.shape or ())[-1]
    return declared if declared > 0 else int(context.examined.try_once()[output.name].shape[-1])


def _cache_inputs(context: Context) -> list[TensorSpec]:
    return [spec for spec in context.signature.required if _is_cache(spec.name)]


def _leave_cache_empty(editor: Editor, cache: list[TensorSpec]) -> None:
    """A decoder's cache is of the tokens before these, and there are none."""
    if not cache:
        return
    editor.insert_before(0)
    rows = editor.slice(editor.op("Shape", "input_ids"), 0, 0, 1)
    for spec in cache:
        shape = spec.shape or ()
        if spec.name == "use_cache_branch":
            empty = editor.constant(np.zeros([1] * len(shape), spec.datatype.dtype))
        elif len(spec.variable_axes) == 2:
            first, second = spec.variable_axes
            sizes = [
                rows if axis == first else editor.constant([0 if axis == second else size])
                for axis, size in enumerate(shape)
            ]
            zero = numpy_helper.from_array(np.zeros(1, spec.datatype.dtype))
            empty = editor.op("ConstantOfShape", editor.op("Concat", *sizes, axis=0), value=zero)
        else:
            raise LoadError(f"the cache {spec} needs two variable axes, for its rows and its length")
        editor.remove_input(spec.name)
        editor.name_as(empty, spec.name)
    editor.insert_before(None)
    inputs = {value.name: value for value in editor.graph.input}
    if "attention_mask" in inputs:
        inputs["attention_mask"].type.tensor_type.shape.CopyFrom(inputs["input_ids"].type.tensor_type.shape)
    del editor.graph.value_info[:]  # they name the cache's length
