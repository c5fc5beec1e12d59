"""Cases of BatchedNms, for the tests and the benchmark."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx.helper import make_node

import jitney_ops
from benchmarks.gpu.kernel_case import Array, Case, Rival, Work, make_model, open_session
from jitney_ops import reference


def make_case(
    boxes: Array,
    scores: Array,
    iou_threshold: float = 0.5,
    score_threshold: float = 0.25,
    max_detections: int = 100,
    across_classes: bool = False,
    box_format: str = "corners",
) -> Case:
    options: dict[str, Any] = {
        "iou_threshold": iou_threshold,
        "score_threshold": score_threshold,
        "max_detections": max_detections,
        "across_classes": across_classes,
        "box_format": box_format,
    }
    thresholds = float(iou_threshold), float(score_threshold)
    return Case(
        node=jitney_ops.batched_nms("boxes", "scores", ["kept_boxes", "kept_scores", "classes", "counts"], **options),
        inputs={"boxes": boxes, "scores": scores},
        expected=list(reference.batched_nms(boxes, scores, **options)),
        output_types=[np.dtype(dtype) for dtype in (np.float32, np.float32, np.int64, np.int64)],
        launcher="jitney_batched_nms_cuda",
        settings=(*scores.shape, max_detections, *thresholds, int(across_classes), int(box_format == "center")),
        bytes_moved=scores.nbytes,
        rivals={device: Rival("onnxruntime's NMS", partial(stock_nms, device=device)) for device in ("cpu", "cuda")},
    )


def stock_nms(case: Case, device: str = "cpu") -> Work:
    """NonMaxSuppression alone, per class, with its inputs on the device and in its own layout.

    It gives (row, class, box) triples. A stock graph would still have to rank and gather them.
    """
    options = case.attributes
    inputs = {"boxes": case.inputs["boxes"], "scores": case.inputs["scores"].transpose(0, 2, 1).copy()}
    limits: dict[str, Array] = {
        "most": np.array([options["max_detections"]]),
        "iou": np.array([options["iou_threshold"]], np.float32),
        "score": np.array([options["score_threshold"]], np.float32),
    }
    centered = int(options["box_format"] == "center")
    node = make_node("NonMaxSuppression", [*inputs, *limits], ["kept"], center_point_box=centered)
    model = make_model([node], inputs, {"kept": np.dtype(np.int64)}, limits)
    session = open_session(model, f"{device.upper()}ExecutionProvider")
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array, device) for name, array in inputs.items()}
    return lambda: session.run_with_ort_values(["kept"], values)[0].numpy()


def _scenes(shape: tuple[int, int, int], score_threshold: float) -> Case:
    """What a detector gives: a cluster of good scores round each of 20 objects, and low ones everywhere else."""
    rows, box_count, class_count = shape
    rng = np.random.default_rng(0)
    centers, sizes = rng.uniform(0, 640, (rows, box_count, 2)), rng.uniform(20, 200, (rows, box_count, 2))
    boxes = np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=2).astype(np.float32)
    scores = rng.random(shape, np.float32) ** 64 * np.float32(0.01)
    for row in range(rows):
        for cluster in rng.permutation(box_count)[:400].reshape(20, 20):
            boxes[row, cluster] = boxes[row, cluster[0]] + rng.normal(0, 4, (len(cluster), 4))
            scores[row, cluster, rng.integers(class_count)] = rng.uniform(0.1, 0.95, len(cluster))
    return make_case(boxes, scores, score_threshold=score_threshold)


def benchmark_cases(device: str) -> dict[str, Callable[[], Case]]:
    cases: dict[str, Callable[[], Case]] = {}
    for shape, threshold in [
        ((32, 8400, 80), 0.25),
        ((1, 8400, 80), 0.25),
        ((1, 8400, 80), 0.001),
        ((1, 4420, 1), 0.25),
    ]:
        cases[f"BatchedNms {'x'.join(map(str, shape))} scores over {threshold}"] = partial(_scenes, shape, threshold)
    return cases
