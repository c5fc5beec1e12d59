"""What each op means, in float64 NumPy. The kernels are checked against these; serving never calls them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitney_ops.geometry import placement


def masked_pool(
    hidden: NDArray[Any], mask: NDArray[Any], *, mode: str = "mean", normalize: bool = False
) -> NDArray[np.float64]:
    chosen = {"mean": slice(None), "first": slice(1), "last": slice(-1, None)}[mode]
    pooled = np.zeros((hidden.shape[0], hidden.shape[2]))
    for row in range(len(hidden)):
        tokens = np.flatnonzero(mask[row])[chosen]
        if len(tokens):
            pooled[row] = hidden[row, tokens].mean(axis=0, dtype=np.float64)
    if normalize:
        norms = np.linalg.norm(pooled, axis=1, keepdims=True)
        pooled /= np.where(norms == 0, 1, norms)
    return pooled


def resize_normalize(
    pixels: NDArray[np.uint8],
    pictures: NDArray[np.int64],
    *,
    height: int,
    width: int,
    fit: str = "stretch",
    shortest_edge: int = 0,
    filter: str = "bilinear",
    mean: Sequence[float] = (0, 0, 0),
    std: Sequence[float] = (1, 1, 1),
    fill: float = 0,
    layout: str = "NCHW",
    channels: str = "RGB",
) -> NDArray[np.float64]:
    batch = np.full((len(pictures), height, width, 3), float(fill))
    for output, (offset, rows, columns) in zip(batch, pictures.tolist(), strict=True):
        picture = pixels[offset : offset + rows * columns * 3].reshape(rows, columns, 3)
        top, left, scaled_rows, scaled_columns = placement(rows, columns, height, width, fit, shortest_edge)
        down = _filter_weights(rows, scaled_rows, range(max(0, -top), min(scaled_rows, height - top)), filter)
        across = _filter_weights(
            columns, scaled_columns, range(max(0, -left), min(scaled_columns, width - left)), filter
        )
        planes = picture.transpose(2, 0, 1).astype(np.float64)
        # Pillow's order of passes, which matters because it clamps between them.
        if rows - scaled_rows > max(0, 2 * (columns - scaled_columns)):
            planes = (down @ planes).clip(0, 255) @ across.T
        else:
            planes = down @ (planes @ across.T).clip(0, 255)
        output[max(0, top) :, max(0, left) :][: len(down), : len(across)] = planes.clip(0, 255).transpose(1, 2, 0)
    batch = ((batch[..., ::-1] if channels == "BGR" else batch) - mean) / std
    return np.asarray(batch.transpose(0, 3, 1, 2) if layout == "NCHW" else batch)


def _filter_weights(size: int, scaled_size: int, visible: range, filter: str) -> NDArray[np.float64]:
    """A row of weights over the source pixels for each visible pixel of the scaled axis."""
    scale = size / scaled_size
    centers = (np.array(visible)[:, None] + 0.5) * scale
    x = np.abs(np.arange(size) + 0.5 - centers) / max(1, scale)
    if filter == "bilinear":
        weights = np.maximum(0, 1 - x)
    else:
        weights = np.select([x < 1, x < 2], [(1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def batched_nms(
    boxes: NDArray[Any],
    scores: NDArray[Any],
    *,
    iou_threshold: float,
    score_threshold: float,
    max_detections: int = 100,
    across_classes: bool = False,
    box_format: str = "corners",
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
    slots = (len(boxes), max_detections)
    kept_boxes, kept_scores = np.zeros((*slots, 4)), np.zeros(slots)
    kept_classes, counts = np.zeros(slots, np.int64), np.zeros(len(boxes), np.int64)
    for row in range(len(boxes)):
        corners = _corners(boxes[row].astype(np.float64), box_format)
        passed = (scores[row] > np.float32(score_threshold)) & np.isfinite(corners).all(axis=1, keepdims=True)
        if across_classes and passed.any():
            passed &= np.arange(scores.shape[2]) == np.where(passed, scores[row], -np.inf).argmax(axis=1)[:, None]
        candidates = np.argwhere(passed)[np.argsort(-scores[row][passed], kind="stable")]
        while len(candidates) and counts[row] < max_detections:
            (box, label), candidates = candidates[0], candidates[1:]
            slot = row, counts[row]
            kept_boxes[slot], kept_scores[slot], kept_classes[slot] = corners[box], scores[row, box, label], label
            counts[row] += 1
            overlapping = _iou(corners[box], corners)[candidates[:, 0]] > np.float32(iou_threshold)
            candidates = candidates[~(overlapping & (across_classes | (candidates[:, 1] == label)))]
    return kept_boxes, kept_scores, kept_classes, counts


@np.errstate(invalid="ignore")
def _corners(boxes: NDArray[np.float64], box_format: str) -> NDArray[np.float64]:
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "center":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([np.minimum(first, second), np.maximum(first, second)])


@np.errstate(invalid="ignore", divide="ignore")
def _iou(box: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.float64]:
    common = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
    return np.asarray(common / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - common))


def sparse_matmul(
    spans: NDArray[np.int64], indices: NDArray[np.int64], values: NDArray[Any] | None, weights: NDArray[Any]
) -> NDArray[np.float64]:
    scales = np.ones(len(indices)) if values is None else values.astype(np.float64)
    product = np.zeros((len(spans), weights.shape[1]))
    for row, (offset, count) in enumerate(spans):
        entries = slice(offset, offset + count)
        product[row] = scales[entries] @ weights[indices[entries]].astype(np.float64)
    return product
