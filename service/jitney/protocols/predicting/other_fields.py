"""Fields by which other servers and libraries change an answer. A route that lacks one refuses it by name."""

from collections.abc import Collection, Mapping
from typing import Annotated

import msgspec

from jitney.protocols.json_text.json_body import read_envelope
from jitney.settings import Settings
from jitney_runtime.core.errors import InvalidRequestError

Direction = Annotated[str, msgspec.Meta(pattern="^([Ll]eft|[Rr]ight|LEFT|RIGHT)$", description="The end that is cut.")]

_PROMPT = "use prompt_name, or put the prompt in each text"
_LIMIT = "set text.max_length in model.yaml, and send truncate"
NORMALIZING = ("normalize_embeddings", "normalized")
# Each with its repair.
OF_TEXT = {
    **dict.fromkeys(("prompt", "instruction", "task", "chat_template", "chat_template_kwargs"), _PROMPT),
    **dict.fromkeys(("truncate_prompt_tokens", "max_length", "max_seq_length", "max_tokens_per_doc"), _LIMIT),
    "truncation": "use truncate",
    "truncation_side": "use truncation_direction",
    "add_special_tokens": "send token ids instead",
    "processing_kwargs": "put them in sentence_bert_config.json",
}
OF_EMBEDDINGS = OF_TEXT | {
    **dict.fromkeys(("truncate_dim", "output_dimension"), "use dimensions"),
    **dict.fromkeys((*NORMALIZING, "use_activation"), "use normalize"),
    **dict.fromkeys(("precision", "embedding_type", "output_dtype", "embed_dtype"), "vectors are always FP32"),
    **dict.fromkeys(("output_value", "late_chunking", "pooling"), "model.yaml's text.pooling chooses the pooling"),
    "modality": "this route takes text; send pictures to :predict",
}
OF_RERANK = OF_TEXT | {
    "top_k": "use top_n",
    **dict.fromkeys(
        ("activation_fn", "apply_softmax", "use_activation"), "use raw_scores, or `activation` in model.yaml"
    ),
}
# These choose a prompt, and so do nothing for a model that has none.
OF_PROMPTED = dict.fromkeys(("input_type", "task_type"), _PROMPT)
# Values that ask for what is done anyway.
_USUAL = {
    **dict.fromkeys(("precision", "embedding_type", "output_dtype", "embed_dtype"), (b'"float32"', b'"float"')),
    **dict.fromkeys(("add_special_tokens", "use_activation"), (b"true",)),
    **dict.fromkeys(("normalize_embeddings", "late_chunking", "apply_softmax", "truncation"), (b"false",)),
    "output_value": (b'"sentence_embedding"',),
    "modality": (b'"text"',),
}


class OtherFields:
    def __init__(self, repairs: Mapping[str, str]) -> None:
        self._repairs = repairs
        fields = [(name, msgspec.Raw, msgspec.field(default_factory=msgspec.Raw)) for name in repairs]
        self._decoder = msgspec.json.Decoder(msgspec.defstruct("Others", fields))

    def refuse(self, body: bytes, settings: Settings, done: Collection[str] = ()) -> None:
        """`done` are the fields that may be true, since this call does as they ask."""
        found = read_envelope(body, self._decoder, settings)
        for name, repair in self._repairs.items():
            value = bytes(memoryview(getattr(found, name))[:32])
            is_done = value == b"true" and name in done
            if not is_done and value not in (b"", b"null", b'""', b"{}", *_USUAL.get(name, ())):
                raise InvalidRequestError(f"the field {name} would change the answer, and is not supported; {repair}")
