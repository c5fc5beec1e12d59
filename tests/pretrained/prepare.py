"""Exports pretrained models to ONNX as a user would, and saves the reference pipelines' answers.

Run with requirements.txt installed: python prepare.py FOLDER
"""

import json
import shutil
import sys
from importlib.resources import files
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForImageClassification, AutoModelForSequenceClassification, AutoTokenizer, pipeline

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET = "microsoft/resnet-50"

PHOTOS = ["camera.png", "chelsea.png", "coffee.png"]
QUERY = "When does the last ferry leave the island?"
TEXTS = [
    "",
    " ",
    "a",
    "No.",
    "?!",
    "Lovely soup",
    "The last ferry leaves the island at a quarter past nine.",
    "Boats back to the mainland stop running soon after dark.",
    "The island has one shop, two churches and no cars.",
    "Ferry tickets cannot be refunded.",
    "I would happily sit through it a second time.",
    "The plot was thin, the jokes were stale and my seat was broken.",
    "It is not bad, though I would not call it good either.",
    "WHY IS THE PRINTER ON FIRE AGAIN",
    "  spaces   before,\tbetween\nand after  \r\n",
    "Zoë's crème brûlée was déjà vu for the naïve señor.",
    "Cafe\u0301 with a combining accent, and café without.",
    "Die Fähre über den Fluss fährt stündlich, außer sonntags.",
    "Последний паром уходит вечером.",
    "最後のフェリーは九時に出ます。",
    "最后一班渡轮九点开。",
    "تغادر العبارة الأخيرة في المساء",
    "Best holiday ever 🎉🏝️ 10/10 👍🏽",
    "🙂",
    "zero\u200bwidth, soft\u00adhyphen and a \x00 NUL",
    "A literal [SEP] and a [PAD] in the [MASK] of a text.",
    'She said "stop", then typed C:\\temp\\new & left.',
    "for row in rows: total += row[3] ** 2  # squares",
    "Order 48213 cost €1,299.50 on 2031-02-28 at 23:59.",
    "Electroencephalographically indistinguishable counterrevolutionaries",
    "z" * 150,
    "We missed the boat, so we walked to the lighthouse, shared a flask of tea with its keeper, and heard how the "
    "harbour wall had been rebuilt three times by people who each swore that theirs would be the one to last.",
    # Past the 128 tokens at which MiniLM's tokenizer.json truncates, but within its pipeline's 256.
    " ".join(f"On day {day} the tide came in a little later." for day in range(14)),
    " ".join(f"Crate {crate} held rope, lamps and salted fish." for crate in range(22)),
]


def export(model, example, axes, folder):
    model.config.save_pretrained(folder)
    torch.onnx.export(
        model,
        kwargs=example,
        f=folder / "model.onnx",
        dynamic_shapes=dict.fromkeys(example, axes),
        output_names=["logits"],
    )


def export_text_model(repository, folder, segments):
    tokenizer = AutoTokenizer.from_pretrained(repository)
    tokenizer.save_pretrained(folder)
    example = dict(tokenizer(TEXTS[5:8], padding=True, return_token_type_ids=segments, return_tensors="pt"))
    model = AutoModelForSequenceClassification.from_pretrained(repository)
    export(model, example, {0: "batch", 1: "length"}, folder)


def export_picture_model(repository, folder):
    model = AutoModelForImageClassification.from_pretrained(repository)
    export(model, {"pixel_values": torch.zeros(2, 3, 224, 224)}, {0: "batch"}, folder)
    shutil.copy(hf_hub_download(repository, "preprocessor_config.json"), folder)


def by_label(classes):
    return {each["label"]: each["score"] for each in classes}


def answers(pictures):
    """Each input is run alone, so that no padding enters a reference."""
    embedder = SentenceTransformer(EMBEDDER, device="cpu")
    rerank = pipeline("text-classification", RERANKER, device="cpu", function_to_apply="none")
    sentiment = pipeline("text-classification", SENTIMENT, device="cpu", top_k=None)
    resnet = pipeline("image-classification", RESNET, device="cpu")
    return {
        "texts": TEXTS,
        "token_ids": embedder.tokenizer(TEXTS)["input_ids"],
        "embeddings": embedder.encode(TEXTS, batch_size=1).tolist(),
        "query": QUERY,
        "rerank_logits": [rerank({"text": [QUERY], "text_pair": [text]})["score"] for text in TEXTS],
        "sentiments": [by_label(classes) for classes in sentiment(TEXTS)],
        "photos": {name: by_label(resnet(Image.open(pictures / name), top_k=20)) for name in PHOTOS},
    }


def main(folder):
    export_text_model(RERANKER, folder / "reranker", segments=True)
    export_text_model(SENTIMENT, folder / "sst2", segments=False)
    export_picture_model(RESNET, folder / "resnet50")
    for name in [*PHOTOS, "astronaut.png"]:
        shutil.copy(files("skimage.data") / name, folder)
    (folder / "reference.json").write_text(json.dumps(answers(folder)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
