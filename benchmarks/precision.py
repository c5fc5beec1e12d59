"""FP32, FP16 and INT8 side by side: rows a second through the runner, and error on inputs that were not calibrated on.

Run it as `python -m benchmarks.precision`, after `make test-slow` has exported ResNet-50 and its photos.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import workloads
from benchmarks.paths import BUILD, ROOT
from jitney_runtime.batching.engine import GraphEngine
from jitney_runtime.config.options import Options
from jitney_runtime.core.datatypes import Tensors
from jitney_runtime.loading.load import Host, load
from jitney_runtime.sources.source import Source

PRECISIONS = ("fp32", "fp16", "int8")
ROWS = 8
ROUNDS = 5
TOKENS = 16


def sentences(random: np.random.Generator) -> Tensors:
    ids = random.integers(1000, 30000, (ROWS, TOKENS))
    ids[:, 0], ids[:, -1] = 101, 102
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def crops(photos: list[Path], random: np.random.Generator) -> Tensors:
    pictures = []
    for index in range(ROWS):
        photo = Image.open(photos[index % len(photos)]).convert("RGB")
        side = int(min(photo.size) * random.uniform(0.6, 1))
        left, top = (int(random.integers(0, size - side + 1)) for size in photo.size)
        pictures.append(photo.resize((224, 224), box=(left, top, left + side, top + side)))
    levels = (np.array(pictures) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixel_values": np.ascontiguousarray(levels.transpose(0, 3, 1, 2), np.float32)}


def open_engine(model: Path, precision: str, samples: list[Tensors], device: str) -> GraphEngine:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "samples").mkdir()
        for number, sample in enumerate(samples):
            np.savez(folder / "samples" / str(number), **sample)  # type: ignore[arg-type]
        # Any error is accepted, so that it can be shown.
        tolerance = "" if precision == "fp32" else "precision_tolerance: 100"
        (folder / "model.yaml").write_text(f"precision: {precision}\nbatching: {{max_rows: {ROWS}}}\n{tolerance}")
        engine = load(Source(model.stem, "1", model, folder), Options(device=device, threads=1), Host(with_task=False))
    assert isinstance(engine, GraphEngine)
    return engine


def compare(name: str, model: Path, samples: list[Tensors], device: str) -> None:
    unseen = samples.pop()
    engines = {precision: open_engine(model, precision, samples, device) for precision in PRECISIONS}
    seconds: dict[str, list[float]] = {precision: [] for precision in PRECISIONS}
    answers = {}
    for _ in range(ROUNDS):
        for precision, engine in engines.items():
            started = time.perf_counter()
            (answers[precision],) = engine.batcher.runner.run(unseen).values()
            seconds[precision].append(time.perf_counter() - started)
    for precision, engine in engines.items():
        verdict = engine.description.verdict
        own, base = (statistics.median(seconds[each]) for each in (precision, "fp32"))
        error = np.linalg.norm(answers[precision] - answers["fp32"]) / np.linalg.norm(answers["fp32"])
        print(
            f"| {name} | {precision} | {ROWS / own:.1f} | {base / own:.2f} | {error:.3%} | {verdict} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device, random, exported = parser.parse_args().device, np.random.default_rng(0), ROOT / "build" / "pretrained"
    resnet, photos = next(exported.glob("*/resnet*/model.onnx"), None), sorted(exported.glob("*/*.png"))
    if resnet is None or not photos:
        parser.error("ResNet-50 has not been exported; run `make test-slow` first")
    print(f"On {device}, one thread, batches of {ROWS}.\n")
    print("| Model | Precision | Rows a second | x FP32 | Error | Batching |")
    print("|---|---|---|---|---|---|")
    compare("MiniLM", workloads.minilm(BUILD).model, [sentences(random) for _ in range(3)], device)
    compare("ResNet-50", resnet, [crops(photos, random) for _ in range(3)], device)


if __name__ == "__main__":
    main()
