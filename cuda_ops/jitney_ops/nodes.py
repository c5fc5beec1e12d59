"""ONNX nodes for the library's ops. A model that holds one must list `OPSET` in its `opset_import`."""

from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import DTypeLike

DOMAIN = "ai.jitney"
OPSET = onnx.helper.make_opsetid(DOMAIN, 1)

POOLING_MODES = ("mean", "first", "last")
FITS = ("stretch", "crop", "letterbox", "center")


def masked_pool(hidden: str, mask: str, output: str, *, mode: str = "mean", normalize: bool = False) -> onnx.NodeProto:
    """Pools `hidden[N, S, H]` to `output[N, H]` over the tokens where `mask[N, S]` is not zero."""
    _check_choice("MaskedPool", "mode", mode, POOLING_MODES)
    return onnx.helper.make_node(
        "MaskedPool", [hidden, mask], [output], domain=DOMAIN, mode=mode, normalize=int(normalize)
    )


def resize_normalize(
    pixels: str,
    pictures: str,
    output: str,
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
    dtype: DTypeLike = "float32",
) -> onnx.NodeProto:
    """Makes one batch of the RGB pictures that `pictures[N, 3]` finds in `pixels` by offset, height and width.

    `mean`, `std` and `fill` are in levels of 0 to 255, and `mean` and `std` follow the order of `channels`.
    """
    _check_choice("ResizeNormalize", "fit", fit, FITS)
    _check_choice("ResizeNormalize", "filter", filter, ("bilinear", "bicubic"))
    _check_choice("ResizeNormalize", "layout", layout, ("NCHW", "NHWC"))
    _check_choice("ResizeNormalize", "channels", channels, ("RGB", "BGR"))
    _check_choice("ResizeNormalize", "dtype", np.dtype(dtype).name, ("float32", "float16"))
    return onnx.helper.make_node(
        "ResizeNormalize",
        [pixels, pictures],
        [output],
        domain=DOMAIN,
        height=height,
        width=width,
        fit=fit,
        shortest_edge=shortest_edge,
        filter=filter,
        mean=[float(level) for level in mean],
        std=[float(level) for level in std],
        fill=float(fill),
        layout=layout,
        channels=channels,
        fp16=int(np.dtype(dtype) == np.float16),
    )


def batched_nms(
    boxes: str,
    scores: str,
    outputs: Sequence[str],
    *,
    iou_threshold: float,
    score_threshold: float,
    max_detections: int = 100,
    across_classes: bool = False,
    box_format: str = "corners",
) -> onnx.NodeProto:
    """Keeps the best of `boxes[N, B, 4]` by `scores[N, B, C]`. `outputs` names boxes, scores, classes and counts."""
    _check_choice("BatchedNms", "box_format", box_format, ("corners", "center"))
    if isinstance(outputs, str) or len(outputs) != 4:
        raise ValueError(f"BatchedNms: outputs must name the boxes, scores, classes and counts, got {outputs!r}")
    return onnx.helper.make_node(
        "BatchedNms",
        [boxes, scores],
        outputs,
        domain=DOMAIN,
        iou_threshold=float(iou_threshold),
        score_threshold=float(score_threshold),
        max_detections=max_detections,
        across_classes=int(across_classes),
        box_format=box_format,
    )


def sparse_matmul(spans: str, indices: str, values: str | None, weights: str, output: str) -> onnx.NodeProto:
    """Multiplies sparse rows by `weights[D, H]`. `spans[N, 2]` gives each row's offset and count in `indices`.

    Without `values`, every entry is 1. The node itself takes them last, after the weights.
    """
    inputs = [spans, indices, weights, values] if values else [spans, indices, weights]
    return onnx.helper.make_node("SparseMatMul", inputs, [output], domain=DOMAIN)


def _check_choice(op: str, attribute: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        *others, last = (f'"{choice}"' for choice in choices)
        raise ValueError(f'{op}: {attribute} must be {", ".join(others)} or {last}, got "{value}"')
