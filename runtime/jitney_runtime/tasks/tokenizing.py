"""Makes a text task's reader, from the tokenizer's files and those of Sentence Transformers."""

import os
from pathlib import Path
from typing import Any, cast

from jitney_runtime.config.model_yaml import TextConfig
from jitney_runtime.core.errors import LoadError, quote, quote_all, suggest
from jitney_runtime.core.signature import TensorSpec
from jitney_runtime.core.tasks.texts import INPUT_NAMES, POOLING_MASK, TextReader, TextSettings
from jitney_runtime.tasks.context import Context
from jitney_runtime.tasks.fields import Stated
from jitney_runtime.tasks.sentence_files import SentenceFiles, read_sentence_files, read_stated

DEFAULT_MAX_LENGTH = 512
# Transformers writes about 1e30 where a tokenizer has no limit.
LONGEST_REAL_LIMIT = 10**7
_POSITIONS_FROM_2 = ("roberta", "mpnet", "camembert", "longformer", "data2vec-text", "ibert", "luke", "xmod")
# These take tokenizer.json as it is. Any other class builds it again from tokenizer_config.json.
_PLAIN_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_SIDES = ("left", "right")
_SPECIAL_TOKENS = tuple(f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))

# Of each file, the fields that are applied or refused, and after them those that change no answer.
_OF_TOKENIZER = (
    *("model_max_length", "max_len", "truncation_side", "padding_side", "model_input_names", "tokenizer_class"),
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "split_special_tokens"),
    *("added_tokens_decoder", "*_token", "chat_template"),
    *("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id", "*_special_tokens"),
    *("clean_up_tokenization_spaces", "do_basic_tokenize", "never_split", "errors", "trim_offsets", "legacy"),
    *("name_or_path", "*_file", "backend", "is_local", "local_files_only", "processor_class", "sp_model_kwargs"),
    *("use_default_system_prompt", "extra_ids", "vocab_type", "trust_remote_code", "use_fast", "response_*"),
)
_OF_CALL = (
    *("max_length", "truncation", "padding", "padding_side", "pad_to_multiple_of", "add_special_tokens"),
    *("split_special_tokens", "return_token_type_ids", "return_attention_mask", "is_split_into_words"),
    *("return_tensors", "stride", "verbose", "return_offsets_mapping", "return_special_tokens_mask", "logits_to_keep"),
)
_OF_CONFIG = (
    *("architectures", "model_type", "id2label", "problem_type", "is_causal", "max_position_embeddings"),
    *("sentence_transformers", "sbert_ce_default_activation_function", "text_config", "tokenizer_class"),
    # The rest describe the network, which is in the graph, or training, or generation.
    *("_*", "*_version", "*dtype", "label2id", "*_token_id", "*_size", "*_sizes", "num_*", "n_*", "d_*", "*dim"),
    *(
        "*drop*",
        "*act",
        "*act_fn",
        "*activation*",
        "*_eps",
        "*_epsilon",
        "*init*",
        "*position*",
        "*pos_*",
        "*att*",
        "rope_*",
    ),
    *("use_*", "is_*", "tie_*", "output_*", "return_dict", "*_bias", "*layer*", "*window*", "summary_*", "pooler_*"),
    *("gradient_checkpointing", "finetuning_task", "auto_map", "vision_config", "classifier_*", "scale_*"),
    *("task_specific_params", "function_to_apply", "pretraining_tp", "feed_forward_proj", "*_prediction", "sparse_*"),
    *("directionality", "norm_*", "*_rope_theta", "reference_compile", "transformers.js_config", "torchscript"),
)


def tokenizer_file(context: Context) -> Path | None:
    if path := context.source.side_file("tokenizer.json"):
        return path
    return context.source.find(read_sentence_files(context).folder / "tokenizer.json")


def read_config(context: Context, files: SentenceFiles) -> Stated:
    """The transformer's config.json."""
    own = read_stated(context, files.folder / "config.json")
    return own if own.fields else read_stated(context, "config.json")


def open_reader(context: Context, inputs: list[TensorSpec]) -> tuple[TextReader, list[str]]:
    path = tokenizer_file(context)
    if path is None:
        raise LoadError("it needs tokenizer.json in the model's folder")
    given = (*INPUT_NAMES, POOLING_MASK)
    if others := [spec.name for spec in inputs if spec.name not in given or len(spec.shape or ()) != 2]:
        raise LoadError(f"text cannot supply the input {quote_all(others)}; it gives {quote_all(INPUT_NAMES)}")
    owners, files = context.config.text or TextConfig(), read_sentence_files(context)
    model, options = read_config(context, files), _Options(context, files)
    model.account_for(context.findings, _OF_CONFIG)
    if files.transformer.get("tokenizer_name_or_path", str):
        raise files.transformer.refusal(
            "tokenizer_name_or_path", "a tokenizer from elsewhere; put that one's files here, and remove the field"
        )
    tokenizer = _load(path)
    family = str(model.fields.get("model_type") or "")
    _rebuild(tokenizer, options, str(options.get("tokenizer_class", str) or family))
    if files.transformer.get("do_lower_case", bool):
        _lower_case(tokenizer)
    length, origin = _limit(owners, files, options, model, inputs)
    prompts, default_prompt = find_prompts(context, files)
    saved_side = (tokenizer.truncation or {}).get("direction", "right")
    strategy = options.of_call("truncation").fields.get("truncation")
    if strategy not in (None, True, False, "longest_first", "only_first", "only_second", "do_not_truncate"):
        raise options.of_call("truncation").refusal("truncation", "which is no way to truncate")
    settings = TextSettings(
        length,
        owners.truncate,
        direction=owners.truncation_direction or options.choice("truncation_side", _SIDES) or saved_side,
        strategy=strategy if strategy in ("only_first", "only_second") else "longest_first",
        prompts=prompts,
        default_prompt=default_prompt,
        adds_special_tokens=options.of_call("add_special_tokens").get("add_special_tokens", bool) is not False,
        splits_special_tokens=bool(options.get("split_special_tokens", bool)),
        gives_types=_gives(options, "token_type_ids", options.get("tokenizer_class", str) != "TokenizersBackend"),
        first_position=2 if any(kind in family for kind in _POSITIONS_FROM_2) else 0,
        pad_id=_pad_id(tokenizer, options, model),
        **_padding(context, tokenizer, options, family),
    )
    return TextReader(tokenizer, inputs, settings), _details(settings, origin)


def _details(settings: TextSettings, origin: str) -> list[str]:
    cut = "cut" if settings.direction == "right" else "cut from its start"
    details = [
        f"up to {settings.max_length} tokens, from {origin}; longer text is {cut if settings.truncate else 'refused'}"
    ]
    if origin.endswith("tokenizer_config.json"):
        details.append("that limit is only the tokenizer's; if the model's card gives a lower one, set text.max_length")
    if any(settings.prompts.values()):
        default = f"; {quote(settings.default_prompt)} by default" if settings.default_prompt else ""
        details.append(f"prompts {quote_all(settings.prompts)}{default}")
    if settings.pad_side:
        details.append(f"each text is padded on the {settings.pad_side} to that limit, as the model expects")
    return details


class _Options:
    """A tokenizer's settings. Those of each call win over those that it is made with, and those over its own file."""

    def __init__(self, context: Context, files: SentenceFiles) -> None:
        transformer = files.transformer
        processing = transformer.section("processing_kwargs")
        self.saved = read_stated(context, files.folder / "tokenizer_config.json")
        if not self.saved.fields:
            self.saved = read_stated(context, "tokenizer_config.json")
        self.calls = [processing.section("common"), processing.section("text")]
        self.made_with = [transformer.section("tokenizer_args"), transformer.section("processor_kwargs")]
        processing.account_for(context.findings, ("common", "text", "image", "audio", "video", "chat_template"))
        for stated in self.calls:
            stated.account_for(context.findings, _OF_CALL)
            if stated.get("is_split_into_words", bool):
                raise stated.refusal("is_split_into_words", "and jitney takes whole texts; remove it")
        for stated in (*self.made_with, self.saved):
            stated.account_for(context.findings, _OF_TOKENIZER)

    def of_call(self, name: str) -> Stated:
        return next((each for each in self.calls if name in each.fields), self.calls[0])

    def holder(self, name: str) -> Stated:
        calls = self.calls if name in _OF_CALL else []
        return next((each for each in (*calls, *self.made_with) if name in each.fields), self.saved)

    def get(self, name: str, kind: type) -> Any:
        return self.holder(name).get(name, kind)

    def choice(self, name: str, choices: tuple[str, ...]) -> str | None:
        value: str | None = self.get(name, str)
        if value not in (None, *choices):
            raise self.holder(name).refusal(name, f"which should be {' or '.join(choices)}")
        return value

    def token(self, name: str) -> str | None:
        token = self.holder(name).fields.get(name)
        token = token.get("content") if isinstance(token, dict) else token
        return token if isinstance(token, str) else None


def _load(path: Path) -> Any:
    # Its own pool would start a thread for each of the host's cores, whatever the quota.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # tokenizers raises the base class
        raise LoadError(f"cannot read {path}: {error}") from error


def _rebuild(tokenizer: Any, options: _Options, kind: str) -> None:
    """Where tokenizer.json and tokenizer_config.json disagree, Transformers follows the second."""
    from tokenizers import normalizers, pre_tokenizers

    _add_tokens(tokenizer, options)
    if kind.startswith(_PLAIN_CLASSES):
        return
    normalizer = tokenizer.normalizer
    splitter = tokenizer.pre_tokenizer
    lower = options.get("do_lower_case", bool)
    if isinstance(normalizer, normalizers.BertNormalizer):
        if lower is not None or kind.startswith(("BertTokenizer", "DistilBertTokenizer", "MPNetTokenizer")):
            normalizer.lowercase = lower is not False
        if "strip_accents" in options.holder("strip_accents").fields:
            normalizer.strip_accents = options.get("strip_accents", bool)
        if (chinese := options.get("tokenize_chinese_chars", bool)) is not None:
            normalizer.handle_chinese_chars = chinese
    elif lower is not None and kind.lower().replace("-", "").startswith(("albert", "debertav2", "xlnet")):
        if lower:
            _lower_case(tokenizer)
        elif normalizer and "a" in normalizer.normalize_str("A"):
            raise options.holder("do_lower_case").refusal(
                "do_lower_case", "and tokenizer.json lowers the case; save the tokenizer again"
            )
    prefix_space = options.get("add_prefix_space", bool)
    if prefix_space is not None and isinstance(splitter, pre_tokenizers.ByteLevel):
        splitter.add_prefix_space = prefix_space


def _add_tokens(tokenizer: Any, options: _Options) -> None:
    from tokenizers import AddedToken

    listed = options.saved.section("added_tokens_decoder")
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for number in sorted(listed.fields, key=lambda number: (len(number), number)):
        token = listed.section(number)
        if (content := token.get("content", str)) and content not in added:
            flags = {
                name: token.get(name, bool) for name in ("single_word", "lstrip", "rstrip", "normalized", "special")
            }
            tokenizer.add_tokens([AddedToken(content, **{name: on for name, on in flags.items() if on is not None})])
            added.add(content)
    named = [token for token in map(options.token, _SPECIAL_TOKENS) if token and token not in added]
    tokenizer.add_special_tokens([token for token in named if tokenizer.token_to_id(token) is not None])


def _lower_case(tokenizer: Any) -> None:
    from tokenizers import normalizers

    own = tokenizer.normalizer
    if isinstance(own, normalizers.Sequence):
        steps = list(cast(Any, own))
    else:
        steps = [own] if own else []
    if not any(isinstance(step, normalizers.Lowercase) for step in steps):
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])


def _limit(
    owners: TextConfig, files: SentenceFiles, options: _Options, model: Stated, inputs: list[TensorSpec]
) -> tuple[int, str]:
    family = str(model.fields.get("model_type"))
    text = model.section("text_config").fields or model.fields
    positions = text.get("max_position_embeddings", None if "t5" in family else text.get("n_positions"))
    if isinstance(positions, int) and any(kind in family for kind in _POSITIONS_FROM_2):
        positions -= 2
    hard = [(max((spec.shape or ())[1] for spec in inputs), "the graph"), (positions, "config.json")]
    places = [
        *((each, "max_length") for each in options.calls),
        *((each, "model_max_length") for each in options.made_with),
        (files.transformer, "max_seq_length"),
        (options.saved, "model_max_length"),
        (options.saved, "max_len"),
    ]
    soft: list[tuple[float | None, str]] = [(owners.max_length, "model.yaml")]
    if not owners.max_length and options.of_call("truncation").fields.get("truncation") not in (
        False,
        "do_not_truncate",
    ):
        soft += [(stated.get(name, float), stated.file) for stated, name in places]
    limits = _real(soft)[:1] + _real(hard)
    length, origin = min(limits, key=lambda limit: limit[0], default=(DEFAULT_MAX_LENGTH, "the default"))
    if owners.max_length and length < owners.max_length:
        raise LoadError(f"text.max_length is {owners.max_length}, and {origin} allows {length}")
    return length, origin


def _real(limits: list[tuple[Any, str]]) -> list[tuple[int, str]]:
    return [
        (int(size), origin)
        for size, origin in limits
        if isinstance(size, int | float) and 1 <= size < LONGEST_REAL_LIMIT
    ]


def find_prompts(context: Context, files: SentenceFiles) -> tuple[dict[str, str], str | None]:
    """All of them by name, and the name of the default."""
    owners, stated = context.config.text or TextConfig(), files.model.section("prompts")
    # The library gives these two names to every embedder.
    has_usual = files.exist and files.model.get("model_type", str) != "CrossEncoder"
    prompts = dict.fromkeys(("query", "document") if has_usual else (), "")
    prompts |= {name: stated.get(name, str) or "" for name in stated.fields} | owners.prompts
    if owners.prompt_name is not None:
        if owners.prompt_name and owners.prompt_name not in prompts:
            name = owners.prompt_name
            raise LoadError(f"text.prompt_name: there is no prompt {quote(name)}; {suggest(name, prompts)}")
        return prompts, owners.prompt_name or None
    default = files.model.get("default_prompt_name", str)
    if default and default not in prompts:
        raise files.model.refusal("default_prompt_name", "which is not among its prompts; add it to text.prompts")
    return prompts, default or None


def _gives(options: _Options, name: str, usually: bool) -> bool:
    """Whether the library passes the model this input."""
    asked = options.of_call(f"return_{name}").get(f"return_{name}", bool)
    names = options.get("model_input_names", list)
    if asked is not None:
        return bool(asked)
    return usually if names is None else name in names


def _pad_id(tokenizer: Any, options: _Options, model: Stated) -> int:
    token = options.token("pad_token")
    possible = (
        token and tokenizer.token_to_id(token),
        (tokenizer.padding or {}).get("pad_id"),
        model.fields.get("pad_token_id"),
    )
    return next((each for each in possible if isinstance(each, int) and each >= 0), 0)


def _padding(context: Context, tokenizer: Any, options: _Options, family: str) -> dict[str, Any]:
    """The library pads a text that is alone only if told to, and filler on the right that a mask hides is harmless."""
    if context.config.padding:
        return {}
    side = options.choice("padding_side", _SIDES) or (tokenizer.padding or {}).get("direction", "right")
    is_masked = _gives(options, "attention_mask", True)
    # SigLIP's vector is that of its last position, whatever is there.
    is_siglip = family.startswith("siglip")
    if side == "right" and is_masked and "attention_mask" in context.signature.inputs and not is_siglip:
        return {}
    if is_siglip or options.of_call("padding").fields.get("padding") == "max_length":
        return {"pad_side": side, "hides_padding": is_masked}
    if options.of_call("pad_to_multiple_of").get("pad_to_multiple_of", int):
        raise options.of_call("pad_to_multiple_of").refusal(
            "pad_to_multiple_of", "and this model's answer depends on its padding; set `padding` in model.yaml"
        )
    return {}
