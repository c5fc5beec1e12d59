"""Records what Transformers or Sentence Transformers answers for raw texts and pictures, in answers.json.

It holds the library's name, and either the cases or why there are none. A case is an input, the options of its call
as jitney names them, and the answer: a vector, a score, scores by label, boxes, or each token's entity.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from .job import describe

TEXTS = ("A jitney is a shared taxi.", "Ça va? Ada Lovelace left NEW YORK for 東京 at 9:30, and it was a good ride!")
QUERY = "What is a good taxi ride?"
# No two parts of it are alike, so that it matters which are cut.
LONG = " ".join(np.random.default_rng(0).choice(" ".join(TEXTS).split(), 1100))
LONGEST_TRIED = 1024

Case = tuple[Any, dict[str, Any], Callable[[], Any]]


def pictures() -> list[Image.Image]:
    """One wide and one tall, of patches of colour that a wrong crop would move."""
    random = np.random.default_rng(0)
    patches = [Image.fromarray(random.integers(30, 226, (6, 6, 3), np.uint8)) for _ in range(2)]
    return [each.resize(size) for each, size in zip(patches, ((400, 260), (233, 351)), strict=True)]


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def record(source: Path, workspace: Path, model: Any, tokenizer: Any, processor: Any) -> None:
    """A failure here is the library's, on these inputs. The tensors are compared all the same."""
    found: dict[str, Any] = {"library": "Transformers", "cases": []}
    try:
        if processor:
            cases = list(_of_pictures(workspace, model, processor))
        elif tokenizer is None:
            return
        elif kind := _sentence_kind(source, model):
            found["library"], cases = "Sentence Transformers", list(_of_sentences(source, kind))
            found["takes_the_mean"] = not (source / "modules.json").is_file()
        else:
            cases = list(_of_texts(model, tokenizer))
    except Exception as error:
        cases, found["problem"] = [], describe(error)
    for given, options, answer in cases:
        try:
            with torch.no_grad():
                found["cases"].append({"input": given, "options": options, "answer": answer()})
        except Exception as error:
            found["problem"] = describe(error)
    (workspace / "answers.json").write_text(json.dumps(found, default=lambda value: value.tolist()), "utf-8")


def _sentence_kind(source: Path, model: Any) -> str | None:
    stated = read_json(source / "config_sentence_transformers.json").get("model_type")
    marks = ("sentence_transformers", "sbert_ce_default_activation_function")
    if any(not step["type"].startswith("sentence_transformers.") for step in read_json(source / "modules.json")):
        raise ValueError("modules.json has a step of the model's own code, which is never run")
    name = type(model).__name__
    if stated == "CrossEncoder" or (
        "SequenceClassification" in name and any(hasattr(model.config, each) for each in marks)
    ):
        return "CrossEncoder"
    if (source / "modules.json").is_file():
        return "SentenceTransformer"
    # Without that file the library would pass over a pooling file, and would not use CLIP's projection.
    is_plain = name.endswith("Model") and model.base_model is model and not name.startswith(("CLIP", "Siglip"))
    has_files = (source / "1_Pooling").exists() or any(source.glob("*sentence*.json"))
    return "SentenceTransformer" if is_plain and not has_files and not model.config.is_encoder_decoder else None


def _of_sentences(source: Path, kind: str) -> Iterator[Case]:
    import sentence_transformers

    model = getattr(sentence_transformers, kind)(
        str(source), device="cpu", trust_remote_code=False, model_kwargs={"dtype": torch.float32}
    )

    def answer(given: Any, prompt_name: str | None = None) -> Any:
        if kind == "SentenceTransformer":
            # With no steps stated, jitney normalises.
            return model.encode(
                given, prompt_name=prompt_name, normalize_embeddings=not (source / "modules.json").exists()
            )
        scores = np.ravel(model.predict([given], prompt_name=prompt_name))
        return scores[0] if scores.size == 1 else {model.config.id2label[at]: each for at, each in enumerate(scores)}

    inputs = [text if kind == "SentenceTransformer" else (QUERY, text) for text in _texts(model.max_seq_length)]
    yield from ((given, {}, partial(answer, given)) for given in inputs)
    for name in [name for name, prompt in model.prompts.items() if prompt][:8]:
        yield inputs[0], {"prompt_name": name}, partial(answer, inputs[0], name)


def _texts(limit: int) -> tuple[str, ...]:
    return (*TEXTS, LONG) if limit <= LONGEST_TRIED else TEXTS


def _of_texts(model: Any, tokenizer: Any) -> Iterator[Case]:
    name, texts = type(model).__name__, _texts(tokenizer.model_max_length)
    if "SequenceClassification" in name:
        classify = transformers.pipeline("text-classification", model=model, tokenizer=tokenizer, device="cpu")

        def scores(given: Any) -> Any:
            text = given if isinstance(given, str) else {"text": given[0], "text_pair": given[1]}
            found = _by_label(classify([text], top_k=None, truncation=True)[0])
            return found if len(found) > 1 else next(iter(found.values()))

        yield from ((given, {}, partial(scores, given)) for given in (*texts, *((QUERY, text) for text in texts)))
    elif "TokenClassification" in name:
        tag = transformers.pipeline("token-classification", model=model, tokenizer=tokenizer, device="cpu")
        yield from ((text, {}, partial(tag, text, ignore_labels=[])) for text in texts)
    elif name.endswith("TextModelWithProjection"):

        def vector(text: str) -> Any:
            return model(**tokenizer(text, truncation=True, return_tensors="pt")).text_embeds[0]

        yield from ((text, {}, partial(vector, text)) for text in texts)


def _of_pictures(workspace: Path, model: Any, processor: Any) -> Iterator[Case]:
    name = type(model).__name__
    pipeline = partial(transformers.pipeline, model=model, image_processor=processor, device="cpu")

    def scores(picture: Image.Image) -> Any:
        return _by_label(pipeline("image-classification")(picture, top_k=model.config.num_labels))

    def boxes(picture: Image.Image) -> Any:
        found = pipeline("object-detection")(picture, threshold=0)
        return [each | {"box": np.clip([*each["box"].values()], 0, picture.size * 2)} for each in found]

    def vector(picture: Image.Image) -> Any:
        outputs = model(pixel_values=processor(picture, return_tensors="pt")["pixel_values"])
        return (outputs["image_embeds"] if "image_embeds" in outputs else outputs["pooler_output"]).ravel()

    if "ImageClassification" in name:
        answer = scores
    elif "ObjectDetection" in name:
        answer = boxes
    elif name.endswith(("Model", "WithProjection")):
        answer = vector
    else:
        return
    for number, picture in enumerate(pictures()):
        picture.save(workspace / f"picture-{number}.png")
        yield {"file": f"picture-{number}.png"}, {}, partial(answer, picture)


def _by_label(found: list[dict[str, Any]]) -> dict[str, float]:
    """Of two classes with one name, as ImageNet has, the likelier."""
    return {each["label"]: each["score"] for each in sorted(found, key=lambda each: each["score"])}
