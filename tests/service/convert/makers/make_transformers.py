import json

import numpy as np
import torch
import transformers
from reference import FOLDER, floats, save_answers

# Weights as small as the usual initial ones would give every input nearly the same answer.
TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "initializer_range": 0.3,
}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "ride", "very", "slow"]


def save(name, model, **inputs):
    model.eval().save_pretrained(FOLDER / name)
    with torch.no_grad():
        logits = model(**{key: torch.from_numpy(array) for key, array in inputs.items()}).logits
    save_answers(name, inputs, [logits.numpy()])


torch.manual_seed(0)
tokenizer = transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)})
tokenizer.save_pretrained(FOLDER / "sentiment")
config = transformers.BertConfig(vocab_size=len(WORDS), id2label={0: "bad", 1: "good"}, **TINY)
tokens = tokenizer(["A good ride", "A very very slow ride"], padding=True)
save("sentiment", transformers.BertForSequenceClassification(config), **{k: np.array(v) for k, v in tokens.items()})

config = transformers.ViTConfig(image_size=32, patch_size=8, id2label={0: "bus", 1: "cab", 2: "van"}, **TINY)
save("vehicles", transformers.ViTForImageClassification(config), pixel_values=floats(3, 3, 32, 32))
(FOLDER / "vehicles" / "preprocessor_config.json").write_text(
    '{"size": {"height": 32, "width": 32}, "do_normalize": true, "image_mean": [0.5, 0.5, 0.5], "image_std": [1, 1, 1]}'
)

headless = transformers.BertModel(transformers.BertConfig(vocab_size=len(WORDS), **TINY))
headless.save_pretrained(FOLDER / "headless")
headless.config.architectures = ["BertForSequenceClassification"]
headless.config.save_pretrained(FOLDER / "headless")

tokenizer.model_max_length = 512
tokenizer.save_pretrained(FOLDER / "tagger")
tagger = transformers.BertForTokenClassification(transformers.BertConfig(vocab_size=len(WORDS), **TINY))
tagger.save_pretrained(FOLDER / "tagger")
tag = transformers.pipeline("token-classification", tagger.eval(), tokenizer=tokenizer, aggregation_strategy="simple")
(FOLDER / "entities.json").write_text(json.dumps(tag("A very slow, bad ride"), default=float))
