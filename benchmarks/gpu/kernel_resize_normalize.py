"""Cases of ResizeNormalize, for the tests and the benchmark."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import jitney_ops
from benchmarks.gpu.kernel_case import Array, Case, Rival, Work
from jitney_ops import reference
from jitney_ops.nodes import FITS

IMAGENET: dict[str, Any] = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
# What FP32 sums may be off by, in grey levels.
ROUNDING = 0.01


def pack(pictures: Sequence[Array]) -> tuple[Array, Array]:
    """The op's inputs for pictures laid end to end."""
    offsets = np.cumsum([0, *(picture.size for picture in pictures)])
    table = [(offset, *picture.shape[:2]) for offset, picture in zip(offsets, pictures, strict=False)]
    return np.concatenate([picture.ravel() for picture in pictures]), np.array(table, np.int64)


def make_case(pixels: Array, pictures: Array, dtype: str = "float32", **options: Any) -> Case:
    node = jitney_ops.resize_normalize("pixels", "pictures", "batch", dtype=dtype, **options)
    expected = reference.resize_normalize(pixels, pictures, **options)
    case = Case(
        node=node,
        inputs={"pixels": pixels, "pictures": pictures},
        expected=[expected],
        output_types=[np.dtype(dtype)],
        launcher="jitney_resize_normalize_cuda",
        settings=(),
        bytes_moved=pixels.nbytes + expected.size * np.dtype(dtype).itemsize,
        rivals={"cpu": Rival("Pillow with NumPy", _pillow)},
        rounding=ROUNDING / min(options.get("std", [1])),
    )
    return with_inputs(case, pixels, pictures)


def with_inputs(case: Case, pixels: Array, pictures: Array) -> Case:
    """The same node and expected answer, for other inputs."""
    node = case.attributes
    geometry = node["height"], node["width"], FITS.index(node["fit"]), node["shortest_edge"]
    flags = node["filter"] == "bicubic", node["layout"] == "NHWC", node["channels"] == "BGR", node["fp16"]
    settings = (len(pictures), len(pixels), *geometry, *map(int, flags), node["fill"], *node["mean"], *node["std"])
    return replace(case, inputs={"pixels": pixels, "pictures": pictures}, settings=settings)


def _pillow(case: Case) -> Work:
    """Stretches to NCHW, starting from pictures that are in Pillow's own form already."""
    node, pixels = case.attributes, case.inputs["pixels"]
    images = [
        Image.frombytes("RGB", (width, height), pixels[offset : offset + height * width * 3].tobytes())
        for offset, height, width in case.inputs["pictures"].tolist()
    ]
    size, resampling = (node["width"], node["height"]), Image.Resampling[node["filter"].upper()]
    mean, std = (np.array(node[name], np.float32).reshape(3, 1, 1) for name in ("mean", "std"))

    def work() -> list[Array]:
        batch = np.empty((len(images), 3, node["height"], node["width"]), np.float32)
        for planes, image in zip(batch, images, strict=True):
            planes[:] = np.asarray(image.resize(size, resampling)).transpose(2, 0, 1)
            planes -= mean
            planes /= std
        return [batch.astype(case.output_types[0], copy=False)]

    return work


def _photos(count: int, width: int, height: int, filter: str, dtype: str) -> Case:
    picture = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    one = make_case(*pack([picture]), dtype, height=224, width=224, filter=filter, **IMAGENET)
    many = replace(one, expected=[one.expected[0].repeat(count, axis=0)], bytes_moved=one.bytes_moved * count)
    return with_inputs(many, *pack([picture] * count))


def benchmark_cases(device: str) -> dict[str, Callable[[], Case]]:
    shapes = [(1, 640, 480, "float32"), (1, 1920, 1080, "float32"), (1, 1080, 2400, "float32")]
    if device == "cuda":
        # Several times its cache, so that the figure is that of its memory.
        shapes += [(256, 640, 480, "float32"), (64, 1920, 1080, "float16")]
    cases: dict[str, Callable[[], Case]] = {}
    for count, width, height, dtype in shapes:
        for filter in ("bilinear", "bicubic"):
            name = f"ResizeNormalize {filter} {dtype} {count} of {width}x{height} to 224x224"
            cases[name] = partial(_photos, count, width, height, filter, dtype)
    return cases
