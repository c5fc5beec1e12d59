"""Each op as a user of torch would write it, for the benchmark's cases. torch is optional."""

from importlib import import_module
from typing import Any

from benchmarks.gpu.kernel_case import Case, Rival, Work


def _masked_pool(torch: Any, hidden: Any, mask: Any, *, mode: str, normalize: int) -> Work:
    rows = torch.arange(len(mask), device=mask.device)

    def pool() -> Any:
        if mode == "mean":
            return ((mask / mask.sum(1, keepdim=True)).to(hidden.dtype)[:, None] @ hidden)[:, 0]
        return hidden[rows, mask.argmax(1) if mode == "first" else mask.cumsum(1).argmax(1)]

    return (lambda: torch.nn.functional.normalize(pool())) if normalize else pool


def _resize_normalize(torch: Any, pixels: Any, pictures: Any, *, filter: str, fp16: int, **options: Any) -> Work:
    """Stretches pictures of one size, so that they make one batch."""
    batch = pixels.view(len(pictures), *pictures[0, 1:].tolist(), 3).permute(0, 3, 1, 2)
    mean, std = (torch.tensor(options[name], device=pixels.device).view(3, 1, 1) for name in ("mean", "std"))
    size, dtype = (options["height"], options["width"]), torch.float16 if fp16 else torch.float32
    interpolate = torch.nn.functional.interpolate
    return lambda: ((interpolate(batch.float(), size, mode=filter, antialias=True) - mean) / std).to(dtype)


def _batched_nms(torch: Any, boxes: Any, scores: Any, *, iou_threshold: float, **options: Any) -> Work:
    """Per class, with boxes as corners."""
    batched_nms = import_module("torchvision.ops").batched_nms

    def detect(boxes: Any, scores: Any) -> Any:
        box, label = torch.where(scores > options["score_threshold"])
        return boxes[
            box[batched_nms(boxes[box], scores[box, label], label, iou_threshold)[: options["max_detections"]]]
        ]

    return lambda: list(map(detect, boxes, scores))


def _sparse_matmul(torch: Any, spans: Any, indices: Any, weights: Any, values: Any = None) -> Work:
    """Rows that follow one another in `indices`."""
    offsets = spans[:, 0].contiguous()
    return lambda: torch.nn.functional.embedding_bag(indices, weights, offsets, mode="sum", per_sample_weights=values)


EQUIVALENTS: dict[str, Any] = {
    "MaskedPool": _masked_pool,
    "ResizeNormalize": _resize_normalize,
    "BatchedNms": _batched_nms,
    "SparseMatMul": _sparse_matmul,
}


def _prepare(case: Case) -> Work:
    torch = import_module("torch")
    if not torch.cuda.is_available():
        raise ImportError("torch has no CUDA")
    tensors = [torch.from_numpy(array).cuda() for array in case.inputs.values()]
    work = EQUIVALENTS[case.node.op_type](torch, *tensors, **case.attributes)
    return lambda: (work(), torch.cuda.synchronize())


TORCH = Rival("torch", _prepare)
